//! A commit that does not parse. Spring answers with a blank 404, or silently with `master`'s values.

use anyhow::{Result, ensure};
use muster_harness::eventually;
use serde_json::{Value, json};

use crate::support::{Config, Remote, folder, value};

const WITH_TAB: &str = "n: 2\nlimits:\n\tmax: 5\n";

#[tokio::test]
async fn the_last_good_commit_is_served_and_the_fault_is_shown() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: master"), ("pay.yml", "n: 1")]).await?;
    let repo = &remote.repo;
    repo.git(&["branch", "master"])?;
    for uri in remote.both_uris() {
        let good = repo.commit_files([("shop.yml", "n: 1")])?;
        let broken = repo.commit_files([("shop.yml", WITH_TAB)])?;
        let head = repo.commit_files([("pay.yml", "n: 2")])?;
        let config = Config::of(&uri).await?;

        let shop = config.server.get_json("/shop/default").await?;
        assert_eq!((value(&shop, "n"), &shop["version"]), (json!(1), &json!(good)), "{uri}");
        assert_eq!(config.server.get_json("/pay/default").await?["version"], head);
        assert_eq!(config.get("/shop/default/main/shop.yml").await?.1, "n: 1");

        let fault = &config.health().await?["faults"][0];
        assert_eq!(fault["serving"], good);
        let at = (&fault["fault"]["commit"], &fault["fault"]["file"], &fault["fault"]["line"]);
        assert_eq!(at, (&json!(broken), &json!("shop.yml"), &json!(3)));
        config.server.logged(&format!("shop.yml, line 3, in commit {broken}")).await?;
        assert!(config.get("/metrics").await?.1.contains("muster_config_faults 2"));
        assert!(config.get("/").await?.1.contains("shop.yml, line 3"));

        repo.commit_files([("shop.yml", "n: 3")])?;
        config.status("/pay/default").await?;
        config.server.post("/monitor").send().await?.error_for_status()?;
        eventually("the fault to go without shop asking", async || {
            ensure!(config.health().await?["faults"] == json!([]));
            Ok(())
        })
        .await?;
        assert_eq!(config.value("/shop/default", "n").await?, 3);
    }
    Ok(())
}

#[tokio::test]
async fn with_no_good_commit_the_error_names_commit_file_and_line() -> Result<()> {
    let remote =
        Remote::with_files(&[("application.yml", "n: shared"), ("pay.yml", "n: 1")]).await?;
    let head = remote.repo.commit_files([("shop.yml", WITH_TAB), ("pay.yml", WITH_TAB)])?;
    remote.repo.git(&["tag", "broken"])?;
    for uri in remote.both_uris() {
        let config = Config::of(&uri).await?;
        let pinned = format!("/pay/default/{head}");
        for (path, file) in [
            ("/shop/default", "shop.yml"),
            ("/pay/default/broken", "pay.yml"),
            (&pinned, "pay.yml"),
        ] {
            let (status, body) = config.get(path).await?;
            let body: Value = serde_json::from_str(&body)?;
            assert_eq!(
                (status, &body["commit"], &body["file"], &body["line"]),
                (500, &json!(head), &json!(file), &json!(3))
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_broken_uncommitted_edit_falls_back_to_the_commit() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let config = Config::of(&remote.repo.uri()).await?;
    remote.repo.write("shop.yml", WITH_TAB)?;
    assert_eq!(config.value("/shop/default", "n").await?, 1);
    assert_eq!(config.health().await?["faults"][0]["fault"]["commit"], Value::Null);
    Ok(())
}

/// Spring reads these as Latin-1.
#[tokio::test]
async fn properties_files_are_utf8_unless_set_otherwise() -> Result<()> {
    let files = folder([
        ("shop.properties", "\u{FEFF}greeting=你好\r\n".as_bytes()),
        ("old.properties", b"a=1\ngreeting=gr\xFC\xDF\n"),
    ])?;
    let config = Config::start(json!({ "folder": { "path": files.path() } })).await?;
    assert_eq!(config.value("/shop/default", "greeting").await?, "你好");
    assert_eq!(config.get("/shop-default.properties").await?.1, "greeting: 你好");
    let (status, body) = config.get("/old/default").await?;
    assert!(
        status == 500 && body.contains("line 2") && body.contains("properties_charset"),
        "{body}"
    );

    let config = Config::start(
        json!({ "folder": { "path": files.path() }, "properties_charset": "latin-1" }),
    )
    .await?;
    assert_eq!(config.value("/old/default", "greeting").await?, "grüß");
    assert_eq!(config.value("/shop/default", "greeting").await?, "你好");
    Ok(())
}
