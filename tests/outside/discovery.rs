//! A kind of discovery that the SDK does not have: a table in memory, which finds services and registers them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use axum::{Router, routing::get};
use futures_util::future::BoxFuture;
use muster_sdk::{
    Muster,
    discovery::{Discovery, Instance, Problem, Registration, RegistrationState, Roster, Status},
    registration::RegisterError,
};
use tokio::{net::TcpListener, sync::oneshot, time::timeout};

#[derive(Clone, Default)]
struct Table {
    services: Arc<Mutex<BTreeMap<String, Service>>>,
    /// Each status that was written, in order.
    history: Arc<Mutex<Vec<Option<Status>>>>,
}

type Service = (Roster, BTreeMap<String, Instance>);

impl Table {
    fn with<R>(&self, service: &str, work: impl FnOnce(&mut Service) -> R) -> R {
        let mut services = self.services.lock().unwrap();
        work(services.entry(service.into()).or_insert_with(|| (Roster::pending(), BTreeMap::new())))
    }

    fn write(&self, service: &str, id: &str, instance: Option<Instance>) {
        self.history.lock().unwrap().push(instance.as_ref().map(|instance| instance.status));
        self.with(service, |(roster, instances)| {
            instances.remove(id);
            instances.extend(instance.map(|instance| (id.to_owned(), instance)));
            roster.replace(instances.values().cloned());
        });
    }
}

impl Discovery for Table {
    fn roster(&self, service: &str) -> Roster {
        self.with(service, |(roster, _)| roster.clone())
    }

    fn register(&self, mut registration: Registration) -> Option<BoxFuture<'static, ()>> {
        let (table, id) = (self.clone(), registration.instance().id);
        Some(Box::pin(async move {
            if registration.service().starts_with("admin") {
                return registration.report(RegistrationState::Refused("it is reserved".into()));
            }
            loop {
                table.write(registration.service(), &id, Some(registration.instance()));
                registration.report(match registration.drain_deadline() {
                    None => RegistrationState::Listed,
                    Some(_) => RegistrationState::Draining { waiting_for: vec![], finished: true },
                });
                if !registration.changed().await {
                    return table.write(registration.service(), &id, None);
                }
            }
        }))
    }
}

async fn connect(name: &str, discovery: impl Discovery) -> Result<Muster> {
    Ok(Muster::builder(name).discovery(discovery).without_config_server().connect().await?)
}

fn count() -> Router {
    Router::new().route("/count", get(async || "7"))
}

#[tokio::test]
async fn a_call_waits_for_a_server_that_registers_drains_and_leaves() -> Result<()> {
    let table = Table::default();
    let client = connect("orders", table.clone()).await?.http("STOCK").client();
    let mut call = Box::pin(async { client.get("/count").send().await?.text().await });
    assert!(timeout(Duration::from_millis(50), &mut call).await.is_err(), "nothing is known yet");

    let stock = connect("Stock", table.clone()).await?;
    let server = stock.server(TcpListener::bind("127.0.0.1:0").await?).http(count());
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = tokio::spawn(server.run(async { _ = stopped.await }));
    assert_eq!(call.await?, "7");

    drop(stop);
    assert!(serving.await??.laggards.is_empty());
    assert_eq!(*table.history.lock().unwrap(), [Some(Status::Up), Some(Status::Draining), None]);
    assert!(client.get("/count").send().await.is_err());
    Ok(())
}

#[tokio::test]
async fn the_reasons_of_a_discovery_reach_the_application() -> Result<()> {
    let table = Table::default();
    let muster = connect("admin", table.clone()).await?;
    let refusal = muster.register("127.0.0.1:81".parse()?).await.unwrap_err();
    assert_eq!(refusal.to_string(), "the registry refused to list admin: it is reserved");

    table.roster("stock").report(Problem::Unreachable("the table is locked".into()));
    let failure = muster.http("stock").client().get("/count").send().await.unwrap_err();
    assert!(failure.to_string().contains("the table is locked"), "{failure}");
    Ok(())
}

#[tokio::test]
async fn a_discovery_that_only_finds_cannot_register_but_its_server_runs() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let bound = listener.local_addr()?;
    let roster = Roster::fixed([Instance::at(bound.to_string().parse()?)]);
    let muster = connect("stock", move |_: &str| roster.clone()).await?;
    assert!(matches!(muster.register(bound).await, Err(RegisterError::Unsupported)));

    tokio::spawn(muster.server(listener).http(count()).run(std::future::pending::<()>()));
    assert_eq!(muster.http("stock").client().get("/count").send().await?.text().await?, "7");
    Ok(())
}
