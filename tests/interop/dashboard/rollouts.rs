use anyhow::{Result, ensure};
use muster_harness::{Browser, GitRepo, Launch, eventually};
use muster_sdk::{Muster, discovery::Status};

use super::{check_on_a_phone, config_server, confirm, dashboard};

fn file(items: u32) -> [(&'static str, String); 1] {
    [("shop.yml", format!("muster.rollout: {{ steps: [1, 100%], wait: 1h }}\nitems: {items}"))]
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_steers_a_rollout_and_holds_the_application() -> Result<()> {
    let repository = GitRepo::with_files(file(1))?;
    let first = repository.git(&["rev-parse", "--short=7", "HEAD"])?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let remote = repository.serve().await?;
    let config = config_server(&remote)?.args(["--registry", &registry.url()]).start().await?;
    let dashboard = dashboard(&registry.url())?.start().await?;
    let mut instances = Vec::new();
    for port in [9, 10, 11] {
        let shop = Muster::builder("shop").registry(registry.url()).config_server(config.url());
        let shop = shop.connect().await?;
        let lease = shop.register_at(format!("127.0.0.1:{port}").parse()?, Status::Up).await?;
        instances.push((shop.config().bind::<u32>("items")?, lease, shop));
    }
    let run_on = async |expected: [u32; 3]| {
        eventually("the instances' values", async || {
            let mut values: Vec<_> = instances.iter().map(|(items, ..)| *items.get()).collect();
            values.sort_unstable();
            ensure!(values == expected, "they are {values:?}");
            Ok(())
        })
        .await
    };
    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/application?name=shop&view=instances").await?;
    browser.sees("tbody tr:nth-child(3)", "Applied").await?;

    let second = repository.commit_files(file(2))?;
    browser.sees(".rollout:has-text('Rolling'):has-text('1 of 3 instances')", &second[..7]).await?;
    run_on([1, 1, 2]).await?;
    for (verb, state) in [("Pause", "Paused"), ("Resume", "Rolling"), ("Finish", "Done")] {
        confirm(&mut browser, verb).await?;
        browser.sees(".rollout .badge", state).await?;
        browser.misses("dialog[open]").await?;
    }
    run_on([2, 2, 2]).await?;

    browser.click(".tabs a:text('History')").await?;
    browser.click(&format!(".revision:has-text('{first}') [data-opens]")).await?;
    browser.click("dialog[open] .primary").await?;
    browser.sees(".rollout:has-text('Held')", &first).await?;
    run_on([1, 1, 1]).await?;
    browser.click(".top a:text('Problems')").await?;
    browser.sees(".problem", "shop").await?;
    browser.click(".top a:text('Config')").await?;
    browser.click("tr:has-text('Held') a:text-is('shop')").await?;
    confirm(&mut browser, "Release").await?;
    browser.misses(".rollout:has-text('Held')").await?;
    browser.sees(".result", "released").await?;
    check_on_a_phone(&mut browser, &dashboard, &["/application?name=shop&view=history"]).await
}
