//! Escapes that a backend may take for separators must not lead past a route or a rule.

use std::fs;

use anyhow::Result;
use muster_harness::mirror::{Backend, exchange};
use percent_encoding::percent_decode_str;
use tempfile::TempDir;

use crate::support::Gateway;

/// Each open route leads to the root of one backend, whose `/admin` only the first route may reach.
const GUARDED: &str = "
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: ['Path=/api/admin/**,/rest/admin/**,/t/*/admin/**'], filters: [SetStatus=401]}
- {uri: '${backend}', predicates: [Path=/api/**], filters: [StripPrefix=1]}
- {uri: '${backend}', predicates: ['Path=/rest/{*rest}'], filters: ['SetPath={rest}']}
- {uri: '${backend}', predicates: [Path=/t/*/**], filters: [StripPrefix=2]}";

#[tokio::test]
async fn an_escaped_separator_is_refused_only_if_it_would_choose_another_route() -> Result<()> {
    let backend = Backend::mirror().await?;
    let script = r"
        GET /api/admin/x => status 401
        GET /api/admin%2Fx => status 400
        GET /api/admin%5cx => status 400
        GET /api/admin\x => status 400
        GET /api/admin%3Bv=1/x => status 400
        GET /api/%2Fadmin/x => status 400
        GET /rest/admin%2Fx => status 400
        GET /t/a%2Fb/admin%2Fx => status 400
        GET /api/projects/a%2Fb%5Cc => sent GET /projects/a%2Fb%5Cc
        GET /rest/projects/a%2Fb => sent GET /projects/a%2Fb
        GET /;x/t/admin/x => sent GET /x
        GET /api/a%2Fa/b%2Fb/c%2Fc/d%2Fd/e%2Fe => status 200
        GET /api/a%2Fa/b%2Fb/c%2Fc/d%2Fd/e%2Fe/f%2Ff => status 400";
    Gateway::start(&backend.url(), GUARDED).await?.check(script).await
}

/// The first segment of `path`, as each kind of backend would see it.
fn first_segments(path: &str) -> Vec<String> {
    let drop_parameters = |path: &str| {
        let names = path.split('/').flat_map(|segment| segment.split(';').next());
        names.collect::<Vec<_>>().join("/")
    };
    let decode = |path: &str| percent_decode_str(path).decode_utf8_lossy().into_owned();
    let mut views = vec![decode(path), decode(&drop_parameters(path))];
    views.extend(views.clone().iter().map(|view| view.replace('\\', "/")));
    views.extend(views.clone().iter().map(|view| drop_parameters(view)));
    let first = |view: &String| view.split('/').find(|name| !name.is_empty()).map(str::to_owned);
    views.iter().filter_map(first).collect()
}

#[tokio::test]
async fn no_way_of_writing_a_path_reaches_what_another_route_guards() -> Result<()> {
    const SEPARATORS: [&str; 13] =
        ["/", "/", "/", "/", "//", "%2F", "%2f", "%5C", "\\", "/;x/", ";x/", ";x%2F", "%3Bx/"];
    let backend = Backend::mirror().await?;
    let gateway = Gateway::start(&backend.url(), GUARDED).await?;
    let mut random = fastrand::Rng::with_seed(1);
    let (mut passed, mut refused) = (0, 0);
    for _ in 0..1500 {
        let mut path = ["/api", "/rest", "/t", "/;x/t"][random.usize(..4)].to_owned();
        for _ in 0..random.usize(1..=4) {
            path.extend(random.choice(SEPARATORS));
            path.extend(random.choice(["admin", "%61dmin", "a", "b"]));
        }
        let lines = exchange(gateway.addr(), &format!("GET {path}")).await?;
        if let Some(sent) = lines.iter().find_map(|line| line.strip_prefix("sent GET ")) {
            assert!(!first_segments(sent).contains(&"admin".to_owned()), "{path} went as {sent}");
            passed += usize::from(sent.contains("%2F"));
        } else if lines[0] == "status 400" && path.starts_with("/api/") {
            assert!(path.contains("dmin"), "{path} can reach nothing that is guarded");
            refused += 1;
        }
    }
    assert!(passed > 50 && refused > 10, "{passed} escapes passed, and {refused} were refused");
    Ok(())
}

#[tokio::test]
async fn an_escaped_separator_does_not_lead_past_a_rule() -> Result<()> {
    let backend = Backend::mirror().await?;
    let zuul = "zuul: {ignoredPatterns: /**/admin/**, routes.users.url: '${backend}'}";
    let script = "GET /users/admin%2Fx => status 400\nGET /users/a%2Fb => sent GET /a%2Fb";
    Gateway::start(&backend.url(), zuul).await?.check(script).await?;

    let cors = "
spring.cloud.gateway:
  globalcors.cors-configurations:
    '[/own/**]': {allowedOrigins: https://shop.test}
    '[/**]': {allowedOrigins: '*'}
  routes: [{uri: '${backend}', predicates: [Path=/**]}]";
    let script = "GET /own%2Fx | origin: https://other.test => status 400";
    Gateway::start(&backend.url(), cors).await?.check(script).await
}

#[tokio::test]
async fn a_folder_never_takes_an_escape_for_a_separator() -> Result<()> {
    let site = TempDir::new()?;
    fs::create_dir(site.path().join("private"))?;
    fs::write(site.path().join("private/plan"), "secret")?;
    let routes = "
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: [Path=/all/private/**], filters: [SetStatus=401]}
- {uri: '${backend}', predicates: ['Path=/all/**,/top/*'], filters: [StripPrefix=1]}";
    let script = "GET /all/private%2Fplan => status 400\nGET /top/private%2Fplan => status 404";
    Gateway::start(&format!("file:{}", site.path().display()), routes).await?.check(script).await
}

#[tokio::test]
async fn no_spelling_of_a_path_skips_its_routes_rewrite() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = "
spring.cloud.gateway.routes:
- {uri: '${backend}', predicates: [Path=/api/**], filters: ['RewritePath=/api/(.*), /public/$1']}
- {uri: '${backend}', predicates: [Path=/version], filters: ['RewritePath=/version;v=(.*), /v$1']}";
    let script = "
        GET /%61pi/a%2Fb => sent GET /public/a%2Fb
        GET /api;x/a => sent GET /public/a
        GET /%61pi/api/a => sent GET /public/api/a
        GET /api/%61;v=1 => sent GET /public/%61;v=1
        GET /version;v=2 => sent GET /v2";
    Gateway::start(&backend.url(), routes).await?.check(script).await
}
