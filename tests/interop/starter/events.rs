//! Events between Boot 3.5, Boot 4 and Rust, and Spring Cloud Bus with no broker.

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, binary, text_of};
use muster_sdk::events::{Event, To};
use muster_tests::application;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Serialize, Deserialize)]
struct Placed {
    id: u64,
}

impl Event for Placed {
    const TYPE: &'static str = "shop.order.placed";
}

async fn heard(app: &Server, text: &str, times: usize) -> Result<()> {
    eventually(text, async || {
        let count = app.log().matches(&format!("heard {text}")).count();
        ensure!(count == times, "{} heard it {count} times", app.name());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn events_travel_both_ways_and_carry_the_bus() -> Result<()> {
    let mut registry = Launch::muster("muster-registry")?.start().await?;
    let (old, new) = tokio::try_join!(
        app(BOOT3, "old", &registry.url())?.start(),
        app(BOOT4, "new", &registry.url())?.start()
    )?;
    listed(&registry, "old", &old, Status::Up).await?;
    listed(&registry, "new", &new, Status::Up).await?;
    let rust = application("rust", &registry.url()).connect().await?;
    let mut orders = rust.events().subscribe::<Placed>();
    rust.events().ready().await;

    for (id, sender) in [(1, &old), (2, &new)] {
        text_of(sender.post(&format!("/place/{id}"))).await?;
        assert_eq!(orders.recv().await.context("it ended")??.data.id, id);
        text_of(sender.post(&format!("/flush/cache-{id}"))).await?;
    }
    rust.events().publish(To::service("old"), &Placed { id: 3 }).await?;
    // Larger than a double holds exactly.
    rust.events().publish(To::Everyone, &Placed { id: (1 << 60) + 1 }).await?;
    for (app, targeted) in [(&old, 1), (&new, 0)] {
        heard(app, "order 1152921504606846977.", 1).await?;
        for text in ["order 1.", "order 2.", "flush of cache-1", "flush of cache-2"] {
            heard(app, text, 1).await?;
        }
        heard(app, "order 3.", targeted).await?;
    }

    text_of(old.post("/actuator/busrefresh")).await?;
    heard(&new, "a refresh", 1).await?;
    let repo = GitRepo::with_files([("application.yml", "a: 1")])?;
    let config = config_server(&repo)?.args(["--registry", &registry.url()]).start().await?;
    let mut refresh = tokio::process::Command::new(binary("muster")?);
    refresh.args(["refresh", "new", "--registry", &registry.url(), "--config-url", &config.url()]);
    let output = refresh.output().await?;
    ensure!(output.status.success(), "{output:?}");
    heard(&new, "a refresh", 2).await?;
    heard(&old, "a refresh", 1).await?;

    registry.kill()?;
    text_of(new.post("/place/4")).await.unwrap_err();
    registry.restart().await?;
    heard(&new, "a gap", 1).await
}
