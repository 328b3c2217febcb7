//! Routes that change while the gateway runs, and its own endpoints.

use anyhow::{Result, ensure};
use axum::{
    Router,
    extract::Request,
    routing::{get, post},
};
use muster_harness::{eventually, free_port, http, json_of, mirror::Backend, text_of};

use crate::support::{Gateway, everything};

#[tokio::test]
async fn a_saved_table_applies_whole_or_not_at_all_and_keeps_what_is_under_way() -> Result<()> {
    let echo = post(async |request: Request| request.into_body());
    let backend = Backend::serving(Router::new().route("/echo", echo).route("/", get(()))).await?;
    let port = free_port()?;
    let admin = |path: &str| format!("http://127.0.0.1:{port}{path}");
    let version = |number: u32| everything(&format!("'SetResponseHeader=X-Version, {number}'"));
    let gateway = Gateway::with(&backend.url(), &version(1), |settings| {
        settings.own.admin_listen = Some(port.to_string());
        Ok(())
    })
    .await?;
    let (feed, body) = crate::streams::pipe();
    let mut under_way = http().post(gateway.url("/echo")).body(body).send().await?;

    gateway.save(&version(2))?;
    eventually("the new table", async || gateway.check("GET / => < x-version: 2").await).await?;

    gateway.save(&everything("'SetResponseHeader=X-Version, 3', Tenant"))?;
    eventually("a refresh to name the fault", async || {
        let reply = http().post(admin("/actuator/gateway/refresh")).send().await?.text().await?;
        ensure!(reply.contains("route `all`: filter `Tenant`"), "{reply}");
        Ok(())
    })
    .await?;
    gateway.check("GET / => < x-version: 2\nGET /metrics => status 404").await?;

    feed.send(Ok("still here".into())).await?;
    assert_eq!(under_way.chunk().await?.as_deref(), Some(&b"still here"[..]));
    assert_eq!(json_of(http().get(admin("/actuator/gateway/routes"))).await?[0]["route_id"], "all");
    let metrics = text_of(http().get(admin("/metrics"))).await?;
    assert!(
        metrics.contains(r#"muster_gateway_requests_total{route="all",status="4xx"} 1"#),
        "{metrics}"
    );
    Ok(())
}

#[tokio::test]
async fn a_reload_hands_out_no_fresh_burst() -> Result<()> {
    let backend = Backend::mirror().await?;
    let limit = "{name: RequestRateLimiter, args: {redis-rate-limiter: {replenishRate: 1, burstCapacity: 900, requestedTokens: 900}}}";
    let gateway = Gateway::start(&backend.url(), &everything(limit)).await?;
    gateway.check("GET / => status 200").await?;
    let marker =
        "\nspring.cloud.gateway.mvc.routes: [{uri: 'no://op', order: -1, predicates: [Path=/new]}]";
    gateway.save(&(everything(limit) + marker))?;
    eventually("the new table", async || gateway.check("GET /new => status 200").await).await?;
    gateway.check("GET / => status 429").await
}

#[tokio::test]
async fn the_admin_port_needs_credentials_beyond_loopback() {
    let started = Gateway::with("no://op", &everything(""), |settings| {
        settings.own.admin_listen = Some("0.0.0.0:0".to_owned());
        Ok(())
    })
    .await;
    let refusal = started.err().expect("it started").to_string();
    assert!(refusal.contains("with no credentials set"), "{refusal}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_route_does_not_go_live_before_its_writer_has_added_the_guard() -> Result<()> {
    use std::io::Write;
    let backend = Backend::mirror().await?;
    let mut path = None;
    let gateway = Gateway::with(&backend.url(), &everything("SetStatus=401"), |settings| {
        path = settings.own.routes.clone();
        Ok(())
    })
    .await?;
    let mut file = std::fs::File::create(path.expect("the gateway has a route file"))?;
    let route = format!("- uri: {}\n  predicates: [Path=/**]", backend.url());
    writeln!(file, "spring.cloud.gateway.routes:\n{route}")?;
    for _ in 0..15 {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        gateway.check("GET / => status 401").await?;
    }
    writeln!(file, "  filters: [SetStatus=403]")?;
    drop(file);
    eventually("the new table", async || gateway.check("GET / => status 403").await).await
}
