//! The same keys and requests for Spring Cloud Gateway with Spring Security and for ours, with Spring Authorization
//! Server as the provider.

use std::{
    fs,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use muster_harness::{
    Browser, Launch, Server, SigningKey, eventually, free_port, json_of,
    mirror::{Backend, cases, check, exchange},
    spring::{self, Jvm},
    text_of,
};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The rules restate the chain in `spring-security/gateway`.
const COMMON: &str = "
server.address: 127.0.0.1
eureka.client.enabled: false
spring.cloud.gateway.server.webflux.routes: [{id: all, uri: '${BACKEND}', predicates: [Path=/**]}]
muster.gateway.access:
- { path: /public/**, allow: anyone }
- { path: /admin/**, methods: [POST], allow: authenticated, authorities: [SCOPE_admin, ROLE_admin] }
- { path: /closed/**, allow: nobody }
- { path: [/admin/**, /api/**], allow: authenticated }
";

/// Both gateways, on one file.
struct Pair {
    real: Server,
    ours: Server,
    _parts: (Backend, TempDir),
}

impl Pair {
    async fn start(keys: &str, our_port: u16) -> Result<Self> {
        let (backend, folder) = (Backend::mirror().await?, TempDir::new()?);
        let file = folder.path().join("application.yml");
        fs::write(&file, [COMMON, keys].concat())?;
        let start = |launch: Launch| {
            let secret = "SPRING_SECURITY_OAUTH2_CLIENT_REGISTRATION_SHOP_CLIENT_SECRET";
            let launch =
                if keys.contains("registration") { launch.env(secret, "shop+%") } else { launch };
            launch.env("BACKEND", backend.url()).ready_path("/public/ready").start()
        };
        let location = format!("--spring.config.additional-location=file:{}", file.display());
        let real = spring::java_in("security", "gateway", Jvm::QuickStart)?.arg(location);
        let ours =
            Launch::muster("muster-gateway")?.arg("--spring-config").arg(&file).port(our_port);
        let ours =
            ours.env("MUSTER_SESSION_KEYS", format!("{},{}", "a".repeat(32), "b".repeat(32)));
        let (real, ours) = tokio::try_join!(start(real), start(ours))?;
        Ok(Self { real, ours, _parts: (backend, folder) })
    }

    /// Both must do what the script expects, and give the same challenge.
    async fn agree(&self, script: &str) -> Result<()> {
        check(self.real.addr(), script).await.context("Spring")?;
        // Our first request to a provider that is still starting may run out of time.
        eventually("our gateway to agree", async || check(self.ours.addr(), script).await).await?;
        for (request, _) in cases(script) {
            let (real, ours) =
                (challenge(&self.real, request).await?, challenge(&self.ours, request).await?);
            ensure!(
                real == ours,
                "{request}: Spring's challenge is {real:?}, and ours is {ours:?}"
            );
        }
        Ok(())
    }
}

/// Its scheme and its error code. The rest is wording.
async fn challenge(gateway: &Server, request: &str) -> Result<Vec<String>> {
    let lines = exchange(gateway.addr(), request).await?;
    let header = lines.iter().find_map(|line| line.strip_prefix("< www-authenticate: "));
    let words = header.unwrap_or_default().split([' ', ',']).enumerate();
    let kept = words.filter(|(place, word)| *place == 0 || word.starts_with("error="));
    Ok(kept.map(|(_, word)| word.to_owned()).collect())
}

#[tokio::test]
async fn rules_tokens_and_basic_act_as_in_spring_security() -> Result<()> {
    let (key, other, folder) = (SigningKey::new("one")?, SigningKey::new("one")?, TempDir::new()?);
    let pem = folder.path().join("key.pem");
    fs::write(&pem, key.pem()?)?;
    let keys = format!(
        "spring.security.user: {{name: ann, password: secret, roles: admin}}
spring.security.oauth2.resourceserver.jwt:
  public-key-location: file:{}
  audiences: shop
  authority-prefix: ROLE_
  authorities-claim-expressions: '[realm_access][roles]'",
        pem.display()
    );
    let pair = Pair::start(&keys, free_port()?).await?;

    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let with = |name: &str, value: Value| {
        let mut claims = json!({ "sub": "ann", "aud": "shop", "exp": now + 3600 });
        claims[name] = value;
        claims
    };
    let admin = with("realm_access", json!({ "roles": ["admin"] }));
    let plain = format!("authorization: Bearer {}", key.sign(&with("scope", json!("admin"))));
    let mut script = format!(
        "GET /public/a => status 200
        GET /api/a | authorization: Basic YW5uOnNlY3JldA== => status 200
        POST /admin/a | authorization: Basic YW5uOnNlY3JldA== => status 200
        GET /public/a | authorization: Basic YW5uOndyb25n => status 401
        GET /api/a | {plain} => status 200 | > {plain}
        GET /admin/a | {plain} => status 200
        POST /admin/a | {plain} => status 403
        GET /closed/a | {plain} => status 403
        GET /unlisted | {plain} => status 403
        POST /admin/a | authorization: Bearer {} => status 200",
        key.sign(&admin)
    );
    for token in [
        other.sign(&admin),
        key.sign(&with("exp", json!(now - 100))),
        key.sign(&with("nbf", json!(now + 1000))),
        key.sign(&with("aud", json!("till"))),
        key.sign_with_public_key(&admin)?,
        format!("{}.", SigningKey::unsigned(&json!({ "alg": "none" }), &admin)),
        "two words".to_owned(),
    ] {
        script += &format!("\nGET /public/a | authorization: Bearer {token} => status 401");
    }
    pair.agree(&script).await
}

/// It is `localhost` to the browser, and so another site than the gateways.
async fn authorization_server(our_port: u16) -> Result<(Server, String)> {
    let port = free_port()?;
    let issuer = format!("http://localhost:{port}");
    let mut settings = vec![format!("issuer={issuer}")];
    for client in ["shop", "till", "opaque"] {
        let registration = [
            format!("client-id={client}"),
            format!("client-secret={{noop}}{client}+%"),
            "client-authentication-methods=client_secret_basic".to_owned(),
            "authorization-grant-types=authorization_code,refresh_token,client_credentials"
                .to_owned(),
            "scopes=openid,profile,admin".to_owned(),
            // Any port matches one on loopback.
            "redirect-uris=http://127.0.0.1/login/oauth2/code/shop".to_owned(),
            format!("post-logout-redirect-uris=http://127.0.0.1:{our_port}/public/bye"),
        ];
        settings.extend(registration.map(|key| format!("client.{client}.registration.{key}")));
    }
    let tokens = [
        "client.opaque.token.access-token-format=reference",
        "client.shop.token.access-token-time-to-live=20s",
        "client.shop.token.reuse-refresh-tokens=false",
    ];
    settings.extend(tokens.map(str::to_owned));
    let launch = spring::java_in("security", "authorization-server", Jvm::QuickStart)?
        .args(
            settings
                .iter()
                .map(|key| format!("--spring.security.oauth2.authorizationserver.{key}")),
        )
        .args([
            "--server.address=127.0.0.1",
            "--spring.security.user.name=ann",
            "--spring.security.user.password=secret",
        ]);
    Ok((launch.port(port).ready_path("/oauth2/jwks").start().await?, issuer))
}

/// A form that a client posts to the provider. Each client's secret ends with `+%`, which must be encoded.
fn post(provider: &Server, client: &str, path: &str, form: String) -> RequestBuilder {
    let request = provider.post(path).basic_auth(client, Some(format!("{client}%2B%25")));
    request.header("content-type", "application/x-www-form-urlencoded").body(form)
}

async fn bearer(provider: &Server, client: &str, scope: &str) -> Result<String> {
    let form = format!("grant_type=client_credentials&scope={scope}");
    let tokens = json_of(post(provider, client, "/oauth2/token", form)).await?;
    Ok(format!("authorization: Bearer {}", tokens["access_token"].as_str().context("no token")?))
}

#[tokio::test]
async fn spring_authorization_servers_tokens_and_logins_act_as_in_spring_security() -> Result<()> {
    let port = free_port()?;
    let (provider, issuer) = authorization_server(port).await?;
    let jwt = format!("jwt: {{issuer-uri: '{issuer}', audiences: till}}");
    let opaque = format!(
        "opaquetoken: {{introspection-uri: '{issuer}/oauth2/introspect', client-id: opaque, client-secret: 'opaque+%'}}"
    );
    for (keys, client) in [(jwt, "till"), (opaque, "opaque")] {
        let pair =
            Pair::start(&format!("spring.security.oauth2.resourceserver.{keys}"), free_port()?)
                .await?;
        let (plain, admin) = (
            bearer(&provider, client, "profile").await?,
            bearer(&provider, client, "admin").await?,
        );
        // A JWT for another audience, and an opaque token that was revoked.
        let refused =
            bearer(&provider, if client == "till" { "shop" } else { client }, "admin").await?;
        if client == "opaque" {
            let form = refused.replace("authorization: Bearer ", "token=");
            text_of(post(&provider, client, "/oauth2/revoke", form)).await?;
        }
        let script = format!(
            "GET /api/a => status 401
            GET /api/a | {plain} => status 200
            POST /admin/a | {plain} => status 403
            POST /admin/a | {admin} => status 200
            GET /api/a | {refused} => status 401"
        );
        pair.agree(&script).await.context(client)?;
    }

    let keys = format!(
        "spring.cloud.gateway.server.webflux.default-filters: [TokenRelay]
spring.security.oauth2.client:
  registration.shop: {{client-id: shop, scope: 'openid, profile'}}
  provider.shop.issuer-uri: {issuer}
muster.gateway.post-logout-redirect-uri: '{{baseUrl}}/public/bye'"
    );
    logins(&Pair::start(&keys, port).await?, &provider).await
}

async fn logins(pair: &Pair, provider: &Server) -> Result<()> {
    let mut browser = Browser::start()?;
    let first = log_in(&mut browser, &pair.ours).await?;
    let introspect = |token: &str| {
        json_of(post(provider, "shop", "/oauth2/introspect", format!("token={token}")))
    };
    let renewed = eventually("a new access token", async || {
        browser.open(format!("{}/api/orders", pair.ours.url())).await?;
        let token = relayed_token(&mut browser).await?;
        ensure!(token != first, "it is the first one");
        Ok(token)
    })
    .await?;
    assert_eq!(introspect(&renewed).await?["sub"], "ann");

    // A form on the provider's page stands for one on any other site.
    browser.open(provider.url().replace("127.0.0.1", "localhost") + "/login").await?;
    let form =
        format!("<form method=post action={}/logout><button>Win</button></form>", pair.ours.url());
    browser.call(json!(["setContent", form])).await?;
    browser.click("button").await?;
    browser.sees("body", "Forbidden").await?;

    browser.open(format!("{}/logout", pair.ours.url())).await?;
    browser.click("button").await?;
    browser.sees("body", "sent GET /public/bye").await?;
    assert_eq!(introspect(&renewed).await?["active"], false);
    browser.open(format!("{}/api/orders", pair.ours.url())).await?;
    browser.sees("button", "Sign in").await?;

    log_in(&mut browser, &pair.real).await.map(drop).context("Spring")
}

/// Logs in on the way to a page, and returns the access token that the backend got.
async fn log_in(browser: &mut Browser, gateway: &Server) -> Result<String> {
    browser.open(format!("{}/api/orders?page=2", gateway.url())).await?;
    browser.fill("[name=username]", "ann").await?;
    browser.fill("[name=password]", "secret").await?;
    browser.click("button").await?;
    browser.sees("body", "sent GET /api/orders?page=2").await?;
    let statuses = "Promise.all(['/api/a', '/admin/a'].map(async path => (await fetch(path, {method: 'POST'})).status))";
    assert_eq!(browser.evaluate(statuses).await?, json!([200, 403]));
    relayed_token(browser).await
}

async fn relayed_token(browser: &mut Browser) -> Result<String> {
    let page = browser.evaluate("document.body.innerText").await?;
    let mut lines = page.as_str().unwrap_or_default().lines();
    let token = lines.find_map(|line| line.strip_prefix("> authorization: Bearer "));
    token.map(str::to_owned).with_context(|| format!("no token in {page}"))
}
