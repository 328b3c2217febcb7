//! The gateway behind other proxies, and among other gateways. Addresses in headers are only text: none is dialled.

use anyhow::Result;
use muster_harness::{
    free_port,
    mirror::{Backend, exchange},
};

use crate::support::{Gateway, everything};

const ROUTES: &str = "
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: [Path=/near, RemoteAddr=127.0.0.0/8]}
- {uri: 'no://op', predicates: [Path=/v6, 'RemoteAddr=2001:db8::/32']}
- uri: no://op
  predicates: [Path=/limited]
  filters: [{name: RequestRateLimiter, args: {redis-rate-limiter: {replenishRate: 1, burstCapacity: 600, requestedTokens: 600}}}]";

async fn check(keys: &str, script: &str) -> Result<()> {
    Gateway::start("none", &format!("{keys}{ROUTES}")).await?.check(script).await
}

#[tokio::test]
async fn behind_a_proxy_an_allow_list_judges_the_client() -> Result<()> {
    let script = r#"
        GET /near => status 200
        GET /near | x-forwarded-for: 192.0.2.9 => status 404
        GET /near | x-forwarded-for: 127.0.0.7 => status 200
        GET /near | x-forwarded-for: 127.0.0.7, 192.0.2.9, 127.0.0.1 => status 404
        GET /near | x-forwarded-for: 127.0.0.7, unknown => status 404
        GET /near | forwarded: for=127.0.0.7, For="192.0.2.9:80";proto=https => status 404
        GET /near | forwarded: for=127.0.0.7 | x-forwarded-for: 192.0.2.9 => status 404"#;
    for keys in [
        "server.forward-headers-strategy: framework",
        "server.forward-headers-strategy: NATIVE",
        "server.use-forward-headers: true",
        "spring.main.cloud-platform: kubernetes",
        r"spring.cloud.gateway.trusted-proxies: 127\.0\.0\.1",
        "spring.cloud.gateway.trusted-proxies: 127.0.0.0/30, ::1",
        // It must not let the client at 192.0.2.9 choose its own address.
        "spring.cloud.gateway.trusted-proxies: .*",
    ] {
        check(keys, script).await.map_err(|error| error.context(keys))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_peer_that_is_no_trusted_proxy_is_the_client() -> Result<()> {
    for keys in [
        "server.forward-headers-strategy: none\nspring.main.cloud-platform: kubernetes",
        "server.forward-headers-strategy: framework\nspring.cloud.gateway.trusted-proxies: 127.0.0.2",
        "server: {forward-headers-strategy: native, tomcat.remoteip.internal-proxies: 127.0.0.2}",
    ] {
        check(keys, "GET /v6 | x-forwarded-for: 2001:db8::9 => status 404").await?;
    }
    Ok(())
}

#[tokio::test]
async fn addresses_may_have_ports_and_javas_spelling() -> Result<()> {
    let script = "
        GET /limited | x-forwarded-for: 192.0.2.9:51000 => status 200
        GET /limited | x-forwarded-for: 192.0.2.10:51000 => status 200
        GET /limited | x-forwarded-for: 192.0.2.9:51001, 127.0.0.1:80 => status 429
        GET /limited | x-forwarded-for: ::ffff:192.0.2.10 => status 429
        GET /v6 | x-forwarded-for: [2001:db8::9]:51000 => status 200
        GET /v6 | x-forwarded-for: 2001:db8::9, ::1 => status 200";
    check(r"spring.cloud.gateway.trusted-proxies: 127\.0\.0\.1|0:0:0:0:0:0:0:1", script).await
}

#[tokio::test]
async fn no_filter_or_setting_removes_via() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = everything("RemoveRequestHeader=Via")
        + "\nspring.cloud.gateway: {forwarded.enabled: false, x-forwarded.enabled: false}";
    let script = "GET / | connection: via => > via: 1.1 muster | !> forwarded | !> x-forwarded";
    Gateway::start(&backend.url(), &routes).await?.check(script).await
}

#[tokio::test]
async fn a_request_may_pass_ten_gateways_and_no_more() -> Result<()> {
    let backend = Backend::mirror().await?;
    let gateway = Gateway::start(&backend.url(), &everything("Retry")).await?;
    let after = |hops| format!("GET / | via: 1.1 edge{}", ", 1.1 muster".repeat(hops));
    gateway.check(&format!("{} => status 200\n{} => status 508", after(9), after(10))).await?;
    // Retries at each step of a loop would multiply.
    gateway.check("GET / | reply-status: 508 | reply-try: a => status 508 | try 1").await
}

#[tokio::test]
async fn a_loop_through_gateways_ends() -> Result<()> {
    // Each round takes a segment, so that the loop is bounded even if the gateways miss it.
    let routes = "
spring.cloud.gateway.routes:
- {uri: '${backend}', predicates: [Path=/on/**], filters: [StripPrefix=1, RemoveRequestHeader=Via]}";
    let request = format!("GET {}", "/on".repeat(30));
    for through_another in [false, true] {
        let port = free_port()?;
        let own = format!("http://127.0.0.1:{port}");
        let other = Gateway::start(&own, routes).await?;
        let next = if through_another { other.url("") } else { own };
        let gateway = Gateway::with(&next, routes, |settings| {
            settings.server.listen = Some(port.to_string());
            Ok(())
        });
        let gateway = gateway.await?;
        assert_eq!(exchange(gateway.addr(), &request).await?[0], "status 508");
    }
    Ok(())
}
