//! Commits reach running applications, which say what they made of each.

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, Launch, Server, text_of};
use muster_proto::registry::Status;

use super::*;

struct Shop {
    repo: GitRepo,
    config: Server,
    app: Server,
}

impl Shop {
    /// Commits `shop.yml`, and returns the keys that need a restart once it has been applied.
    async fn accepts(&self, yaml: &str) -> Result<Vec<String>> {
        let commit = self.repo.commit_files([("shop.yml", yaml)])?;
        Ok(watchers(&self.config, "shop", 1, applied(&commit)).await?.restart_keys)
    }

    /// Commits `shop.yml`, and returns the reason once it has been rejected.
    async fn rejects(&self, yaml: &str, reason: &str) -> Result<()> {
        let before = self.app.get_json("/settings").await?;
        let commit = self.repo.commit_files([("shop.yml", yaml)])?;
        let has_reason =
            |it: &Watcher| it.rejection.as_ref().is_some_and(|it| it.reason.contains(reason));
        let watcher =
            watchers(&self.config, "shop", 1, |it| rejected(&commit)(it) && has_reason(it)).await?;
        let reason = watcher.rejection.context("it passed")?.reason;
        ensure!(!reason.contains("hunter2"), "{reason}");
        assert_eq!(self.app.get_json("/settings").await?, before);
        Ok(())
    }
}

async fn answers_each_commit_truly(module: &str) -> Result<()> {
    let repo = GitRepo::with_files([
        ("shop.yml", "greeting: One\nlimits.max-items: 2"),
        ("shop-default.yml", "motto: Spring's client reads this under any profile"),
    ])?;
    let first = repo.git(&["rev-parse", "HEAD"])?;
    let config = config_server(&repo)?.start().await?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let launch = app(module, "shop", &registry.url())?.arg(import(&config.url()));
    let launch = launch.args([
        "--spring.profiles.active=prod",
        "--eureka.instance.instance-id=shop-${random.uuid}",
    ]);
    let shop = Shop { app: launch.start().await?, repo, config };
    let listing = listed(&registry, "shop", &shop.app, Status::Up).await?;
    let id = listing.instance.context("no instance")?.id;
    watchers(&shop.config, "shop", 1, |it| applied(first.trim())(it) && it.instance == id).await?;
    ensure!(!shop.app.log().contains("heard a refresh"), "it refreshed with nothing changed");

    assert_eq!(
        shop.accepts("greeting: Two\nlimits.max-items: 3\nlogging.level.chatty: debug").await?,
        [""; 0]
    );
    let settings = shop.app.get_json("/settings").await?;
    assert_eq!(
        (&settings["greeting"], &settings["maxItems"], &settings["debug"]),
        (&"Two".into(), &3.into(), &true.into())
    );

    let good = "logging.level.chatty: debug\n";
    shop.rejects(
        &format!("{good}greeting: Bad\nlimits.max-items: 0"),
        "`limits.max-items` (shop.yml:3) must be greater than 0",
    )
    .await?;
    shop.rejects(
        &format!("{good}limits.max-items: hunter2"),
        "`limits.max-items` (shop.yml:2) does not fit int",
    )
    .await?;
    shop.rejects(
        &format!("{good}limits.max-items: 3\nrepeats: hunter2"),
        "`repeats` has no value of the type int",
    )
    .await?;
    // No copy shows this one, so it is applied and taken back.
    shop.rejects(
        &format!("{good}limits.max-items: 4\ngreeting: refuse hunter2"),
        "cannot be made (IllegalArgumentException)",
    )
    .await?;
    ensure!(!shop.app.log().contains("hunter2"), "it logged a value");

    let good = format!("{good}limits.max-items: 5\n");
    let fixed = "banner.text: Sale\npool.maximum-pool-size: 7\nserver.tomcat.threads.max: 9\n";
    let keys = ["banner.text", "pool.maximum-pool-size", "server.tomcat.threads.max"];
    assert_eq!(shop.accepts(&format!("{good}{fixed}greeting: Three")).await?, keys);
    assert_eq!(shop.accepts(&format!("{good}{fixed}greeting: Four")).await?, keys);
    has(&shop.app, "greeting", "Four").await?;
    assert_eq!(shop.accepts(&format!("{good}greeting: Four")).await?, [""; 0]);

    // A new file outranks the others, and takes its values along when it is deleted.
    let commit = shop.repo.commit_files([("shop-prod.yml", "greeting: Five\nmotto: New")])?;
    assert_eq!(watchers(&shop.config, "shop", 1, applied(&commit)).await?.restart_keys, ["motto"]);
    has(&shop.app, "greeting", "Five").await?;
    shop.repo.git(&["rm", "shop-prod.yml"])?;
    shop.repo.commit("Delete the profile's file")?;
    has(&shop.app, "greeting", "Four").await?;

    // Either the bean goes back to its default, or the answer says that it has not.
    let keys = shop
        .accepts("logging.level.chatty: debug\neureka.instance.metadata-map.tier: gold")
        .await?;
    let reset = shop.app.get_json("/settings").await?["maxItems"] == 1;
    assert_eq!(keys, if reset { &[][..] } else { &["limits.max-items"] });
    eventually("the new metadata", async || {
        let instance =
            listed(&registry, "shop", &shop.app, Status::Up).await?.instance.context("none")?;
        ensure!(instance.id == id && instance.metadata.get("tier").is_some_and(|it| it == "gold"));
        Ok(())
    })
    .await?;

    assert_eq!(text_of(shop.app.post("/actuator/refresh")).await?, "[]");
    let log = registry.log();
    ensure!(
        !["DOWN", "STARTING", "cancelled"].iter().any(|it| log.contains(it)),
        "a refresh showed:\n{log}"
    );
    Ok(())
}

