//! Users that change while a server runs, and the tokens of an OpenID Connect provider.

use std::{fs, time::UNIX_EPOCH};

use anyhow::{Result, ensure};
use axum::{Json, Router, http::HeaderMap};
use muster_harness::{PATIENCE, SigningKey, eventually, mirror::Backend};
use muster_net::{Credentials, Dialer, Link};
use muster_proto::access::{WhoAmIRequest, access_client::AccessClient};
use muster_server_kit::{Journal, Running, Settings};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::timeout;
use tonic::{Code, Streaming};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_client::HealthClient};

use crate::sample::{Sample, answer, bind, bind_with, fetch};

/// A server and the settings file that it follows.
struct Followed {
    server: Running,
    journal: Journal,
    folder: TempDir,
}

impl Followed {
    async fn start(text: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let file = folder.path().join("settings.yml");
        fs::write(&file, text)?;
        let mut settings = Settings::<Sample>::from_file(&file)?;
        settings.server.read_from(Some(&file));
        let server = bind_with(&settings).await?;
        Ok(Self { journal: server.journal(), server: server.run()?, folder })
    }

    fn save(&self, text: &str) -> Result<()> {
        Ok(fs::write(self.folder.path().join("settings.yml"), text)?)
    }

    /// The status, and then the caller's name or the refusal.
    async fn discover(&self, credentials: &Credentials, service: &str) -> (u16, String) {
        let request = fetch(&self.server, &format!("/services/{service}"));
        answer(request.header("authorization", credentials.header())).await
    }

    async fn comes_to(&self, credentials: &Credentials, service: &str, status: u16) -> Result<()> {
        eventually("the reload", async || {
            let answer = self.discover(credentials, service).await;
            ensure!(answer.0 == status, "{answer:?}");
            Ok(())
        })
        .await
    }

    fn link(&self, credentials: &Credentials) -> Link {
        Link::new(self.server.url().clone().or_credentials(Some(credentials)), Dialer::default())
    }

    /// A stream that has had its first message, and gets another only when the server stops.
    async fn stream(&self, credentials: &Credentials) -> Result<Streaming<HealthCheckResponse>> {
        let mut client = HealthClient::new(self.link(credentials));
        let mut stream = client.watch(HealthCheckRequest::default()).await?.into_inner();
        stream.message().await?;
        Ok(stream)
    }
}

async fn is_cut(stream: &mut Streaming<HealthCheckResponse>) -> Result<bool> {
    let ending = timeout(PATIENCE, stream.message()).await?;
    Ok(ending.is_err_and(|it| it.code() == Code::Unavailable && it.message().contains("grants")))
}

#[tokio::test]
async fn a_password_is_rotated_and_a_grant_revoked_with_no_restart() -> Result<()> {
    let users = |shop: &str, scope: &str| {
        format!(
            "\u{feff}users:\r\n- {{ name: shop, {shop}, grants: {{ discover: '*' }} }}\r\n\
             - {{ name: robot, token: t0ken, grants: {{ discover: '{scope}' }} }}\r\n"
        )
    };
    let [old, new] = ["old", "new"].map(|password| Credentials::basic("shop", password));
    let robot = Credentials::bearer("t0ken")?;
    let server = Followed::start(&users("password: old", "*")).await?;
    assert_eq!(server.discover(&new, "pay").await.0, 401);
    let (mut with_old, mut of_robot) = (server.stream(&old).await?, server.stream(&robot).await?);

    server.save(&users("password: old, second_password: new", "*"))?;
    server.comes_to(&new, "pay", 200).await?;
    assert_eq!(server.discover(&old, "pay").await, (200, "shop".into()));
    let mut with_new = server.stream(&new).await?;

    server.save(&users("password: new", "shop-*"))?;
    ensure!(is_cut(&mut with_old).await? && is_cut(&mut of_robot).await?);
    assert_eq!(server.discover(&old, "pay").await.0, 401);
    assert_eq!(server.discover(&robot, "pay").await.0, 403);
    assert_eq!(server.discover(&robot, "shop-eu").await.0, 200);

    let (stopped, was_cut) =
        tokio::join!(server.server.run_until(async {}), async move { is_cut(&mut with_new).await });
    ensure!(!was_cut?, "a stream whose password stayed was cut");
    stopped
}

