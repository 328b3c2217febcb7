//! Bearer tokens: JWTs and opaque ones.

use std::{fs, time::Instant};

use anyhow::Result;
use muster_harness::{SigningKey, eventually, mirror::Backend};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{
    checking::assert_problems,
    provider::{KEYS, Provider, changed, now},
    support::{Gateway, everything},
};

const RULES: &str = "
muster.gateway.access:
- { path: /public/**, allow: anyone }
- { path: /admin/**, allow: authenticated, authorities: [SCOPE_admin, ROLE_ops, ops] }
- { path: /**, allow: authenticated }";
const JWT: &str = "spring.security.oauth2.resourceserver.jwt";

struct Scene {
    gateway: Gateway,
    provider: Provider,
    backend: Backend,
}

impl Scene {
    /// In `keys`, `${issuer}` is the provider's.
    async fn start(provider: Provider, filters: &str, keys: &str) -> Result<Self> {
        let backend = Backend::mirror().await?;
        let file = format!("{}{RULES}\n{keys}\nissuer: {}", everything(filters), provider.issuer());
        Ok(Self { gateway: Gateway::start(&backend.url(), &file).await?, provider, backend })
    }

    async fn with(keys: &str) -> Result<Self> {
        Self::start(Provider::start().await?, "", keys).await
    }

    fn claims(&self, changes: Value) -> Value {
        let usual = json!({ "iss": self.provider.issuer(), "sub": "ann", "aud": "shop", "exp": now() + 3600 });
        changed(usual, &changes)
    }

    fn token(&self, changes: Value) -> String {
        KEYS[0].sign(&self.claims(changes))
    }

    async fn expect(&self, request: &str, token: &str, expected: &str) -> Result<()> {
        self.gateway
            .check(&format!("{request} | authorization: Bearer {token} => {expected}"))
            .await
    }

    async fn expect_invalid(&self, token: &str, reason: &str) -> Result<()> {
        let challenge = format!(r#"Bearer error="invalid_token", error_description="{reason}""#);
        self.expect(
            "GET /public/a",
            token,
            &format!("status 401 | < www-authenticate: {challenge}"),
        )
        .await
    }
}

fn by_issuer(more: &str) -> String {
    format!("{JWT}: {{issuer-uri: '${{issuer}}', {more}}}")
}

#[tokio::test]
async fn only_a_sound_token_for_this_audience_passes() -> Result<()> {
    let scene = Scene::with(&by_issuer("audiences: [till, shop]")).await?;
    for changes in [json!({}), json!({ "aud": ["other", "till"] }), json!({ "exp": now() - 1 })] {
        let token = scene.token(changes);
        scene
            .expect("GET /a", &token, &format!("status 200 | > authorization: Bearer {token}"))
            .await?;
    }
    for (changes, reason) in [
        (json!({ "exp": now() - 62 }), "the token has expired"),
        (json!({ "exp": "never" }), "the token is not a signed JWT"),
        (json!({ "nbf": now() + 3600 }), "the token is not valid yet"),
        (json!({ "aud": "other" }), "the token is for another audience"),
        (json!({ "aud": [] }), "the token is for another audience"),
        (json!({ "aud": null }), "the token lacks its issuer or audience"),
        (json!({ "iss": "http://127.0.0.1/other" }), "the token is from another issuer"),
        (json!({ "iss": null }), "the token lacks its issuer or audience"),
        (json!({ "cnf": { "jkt": "x" } }), "the token is bound to its holder's key"),
    ] {
        scene.expect_invalid(&scene.token(changes), reason).await?;
    }

    let (claims, sound) = (scene.claims(json!({ "scope": "admin" })), scene.token(json!({})));
    let header = json!({ "alg": "RS256", "typ": "JWT", "kid": "one" });
    let (_, signature) = sound.rsplit_once('.').unwrap();
    let own_key = json!({ "alg": "RS256", "jwk": KEYS[1].jwk() });
    for (token, reason) in [
        (KEYS[1].sign_under(&header, &claims), "no known key has signed the token"),
        (KEYS[1].sign_under(&own_key, &claims), "no known key has signed the token"),
        (
            format!("{}.{signature}", SigningKey::unsigned(&header, &claims)),
            "no known key has signed the token",
        ),
        (
            format!("{}.", SigningKey::unsigned(&header, &claims)),
            "no known key has signed the token",
        ),
        (
            format!("{}.", SigningKey::unsigned(&json!({ "alg": "none" }), &claims)),
            "the token is not a signed JWT",
        ),
        (KEYS[0].sign_with_public_key(&claims)?, "the token's algorithm is not allowed"),
        (
            KEYS[0].sign_under(&json!({ "alg": "RS256", "typ": "logout+jwt" }), &claims),
            "the token is of another type",
        ),
        ("two \"words\"".to_owned(), "the token is malformed"),
    ] {
        scene.expect_invalid(&token, reason).await?;
    }
    Ok(())
}

#[tokio::test]
async fn refusals_follow_rfc_6750_and_cover_grpc_and_websockets() -> Result<()> {
    let scene = Scene::with(&by_issuer("")).await?;
    let [plain, admin] = [json!({}), json!({ "scp": ["read", "admin"] })]
        .map(|changes| format!("authorization: bearer {}", scene.token(changes)));
    let (grpc, socket) =
        ("content-type: application/grpc", "connection: upgrade | upgrade: websocket");
    let script = format!(
        r#"GET /a => status 401 | < www-authenticate: Bearer
        GET /admin/a | {plain} => status 403 | < www-authenticate: Bearer error="insufficient_scope"
        GET /a | {plain} | {admin} => status 400 | < www-authenticate: Bearer error="invalid_request"
        POST /admin/a | {admin} | origin: http://other.test => status 200
        POST /a | {grpc} => < grpc-status: 16
        POST /admin/a | {grpc} | {plain} => < grpc-status: 7
        POST /admin/a | {grpc} | {admin} => sent POST {}/admin/a
        GET /a | {socket} => status 401
        GET /a | {socket} | {plain} => > upgrade: websocket"#,
        scene.backend.url()
    );
    scene.gateway.check(&script).await
}

#[tokio::test]
async fn claims_give_authorities_as_the_keys_say() -> Result<()> {
    let nested = json!({ "realm_access": { "roles": ["ops"] } });
    let own =
        "\nmuster.gateway.authorities: [{claim: resource_access.my.shop.roles, prefix: ROLE_}]";
    for (keys, granting, lacking) in [
        (by_issuer(""), json!({ "scope": "read admin" }), json!({ "scope": "administer" })),
        (
            by_issuer("authorities-claim-name: roles"),
            json!({ "roles": "admin" }),
            json!({ "roles": "ops", "scope": "admin" }),
        ),
        (
            by_issuer("authority-prefix: '', authorities-claim-delimiter: ','"),
            json!({ "scope": "dev,ops" }),
            json!({ "scope": "admin" }),
        ),
        (
            by_issuer(
                r#"authority-prefix: ROLE_, authorities-claim-expressions: "[realm_access]['roles']""#,
            ),
            nested.clone(),
            json!({ "roles": ["ops"] }),
        ),
        (
            by_issuer("") + own,
            json!({ "resource_access": { "my.shop": { "roles": ["ops"] } } }),
            nested,
        ),
        (
            "okta.oauth2: {issuer: '${issuer}', audience: shop}".to_owned(),
            json!({ "groups": ["ops"] }),
            json!({ "groups": ["dev"] }),
        ),
    ] {
        let scene = Scene::with(&keys).await?;
        scene.expect("GET /admin/a", &scene.token(granting), "status 200").await?;
        scene.expect("GET /admin/a", &scene.token(lacking), "status 403").await?;
    }
    Ok(())
}

#[tokio::test]
async fn claims_fill_headers_that_a_client_cannot_forge() -> Result<()> {
    let headers =
        "\nmuster.gateway.claim-headers: {X-User: sub, X-Roles: realm_access.roles, X-Name: name}";
    let scene = Scene::with(&(by_issuer("") + headers)).await?;
    let token = scene
        .token(json!({ "realm_access": { "roles": ["a", "b"] }, "name": "x\r\nx-user: root" }));
    let request = "GET /a | x-user: root | x_user: root | x-name: root | connection: x-roles";
    let expected = "> x-user: ann | > x-roles: a,b | !> x-user: root | !> x_user | !> x-name";
    scene.expect(request, &token, expected).await?;
    scene.gateway.check("GET /public/a | x-user: root => status 200 | !> x-user").await
}

#[tokio::test]
async fn a_principal_or_a_claim_keys_a_rate_limit() -> Result<()> {
    let limit =
        "redis-rate-limiter: {replenishRate: 1, burstCapacity: 3600, requestedTokens: 3600}";
    for (resolver, anonymous, colleague) in [
        ("", 200, 200),
        ("key-resolver: principal", 403, 200),
        ("key-resolver: 'claim:org.id'", 403, 429),
    ] {
        let filter = format!("{{name: RequestRateLimiter, args: {{{limit}, {resolver}}}}}");
        let scene = Scene::start(Provider::start().await?, &filter, &by_issuer("")).await?;
        for (user, org, status) in
            [("ann", 1, 200), ("ann", 1, 429), ("bob", 1, colleague), ("cy", 2, 200)]
        {
            let token = scene.token(json!({ "sub": user, "org": { "id": org } }));
            scene.expect("GET /a", &token, &format!("status {status}")).await?;
        }
        scene.gateway.check(&format!("GET /public/a => status {anonymous}")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_known_token_counts_only_until_it_expires() -> Result<()> {
    let scene = Scene::with(&(by_issuer("") + "\nmuster.gateway.clock-skew: 0s")).await?;
    // A busy machine may take longer than a token lasts.
    let token = eventually("a short-lived token to pass", async || {
        let token = scene.token(json!({ "exp": now() + 1 }));
        scene.expect("GET /a", &token, "status 200").await.map(|()| token)
    })
    .await?;
    eventually("its expiry", async || scene.expect_invalid(&token, "the token has expired").await)
        .await
}

#[tokio::test]
async fn a_new_key_is_fetched_and_a_removed_one_ends_its_tokens() -> Result<()> {
    let scene = Scene::with(&by_issuer("")).await?;
    let (old, new) = (scene.token(json!({})), KEYS[1].sign(&scene.claims(json!({}))));
    scene.expect("GET /a", &old, "status 200").await?;
    scene.provider.facts().key = 1;
    eventually("the new key", async || scene.expect("GET /a", &new, "status 200").await).await?;
    scene.expect_invalid(&old, "no known key has signed the token").await?;

    let (began, before) = (Instant::now(), scene.provider.requests("/keys"));
    for number in 0..50 {
        let header = json!({ "alg": "RS256", "kid": format!("made-up-{number}") });
        let token = format!("{}.AAAA", SigningKey::unsigned(&header, &scene.claims(json!({}))));
        scene.expect("GET /a", &token, "status 401").await?;
    }
    let fetches = scene.provider.requests("/keys") - before;
    assert!(fetches <= 2 + began.elapsed().as_secs() as usize / 4, "{fetches}");
    Ok(())
}

#[tokio::test]
async fn an_issuer_that_is_down_closes_the_door_until_it_is_back() -> Result<()> {
    let provider = Provider::start().await?;
    provider.facts().is_down = true;
    let scene = Scene::start(provider, "", &by_issuer("")).await?;
    let token = scene.token(json!({}));
    scene.expect("GET /a", &token, "status 503").await?;
    scene.gateway.check("GET /public/a => status 200\nGET /a => status 401").await?;
    scene.provider.facts().is_down = false;
    eventually("the keys", async || scene.expect("GET /a", &token, "status 200").await).await?;

    scene.provider.facts().is_down = true;
    let unknown = KEYS[1].sign(&scene.claims(json!({})));
    eventually("the outage", async || scene.expect("GET /a", &unknown, "status 503").await).await?;
    scene.expect("GET /a", &scene.token(json!({ "sub": "bob" })), "status 200").await
}

#[tokio::test]
async fn keys_come_from_a_key_set_or_a_file_with_the_algorithms_named() -> Result<()> {
    let file = NamedTempFile::new()?;
    fs::write(&file, KEYS[0].pem()?)?;
    for (keys, expected) in [
        ("jwk-set-uri: '${issuer}/keys'".to_owned(), "status 200"),
        ("jwk-set-uri: '${issuer}/keys', issuer-uri: elsewhere".to_owned(), "status 401"),
        ("jwk-set-uri: '${issuer}/keys', jws-algorithms: 'ES256, PS256'".to_owned(), "status 401"),
        (format!("public-key-location: 'file:{}'", file.path().display()), "status 200"),
    ] {
        let scene = Scene::with(&format!("{JWT}: {{{keys}}}")).await?;
        scene.expect("GET /a", &scene.token(json!({})), expected).await?;
        scene.expect("GET /a", &KEYS[1].sign(&scene.claims(json!({}))), "status 401").await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_opaque_token_is_judged_by_its_issuer_each_time() -> Result<()> {
    let keys = |secret| {
        format!(
            "spring.security.oauth2.resourceserver.opaquetoken:
  {{introspection-uri: '${{issuer}}/introspect', client-id: shop, client-secret: {secret}}}"
        )
    };
    let scene = Scene::with(&keys("secret")).await?;
    scene.provider.facts().live.insert("a+b/c=".to_owned());
    scene.expect("GET /admin/a", "a+b/c=", "status 200").await?;
    scene.provider.facts().live.clear();
    scene.expect_invalid("a+b/c=", "the token is not active").await?;
    scene.provider.facts().is_down = true;
    scene.expect("GET /a", "other", "status 503").await?;
    Scene::with(&keys("wrong")).await?.expect("GET /a", "other", "status 503").await
}

#[test]
fn keys_that_could_weaken_a_check_are_refused() {
    let jwt = |keys: &str| format!("{RULES}\n{JWT}: {{{keys}}}");
    let with_issuer = |keys: &str| jwt(&format!("issuer-uri: 'http://127.0.0.1:1', {keys}"));
    let opaque = "\nspring.security.oauth2.resourceserver.opaquetoken: {introspection-uri: 'http://127.0.0.1:1', client-id: a}";
    assert_problems(&[
        (&jwt("audiences: shop"), "it needs `issuer-uri`"),
        (&jwt("jwk-set-uri: 'http://me:hunter2@127.0.0.1:1'"), "jwk-set-uri"),
        (&jwt("public-key-location: Cargo.toml"), "not an RSA public key"),
        (&with_issuer("audience: shop"), "jwt.audience"),
        (&with_issuer("jws-algorithms: HS256"), "no algorithm HS256"),
        (
            &with_issuer("authorities-claim-expressions: '[a].![toUpperCase()]'"),
            "may only pick a claim",
        ),
        (&(with_issuer("") + opaque), "has both"),
        ("muster.gateway.claim-headers.X-User: sub", "need rules"),
    ]);
}
