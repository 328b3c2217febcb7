//! A browser's login, its session and its logout.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{
    eventually,
    mirror::{Backend, exchange},
};
use serde_json::json;

use crate::{
    checking::{assert_problems, checked},
    provider::{Provider, now, parameters},
    support::{Gateway, everything},
};

const RULES: &str = "
muster.gateway:
  claim-headers: {X-User: sub, X-Email: email}
  access:
  - { path: /public/**, allow: anyone }
  - { path: /admin/**, allow: authenticated, authorities: [ops] }
  - { path: /mail/**, allow: authenticated, authorities: [SCOPE_email] }
  - { path: /**, allow: authenticated }";
const CLIENT: &str = "
spring.security.oauth2.client:
  registration.shop: {client-id: shop, client-secret: secret, scope: 'openid, email'}
  provider.shop.issuer-uri: ${issuer}";
const START: &str = "/oauth2/authorization/shop";
const SESSION: &str = "muster-gateway-session";

struct Scene {
    provider: Provider,
    backend: Backend,
}

/// Its cookies, which it sends to any gateway.
#[derive(Clone, Default)]
struct Browser(BTreeMap<String, String>);

struct Answer(Vec<String>);

impl Answer {
    fn line(&self, start: &str) -> Result<&str> {
        let found = self.0.iter().find_map(|line| line.strip_prefix(start));
        found.with_context(|| format!("no `{start}` in {:?}", self.0))
    }

    fn location(&self) -> Result<&str> {
        self.line("< location: ")
    }
}

impl Browser {
    async fn send(&mut self, gateway: &Gateway, request: &str) -> Result<Answer> {
        let cookies = self.0.iter().map(|(name, value)| format!(" | cookie: {name}={value}"));
        let lines =
            exchange(gateway.addr(), &(request.to_owned() + &cookies.collect::<String>())).await?;
        for line in lines.iter().filter_map(|line| line.strip_prefix("< set-cookie: ")) {
            assert!(line.len() <= 4096);
            let (name, value) =
                line.split(';').next().and_then(|it| it.split_once('=')).context("no `=`")?;
            match line.contains("Max-Age=0") {
                true => self.0.remove(name),
                false => self.0.insert(name.to_owned(), value.to_owned()),
            };
        }
        Ok(Answer(lines))
    }

    async fn get(&mut self, gateway: &Gateway, path: &str) -> Result<Answer> {
        self.send(gateway, &format!("GET {path}")).await
    }

    /// Returns the path that the provider sends it back to.
    async fn visit_provider(
        &mut self,
        gateway: &Gateway,
        provider: &Provider,
        start: &str,
    ) -> Result<String> {
        provider.approve(self.get(gateway, start).await?.location()?)
    }

    /// Returns where it is sent afterwards.
    async fn log_in(
        &mut self,
        gateway: &Gateway,
        provider: &Provider,
        start: &str,
    ) -> Result<String> {
        let callback = self.visit_provider(gateway, provider, start).await?;
        Ok(self.get(gateway, &callback).await?.location()?.to_owned())
    }

    async fn status(&mut self, gateway: &Gateway, path: &str) -> Result<u16> {
        Ok(self.get(gateway, path).await?.line("status ")?.parse()?)
    }

    async fn waits_for(&mut self, gateway: &Gateway, expected: u16) -> Result<()> {
        eventually("the status", async || {
            let status = self.status(gateway, "/a").await?;
            ensure!(status == expected, "it is {status}");
            Ok(())
        })
        .await
    }
}

impl Scene {
    async fn start() -> Result<Self> {
        Ok(Self { provider: Provider::start().await?, backend: Backend::mirror().await? })
    }

    /// Each letter of `session_keys` stands for a key.
    async fn gateway(&self, keys: &str, session_keys: &str) -> Result<Gateway> {
        let file = format!(
            "{}{RULES}\n{keys}\nissuer: {}",
            everything("TokenRelay"),
            self.provider.issuer()
        );
        Gateway::with(&self.backend.url(), &file, |settings| {
            settings.own.session_keys =
                session_keys.chars().map(|it| it.to_string().repeat(32).into()).collect();
            Ok(())
        })
        .await
    }

    async fn logged_in(&self, gateway: &Gateway) -> Result<Browser> {
        let mut browser = Browser::default();
        assert_eq!(browser.log_in(gateway, &self.provider, START).await?, "/");
        Ok(browser)
    }
}

#[tokio::test]
async fn a_browser_logs_in_and_backends_get_its_token_and_not_its_session() -> Result<()> {
    let scene = Scene::start().await?;
    let (gateway, mut browser) = (scene.gateway(CLIENT, "").await?, Browser::default());
    let asked = browser.get(&gateway, "/orders?page=2").await?;
    assert_eq!(asked.location()?, format!("{START}?return_to=%2Forders%3Fpage%3D2"));
    let sent = browser.get(&gateway, asked.location()?).await?;
    let request = parameters(sent.location()?.split_once('?').context("no query")?.1);
    assert_eq!(request["redirect_uri"], "http://gateway.test/login/oauth2/code/shop");
    assert_eq!([&request["scope"], &request["code_challenge_method"]], ["openid email", "S256"]);
    let back = browser.get(&gateway, &scene.provider.approve(sent.location()?)?).await?;
    assert_eq!((back.location()?, back.line("< cache-control: ")?), ("/orders?page=2", "no-store"));
    assert!(
        back.line(&format!("< set-cookie: {SESSION}="))?
            .ends_with("; Path=/; HttpOnly; SameSite=Lax")
    );
    assert_eq!(browser.0.keys().collect::<Vec<_>>(), [SESSION]);

    let page = browser
        .send(&gateway, "GET /mail/a | cookie: theme=dark | authorization: Bearer own")
        .await?;
    assert!(scene.provider.facts().live.contains(page.line("> authorization: Bearer ")?));
    assert_eq!(
        [page.line("> cookie: ")?, page.line("> x-email: ")?],
        ["theme=dark", "ann@example.test"]
    );
    assert_eq!(browser.status(&gateway, "/admin/a").await?, 403);
    for (origin, status) in [("gateway.test", "200"), ("other.test", "403")] {
        let posted = browser.send(&gateway, &format!("POST /a | origin: http://{origin}")).await?;
        assert_eq!(posted.line("status ")?, status);
    }
    let script = "
        GET /public/a => status 200 | !> authorization | !< set-cookie
        POST /a => status 302 | < location: /oauth2/authorization/shop
        GET /a | sec-fetch-mode: cors => status 401
        GET /a | x-requested-with: XMLHttpRequest => status 401
        GET /a | connection: upgrade | upgrade: websocket => status 401
        POST /a | content-type: application/grpc => < grpc-status: 16";
    gateway.check(script).await
}

#[tokio::test]
async fn a_login_never_leads_to_another_site() -> Result<()> {
    let scene = Scene::start().await?;
    let (gateway, mut browser) = (scene.gateway(CLIENT, "").await?, Browser::default());
    for target in [
        "https://other.test/",
        "//other.test",
        "/%5Cother.test",
        "/%09/other.test",
        "other.test",
        "/a%0D%0Ax:y",
    ] {
        let start = format!("{START}?return_to={target}");
        assert_eq!(browser.log_in(&gateway, &scene.provider, &start).await?, "/", "{target}");
    }
    let mut browser = Browser::default();
    let asked = browser.get(&gateway, "//other.test/").await?;
    assert_eq!(browser.log_in(&gateway, &scene.provider, asked.location()?).await?, "/");
    Ok(())
}

#[tokio::test]
async fn a_session_cannot_be_fixed_planted_or_changed() -> Result<()> {
    let scene = Scene::start().await?;
    let (gateway, provider) = (scene.gateway(CLIENT, "").await?, &scene.provider);
    let (mut attacker, mut victim) = (Browser::default(), Browser::default());
    let callback = attacker.visit_provider(&gateway, provider, START).await?;
    victim.visit_provider(&gateway, provider, START).await?;
    assert_eq!(victim.get(&gateway, &callback).await?.location()?, "/login?error");
    assert_eq!(victim.status(&gateway, "/a").await?, 302);

    // Cookies from before a login gain nothing from it.
    let mut victim = attacker.clone();
    victim.log_in(&gateway, provider, START).await?;
    assert_eq!(
        [victim.status(&gateway, "/a").await?, attacker.status(&gateway, "/a").await?],
        [200, 302]
    );

    let session = victim.0[SESSION].clone();
    let (start, end) = session.split_at(20);
    let other = if end.starts_with('A') { 'B' } else { 'A' };
    let script = format!(
        "GET /a | cookie: {SESSION}={session} => status 200
        GET /a | cookie: {SESSION}={start}{other}{} => status 302
        GET /a | cookie: {SESSION}={session}; {SESSION}={session} => status 302
        GET /a | cookie: {SESSION}=1~{} => status 302
        GET /a | cookie: {SESSION}=99999999999~x => status 302",
        &end[1..],
        attacker.0["muster-gateway-login-1"]
    );
    gateway.check(&script).await
}

#[tokio::test]
async fn an_answer_that_is_not_for_this_login_is_refused() -> Result<()> {
    let scene = Scene::start().await?;
    let (gateway, provider) = (scene.gateway(CLIENT, "").await?, &scene.provider);
    let mut browser = Browser::default();
    for (from, to) in [("code/shop", "code/other"), ("?", "?iss=other&"), ("code=", "error=")] {
        let callback =
            browser.visit_provider(&gateway, provider, START).await?.replacen(from, to, 1);
        assert_eq!(browser.get(&gateway, &callback).await?.location()?, "/login?error", "{to}");
    }
    for claims in [
        json!({ "nonce": "other" }),
        json!({ "nonce": null }),
        json!({ "aud": "other" }),
        json!({ "aud": ["shop", "other"], "azp": "other" }),
        json!({ "iss": "other" }),
        json!({ "exp": now() - 100 }),
        json!({ "sub": "bob" }),
        json!({ "padding": "x".repeat(40_000) }),
    ] {
        provider.facts().id_claims = claims.clone();
        assert_eq!(browser.log_in(&gateway, provider, START).await?, "/login?error", "{claims}");
    }
    assert!(browser.0.is_empty());
    assert!(
        browser
            .get(&gateway, "/login?error")
            .await?
            .line("<!DOCTYPE")?
            .contains("The login failed")
    );
    Ok(())
}

#[tokio::test]
async fn logins_from_several_tabs_finish_and_take_few_cookies() -> Result<()> {
    let scene = Scene::start().await?;
    let (gateway, mut browser) = (scene.gateway(CLIENT, "").await?, Browser::default());
    let mut callbacks = Vec::new();
    for tab in ["/one", "/two"] {
        let start = format!("{START}?return_to={tab}");
        callbacks.push((browser.visit_provider(&gateway, &scene.provider, &start).await?, tab));
    }
    for (callback, tab) in callbacks {
        assert_eq!(browser.get(&gateway, &callback).await?.location()?, tab);
    }
    for _ in 0..10 {
        browser.get(&gateway, START).await?;
    }
    assert_eq!(browser.0.len(), 5);
    Ok(())
}

#[tokio::test]
async fn a_large_session_is_split_and_replicas_with_its_key_accept_it() -> Result<()> {
    let scene = Scene::start().await?;
    scene.provider.facts().id_claims = json!({ "padding": "x".repeat(7000) });
    let gateway = scene.gateway(CLIENT, "a").await?;
    let mut browser = scene.logged_in(&gateway).await?;
    assert_eq!(browser.0.len(), 3);
    let other_client = CLIENT.replace("client-id: shop", "client-id: till");
    for (keys, session_keys, status) in
        [(CLIENT, "ba", 200), (CLIENT, "b", 302), (CLIENT, "", 302), (&other_client, "a", 302)]
    {
        let replica = scene.gateway(keys, session_keys).await?;
        assert_eq!(browser.status(&replica, "/a").await?, status, "{session_keys}");
    }
    scene.provider.facts().id_claims = json!({});
    browser.log_in(&gateway, &scene.provider, START).await?;
    assert_eq!((browser.0.len(), browser.status(&gateway, "/a").await?), (1, 200));
    Ok(())
}

#[tokio::test]
async fn requests_with_the_same_cookies_share_one_renewal() -> Result<()> {
    let scene = Scene::start().await?;
    let (gateway, provider) = (scene.gateway(CLIENT, "").await?, &scene.provider);
    provider.facts().lifetime = 2;
    let browser = scene.logged_in(&gateway).await?;
    provider.facts().lifetime = 3600;
    provider.facts().is_down = true;
    browser.clone().waits_for(&gateway, 503).await?;

    provider.facts().is_down = false;
    let before = provider.requests("/token");
    let visit = async |_| {
        let mut tab = browser.clone();
        eventually("the renewal", async || {
            let page = tab.send(&gateway, "GET /a | reply-header: set-cookie=theme=dark").await?;
            page.line("> authorization: Bearer ")?;
            assert_eq!(page.line("< cache-control: ")?, "no-store");
            Ok(())
        })
        .await?;
        assert!(tab.0["theme"] == "dark" && tab.0[SESSION] != browser.0[SESSION]);
        anyhow::Ok(())
    };
    try_join_all((0..8).map(visit)).await?;
    assert_eq!(provider.requests("/token") - before, 1);
    Ok(())
}

#[tokio::test]
async fn a_logout_ends_a_copy_at_once_here_and_at_its_renewal_elsewhere() -> Result<()> {
    let scene = Scene::start().await?;
    let (gateway, replica) = (scene.gateway(CLIENT, "a").await?, scene.gateway(CLIENT, "a").await?);
    let mut browser = scene.logged_in(&gateway).await?;
    let forged = browser.send(&gateway, "POST /logout | origin: http://other.test").await?;
    assert_eq!(forged.line("status ")?, "403");
    assert_eq!(
        [browser.status(&gateway, "/logout").await?, browser.status(&gateway, "/a").await?],
        [200, 200]
    );
    let mut copy = browser.clone();
    assert_eq!(browser.send(&gateway, "POST /logout").await?.location()?, "/login?logout");
    assert_eq!((browser.0.len(), copy.status(&gateway, "/a").await?), (0, 302));

    scene.provider.facts().lifetime = 2;
    let mut browser = scene.logged_in(&gateway).await?;
    let mut copy = browser.clone();
    browser.send(&gateway, "POST /logout").await?;
    copy.waits_for(&replica, 302).await?;
    assert!(copy.0.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_session_ends_when_it_is_idle_or_has_nothing_to_renew_it_with() -> Result<()> {
    let scene = Scene::start().await?;
    let gateway =
        scene.gateway(&format!("{CLIENT}\nserver.reactive.session.timeout: 1"), "").await?;
    scene.provider.facts().lifetime = 2;
    let idle = scene.logged_in(&gateway).await?;
    eventually("the timeout", async || {
        ensure!(idle.clone().status(&gateway, "/a").await? == 302);
        Ok(())
    })
    .await?;

    scene.provider.facts().gives_refresh_tokens = false;
    let gateway = scene.gateway(CLIENT, "").await?;
    scene.logged_in(&gateway).await?.waits_for(&gateway, 302).await
}

#[tokio::test]
async fn behind_a_proxy_the_uris_and_cookies_are_the_browsers() -> Result<()> {
    let scene = Scene::start().await?;
    let keys = format!(
        "{CLIENT}\nspring.webflux.base-path: /base\nspring.cloud.gateway.trusted-proxies: 127.0.0.1"
    );
    let (gateway, mut browser) = (scene.gateway(&keys, "").await?, Browser::default());
    let proxy = "x-forwarded-proto: https | x-forwarded-host: shop.test | x-forwarded-port: 443 | x-forwarded-prefix: /edge";
    let mut get = async |path: &str| {
        browser.get(&gateway, &format!("{} | {proxy}", &path["/edge".len()..])).await
    };
    let asked = get("/edge/base/a").await?;
    let sent = get(asked.location()?).await?;
    assert!(
        sent.location()?
            .contains("https%3A%2F%2Fshop.test%2Fedge%2Fbase%2Flogin%2Foauth2%2Fcode%2Fshop")
    );
    let back = get(&scene.provider.approve(sent.location()?)?).await?;
    assert_eq!(back.location()?, "/edge/base/a");
    assert!(back.line(&format!("< set-cookie: __Host-{SESSION}="))?.ends_with("; Secure"));
    assert_eq!(get("/edge/base/a").await?.line("> x-user: ")?, "ann");

    // Another host of the domain could have set a cookie without the prefix.
    let planted = format!("cookie: {SESSION}={}", browser.0[&format!("__Host-{SESSION}")]);
    gateway.check(&format!("GET /base/a | {proxy} | {planted} => status 302")).await
}

#[tokio::test]
async fn oktas_keys_give_a_login_with_groups_and_a_logout_at_the_provider() -> Result<()> {
    let scene = Scene::start().await?;
    scene.provider.facts().id_claims = json!({ "groups": ["ops"] });
    let keys = "okta.oauth2: {issuer: '${issuer}', client-id: shop, client-secret: secret,
  redirect-uri: /callback, post-logout-redirect-uri: /public/bye}";
    let (gateway, mut browser) = (scene.gateway(keys, "").await?, Browser::default());
    gateway.check("GET /a => status 401 | < www-authenticate: Bearer").await?;
    let asked = browser.get(&gateway, "/admin/a | accept: text/html, */*").await?;
    assert_eq!(browser.log_in(&gateway, &scene.provider, asked.location()?).await?, "/admin/a");
    assert_eq!(browser.status(&gateway, "/admin/a").await?, 200);
    let left = browser.send(&gateway, "POST /logout").await?;
    let url = left.location()?;
    assert!(
        url.starts_with(&format!("{}/logout?id_token_hint=ey", scene.provider.issuer())),
        "{url}"
    );
    assert!(
        url.ends_with("&post_logout_redirect_uri=http%3A%2F%2Fgateway.test%2Fpublic%2Fbye"),
        "{url}"
    );
    Ok(())
}

