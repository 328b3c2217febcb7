//! The configuration server refreshing registered instances, which here only record the calls that they get.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, http::HeaderMap, routing::post};
use muster_harness::{GitRepo, Launch, PATIENCE, Server};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use muster_sdk::net::{Credentials, Dialer, Link};
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc},
    time::timeout,
};

struct Fleet {
    registry: Server,
    calls: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
    /// Each call waits for one of these before it answers.
    answers: Arc<Semaphore>,
}

impl Fleet {
    async fn start() -> Result<Self> {
        let registry = Launch::muster("muster-registry")?.start().await?;
        Ok(Self {
            registry,
            calls: mpsc::unbounded_channel(),
            answers: Arc::new(Semaphore::new(0)),
        })
    }

    /// Registers an instance whose refresh endpoint is only on its management port.
    async fn add(&self, service: &'static str) -> Result<()> {
        let (calls, answers) = (self.calls.0.clone(), Arc::clone(&self.answers));
        let refresh = async move |headers: HeaderMap| {
            assert_eq!(headers["authorization"], Credentials::basic("actuator", "pw").header());
            calls.send(service.into()).unwrap();
            answers.acquire().await.unwrap().forget();
            "[]"
        };
        let socket = TcpListener::bind("127.0.0.1:0").await?;
        let port = socket.local_addr()?.port().to_string();
        tokio::spawn(
            axum::serve(socket, Router::new().route("/actuator/refresh", post(refresh)))
                .into_future(),
        );
        let instance = Instance {
            service: service.into(),
            id: port.clone(),
            host: "127.0.0.1".into(),
            port: muster_harness::free_port()?.into(),
            metadata: [("management.port".into(), port)].into(),
            ..Instance::default()
        };
        let request = RegisterRequest { instance: Some(instance), ..RegisterRequest::default() };
        RegistryClient::new(Link::new(self.registry.url().parse()?, Dialer::default()))
            .register(request)
            .await?;
        Ok(())
    }

    async fn config_server(&self, repo: &GitRepo) -> Result<Server> {
        let settings = repo.path().join(".git/settings.yml");
        let refresh =
            json!({ "enabled": true, "user": "actuator", "password": "pw", "at_once": 2 });
        fs::write(
            &settings,
            json!({ "git": { "uri": repo.uri() }, "refresh": refresh }).to_string(),
        )?;
        Launch::muster("muster-config")?
            .args(["--registry", &self.registry.url()])
            .arg("--settings")
            .arg(settings)
            .start()
            .await
    }

    async fn next_call(&mut self) -> Result<String> {
        timeout(PATIENCE, self.calls.1.recv()).await?.context("no call")
    }

    async fn assert_no_call(&mut self) {
        let call = timeout(Duration::from_millis(500), self.calls.1.recv()).await;
        assert!(call.is_err(), "{call:?}");
    }
}

#[tokio::test]
async fn only_applications_whose_values_changed_are_refreshed_a_few_at_a_time() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "n: 0"), ("pay.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    for service in ["shop", "shop", "shop", "pay"] {
        fleet.add(service).await?;
    }
    let config = fleet.config_server(&repo).await?;
    config.get_text("/shop/prod").await?;
    config.get_text("/pay/prod").await?;

    // pay's own file hides the shared value, and no instance runs with the profile dev.
    repo.commit_files([("application.yml", "n: 2"), ("pay-dev.yml", "n: 3")])?;
    assert_eq!([fleet.next_call().await?, fleet.next_call().await?], ["shop", "shop"]);
    fleet.assert_no_call().await;
    fleet.answers.add_permits(100);
    assert_eq!(fleet.next_call().await?, "shop");

    repo.commit_files([("pay-prod.yml", "n: 4")])?;
    assert_eq!(fleet.next_call().await?, "pay");
    repo.commit_files([("pay-prod.yml", "broken: [")])?;
    fleet.assert_no_call().await;
    Ok(())
}

#[tokio::test]
async fn a_change_made_while_the_server_was_down_is_delivered() -> Result<()> {
    let repo = GitRepo::with_files([("shop-prod.yml", "n: 1")])?;
    let mut fleet = Fleet::start().await?;
    fleet.answers.add_permits(100);
    fleet.add("shop").await?;
    let mut config = fleet.config_server(&repo).await?;
    config.get_text("/shop/prod").await?;
    assert!(config.stop().await?.success());

    repo.commit_files([("shop-prod.yml", "n: 2")])?;
    config.restart().await?;
    assert_eq!(fleet.next_call().await?, "shop");
    Ok(())
}
