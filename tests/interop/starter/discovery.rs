//! What a caller does with the registry's lists, and what the registry and the aggregator learn of it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use axum::{Router, http::StatusCode, response::Redirect, routing::any};
use muster_harness::{Launch, Server, eventually, free_port, text_of};
use muster_proto::{
    registry::{
        DrainRequest, EditRequest, Instance, InstanceKey, RegisterRequest, edit_request::Weight,
    },
    turbine::{GetTotalsRequest, ViewRequest, turbine_client::TurbineClient},
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// An instance of `shop` that echoes, fails, redirects or hangs up, as the body says.
struct Backend {
    port: u16,
    calls: Arc<AtomicUsize>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Backend {
    async fn start(registry: &Server, zone: &str) -> Result<Self> {
        let (port, calls) = (free_port()?, Arc::new(AtomicUsize::new(0)));
        let (counted, nowhere) = (calls.clone(), format!("http://127.0.0.1:{}/", free_port()?));
        let hello = async move |body: String| {
            counted.fetch_add(1, Relaxed);
            match &*body {
                "fail" => Err(Err(StatusCode::INTERNAL_SERVER_ERROR)),
                "redirect" => Err(Ok(Redirect::to(&nowhere))),
                "hang up" => std::panic::resume_unwind(Box::new("the connection is dropped")),
                _ => Ok(body),
            }
        };
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        let serving = axum::serve(listener, Router::new().route("/hello", any(hello)));
        register(registry, port, zone).await?;
        Ok(Self {
            port,
            calls,
            _serving: AbortOnDropHandle::new(tokio::spawn(serving.into_future())),
        })
    }

    fn take_calls(&self) -> usize {
        self.calls.swap(0, Relaxed)
    }
}

fn key(port: u16) -> Option<InstanceKey> {
    Some(InstanceKey { service: "shop".into(), id: port.to_string() })
}

async fn register(registry: &Server, port: u16, zone: &str) -> Result<()> {
    let (service, id, host) = ("shop".into(), port.to_string(), "127.0.0.1".into());
    let instance =
        Instance { service, id, host, port: port.into(), zone: zone.into(), ..Default::default() };
    let lease = std::time::Duration::from_secs(3600).try_into().ok();
    let request = RegisterRequest { instance: Some(instance), lease, last_stamp: None };
    RegistryClient::new(link(&registry.url())?).register(request).await?;
    Ok(())
}

/// Drains an instance for up to `seconds`, and returns whom the drain left waiting.
async fn drain(registry: &Server, port: u16, seconds: u64) -> Result<Vec<String>> {
    let timeout = std::time::Duration::from_secs(seconds).try_into().ok();
    let mut client = RegistryClient::new(link(&registry.url())?);
    let mut reports = client.drain(DrainRequest { key: key(port), timeout }).await?.into_inner();
    let mut waiting_for = Vec::new();
    while let Some(report) = reports.message().await? {
        waiting_for = report.waiting_for;
    }
    Ok(waiting_for)
}

/// Returns the registry, a backend that is still listed, and the caller.
async fn every_client_balances_and_fails_over(
    module: &str,
    extra: &[&str],
) -> Result<(Server, Backend, Server)> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let [near, heavy, far] = [
        Backend::start(&registry, "a").await?,
        Backend::start(&registry, "a").await?,
        Backend::start(&registry, "b").await?,
    ];
    let mut operator = RegistryClient::new(link(&registry.url())?);
    let weight = Some(Weight::SetWeight(3));
    operator.edit(EditRequest { key: key(heavy.port), weight, ..Default::default() }).await?;
    let launch =
        app(module, "front", &registry.url())?.arg("--eureka.instance.metadata-map.zone=a");
    let front = launch.args(extra).start().await?;
    let url = front.url();
    sees(&front, "shop", &[near.port, heavy.port, far.port]).await?;

    for client in clients_of(module) {
        for _ in 0..8 {
            call(&url, client, "shop", "weighed").await?;
        }
        assert_eq!([&near, &heavy, &far].map(Backend::take_calls), [2, 6, 0], "{client}");
    }
    for client in clients_of(module) {
        let refusing = free_port()?;
        register(&registry, refusing, "a").await?;
        sees(&front, "shop", &[near.port, heavy.port, far.port, refusing]).await?;
        for _ in 0..5 {
            call(&url, client, "shop", "sent once").await?;
        }
        assert_eq!(near.take_calls() + heavy.take_calls(), 5, "{client}");
        // It was tried, and is now skipped. The drain shows that this caller acknowledges and does not poll.
        sees(&front, "shop", &[near.port, heavy.port, far.port]).await?;
        assert_eq!(drain(&registry, refusing, 50).await?, [""; 0]);

        // Whether the call fails depends on whether the client follows redirects.
        _ = call(&url, client, "shop", "redirect").await;
        assert_eq!(
            [&near, &heavy, &far].map(Backend::take_calls).iter().sum::<usize>(),
            1,
            "{client}"
        );
        call(&url, client, "shop", "hang up").await.unwrap_err();
        assert_eq!(
            [&near, &heavy, &far].map(Backend::take_calls).iter().sum::<usize>(),
            1,
            "{client}"
        );
        // A redirect that leads nowhere gets an instance skipped, until it comes back into service.
        for backend in [&near, &heavy] {
            drain(&registry, backend.port, 50).await?;
            let status = Some(Status::Unspecified.into());
            operator
                .edit(EditRequest { key: key(backend.port), status, ..Default::default() })
                .await?;
        }
    }
    for backend in [&near, &heavy] {
        assert_eq!(drain(&registry, backend.port, 50).await?, [""; 0]);
    }
    call(&url, clients_of(module)[0], "shop", "to the other zone").await?;
    assert_eq!(far.take_calls(), 1);
    Ok((registry, far, front))
}

async fn a_servlet_application_joins_the_fleet(module: &str) -> Result<()> {
    let disk = tempfile::TempDir::new()?;
    let path = format!("--management.health.diskspace.path={}", disk.path().display());
    let extra = [&path, "--eureka.instance.virtual-host-name=front,storefront"];
    let (mut registry, backend, front) =
        every_client_balances_and_fails_over(module, &extra).await?;
    listed(&registry, "front", &front, Status::Up).await?;
    sees(&front, "storefront", &[front.port()]).await?;
    let health = &front.get_json("/actuator/health").await?["components"]["muster"];
    assert_eq!(
        (&health["status"], &health["details"]["discovery"]["mode"]),
        (&"UP".into(), &"muster".into())
    );

    let turbine =
        Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]).start().await?;
    let mut figures = TurbineClient::new(link(&turbine.url())?);
    let direct = format!("/relay?url=http://localhost:{}/hello", backend.port);
    eventually("the calls to show, with and without a breaker", async || {
        front.get_text(&direct).await?;
        call(&front.url(), "breaker", "shop", "counted").await?;
        call(&front.url(), "feign", "shop", "fail").await.unwrap_err();
        let edges = figures.get_view(ViewRequest::default()).await?.into_inner().edges;
        let seen: Vec<_> = edges
            .iter()
            .map(|it| (&*it.callee, it.breakers, it.rate > 0.0, it.error_percent > 0.0))
            .collect();
        ensure!(seen == [("localhost", 0, true, false), ("shop", 1, true, true)], "{edges:?}");
        let request = GetTotalsRequest { service: "front".into() };
        let totals = figures.get_totals(request).await?.into_inner().instances;
        let sides = totals.iter().flat_map(|it| [it.served, it.made]).flatten();
        ensure!(sides.filter(|it| (1..it.calls).contains(&it.failures)).count() == 2, "{totals:?}");
        Ok(())
    })
    .await?;

    std::fs::remove_dir(&disk)?;
    listed(&registry, "front", &front, Status::Down).await?;
    std::fs::create_dir(&disk)?;
    listed(&registry, "front", &front, Status::Up).await?;
    for (name, status) in
        [("OUT_OF_SERVICE", Status::OutOfService), ("CANCEL_OVERRIDE", Status::Up)]
    {
        text_of(
            front.post("/actuator/serviceregistry").json(&serde_json::json!({ "status": name })),
        )
        .await?;
        listed(&registry, "front", &front, status).await?;
    }

    // The last list outlives the registry, and one that has lost its data.
    registry.stop().await?;
    registry.wipe_dir()?;
    call(&front.url(), "feign", "shop", "with no registry").await?;
    registry.restart().await?;
    listed(&registry, "front", &front, Status::Up).await?;
    call(&front.url(), "feign", "shop", "with an empty registry").await?;
    ensure!(!front.log().contains("not gRPC"), "it took a stopping registry for Eureka");

    register(&registry, backend.port, "b").await?;
    assert_eq!(front.get_json("/eureka/shop").await?, serde_json::json!([backend.port]));
    ensure!(
        drain(&registry, backend.port, 1).await?.concat().contains("poll"),
        "it does not count as polling"
    );
    Ok(())
}

#[tokio::test]
async fn boot_3_joins_the_fleet() -> Result<()> {
    a_servlet_application_joins_the_fleet(BOOT3).await
}

#[tokio::test]
async fn boot_4_joins_the_fleet() -> Result<()> {
    a_servlet_application_joins_the_fleet(BOOT4).await
}

#[tokio::test]
async fn reactive_applications_balance_and_get_a_route_for_each_new_service() -> Result<()> {
    let locator = ["--spring.cloud.gateway.server.webflux.discovery.locator.enabled=true"];
    // Eureka's client names services in upper case, and the routes keep the paths that it gave them.
    for (module, prefix) in [(REACTIVE3, "/LEDGER"), (REACTIVE4, "/ledger")] {
        let (registry, _backend, front) =
            every_client_balances_and_fails_over(module, &locator).await?;
        let mut ledgers = muster_tests::Ledgers::default();
        ledgers.start(&registry.url()).await?;
        eventually("the route", async || front.get_text(&format!("{prefix}/hello")).await).await?;
        assert_eq!(
            front.get_json("/services").await?,
            serde_json::json!(["front", "ledger", "shop"])
        );
        ledgers.stop_oldest().await?;
    }
    Ok(())
}