#[tokio::test]
async fn a_file_that_cannot_be_used_changes_nothing_and_no_file_opens_a_server() -> Result<()> {
    let good = "users: [{ name: ann, password: hush, admin: true }]";
    let (server, ann) = (Followed::start(good).await?, Credentials::basic("ann", "hush"));
    server.save(&good.replace("}]", "}, { name: bob, token: b0b, admin: true }]"))?;
    server.comes_to(&Credentials::bearer("b0b")?, "pay", 200).await?;
    for (text, cause) in [
        ("users: [{ name: ann, password: hush", "cannot parse"),
        ("usres: []", "`users` is gone"),
        ("users: [{ name: ann, pasword: hush }]", "did you mean `password`"),
        ("users: [{ name: ann }]", "needs a password"),
    ] {
        server.save(text)?;
        eventually("the problem", async || {
            let raised = server.journal.raised();
            ensure!(raised.iter().any(|problem| problem.cause.contains(cause)), "{raised:?}");
            ensure!(!raised[0].cause.contains("hush"));
            Ok(())
        })
        .await?;
        assert_eq!(server.discover(&ann, "pay").await.0, 200);
    }
    server.save("users: []")?;
    server.comes_to(&ann, "pay", 401).await?;
    assert_eq!(answer(fetch(&server.server, "/services/pay")).await.0, 401);
    eventually("the problem to end", async || {
        ensure!(server.journal.raised().is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_provider_needs_an_audience() {
    for (oidc, expected) in [
        (json!({ "issuer": "http://127.0.0.1:9" }), "oidc.audience"),
        (json!({ "issuer": "id.test", "audience": "muster" }), "oidc.issuer"),
        (json!({ "groups": [{ "name": "sre", "admin": true }] }), "oidc.issuer"),
    ] {
        let error = format!("{:#}", bind(json!({ "oidc": oidc })).await.unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_providers_token_has_the_grants_of_its_mapped_groups() -> Result<()> {
    let key = SigningKey::new("one")?;
    let jwk = key.jwk();
    // One document serves as both the metadata and the key set.
    let document = async move |headers: HeaderMap| {
        let url = format!("http://{}", headers["host"].to_str().unwrap());
        Json(json!({ "issuer": url, "jwks_uri": url, "keys": [jwk] }))
    };
    let provider = Backend::serving(Router::new().fallback(document)).await?;
    let settings = |shop: &str| {
        let groups = json!([
            { "name": "Admins", "admin": true },
            { "name": "shop team", "grants": { "discover": shop } },
            { "name": "pay", "grants": { "discover": "pay" } },
        ]);
        let oidc = json!({ "issuer": provider.url(), "audience": "muster", "groups": groups });
        json!({ "oidc": oidc, "users": [{ "name": "root", "token": "r00t" }] }).to_string()
    };
    let server = Followed::start(&settings("shop")).await?;
    let now = UNIX_EPOCH.elapsed()?.as_secs();
    let token = |name: &str, value: Value| {
        let mut claims = json!({
            "iss": provider.url(), "aud": ["other", "muster"], "exp": now + 3600,
            "sub": "7", "email": "ann@example.com", "groups": ["shop team", "pay", "unmapped"],
        });
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        Credentials::bearer(&key.sign(&claims)).unwrap()
    };

    let ann = token("preferred_username", json!("ann"));
    server.comes_to(&ann, "shop", 200).await?;
    for (credentials, service, status, text) in [
        (ann.clone(), "pay", 200, "ann"),
        (ann.clone(), "stock", 403, "lacks the grant `discover`"),
        (token("groups", json!("shop team")), "shop", 200, "ann@example.com"),
        (token("email", json!("root")), "shop", 200, "root (oidc)"),
        (token("email", json!("anonymous")), "shop", 200, "anonymous (oidc)"),
        (token("groups", json!("Domain Admins")), "shop", 403, "lacks access"),
        (token("groups", json!(["admins"])), "shop", 403, "lacks access"),
        (token("groups", Value::Null), "shop", 403, "lacks access"),
        (token("aud", json!("other")), "shop", 401, "another audience"),
        (token("aud", Value::Null), "shop", 401, "lacks its issuer or audience"),
        (token("iss", json!("http://127.0.0.1:9")), "shop", 401, "another issuer"),
        (token("exp", json!(now - 100)), "shop", 401, "has expired"),
        (token("exp", Value::Null), "shop", 401, "never expires"),
        (token("email", json!("ann\nroot")), "shop", 401, "names nobody"),
    ] {
        let answer = server.discover(&credentials, service).await;
        assert!(answer.0 == status && answer.1.contains(text), "expected {text}: {answer:?}");
    }
    let identity = AccessClient::new(server.link(&ann)).who_am_i(WhoAmIRequest {}).await?;
    assert_eq!(identity.into_inner().grants.unwrap_or_default().discover, ["shop", "pay"]);

    let mut stream = server.stream(&ann).await?;
    server.save(&settings("stock"))?;
    ensure!(is_cut(&mut stream).await?);
    assert_eq!(server.discover(&ann, "shop").await.0, 403);
    Ok(())
}
