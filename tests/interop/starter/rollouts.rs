//! A rollout to an application with the starter, which an unchanged Spring one of the same name follows by refresh.

use muster_harness::spring::{App, Release};
use muster_proto::rollout::RolloutState;
use muster_tests::Shops;

use super::*;

async fn greets(app: &Server, greeting: &str) -> Result<()> {
    eventually(greeting, async || {
        let said = app.get_text("/hello").await?;
        ensure!(said.starts_with(greeting), "it said {said:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_starter_application_is_the_canary_and_an_unchanged_one_follows() -> Result<()> {
    let mut shops = Shops::start("muster.rollout: { steps: [1], wait: 1h }", 0, 0).await?;
    shops.commit("", "greeting: One")?;
    shops.servers.push(shops.config_server()?.env("MUSTER_REFRESH_ENABLED", "true").start().await?);
    let (registry, config) = (shops.registry.url(), shops.servers[0].url());
    let unchanged = App::new(Release::Current, "shop").registry(&registry).config(&config);
    let (canary, unchanged) = tokio::try_join!(
        app(BOOT4, "shop", &registry)?.arg(import(&config)).start(),
        unchanged.launch()?.start()
    )?;
    let listing = listed(&shops.registry, "shop", &canary, Status::Up).await?;
    let id = listing.instance.context("no instance")?.id;
    watchers(&shops.servers[0], "shop", 1, |it| it.instance == id).await?;

    shops.commit("", "greeting: Bad\nlimits.max-items: 0")?;
    let (status, printed) = shops.muster("config rollout shop --wait").await?;
    ensure!(status == 1 && printed.contains(&format!("{id} rejected it: ")), "{printed}");
    ensure!(printed.contains("must be greater than 0"), "{printed}");

    shops.commit("", "greeting: Two\nbanner.text: Sale")?;
    has(&canary, "greeting", "Two").await?;
    let rollout = shops.rollout("the step's wait", |it| it.wait_left.is_some()).await?;
    assert_eq!(rollout.state(), RolloutState::Rolling);
    assert_eq!(rollout.untested_keys, ["banner.text"]);
    greets(&unchanged, "One").await?;
    assert_eq!(shops.muster("config rollout shop --finish").await?.0, 0);
    greets(&unchanged, "Two").await?;

    let first = shops.repo.git(&["rev-parse", "HEAD~2"])?;
    assert_eq!(shops.muster(&format!("config rollback shop {first}")).await?.0, 0);
    has(&canary, "greeting", "One").await?;
    greets(&unchanged, "One").await
}
