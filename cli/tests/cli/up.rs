use anyhow::{Result, ensure};
use muster_harness::{GitRepo, Launch, Signal, eventually, http, json_of, text_of};
use serde_json::json;

use crate::support::{Up, printed_url};

/// The server is the registry.
fn up() -> Launch {
    Launch::program("muster up", env!("CARGO_BIN_EXE_muster")).args([
        "up",
        "--any-ports",
        "--registry-port",
        "{port}",
    ])
}

#[tokio::test]
async fn the_demo_is_a_living_fleet_that_follows_its_sample_configuration() -> Result<()> {
    let mut up =
        up().arg("--demo").env("XDG_DATA_HOME", "{dir}").env("HOME", "{dir}").start().await?;
    let storefront = printed_url(&up, "storefront").await?;
    let shows = async |text: &str| {
        eventually(text, async || {
            let page = text_of(http().get(&storefront)).await?;
            ensure!(page.starts_with(text), "{page}");
            Ok(())
        })
        .await
    };
    shows("Welcome to the shop! You ordered").await?;
    let routed = printed_url(&up, "gateway").await? + "/storefront/";
    eventually("the gateway's route", async || text_of(http().get(&routed)).await).await?;
    eventually("every service to be listed", async || {
        let apps = up.get_json("/eureka/apps").await?;
        ensure!(apps["applications"]["apps__hashcode"] == "UP_10_", "{apps}");
        Ok(())
    })
    .await?;

    let data = up.logged("Data is kept in ").await?.replace("Data is kept in ", "");
    let file = format!("{data}/sample-config/storefront.yml");
    ensure!(file.starts_with(&*up.dir().to_string_lossy()), "{file}");
    std::fs::write(&file, "greeting: Edited")?;
    shows("Edited!").await?;

    // The registry has just been polled, so a drain would wait for over a minute, which is longer than this does.
    up.signal(Signal::INT)?;
    ensure!(up.exited().await?.success());
    up.restart().await?;
    assert_eq!(std::fs::read_to_string(&file)?, "greeting: Edited");
    Ok(())
}

#[tokio::test]
async fn in_the_demo_a_commit_makes_payments_fail_and_another_mends_them() -> Result<()> {
    let data = tempfile::tempdir()?;
    let sample = data.path().join("sample-config");
    std::fs::create_dir(&sample)?;
    // Each act lasts until the test has seen it.
    let pace = |act: &str| {
        std::fs::write(sample.join("shopper.yml"), format!("shopper.pause: 20ms\nstory.{act}: 0s"))
    };
    pace("healthy")?;
    let launch = up().arg("--demo").arg("--data-dir").arg(data.path());
    let server = launch.env("MUSTER_ALERTS_SETTLE", "1s").start().await?;
    let up = Up { config_url: printed_url(&server, "config").await?, server };
    let status = async |exit, texts: &[&str]| {
        eventually(&format!("{texts:?}"), async || {
            let printed = up.muster("status").exits(exit).await?.out;
            ensure!(texts.iter().all(|text| printed.contains(text)), "{printed}");
            Ok(printed)
        })
        .await
    };
    eventually("every server to report", async || {
        let reporters = up.muster("status").json(0).await?["reporters"].to_string();
        let all = ["muster-config", "muster-gateway", "muster-turbine"];
        ensure!(all.iter().all(|server| reporters.contains(server)), "{reporters}");
        Ok(())
    })
    .await?;

    pace("begins")?;
    let failing = "the calls from orders to payments fail";
    status(1, &[failing, "breaker_open/orders/payments", "Wait less for the bank"]).await?;

    pace("broken")?;
    status(0, &["No problems."]).await?;
    let journal = up.muster("journal payments").out().await?;
    let story = ["Wait less for the bank", failing, "Give the bank its time back"];
    let places = story.map(|text| journal.find(text));
    ensure!(places[0].is_some() && places.is_sorted(), "{journal}");
    Ok(())
}

#[tokio::test]
async fn serves_a_repository_behind_one_set_of_credentials() -> Result<()> {
    let repository = GitRepo::with_files([("apps/shop.yml", "a: 1")])?;
    let launch = up().args([
        "--data-dir",
        "{dir}",
        "--search-paths",
        "apps",
        "--demo",
        "--git-uri",
        &repository.uri(),
    ]);
    let mut up =
        launch.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hush-hush").start().await?;
    let shop = format!("{}/shop/default", printed_url(&up, "config").await?);
    assert_eq!(http().get(&shop).send().await?.status(), 401);
    let environment = json_of(http().get(&shop).basic_auth("ann", Some("hush-hush"))).await?;
    assert_eq!(environment["propertySources"][0]["source"]["a"], 1);
    let storefront = printed_url(&up, "storefront").await?;
    eventually("the storefront", async || text_of(http().get(&storefront)).await).await?;
    ensure!(up.stop().await?.success() && !up.log().contains("hush-hush"));
    Ok(())
}

#[tokio::test]
async fn one_settings_file_guards_every_server_and_each_takes_its_own_keys() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("users.yml");
    let settings = json!({
        "users": [{ "name": "ann", "password": "hush", "admin": true }],
        "sources": [{ "folder": { "path": folder.path() } }],
        "access_log": true,
    });
    std::fs::write(&file, settings.to_string())?;
    std::fs::write(folder.path().join("shop.yml"), "a: 1")?;
    let launch = || up().args(["--data-dir", "{dir}", "--demo"]).env("MUSTER_SETTINGS", &file);
    let up = launch().start().await?;
    let config = printed_url(&up, "config").await?;
    for url in [
        format!("{}/eureka/apps", up.url()),
        format!("{config}/shop/default"),
        format!("{}/metrics", printed_url(&up, "turbine").await?),
        format!("{}/metrics", printed_url(&up, "dashboard").await?),
    ] {
        assert_eq!(http().get(&url).send().await?.status(), 401, "{url}");
        text_of(http().get(&url).basic_auth("ann", Some("hush"))).await?;
    }
    let own_file = http().get(format!("{config}/shop/default/master/users.yml"));
    assert_eq!(own_file.basic_auth("ann", Some("hush")).send().await?.status(), 404);
    // The servers and the demo still get in, although the file has no administrator for them.
    let routed = printed_url(&up, "gateway").await? + "/storefront/";
    eventually("the gateway's route", async || text_of(http().get(&routed)).await).await?;

    for (mistake, cause) in
        [("usres: []", "did you mean `users`"), ("git.url: x", "git.url: there is no")]
    {
        std::fs::write(&file, mistake)?;
        let mut refused = launch().spawn()?;
        assert_eq!(refused.exited().await?.code(), Some(1));
        ensure!(refused.log().contains(cause), "{}", refused.log());
    }
    Ok(())
}

#[tokio::test]
async fn says_which_server_cannot_have_its_port() -> Result<()> {
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let mut up = up()
        .args(["--data-dir", "{dir}", "--config-port", &taken.local_addr()?.port().to_string()])
        .spawn()?;
    assert_eq!(up.exited().await?.code(), Some(1));
    up.logged("muster: the configuration server: cannot listen on 127.0.0.1:").await.map(drop)
}