#[tokio::test]
async fn boot_3_answers_each_commit_truly() -> Result<()> {
    answers_each_commit_truly(BOOT3).await
}

#[tokio::test]
async fn boot_4_answers_each_commit_truly() -> Result<()> {
    answers_each_commit_truly(BOOT4).await
}

#[tokio::test]
async fn an_application_with_neither_client_starts_before_the_servers_and_catches_up() -> Result<()>
{
    let repo = GitRepo::with_files([("front-eu.yml", "greeting: One")])?;
    let mut config = config_server(&repo)?.start().await?;
    let mut registry = Launch::muster("muster-registry")?.start().await?;
    config.kill()?;
    registry.kill()?;
    let optional = format!("--spring.config.import=optional:configserver:{}", config.url());
    let launch =
        app(REACTIVE4, "front", &registry.url())?.args([&optional, "--spring.profiles.active=eu"]);
    let mut front = launch.start().await?;
    has(&front, "greeting", "Hello").await?;

    config.restart().await?;
    registry.restart().await?;
    has(&front, "greeting", "One").await?;
    listed(&registry, "front", &front, Status::Up).await?;

    front.restart().await?;
    assert_eq!(front.get_json("/settings").await?["greeting"], "One");
    config.kill()?;
    front.kill()?;
    let mut required =
        app(REACTIVE4, "front", &registry.url())?.arg(import(&config.url())).spawn()?;
    ensure!(!required.exited().await?.success());
    required.logged("Cannot read the configuration").await.map(drop)
}

#[tokio::test]
async fn the_bootstrap_context_follows_a_server_that_it_finds_in_the_registry() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "limits.max-items: 2")])?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let config = config_server(&repo)?.args(["--registry", &registry.url()]);
    let config = config.env("MUSTER_NAME", "configserver").start().await?;
    eventually("the server's own listing", async || {
        ensure!(registry.get_text("/eureka/apps/CONFIGSERVER").await?.contains("<status>UP"));
        Ok(())
    })
    .await?;
    let launch = app(BOOT3, "shop", &registry.url())?;
    let launch = launch.args([
        "--spring.cloud.bootstrap.enabled=true",
        "--spring.cloud.config.discovery.enabled=true",
    ]);
    let shop = Shop { app: launch.start().await?, repo, config };
    listed(&registry, "shop", &shop.app, Status::Up).await?;
    has(&shop.app, "maxItems", 2).await?;
    assert_eq!(shop.accepts("limits.max-items: 3").await?, [""; 0]);
    has(&shop.app, "maxItems", 3).await?;
    shop.rejects("limits.max-items: -1", "must be greater than 0").await
}
