//! The keys under `muster.gateway`, with Spring's one user as the login.

use std::fs;

use anyhow::Result;
use muster_harness::{eventually, mirror::Backend};
use tempfile::TempDir;

use crate::{
    checking::assert_problems,
    support::{Gateway, everything},
};

const USER: &str = "spring.security.user: {name: ann, password: '{noop}secret', roles: ops}";
/// `ann:secret` and `ann:wrong`.
const RIGHT: &str = "authorization: Basic YW5uOnNlY3JldA==";
const WRONG: &str = "authorization: Basic YW5uOndyb25n";

#[tokio::test]
async fn the_first_rule_that_matches_decides() -> Result<()> {
    let backend = Backend::mirror().await?;
    let rules = "
muster.gateway.access:
- { path: /public/secret, allow: authenticated }
- { path: [/public/**, /], allow: anyone }
- { path: /admin/**, methods: [post], allow: authenticated, authorities: [SCOPE_admin, ROLE_admin] }
- { path: /admin/**, allow: authenticated, authorities: [ROLE_admin, ROLE_ops] }
- { path: /closed/**, allow: nobody }
- { path: /closed/**, allow: anyone }";
    let file = format!("{}\n{USER}{rules}", everything(""));
    let script = format!(
        r#"
        GET / => status 200
        GET /public/a => sent GET /public/a
        GET /public/a | {WRONG} => status 401
        GET /public/secret => status 401 | < www-authenticate: Basic realm="Realm"
        GET /public/secret/ => status 401
        GET /public//secret;a=b => status 401
        GET /public/%73ecret => status 401
        GET /public/secret%2F => status 400
        GET /public/../admin => status 400
        GET /public/a%2Fb => status 200
        GET /admin/a | {RIGHT} => status 200 | > {RIGHT}
        GET /admin/a | {WRONG} => status 401
        GET /admin/a | {RIGHT} | {WRONG} => status 400
        GET /admin/a | authorization: Bearer secret => status 401
        POST /admin/a | {RIGHT} => status 403
        POST /admin/a | content-type: application/grpc => < grpc-status: 16
        GET /closed/a | {RIGHT} => status 403
        GET /unlisted => status 401
        GET /unlisted | {RIGHT} => status 403"#
    );
    Gateway::start(&backend.url(), &file).await?.check(&script).await
}

#[tokio::test]
async fn rules_cover_folders_and_forwards_and_change_live() -> Result<()> {
    let (backend, pages) = (Backend::mirror().await?, TempDir::new()?);
    fs::write(pages.path().join("page.txt"), "a page")?;
    let file = |allow: &str| {
        format!(
            "{USER}
spring.cloud.gateway.routes:
- {{uri: 'forward:/inner', predicates: [Path=/open/forward]}}
- {{uri: '${{dead}}', predicates: [Path=/open/broken], filters: [{{name: CircuitBreaker, args: {{fallbackUri: 'forward:/inner'}}}}]}}
- {{uri: '${{backend}}', predicates: [Path=/inner]}}
- {{uri: 'file:{}', predicates: [Path=/*.txt]}}
muster.gateway.access: [{{path: /open/**, allow: anyone}}, {{path: /**, allow: {allow}}}]",
            pages.path().display()
        )
    };
    let gateway = Gateway::start(&backend.url(), &file("authenticated")).await?;
    let script = format!(
        "GET /page.txt => status 401
        GET /page.txt | {RIGHT} => a page
        GET /open/forward => status 401
        GET /open/forward | {RIGHT} => sent GET /inner
        GET /open/broken => !status 200 | !status 401 | !< www-authenticate
        GET /open/broken | {RIGHT} => sent GET /inner
        GET /no-route => status 401
        GET /no-route | {RIGHT} => status 404"
    );
    gateway.check(&script).await?;
    gateway.save(&file("anyone"))?;
    eventually("the new rules", async || gateway.check("GET /page.txt => a page").await).await
}

#[tokio::test]
async fn another_site_cannot_use_a_browsers_password() -> Result<()> {
    let backend = Backend::mirror().await?;
    let keys = "
muster.gateway.access: [{path: /**, allow: authenticated}]
spring.cloud.gateway.globalcors.cors-configurations:
  '[/shared]': {allowedOrigins: 'http://app.test', allowedMethods: '*', allowCredentials: true}
  '[/readable]': {allowedOrigins: '*', allowedMethods: '*'}";
    let script = format!(
        "POST /a | {RIGHT} => status 200
        POST /a | {RIGHT} | origin: http://gateway.test => status 200
        POST /a | {RIGHT} | origin: http://other.test => status 403
        POST /a | {RIGHT} | origin: null => status 403
        POST /a | {RIGHT} | sec-fetch-site: same-site => status 403
        GET /a | {RIGHT} | sec-fetch-site: cross-site => status 200
        GET /a | {RIGHT} | origin: http://other.test | connection: upgrade | upgrade: websocket => status 403
        POST /readable | {RIGHT} | origin: http://app.test => status 403
        POST /shared | {RIGHT} | origin: http://app.test => status 200
        POST /shared | {WRONG} | origin: http://app.test => status 401 | < access-control-allow-origin: http://app.test
        OPTIONS /shared | origin: http://app.test | access-control-request-method: POST => status 200"
    );
    Gateway::start(&backend.url(), &format!("{}\n{USER}{keys}", everything("")))
        .await?
        .check(&script)
        .await
}

#[tokio::test]
async fn filters_stand_in_for_java_and_routes_are_added() -> Result<()> {
    let backend = Backend::mirror().await?;
    let file = "
spring.cloud.gateway:
  default-filters: [Logging]
  routes: [{uri: '${backend}', predicates: [Path=/shop/**], filters: [{name: Tenant, args: {own: argument}}]}]
muster.gateway:
  filters: {Logging: [], Tenant: ['AddRequestHeader=X-Tenant, shop', StripPrefix=1]}
  routes: [{uri: 'no://op', predicates: [Path=/**], filters: ['FixedReply=200, added'], metadata: {team: a}}]";
    let script = "GET /shop/a => sent GET /a | > x-tenant: shop\nGET /other => added";
    Gateway::start(&backend.url(), file).await?.check(script).await
}

#[tokio::test]
async fn a_login_whose_keys_are_ignored_is_left_to_the_routes() -> Result<()> {
    let backend = Backend::mirror().await?;
    let issuer = "spring.security.oauth2.resourceserver.jwt.issuer-uri: ${dead}";
    let file = format!("{}\n{USER}\n{issuer}", everything(""));
    let gateway = Gateway::with(&backend.url(), &file, |settings| {
        settings.server.ignore_spring_keys = vec!["spring.security".to_owned()];
        Ok(())
    })
    .await?;
    let script =
        format!("GET /a | {WRONG} => status 200\nGET /a | authorization: Bearer x => status 200");
    gateway.check(&script).await
}

#[test]
fn a_rule_that_cannot_mean_what_it_says_is_refused() {
    let rule = |keys: &str| format!("{USER}\nmuster.gateway.access: [{{{keys}}}]");
    assert_problems(&[
        (
            &rule("path: /a, allow: anyone, authorities: [ROLE_ops]"),
            "only with `allow: authenticated`",
        ),
        (&rule("path: /a, allow: authenticated, authority: ROLE_ops"), "access[0].authority"),
        (&rule("path: /a, allow: nobody, methods: []"), "`methods` is empty"),
        (&rule("path: '/{a', allow: nobody"), "access[0]`: in `/{a`"),
        (&rule("path: /a"), "allow"),
        ("muster.gateway.access: [{path: /a, allow: authenticated}]", "nobody can log in"),
        ("muster.gateway.access: []\nspring.security.user.password: '{md5}hunter2'", "encoded"),
        ("muster.gateway.access: []\nspring.security.saml2.x: hunter2", "does not enforce"),
    ]);
}
