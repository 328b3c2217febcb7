//! Unmodified Spring applications that find `muster-config` in the registry, and are refreshed by it.

use anyhow::{Result, ensure};
use muster_harness::{
    GitRepo, Launch, Server, eventually, free_port,
    spring::{App, Release},
};

async fn greets(app: &Server, greeting: &str) -> Result<()> {
    eventually(greeting, async || {
        let said = app.get_text("/hello").await?;
        ensure!(said.starts_with(greeting), "it said {said:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_push_reaches_spring_applications_with_no_broker() -> Result<()> {
    let repo = GitRepo::with_files([("application-prod.yml", "greeting: Before")])?;
    let remote = repo.serve().await?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let config = Launch::muster("muster-config")?
        .args(["--git-uri", &remote.uri(), "--registry", &registry.url()])
        .env("MUSTER_NAME", "configserver")
        .env("MUSTER_HTTP_PREFIX", "/config")
        .env("MUSTER_REFRESH_ENABLED", "true")
        .env("MUSTER_POLL_INTERVAL", "1h")
        .start()
        .await?;
    eventually("the server's own listing", async || {
        ensure!(registry.get_text("/eureka/apps/CONFIGSERVER").await?.contains("<status>UP"));
        Ok(())
    })
    .await?;

    // Each is told of a config server where there is none, so only the registry leads to the real one.
    let nowhere = format!("http://127.0.0.1:{}", free_port()?);
    let launch = |app: App| {
        let launch = app.registry(&registry.url()).eager().launch()?;
        anyhow::Ok(launch.args([
            "--spring.cloud.config.discovery.enabled=true",
            "--spring.profiles.active=prod",
        ]))
    };
    let apart = launch(App::new(Release::Current, "shop").config(""))?
        .arg(format!("--spring.cloud.config.uri={nowhere}"))
        .arg(format!("--management.server.port={}", free_port()?))
        .ready_path("/hello");
    let apps = <[Server; 2]>::from(tokio::try_join!(
        apart.start(),
        launch(App::new(Release::Hoxton, "pay").config(&nowhere))?.start()
    )?);
    for (app, name) in apps.iter().zip(["SHOP", "PAY"]) {
        greets(app, "Before").await?;
        eventually("its listing", async || {
            registry.get_text(&format!("/eureka/apps/{name}")).await
        })
        .await?;
    }

    repo.commit_files([("application-prod.yml", "greeting: After")])?;
    config.post("/monitor").send().await?.error_for_status()?;
    for app in &apps {
        greets(app, "After").await?;
    }
    Ok(())
}
