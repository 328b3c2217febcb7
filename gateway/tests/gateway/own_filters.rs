//! What Spring Cloud Gateway's files cannot say.

use std::fs;

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::get,
};
use muster_harness::{http, mirror::Backend};
use tempfile::TempDir;

use crate::support::{Gateway, everything};

#[tokio::test]
async fn forward_auth_admits_only_whom_its_service_vouches_for() -> Result<()> {
    let judge = async |headers: HeaderMap| match headers.get("authorization") {
        Some(token) if token == "good" => {
            let asked = [&headers["x-forwarded-method"], &headers["x-forwarded-uri"]];
            Ok([("x-user", asked.map(|it| it.to_str().unwrap()).join(" "))])
        }
        _ => Err((StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")], "who?")),
    };
    let auth = Backend::serving(Router::new().route("/check", get(judge))).await?;
    let backend = Backend::mirror().await?;
    let filter = format!("'ForwardAuth={}/check, X-User, X-Role', StripPrefix=1", auth.url());
    let script = "
        POST /a/b?c | authorization: good | x-user: root | x-role: admin | x_role: admin | body text => sent POST /b?c | body text | > x-user: POST /a/b?c | !> x-user: root | !> x-role | !> x_role
        GET /a | authorization: bad => status 401 | < www-authenticate: Bearer | who? | !sent";
    Gateway::start(&backend.url(), &everything(&filter)).await?.check(script).await?;

    let unreachable = Gateway::start(&backend.url(), &everything("'ForwardAuth=${dead}'")).await?;
    unreachable.check("GET /a => status 502 | !sent").await
}

#[tokio::test]
async fn rate_limits_are_kept_by_header_and_by_the_address_behind_a_trusted_proxy() -> Result<()> {
    let route = |path: &str, key: &str| {
        let bucket = "{replenishRate: 1, burstCapacity: 600, requestedTokens: 600}";
        let filter = format!(
            "{{name: RequestRateLimiter, args: {{key-resolver: '{key}', redis-rate-limiter: {bucket}}}}}"
        );
        format!("  - {{uri: 'no://op', predicates: [Path={path}], filters: [{filter}]}}\n")
    };
    let routes =
        [route("/key", "header:X-Key"), route("/address", "address"), route("/route", "route")];
    let routes = format!(
        "spring.cloud.gateway:\n  trusted-proxies: 127.0.0.1\n  routes:\n{}",
        routes.concat()
    );
    let script = "
        GET /key | x-key: a => status 200
        GET /key | x-key: a => status 429 | < x-ratelimit-remaining: 0
        GET /key | x-key: b => status 200
        GET /key => status 403
        GET /address | x-forwarded-for: 127.1.1.1 => status 200
        GET /address | x-forwarded-for: 127.3.3.3, 127.1.1.1 => status 429
        GET /address | x-forwarded-for: 127.2.2.2 => status 200
        GET /route | x-forwarded-for: 127.1.1.1 => status 200
        GET /route | x-forwarded-for: 127.2.2.2 => status 429";
    Gateway::start("none", &routes).await?.check(script).await
}

#[tokio::test]
async fn a_folder_serves_its_pages_and_nothing_else() -> Result<()> {
    let site = TempDir::new()?;
    fs::create_dir(site.path().join("docs"))?;
    for (file, text) in [
        ("index.html", "home"),
        ("docs/index.html", "docs"),
        ("a b.css", "style"),
        (".env", "secret"),
    ] {
        fs::write(site.path().join(file), text)?;
    }
    let routes = "
spring.cloud.gateway.routes:
- {uri: '${backend}', predicates: [Path=/web/**], filters: [StripPrefix=1]}
- {uri: '${backend}', predicates: [Path=/app/**], metadata: {fallback-file: index.html}}";
    let script = "
        GET /web/ => home | < content-type: text/html
        GET /web/a%20b.css => style | < content-type: text/css
        GET /web/a%20b.css | range: bytes=1-2 => status 206 | ty
        GET /web/docs?a => status 307 | < location: /web/docs/?a
        GET /web/.env => status 404
        GET /web/missing => status 404
        POST /web/ => status 405
        GET /app/orders/7 => status 200 | home";
    Gateway::start(&format!("file:{}", site.path().display()), routes).await?.check(script).await?;

    let refusal = Gateway::start("file:.", routes).await.err().context("it started")?;
    assert!(refusal.to_string().contains("routes.yml, which must not be served"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_fixed_reply_is_the_fallback_of_a_default_breaker_even_when_that_is_open() -> Result<()> {
    let routes = "
hystrix.command.shared.circuitBreaker.requestVolumeThreshold: 1
spring.cloud.gateway:
  default-filters: [{name: Hystrix, args: {name: shared, fallbackUri: 'forward:/sorry'}}]
  routes:
  - {uri: '${dead}', predicates: [Path=/a]}
  - {uri: 'no://op', predicates: [Path=/sorry], filters: ['FixedReply=503, {\"later\": true}, application/json']}";
    let twice = "POST /a | body lost => status 503 | {\"later\": true} | < content-type: application/json\n".repeat(2);
    Gateway::start("none", routes).await?.check(&twice).await
}

#[tokio::test]
async fn a_route_for_every_path_does_not_hide_a_failure() -> Result<()> {
    let frontend = Backend::serving(Router::new()).await?;
    let site = TempDir::new()?;
    fs::write(site.path().join("index.html"), "home")?;
    let routes = "
spring.cloud.gateway.routes:
- {uri: 'lb://nobody', predicates: [Path=/a], filters: [{name: CircuitBreaker, args: {fallbackUri: 'forward:/java'}}]}
- {uri: '${backend}', predicates: [Path=/**], metadata: {fallback-file: index.html}}";
    for target in [frontend.url(), format!("file:{}", site.path().display())] {
        let script = "GET /a => status 503\nPOST /a => status 503";
        Gateway::start(&target, routes).await?.check(script).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_fallback_without_a_route_shows_the_failure_and_a_loop_of_forwards_ends() -> Result<()> {
    let routes = "
spring.cloud.gateway.routes:
- {uri: '${dead}', predicates: [Path=/a], filters: [{name: CircuitBreaker, args: {fallbackUri: 'forward:/java'}}]}
- {uri: 'forward:/loop', predicates: [Path=/loop]}
- {uri: 'lb://nobody', predicates: [Path=/nobody]}";
    let script = "GET /a => status 502\nGET /loop => status 508\nGET /nobody => status 503";
    Gateway::start("none", routes).await?.check(script).await
}

#[tokio::test]
async fn a_fallback_gets_the_whole_body_or_is_not_sent() -> Result<()> {
    let spare = Backend::mirror().await?;
    let routes = "
spring.cloud.gateway:
  default-filters:
  - {name: CircuitBreaker, args: {fallbackUri: 'forward:/{spare}', statusCodes: 500}}
  routes:
  - {uri: '${dead}', predicates: ['Path=/dead/{spare}']}
  - {uri: '${backend}', predicates: ['Path=/reads/{spare}'], filters: ['SetRequestHeader=Reply-Status, 500']}
  - {uri: '${backend}', predicates: ['Path=/{spare:mirror}']}
  - {uri: 'no://op', predicates: ['Path=/{spare:fixed}'], filters: ['FixedReply=202']}";
    let gateway = Gateway::start(&spare.url(), routes).await?;
    let script = "
        POST /dead/mirror | body order => sent POST /mirror | body order
        POST /reads/mirror | body order => sent POST /mirror | body order | > content-length: 5";
    gateway.check(script).await?;

    let status = async |path: &str, body: reqwest::Body| {
        anyhow::Ok(http().post(gateway.url(path)).body(body).send().await?.status())
    };
    let too_long_to_keep = || vec![b'a'; 2 << 20].into();
    assert_eq!(status("/reads/mirror", too_long_to_keep()).await?, 500);
    assert_eq!(status("/reads/fixed", too_long_to_keep()).await?, 202);
    Ok(())
}

#[tokio::test]
async fn a_body_that_is_kept_for_a_fallback_can_still_be_too_large() -> Result<()> {
    let backend = Backend::mirror().await?;
    let filters = "RequestSize=5B, {name: CircuitBreaker, args: {fallbackUri: 'forward:/sorry'}}";
    let script = "POST / | transfer-encoding: chunked | body 123456 => status 413";
    Gateway::start(&backend.url(), &everything(filters)).await?.check(script).await
}
