//! Origins, merged views and plain files.

use anyhow::Result;
use serde_json::json;

use crate::support::{Config, Remote, answer, folder, value};

#[tokio::test]
async fn the_second_format_has_origins() -> Result<()> {
    const V2: &str = "application/vnd.spring-cloud.config-server.v2+json";
    let local = folder([("shop.yml", "a:\n  b: 1.10\n")])?;
    let config = Config::start(json!({ "folder": { "path": local.path() } })).await?;
    let response = config.server.get("/shop/default").header("accept", V2).send().await?;
    assert_eq!(response.headers()["content-type"], V2);
    assert_eq!(value(&response.json().await?, "a.b"), json!({ "value": 1.1, "origin": "2:6" }));
    assert_eq!(config.value("/shop/default", "a.b").await?, 1.1);
    assert_eq!(
        answer(config.server.get("/shop/default").header("accept", "text/html")).await?.0,
        406
    );
    Ok(())
}

#[tokio::test]
async fn views_merge_and_resolve() -> Result<()> {
    let local = folder([
        ("application.yml", "hosts: [a, b, c]\nport: 80\nurl: http://x:${port}/${PATH}"),
        ("shop-dev.yml", "hosts: [d]\nport: 8080"),
    ])?;
    let config = Config::start(json!({ "folder": { "path": local.path() } })).await?;
    for (path, expected) in [
        ("/shop-dev.properties", "port: 8080\nurl: http://x:8080/${PATH}\nhosts[0]: d"),
        ("/shop-dev.yml", "port: 8080\nurl: http://x:8080/${PATH}\nhosts:\n- d\n"),
        (
            "/shop-dev.json?resolvePlaceholders=false",
            r#"{"port":8080,"url":"http://x:${port}/${PATH}","hosts":["d"]}"#,
        ),
    ] {
        assert_eq!(config.get(path).await?.1, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_file_is_served_for_its_profile_as_text_or_bytes() -> Result<()> {
    let remote = Remote::with_files(&[
        ("shop.yml", "port: 80"),
        ("web/nginx.conf", "listen ${port};"),
        ("web/nginx-dev.conf", "listen ${port}; # dev"),
    ])
    .await?;
    let binary: Vec<u8> = (0..=255).collect();
    remote.repo.commit_files([("logo.png", &binary)])?;
    for uri in remote.both_uris() {
        let config = Config::of(&uri).await?;
        assert_eq!(config.get("/shop/prod/main/web/nginx.conf").await?.1, "listen 80;");
        assert_eq!(
            config.get("/shop/dev/web/nginx.conf?useDefaultLabel").await?.1,
            "listen 80; # dev"
        );
        let untouched = config
            .server
            .get("/shop/prod/main/web/nginx.conf")
            .header("accept", "application/octet-stream");
        assert_eq!(answer(untouched).await?.1, "listen ${port};");
        assert_eq!(
            config.server.get("/shop/dev/main/logo.png").send().await?.bytes().await?,
            binary
        );
        assert_eq!(config.status("/shop/dev/main/web").await?, 404);
    }
    Ok(())
}
