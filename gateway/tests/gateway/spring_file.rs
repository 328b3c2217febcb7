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
    command(folder, application)?.spawn()
}

fn command(folder: &TempDir, application: &str) -> Result<Launch> {
    let file = folder.path().join("application.yml");
    fs::write(
        &file,
        format!(
            "server: {{address: 127.0.0.1, port: '${{PORT}}'}}\neureka.client.enabled: false\n{application}"
        ),
    )?;
    let launch = Launch::program("muster-gateway", env!("CARGO_BIN_EXE_muster-gateway"));
    let launch = launch.arg("--spring-config").arg(file).arg("--access-log");
    Ok(launch.env("PORT", "{port}").ready_path("/"))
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

/// A route at which [`Launch`] sees that the gateway is ready.
const ROOT: &str = "spring.cloud.gateway.routes:\n- {uri: 'no://op', predicates: [Path=/]}\n";

#[tokio::test]
async fn a_webflux_gateway_has_a_base_path_and_a_servlet_one_a_context_path() -> Result<()> {
    let (backend, folder) = (Backend::mirror().await?, TempDir::new()?);
    let start = async |application: &str, ready: &str| {
        command(&folder, application)?.env("BACKEND", backend.url()).ready_path(ready).start().await
    };
    let file = fs::read_to_string("tests/gateway/base_path.yml")?;
    let webflux = start(&format!("---\n{file}"), "/shop/many").await?;
    check(webflux.addr(), &fs::read_to_string("tests/gateway/base_path.txt")?).await?;

    let file = "
spring.webflux.base-path: /shop
server.servlet.context-path: /servlet
zuul.routes.many.url: ${backend}";
    let zuul = start(file, "/servlet/many").await?;
    check(zuul.addr(), "GET /servlet/many/a => sent GET /a\nGET /shop/many/a => status 404").await
}

#[tokio::test]
async fn on_kubernetes_the_log_and_the_routes_see_the_client_behind_the_ingress() -> Result<()> {
    let folder = TempDir::new()?;
    let routes = format!("{ROOT}- {{uri: 'no://op', predicates: [RemoteAddr=127.0.0.0/24]}}");
    let launch = command(&folder, &routes)?.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    let mut gateway = launch.env("KUBERNETES_SERVICE_PORT", "443").start().await?;
    let script = "GET /a => status 200\nGET /a | x-forwarded-for: 127.9.9.9 => status 404";
    check(gateway.addr(), script).await?;
    assert!(gateway.stop().await?.success());
    assert!(gateway.log().contains("127.9.9.9"), "{}", gateway.log());
    Ok(())
}

#[tokio::test]
async fn the_static_folder_is_a_fallback_only_with_a_page_that_it_has() -> Result<()> {
    let folder = TempDir::new()?;
    fs::create_dir(folder.path().join("static"))?;
    fs::write(folder.path().join("static/sorry.html"), "sorry")?;
    let routes = format!(
        "{ROOT}- {{uri: 'no://op', predicates: [Path=/one/*]}}
- {{uri: 'lb://nobody', predicates: [Path=/a], filters: [{{name: CircuitBreaker, args: {{fallbackUri: 'forward:/java'}}}}]}}
- {{uri: 'lb://nobody', predicates: [Path=/b], filters: [{{name: CircuitBreaker, args: {{fallbackUri: 'forward:/sorry.html'}}}}]}}"
    );
    let gateway = command(&folder, &routes)?.start().await?;
    let script = "
        GET /a => status 503
        POST /a => status 503
        GET /b => sorry
        POST /b => status 503
        GET /one/a%2Fb => status 200";
    check(gateway.addr(), script).await
}

#[tokio::test]
async fn a_file_without_routes_stops_the_start_and_names_zuuls_defaults() -> Result<()> {
    let folder = TempDir::new()?;
    for application in ["spring.application.name: edge", "zuul.ignored-services: '*'"] {
        let mut gateway = launch(&folder, application)?;
        assert!(!gateway.exited().await?.success());
        assert!(gateway.log().contains("ZUUL_STRIPPREFIX=true"), "{}", gateway.log());
    }
    let advised = command(&folder, "")?.env("ZUUL_STRIPPREFIX", "true").spawn()?;
    eventually("the start", async || check(advised.addr(), "GET / => !status 200").await).await
}

#[tokio::test]
async fn a_management_port_that_is_the_servers_own_or_off_does_not_stop_the_start() -> Result<()> {
    let folder = TempDir::new()?;
    for port in ["${PORT}", "-1"] {
        let application = format!("management.server.port: {port}\n{ROOT}");
        command(&folder, &application)?.start().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_admin_endpoints_are_also_where_the_actuators_base_path_puts_them() -> Result<()> {
    let (folder, port) = (TempDir::new()?, muster_harness::free_port()?);
    let web = "{base-path: /manage/, path-mapping.health: alive}";
    let application = format!("management: {{server.port: {port}, endpoints.web: {web}}}\n{ROOT}");
    let _gateway = command(&folder, &application)?.start().await?;
    let script = "
        GET /manage/alive/liveness | host: localhost => status 200
        GET /manage/gateway/routes?a | host: localhost => status 200
        GET /actuator/health/liveness | host: localhost => status 200
        GET /manage/alivex | host: localhost => status 404";
    check(([127, 0, 0, 1], port).into(), script).await
}
