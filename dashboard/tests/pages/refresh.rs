//! The Refresh button reaches Spring applications too, which subscribe to nothing.

use anyhow::{Result, ensure};
use axum::{Router, http::StatusCode, routing::post};
use muster_harness::{GitRepo, Launch, mirror::Backend, text_of};
use serde_json::json;

use super::{act, page};

#[tokio::test]
async fn a_spring_instance_is_called_and_its_failure_is_shown() -> Result<()> {
    let refresh = post(StatusCode::INTERNAL_SERVER_ERROR);
    let spring = Backend::serving(Router::new().route("/actuator/refresh", refresh)).await?;
    let repo = GitRepo::with_files([("shop.yml", "n: 1")])?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let launch = |name| anyhow::Ok(Launch::muster(name)?.args(["--registry", &registry.url()]));
    let config = launch("muster-config")?.args(["--git-uri", &repo.uri()]).start().await?;
    let dashboard = launch("muster-dashboard")?.args(["--config-server", &config.url()]);
    let dashboard = dashboard.start().await?;
    let instance = json!({ "instance": {
        "instanceId": "a", "app": "SHOP", "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "status": "UP",
        "port": { "$": url::Url::parse(&spring.url())?.port(), "@enabled": true },
        "dataCenterInfo": { "name": "MyOwn" },
    } });
    text_of(registry.post("/eureka/apps/SHOP").json(&instance)).await?;

    page(&dashboard, "/events", "Pause").await?;
    act(&dashboard, "action=refresh&service=shop").await?;
    // The dashboard's own tail of the events is no subscriber.
    page(&dashboard, "/events", "handed to 0 subscribers. 1 Spring instance will be called")
        .await?;
    let instances = page(&dashboard, "/application?name=shop&view=instances", ">Failed<").await?;
    ensure!(instances.contains("500"), "{instances}");
    Ok(())
}
