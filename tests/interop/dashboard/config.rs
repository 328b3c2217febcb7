use anyhow::Result;
use muster_harness::{Browser, GitRepo, Launch, Proxy};
use muster_sdk::{Muster, discovery::Status};
use serde::Deserialize;
use serde_json::json;

use super::{MARKUP, check_on_a_phone, config_server, dashboard};

#[derive(Deserialize)]
struct Limits {
    items: u32,
}

#[tokio::test]
async fn a_change_is_followed_from_its_commit_to_each_instance() -> Result<()> {
    let shared = format!("banner: '{MARKUP}'\ndb:\n  password: hush\n");
    let repository = GitRepo::with_files([
        ("application.yml", &*shared),
        ("orders.yml", "limits:\n  items: 5\n"),
    ])?;
    let first = repository.git(&["rev-parse", "--short=7", "HEAD"])?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let remote = repository.serve().await?;
    let launch = || config_server(&remote);
    // The dashboard reads from the first, and the application watches the second.
    let (other, config) = tokio::try_join!(launch()?.start(), launch()?.start())?;
    let servers = muster_tests::urls_of([&other, &config]);
    let dashboard = dashboard(&registry.url())?.args(["--config-server", &servers]).start().await?;
    let orders = Muster::builder("orders")
        .registry(registry.url())
        .config_server(config.url())
        .connect()
        .await?;
    let positive =
        |limits: &Limits| if limits.items > 0 { Ok(()) } else { Err("items must be positive") };
    let _limits = orders.config().bind_checked("limits", positive)?;

    let lease = orders.register_at("127.0.0.1:9".parse()?, Status::Up).await?;

    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/config").await?;
    browser.sees("tr:has-text('orders')", "Applied").await?;
    browser.fill("[name=q]", "orders").await?;
    browser.call(json!(["press", "[name=q]", "Enter"])).await?;
    browser.sees("tr:has-text('limits.items')", "orders.yml:2").await?;
    browser.sees("tr:has-text('db.password')", "******").await?;
    browser.click("tr:has-text('db.password') a:text-is('Reveal')").await?;
    browser.sees("tr:has-text('db.password')", "hush").await?;
    browser.click("a:text-is('Hide')").await?;
    browser.misses("text=hush").await?;
    browser.sees("td", MARKUP).await?;

    let rejected = repository.commit_files([("orders.yml", "limits:\n  items: 0\n")])?;
    browser.sees(".notice.bad", "items must be positive").await?;
    browser.click("a:text('See which')").await?;
    browser.sees("tr:has-text('Rejected') td:nth-child(3)", &first).await?;
    browser.sees(".remark:has-text('items must be positive')", &rejected[..7]).await?;

    browser.click(&format!("tbody a:text-is('{}')", lease.id())).await?;
    browser.sees("[data-key='Its configuration'] .remark", "items must be positive").await?;

    browser.click("[data-key='Its configuration'] a:text-is('orders')").await?;
    let broken = repository.commit_files([("orders.yml", "limits:\n  items: [7\n")])?;
    browser
        .sees(".notice:has-text('A broken commit'):has-text('orders.yml:')", &broken[..7])
        .await?;
    repository.commit_files([("orders.yml", "limits:\n  items: 7\ndb.password: hushed\n")])?;
    browser.misses("#page .notice").await?;

    browser.click(".tabs a:text('History')").await?;
    browser.sees(".revision:has-text('Broken')", &broken[..7]).await?;
    browser.misses("text=hush").await?;
    browser.click(&format!(".revision:has-text('{first}') a:text('Changes since')")).await?;
    browser.sees(".diff .bad", "limits.items: 5").await?;
    browser.sees(".diff .good", "limits.items: 7").await?;
    browser.misses("text=hush").await?;
    browser.fill("label:has-text('From') input", "no-such-branch").await?;
    browser.sees(".notice.bad", "no-such-branch").await?;
    let pages = ["/config", "/application?name=orders", "/application?name=orders&view=history"];
    check_on_a_phone(&mut browser, &dashboard, &pages).await
}

#[tokio::test]
async fn a_remote_that_cannot_be_fetched_shows_until_it_is_back() -> Result<()> {
    let repository = GitRepo::with_files([("orders.yml", "limits.items: 5")])?;
    let remote = repository.serve().await?;
    let proxy = Proxy::to(remote.addr()).await?;
    let uri = proxy.url().replace("http://", "git://") + "/config";
    let config = Launch::muster("muster-config")?.args(["--git-uri", &uri]).start().await?;
    let dashboard = Launch::muster("muster-dashboard")?.args(["--config-server", &config.url()]);
    let dashboard = dashboard.start().await?;
    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/config").await?;
    browser.sees("dt", "Fetched").await?;

    proxy.cut();
    config.get_json("/orders/default").await?;
    browser.sees(".notice.warn", "the repository cannot be fetched").await?;
    browser.open(dashboard.url() + "/application?name=orders").await?;
    browser.sees(".notice.warn", "the repository cannot be fetched").await?;
    browser.sees("tr:has-text('limits.items')", "5").await?;
    proxy.heal();
    config.get_json("/orders/default").await?;
    browser.misses("#page .notice").await?;
    browser.check_console(&[]).await
}
