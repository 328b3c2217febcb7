//! Search paths, placeholders in URIs, pattern-matched repositories, folders, and several sources at once.

use std::{fs, os::unix::fs::symlink};

use anyhow::{Result, ensure};
use muster_harness::{GitRepo, eventually};
use serde_json::json;

use crate::support::{Config, Remote, folder, launch};

async fn files(config: &Config, path: &str, location: &str) -> Result<Vec<String>> {
    let environment = config.server.get_json(path).await?;
    let names = environment["propertySources"].as_array().into_iter().flatten();
    Ok(names
        .filter_map(|source| source["name"].as_str())
        .map(|name| name.replace(&format!("{location}/"), ""))
        .collect())
}

#[tokio::test]
async fn search_paths_take_placeholders_and_wildcards() -> Result<()> {
    let paths = [
        "shop.yml",
        "shop/application.yml",
        "pay/application.yml",
        "team-b/shop.yml",
        "team-a/shop.yml",
        "x/y/dev/shop.yml",
        "shop-dev.yml",
    ];
    let remote = Remote::with_files(&paths.map(|path| (path, "a: 1"))).await?;
    for uri in remote.both_uris() {
        let config = Config::start(
            json!({ "git": { "uri": uri }, "search_paths": "/{application}/,team-*,**/{profile}" }),
        )
        .await?;
        assert_eq!(
            files(&config, "/shop/dev", &uri).await?,
            [
                "shop-dev.yml",
                "x/y/dev/shop.yml",
                "team-b/shop.yml",
                "team-a/shop.yml",
                "shop/application.yml",
                "shop.yml"
            ]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_uri_may_name_the_application_or_profile() -> Result<()> {
    let (shop, eu) = (
        GitRepo::with_files([("shop.yml", "from: shop")])?,
        GitRepo::with_files([("application.yml", "from: eu")])?,
    );
    let base = folder([("empty", "")])?;
    symlink(shop.path(), base.path().join("shop"))?;
    symlink(eu.path(), base.path().join("region-eu"))?;
    let base = base.path().display();
    let config = Config::start(json!({ "git": {
        "uri": format!("file://{base}/{{application}}"),
        "repos": [{ "patterns": ["regional"], "uri": format!("file://{base}/region-{{profile}}") }],
    } }))
    .await?;
    assert_eq!(config.value("/shop/default", "from").await?, "shop");
    assert_eq!(config.value("/regional/eu,dev", "from").await?, "eu");
    assert_eq!(config.status("/pay/default").await?, 404);
    assert_eq!(config.status("/a;b/default").await?, 400);
    Ok(())
}

/// Spring would serve the default repository's values.
#[tokio::test]
async fn a_broken_pattern_matched_repository_never_falls_through() -> Result<()> {
    let default = GitRepo::with_files([("application.yml", "from: default")])?;
    default.git(&["branch", "release"])?;
    let team =
        GitRepo::with_files([("application.yml", "from: team"), ("team-broken.yml", "broken: [")])?;
    let down = Remote::with_files(&[("application.yml", "from: down")]).await?;
    down.link.cut();
    let config = Config::start(json!({ "git": { "uri": default.uri(), "repos": [
        { "patterns": ["team-*", "*/staging"], "uri": team.uri() },
        { "patterns": ["down"], "uri": down.uri() },
        { "patterns": ["missing"], "uri": default.path().join("missing") },
    ] } }))
    .await?;
    for (path, from) in
        [("/team-a/dev", "team"), ("/shop/staging,eu", "team"), ("/shop/eu,staging", "default")]
    {
        assert_eq!(config.value(path, "from").await?, from, "{path}");
    }
    for (path, status) in [
        ("/team-broken/dev", 500),
        ("/team-a/dev/release", 404),
        ("/down/dev", 503),
        ("/missing/dev", 503),
    ] {
        assert_eq!(config.status(path).await?, status, "{path}");
    }
    assert_eq!(config.status("/actuator/health/readiness").await?, 200);
    Ok(())
}

#[tokio::test]
async fn the_first_source_wins_and_overrides_beat_all() -> Result<()> {
    let repo = GitRepo::with_files([("shop.yml", "a: git\nb: git\nc: git")])?;
    let local = folder([("application.yml", "a: folder\nb: folder")])?;
    let config = Config::start(json!({
        "sources": [{ "folder": { "path": local.path() } }, { "git": { "uri": repo.uri() } }],
        "overrides": { "a": "override", "server.maxThreads": "\\${THREADS}" },
    }))
    .await?;
    let view = config.get("/shop-default.properties").await?.1;
    assert_eq!(view, "a: override\nb: folder\nc: git\nserver.maxThreads: ${THREADS}");
    assert!(config.server.get_json("/shop/default").await?["version"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_folder_that_vanishes_is_shown_and_costs_the_repository_nothing() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "a: git")]).await?;
    let base = folder([("mount/shop.yml", "a: folder")])?;
    let (mount, away) = (base.path().join("mount"), base.path().join("away"));
    let config = Config::start(json!({
        "sources": [{ "folder": { "path": mount } }, { "git": { "uri": remote.uri() } }],
        "poll_interval": "50ms",
    }))
    .await?;
    assert_eq!(config.value("/shop/default", "a").await?, "folder");
    let is_ready = async |status: u16| {
        ensure!(config.status("/actuator/health/readiness").await? == status);
        Ok(())
    };

    fs::rename(&mount, &away)?;
    let (status, body) = config.get("/shop/default").await?;
    assert!(status == 503 && body.contains("mount"), "{body}");
    let repositories = config.health().await?["repositories"].take();
    assert!(repositories[0]["error"].to_string().contains("cannot read"), "{repositories}");
    assert!(repositories[1]["error"].is_null());
    eventually("the server to be unready", async || is_ready(503).await).await?;
    assert_eq!(config.status("/actuator/health/liveness").await?, 200);

    fs::rename(&away, &mount)?;
    assert_eq!(config.value("/shop/default", "a").await?, "folder");
    eventually("the server to be ready", async || is_ready(200).await).await?;
    assert!(!config.server.log().contains("repairing"), "{}", config.server.log());
    Ok(())
}

#[tokio::test]
async fn a_folder_has_labels_as_subfolders() -> Result<()> {
    let local = folder([("shop.yml", "at: base"), ("v2/shop.yml", "at: v2")])?;
    let server = launch()?.arg("--config-dir").arg(local.path()).start().await?;
    for (label, expected) in
        [("", "at: base"), ("/v2", "at: v2"), ("/unknown", "at: base"), ("/v2,unknown", "at: v2")]
    {
        assert_eq!(
            server.get_text(&format!("{label}/shop-default.properties")).await?,
            expected,
            "{label}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_mounted_config_map_is_followed_when_its_link_is_swapped() -> Result<()> {
    let mount = folder([("..1/shop.yml", "n: 1"), ("..2/shop.yml", "n: 2")])?;
    let at = |name| mount.path().join(name);
    symlink("..1", at("..data"))?;
    symlink("..data/shop.yml", at("shop.yml"))?;
    let config =
        Config::start(json!({ "folder": { "path": mount.path() }, "poll_interval": "1h" })).await?;
    let (mut watch, _) = config.watch("shop").await?;
    symlink("..2", at("..next"))?;
    fs::rename(at("..next"), at("..data"))?;
    assert_eq!(config.value("/shop/default", "n").await?, 2);
    assert_eq!(crate::support::text(&watch.environment().await?, "n"), "2");
    Ok(())
}

#[tokio::test]
async fn wrong_settings_stop_the_start_and_say_why() -> Result<()> {
    let plain = folder([("shop.yml", "a: 1")])?;
    for (settings, cause) in [
        (json!({}), "give --git-uri or --config-dir"),
        (json!({ "git": { "uri": plain.path() } }), "is not a git repository"),
        (json!({ "folder": { "path": plain.path().join("absent") } }), "does not exist"),
        (
            json!({ "folder": { "path": plain.path() }, "search_paths": ["../x"] }),
            "must not hold `..`",
        ),
        (json!({ "sources": [{ "redis": {} }] }), "no such setting"),
        (json!({ "git": { "uri": "https://{application}.localhost/x" } }), "host"),
        (
            json!({ "folder": { "path": plain.path() }, "refresh": { "enabled": true } }),
            "give --registry",
        ),
    ] {
        let refusal = Config::refusal(settings).await?;
        assert!(refusal.contains(cause), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn credentials_in_a_uri_show_nowhere() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "a: 1\n---\nb: 2")]).await?;
    let config = Config::of(&remote.uri().replace("://", "://ci:hunter2@")).await?;
    assert_eq!(
        files(&config, "/shop/default", &remote.uri()).await?,
        ["shop.yml (document #1)", "shop.yml (document #0)"]
    );
    remote.link.cut();
    for path in ["/shop/default", "/shop/default/nope", "/actuator/health", "/", "/metrics"] {
        assert!(!config.get(path).await?.1.contains("hunter2"), "{path}");
    }
    assert!(!config.server.log().contains("hunter2"));
    Ok(())
}
