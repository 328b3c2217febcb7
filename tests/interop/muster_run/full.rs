//! An old Spring application, which registers itself.

use anyhow::{Result, ensure};
use muster_harness::{Launch, binary, eventually, installed};

#[tokio::test]
async fn a_spring_application_is_drained_before_it_stops_and_is_up_when_it_returns() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let mut run = Launch::program("muster run", binary("muster")?)
        .args(["run", "orders", "--self-registered", "--port", "{port}", "--interval", "100ms"])
        .args(["--registry", &registry.url(), "--", "java", "-XX:TieredStopAtLevel=1", "-jar"])
        .arg(installed("spring/hoxton-app/target/app.jar")?.canonicalize()?)
        .args(["--server.port={port}", "--spring.application.name=orders"])
        .arg(format!("--eureka.client.service-url.defaultZone={}/eureka/", registry.url()))
        // A drain would wait 67 s for the application itself, if it polled.
        .args(["--eureka.client.fetch-registry=false", "--spring.cloud.config.enabled=false"])
        .start()
        .await?;
    run.logged("the program has registered").await?;
    assert_eq!(run.stop().await?.code(), Some(143));
    let log = run.log();
    let (drained, stopping) = (log.find("drained: every caller"), log.find("Unregistering"));
    ensure!(drained.is_some() && drained < stopping, "{log}");
    assert_eq!(registry.get("/eureka/apps/ORDERS").send().await?.status(), 404);

    run.restart().await?;
    eventually("the application to be up again", async || {
        let listed = registry.get_text("/eureka/apps/ORDERS").await?;
        ensure!(listed.contains("<status>UP</status>"), "{listed}");
        Ok(())
    })
    .await
}