#[tokio::test]
async fn with_several_providers_the_user_chooses_and_one_may_be_plain_oauth() -> Result<()> {
    let scene = Scene::start().await?;
    let plain = "
  registration.plain: {client-id: shop, client-secret: secret, client-name: '<Plain>'}
  provider.plain: {authorization-uri: '${issuer}/authorize', token-uri: '${issuer}/token',
    user-info-uri: '${issuer}/userinfo', user-name-attribute: email}";
    let (gateway, mut browser) =
        (scene.gateway(&format!("{CLIENT}{plain}"), "").await?, Browser::default());
    let asked = browser.get(&gateway, "/a").await?;
    let start = "/oauth2/authorization/plain?return_to=%2Fa";
    let page = browser.get(&gateway, asked.location()?).await?;
    assert!(page.line("<!DOCTYPE")?.contains(&format!(r#"<a href="{start}">&lt;Plain&gt;</a>"#)));
    assert_eq!(browser.log_in(&gateway, &scene.provider, start).await?, "/a");
    assert_eq!(browser.get(&gateway, "/a").await?.line("> x-email: ")?, "ann@example.test");
    Ok(())
}

#[tokio::test]
async fn a_cached_response_is_one_users() -> Result<()> {
    let scene = Scene::start().await?;
    let cached = "
spring.cloud.gateway.filter.local-response-cache.enabled: true
muster.gateway.routes: [{uri: '${backend}', order: -1, predicates: [Path=/cached], filters: [LocalResponseCache=1h]}]
muster.gateway.claim-headers.X-Team: team";
    let gateway = scene.gateway(&format!("{CLIENT}{cached}"), "").await?;
    for (team, tries) in [("red", "1"), ("blue", "2"), ("red", "1")] {
        scene.provider.facts().id_claims = json!({ "team": team });
        let page = scene.logged_in(&gateway).await?.get(&gateway, "/cached | reply-try: a").await?;
        assert_eq!([page.line("> x-team: ")?, page.line("try ")?], [team, tries]);
    }
    Ok(())
}

#[tokio::test]
async fn a_provider_that_is_down_does_not_stop_the_start() -> Result<()> {
    let scene = Scene::start().await?;
    scene.provider.facts().is_down = true;
    let gateway = scene.gateway(CLIENT, "").await?;
    gateway.check(&format!("GET {START} => status 503\nGET /public/a => status 200")).await?;
    scene.provider.facts().is_down = false;
    eventually("the provider", async || gateway.check(&format!("GET {START} => status 302")).await)
        .await
}

#[test]
fn a_registration_that_cannot_work_is_refused_and_a_key_of_ones_own_is_warned_of() {
    let github = |keys: &str| {
        format!(
            "{RULES}\nspring.security.oauth2.client.registration.github: {{client-id: a, client-secret: hunter2, {keys}}}"
        )
    };
    assert_problems(&[
        (&github("provider: unknown"), "needs `issuer-uri`"),
        (&github("client-authentication-method: private_key_jwt"), "must be client_secret_basic"),
        (&github("redirect-uri: '{base}/callback'"), "unknown variable"),
        (&github("authorization-grant-type: client_credentials"), "nobody can log in"),
        (
            &(github("") + "\nspring.cloud.gateway.default-filters: [TokenRelay=other]"),
            "must be a registration",
        ),
    ]);
    let found =
        checked(&format!("{}\nbackend: lb://a{}", everything("TokenRelay=github"), github("")));
    assert!(found.problems.is_empty(), "{found:?}");
    assert!(
        found.warnings.iter().any(|it| it.starts_with("`session_keys` is not set")),
        "{found:?}"
    );
}
