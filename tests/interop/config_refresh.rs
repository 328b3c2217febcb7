//! Unmodified Spring applications that find `muster-config` in the registry, and are refreshed by it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{
    GitRepo, Launch, Server, binary, eventually, free_port,
    spring::{App, Release},
};
use muster_sdk::{Muster, config::Config};
use muster_tests::Traffic;
use serde_json::Value;
use tokio::process::Command;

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

/// A registry, a config server that refreshes, and instances of `shop` whose ids change with each refresh.
struct Shop {
    repo: GitRepo,
    registry: Server,
    config: Server,
    apps: Vec<Server>,
}

impl Shop {
    async fn start(releases: &[Release]) -> Result<Self> {
        let id = "eureka.instance.instance-id: ${server.port}-${random.uuid}";
        let repo = GitRepo::with_files([("shop.yml", id)])?;
        let registry = Launch::muster("muster-registry")?.start().await?;
        let config = Launch::muster("muster-config")?
            .args(["--git-uri", &repo.uri(), "--registry", &registry.url()])
            .env("MUSTER_REFRESH_ENABLED", "true")
            .start()
            .await?;
        let start = async |release: &Release| {
            let app = App::new(*release, "shop").registry(&registry.url()).config(&config.url());
            app.launch()?.start().await
        };
        let apps = try_join_all(releases.iter().map(start)).await?;
        let shop = Self { repo, registry, config, apps };
        eventually("every instance to be up", async || {
            ensure!(
                shop.statuses().await?.iter().filter(|it| it.1 == "UP").count() == releases.len()
            );
            Ok(())
        })
        .await?;
        Ok(shop)
    }

    async fn muster(&self, words: &[&str]) -> Result<Value> {
        let mut command = Command::new(binary("muster")?);
        command.env_clear().args(words).arg("--json");
        command.env("MUSTER_REGISTRY_URL", self.registry.url());
        let output = command.env("MUSTER_CONFIG_URL", self.config.url()).output().await?;
        ensure!(output.status.success(), "{output:?}");
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Each instance's id and status.
    async fn statuses(&self) -> Result<Vec<(String, String)>> {
        let listed: Vec<Value> =
            serde_json::from_value(self.muster(&["instances", "shop"]).await?)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Ok(listed.iter().map(|it| (text(&it["id"]), text(&it["status"]))).collect())
    }

    /// Keeps calls going through the SDK's balancer, which hears of a deregistration at once.
    async fn load(
        &self,
        check: impl Fn(&str) -> Result<()> + Copy + Send + Sync + 'static,
    ) -> Result<Traffic> {
        let muster =
            Muster::builder("caller").registry(self.registry.url()).config(Config::empty());
        let (muster, mut traffic) = (muster.connect().await?, Traffic::default());
        let client = muster.http("shop").client();
        traffic.add(move |_| {
            let (client, _connected) = (client.clone(), &muster);
            async move {
                let reply =
                    client.get("/values").query(&[("prefix", "server.port")]).send().await?;
                check(&reply.text().await?)?;
                tokio::time::sleep(Duration::from_millis(5)).await;
                Ok(())
            }
        });
        Ok(traffic)
    }

    /// Pushes a greeting, and waits until every instance says it and is back in the registry.
    async fn push(&self, greeting: &str) -> Result<()> {
        let commit =
            self.repo.commit_files([("application.yml", format!("greeting: {greeting}"))])?;
        for app in &self.apps {
            greets(app, greeting).await?;
        }
        eventually("the status to show the commit", async || {
            let status = self.muster(&["config", "status"]).await?;
            let instances = status["spring_instances"].as_array().into_iter().flatten();
            let current =
                instances.filter(|it| it["state"] == "CURRENT" && it["versions"][0] == commit);
            ensure!(current.count() == self.apps.len(), "{status}");
            Ok(())
        })
        .await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_call_fails_while_two_instances_or_a_lone_one_are_refreshed() -> Result<()> {
    let mut shop = Shop::start(&[Release::Current, Release::Hoxton]).await?;
    let traffic = shop.load(|_| Ok(())).await?;
    shop.push("First").await?;
    shop.push("Second").await?;
    ensure!(traffic.finish().await? > 50);

    shop.apps.remove(0).stop().await?;
    eventually("one instance to be left", async || {
        ensure!(shop.statuses().await?.len() == 1);
        Ok(())
    })
    .await?;
    let traffic = shop.load(|_| Ok(())).await?;
    shop.push("Third").await?;
    shop.push("Fourth").await?;
    ensure!(traffic.finish().await? > 50);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disabled_instance_stays_out_when_its_refresh_gives_it_a_new_id() -> Result<()> {
    let shop = Shop::start(&[Release::Current; 2]).await?;
    let (id, _) = shop.statuses().await?.remove(0);
    let port: u16 = id.split('-').next().unwrap_or_default().parse()?;
    shop.muster(&["disable", "shop", &id]).await?;
    let traffic = shop.load(move |reply| {
        ensure!(!reply.contains(&format!("\"{port}\"")), "the disabled instance was called");
        Ok(())
    });
    let traffic = traffic.await?;
    shop.push("Again").await?;
    let disabled = eventually("its new id", async || {
        let listed = shop.statuses().await?;
        let renamed = |it: &(String, String)| it.0.starts_with(&format!("{port}-")) && it.0 != id;
        listed.into_iter().find(renamed).context("it has none")
    });
    assert_eq!(disabled.await?.1, "OUT_OF_SERVICE");
    ensure!(traffic.finish().await? > 50);
    Ok(())
}
