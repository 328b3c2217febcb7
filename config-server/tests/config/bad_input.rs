//! Requests and files that try to leave the repository or exhaust the server.

use std::os::unix::fs::symlink;

use anyhow::Result;
use serde_json::json;

use crate::support::{Config, Remote, folder, launch};

#[tokio::test]
async fn nothing_outside_the_repository_is_served() -> Result<()> {
    let outside = folder([("secret.yml", "password: hunter2")])?;
    let secret = outside.path().join("secret.yml");
    let upward =
        format!("../{}/secret.yml", outside.path().file_name().unwrap_or_default().display());
    let imports = format!("spring.config.import: {upward},file:{0},{0}", secret.display());
    let remote = Remote::with_files(&[("shop.yml", "a: 1"), ("imports.yml", &imports)]).await?;
    let at = |name| remote.repo.path().join(name);
    symlink(&secret, at("absolute.yml"))?;
    symlink(&upward, at("relative.yml"))?;
    symlink(outside.path(), at("away"))?;
    symlink("circle.yml", at("circle.yml"))?;
    symlink(".git/config", at("git.txt"))?;
    symlink("shop.yml", at("alias.yml"))?;
    remote.repo.commit("Add links")?;
    let escaped = format!("/shop/default/main/{}", upward.replace('/', "(_)"));
    for uri in remote.both_uris() {
        let config = Config::of(&uri).await?;
        assert_eq!(config.value("/alias/default", "a").await?, 1);
        for (path, expected) in [
            ("/absolute/default", 500),
            ("/relative/default", 500),
            ("/circle/default", 500),
            ("/imports/default", 200),
            ("/away(_)secret/default", 500),
            ("/shop/default/main/absolute.yml", 404),
            ("/shop/default/main/away/secret.yml", 404),
            ("/shop/default/main/.git/config", 404),
            ("/shop/default/main/git.txt", 404),
            (&escaped, 400),
            ("/shop/default/main/%252e%252e%252fx", 400),
            ("/..(_)x/default", 400),
            ("/shop/..%2Fx", 400),
        ] {
            let (status, body) = config.get(path).await?;
            assert!(
                status == expected && !body.contains("hunter2"),
                "{uri} {path}: {status} {body}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_servers_own_settings_are_not_served() -> Result<()> {
    let local = folder([("shop.yml", "a: 1"), ("muster.yml", "encrypt: {key: hunter2}")])?;
    let launch = launch()?.arg("--config-dir").arg(local.path());
    let server = launch.arg("--settings").arg(local.path().join("muster.yml")).start().await?;
    assert_eq!(server.get_json("/muster/default").await?["propertySources"], json!([]));
    assert_eq!(server.get("/shop/default/master/muster.yml").send().await?.status(), 404);
    Ok(())
}

#[tokio::test]
async fn bombs_are_refused_in_bounded_memory() -> Result<()> {
    let level = |n: usize, item: String, separator| (n + 1, vec![item; 9].join(separator));
    let aliases = (0..12)
        .map(|n| level(n, format!("*a{n}"), ", "))
        .map(|(n, items)| format!("a{n}: &a{n} [{items}]\n"));
    let references = (0..12)
        .map(|n| level(n, format!("${{p{n}}}"), ""))
        .map(|(n, items)| format!("p{n}: {items}\n"));
    let local = folder([
        ("aliases.yml", format!("a0: &a0 [x]\n{}", String::from_iter(aliases))),
        ("references.yml", format!("p0: xxxxxxxxxx\n{}", String::from_iter(references))),
        ("circle.yml", "a: ${b}\nb: ${a}".into()),
        ("index.properties", "list[2000000000]=x".into()),
        ("deep.properties", format!("{}z=x", "a.".repeat(100_000))),
        ("nested.yml", "[".repeat(100_000)),
        ("large.yml", "#".repeat((16 << 20) + 1)),
        ("ping.yml", "a: 1\nspring.config.import: pong.yml".into()),
        ("pong.yml", "b: 2\nspring.config.import: ping.yml".into()),
    ])?;
    let config = Config::start(json!({ "folder": { "path": local.path() } })).await?;
    for (path, expected, cause) in [
        ("/aliases/default", 500, "limit"),
        ("/references-default.yml", 400, "placeholders expand"),
        ("/circle-default.properties", 400, "circular"),
        ("/circle/default/master/circle.yml", 500, "circular"),
        ("/index-default.json", 400, "past 200000"),
        ("/deep-default.yml", 400, "more than 200 deep"),
        ("/nested/default", 500, "nested.yml"),
        ("/large/default", 500, "larger than 16 MiB"),
        ("/ping/default", 500, "ping.yml imports pong.yml imports ping.yml"),
        (&format!("/{}/default", "a".repeat(2000)), 400, "longer than"),
    ] {
        let (status, body) = config.get(path).await?;
        assert!(status == expected && body.contains(cause), "{path:.40}: {status} {body:.300}");
    }
    assert!(config.server.rss()? < 300 << 20);
    Ok(())
}
