//! The binary, started from a Spring application's own files.

use std::{fs, sync::Arc};

use anyhow::Result;
use axum::{Json, Router, routing::get};
use muster_harness::{
    Launch, Server, eventually,
    mirror::{Backend, check},
};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

fn launch(folder: &TempDir, application: &str) -> Result<Server> {
    let file = folder.path().join("application.yml");
    fs::write(
        &file,
        format!(
            "server: {{address: 127.0.0.1, port: '${{PORT}}'}}\neureka.client.enabled: false\n{application}"
        ),
    )?;
    let launch = Launch::program("muster-gateway", env!("CARGO_BIN_EXE_muster-gateway"));
    launch
        .arg("--spring-config")
        .arg(file)
        .arg("--access-log")
        .env("PORT", "{port}")
        .ready_path("/")
        .spawn()
}

#[tokio::test]
async fn routes_follow_a_profiles_file_and_the_config_server_that_it_imports() -> Result<()> {
    let word = Arc::new(Mutex::new("one"));
    let served = word.clone();
    let environment = async move || {
        Json(json!({ "propertySources": [{ "source": { "word": *served.lock() } }] }))
    };
    let config = Backend::serving(Router::new().route("/edge/live", get(environment))).await?;
    let folder = TempDir::new()?;
    fs::create_dir(folder.path().join("static"))?;
    fs::write(folder.path().join("static/index.html"), "home")?;
    let save = |path: &str| {
        let route = [
            "uri=no://op".to_owned(),
            format!("predicates[0]=Path={path}"),
            "filters[0]=FixedReply=200, ${word}".to_owned(),
        ];
        let lines = route.map(|line| format!("spring.cloud.gateway.routes[0].{line}\r\n"));
        fs::write(folder.path().join("application-live.properties"), lines.concat())
    };
    save("/a")?;
    let application = format!(
        "spring: {{application.name: edge, profiles.active: live, config.import: 'configserver:{}'}}",
        config.url()
    );
    let mut gateway = launch(&folder, &application)?;
    gateway.ready().await?;
    check(gateway.addr(), "GET /a?token=hunter2 => one\nGET / => home").await?;

    save("/b")?;
    eventually("the file's change", async || check(gateway.addr(), "GET /b => one").await).await?;
    *word.lock() = "two";
    eventually("the server's change", async || check(gateway.addr(), "GET /b => two").await)
        .await?;

    assert!(gateway.stop().await?.success());
    let log = gateway.log();
    assert!(
        log.contains("route-1") && !log.contains("hunter2") && !log.contains("ignoring"),
        "{log}"
    );
    Ok(())
}

#[tokio::test]
async fn a_login_that_guarded_the_routes_stops_the_start() -> Result<()> {
    let folder = TempDir::new()?;
    let mut gateway = launch(&folder, "spring.security.user: {name: edge, password: hunter2}")?;
    assert!(!gateway.exited().await?.success());
    let log = gateway.log();
    assert!(log.contains("guards the routes") && !log.contains("hunter2"), "{log}");
    Ok(())
}
