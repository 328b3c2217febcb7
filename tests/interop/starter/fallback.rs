//! The same jars go on working while Spring's own servers take Muster's place, and give it back.

use anyhow::{Result, ensure};
use muster_harness::{Launch, spring, text_of};
use muster_tests::Traffic;

use super::*;

/// Waits until each of the application's streams is in this mode.
async fn in_mode(app: &Server, mode: &str) -> Result<()> {
    eventually(&format!("{} to be in the mode {mode}", app.name()), async || {
        let health = app.get_json("/actuator/health").await?;
        let streams = &health["components"]["muster"]["details"];
        ensure!(
            ["registration", "configuration"].iter().all(|it| streams[it]["mode"] == mode),
            "{streams}"
        );
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn real_eureka_and_spring_config_take_over_and_hand_back() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "greeting: One")])?;
    let remote = repo.serve().await?;
    let mut config = config_server(&repo)?.start().await?;
    let mut registry = Launch::muster("muster-registry")?.start().await?;
    let (registry_url, config_url) = (registry.url(), config.url());
    let launch = |module, name| {
        let launch = app(module, name, &registry_url)?.arg(import(&config_url));
        anyhow::Ok(launch.args([
            "--eureka.client.registry-fetch-interval-seconds=1",
            "--eureka.instance.lease-renewal-interval-in-seconds=1",
        ]))
    };
    let (front, shop) =
        tokio::try_join!(launch(BOOT4, "front")?.start(), launch(BOOT3, "shop")?.start())?;
    sees(&front, "shop", &[shop.port()]).await?;
    let (mut traffic, url) = (Traffic::default(), front.url());
    traffic.add(move |number| {
        let url = url.clone();
        async move {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            call(&url, "feign", "shop", &number.to_string()).await
        }
    });

    registry.kill()?;
    config.kill()?;
    let eureka = spring::eureka_server(Jvm::QuickStart)?.port(registry.port());
    let eureka = eureka.arg("--eureka.server.use-read-only-response-cache=false");
    let spring_config = spring::config_server(Jvm::QuickStart, &remote.uri())?.port(config.port());
    let springs = tokio::try_join!(eureka.start(), spring_config.start())?;
    in_mode(&front, "fallback").await?;
    in_mode(&shop, "fallback").await?;

    // An application that has never seen Muster starts on Spring's servers, and the others find it there.
    repo.commit_files([("application.yml", "greeting: Two")])?;
    let late = launch(BOOT3, "shop")?.start().await?;
    has(&late, "greeting", "Two").await?;
    sees(&front, "shop", &[shop.port(), late.port()]).await?;
    sees(&late, "front", &[front.port()]).await?;
    assert_eq!(text_of(front.post("/actuator/refresh")).await?, r#"["greeting"]"#);
    has(&front, "greeting", "Two").await?;

    drop(springs);
    registry.wipe_dir()?;
    registry.restart().await?;
    config.restart().await?;
    repo.commit_files([("application.yml", "greeting: Three")])?;
    for (name, app) in [("front", &front), ("shop", &shop), ("shop", &late)] {
        in_mode(app, "muster").await?;
        listed(&registry, name, app, Status::Up).await?;
        has(app, "greeting", "Three").await?;
    }
    ensure!(traffic.finish().await? > 10);
    Ok(())
}

#[tokio::test]
async fn one_key_turns_the_starter_off() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let launch = app(REACTIVE3, "front", &registry.url())?.arg("--muster.enabled=false");
    let front = launch.start().await?;
    let mut client = RegistryClient::new(link(&registry.url())?);
    eventually("Spring's own registration", async || {
        let request = GetServiceRequest { service: "front".into(), polling: false };
        let listings = client.get_service(request).await?.into_inner().listings;
        ensure!(listings.iter().map(Listing::lease).eq([LeaseKind::Heartbeat]), "{listings:?}");
        Ok(())
    })
    .await?;
    assert!(front.get_json("/actuator/health").await?["components"]["muster"].is_null());
    Ok(())
}
