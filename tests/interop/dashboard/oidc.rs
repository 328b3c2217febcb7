//! Signing in through Spring Authorization Server, at two dashboards that share their keys.

use std::fs;

use anyhow::{Context, Result, ensure};
use muster_harness::{
    Browser, Launch, Server, eventually, free_port, json_of,
    spring::{self, Jvm},
};
use muster_proto::journal::{EntryKind, EntryQuery, journal_client::JournalClient};
use serde_json::{Value, json};

use super::{confirm, dashboard, instance, link, register};

/// It is `localhost` to the browser, and so another site than the dashboards.
async fn authorization_server(port: u16) -> Result<Server> {
    let mut settings = vec![format!("issuer=http://localhost:{port}")];
    for client in ["muster", "other"] {
        let keys = [
            &format!("registration.client-id={client}"),
            &format!("registration.client-secret={{noop}}{client}-secret"),
            "registration.client-authentication-methods=client_secret_basic",
            "registration.authorization-grant-types=authorization_code,refresh_token,client_credentials",
            "registration.scopes=openid,profile",
            // Any port matches one on loopback.
            "registration.redirect-uris=http://127.0.0.1/oidc-callback",
            "token.access-token-time-to-live=16s",
            "token.reuse-refresh-tokens=false",
        ];
        settings.extend(keys.map(|key| format!("client.{client}.{key}")));
    }
    let settings =
        settings.iter().map(|key| format!("--spring.security.oauth2.authorizationserver.{key}"));
    let user = ["name=ann", "password=secret", "roles=shop-team,canteen"];
    let launch = spring::java_in("security", "authorization-server", Jvm::QuickStart)?
        .args(settings)
        .args(user.map(|key| format!("--spring.security.user.{key}")))
        .arg("--server.address=127.0.0.1");
    launch.port(port).ready_path("/oauth2/jwks").start().await
}

#[tokio::test]
async fn a_person_has_the_grants_of_their_groups_at_every_dashboard() -> Result<()> {
    let (port, folder) = (free_port()?, tempfile::tempdir()?);
    let file = folder.path().join("settings.yml");
    let map = |group: &str, grants: Value| {
        let oidc = json!({
            "issuer": format!("http://localhost:{port}"),
            "audience": "muster",
            "client_id": "muster",
            "client_secret": "muster-secret",
            "groups": [{ "name": group, "grants": grants }],
        });
        fs::write(&file, json!({ "user": "root", "password": "root-pw", "oidc": oidc }).to_string())
    };
    map("sre", json!({ "discover": "*" }))?;
    let provider = authorization_server(port).await?;
    let registry = Launch::muster("muster-registry")?.arg("--settings").arg(&file).start().await?;
    let start = async || {
        let launch = dashboard(&registry.url())?.env("MUSTER_SESSION_KEYS", "k".repeat(32));
        let launch = launch.env("RUST_LOG", "info,muster_dashboard=debug");
        launch.arg("--settings").arg(&file).start().await
    };
    let (mut first, second) = tokio::try_join!(start(), start())?;
    let as_root = link(&registry.url().replace("://", "://root:root-pw@"))?;
    for service in ["orders", "payroll"] {
        register(&as_root, instance(service, &format!("{service}-1"))).await?;
    }

    // The provider's tokens for another system, and those with no mapped group, get nothing.
    for (client, status) in [("other", 401), ("muster", 403)] {
        let request =
            provider.post("/oauth2/token").basic_auth(client, Some(format!("{client}-secret")));
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let tokens = json_of(request.body("grant_type=client_credentials")).await?;
        let token = tokens["access_token"].as_str().context("no token")?;
        eventually("the registry's verdict", async || {
            let answer = registry.get("/eureka/apps").bearer_auth(token).send().await?;
            ensure!(answer.status() == status, "{client}: {}", answer.text().await?);
            Ok(())
        })
        .await?;
    }
    let mut browser = Browser::start()?;
    browser.open(first.url() + "/fleet?status=up").await?;
    browser.click("a:text('Sign in with localhost')").await?;
    browser.fill("[name=username]", "ann").await?;
    browser.fill("[name=password]", "secret").await?;
    browser.click("button").await?;
    browser.sees(".failure", "none of their groups").await?;

    map("shop-team", json!({ "discover": "orders", "operate": "orders" }))?;
    for server in [&registry, &first, &second] {
        server.logged("reloaded the users").await?;
    }
    browser.click("a:text('Sign in with localhost')").await?;
    browser.sees("tbody th", "orders-1").await?;
    browser.sees(".user", "ann").await?;
    browser.misses("text=payroll").await?;
    assert_eq!(browser.evaluate("location.search + document.cookie").await?, "?status=up");

    // The first dashboard is not needed for anything, and the page renews the token by itself.
    first.stop().await?;
    browser.open(second.url() + "/instance?service=orders&id=orders-1").await?;
    // The page that was left may have logged that its dashboard is gone.
    browser.call(json!(["takeErrors"])).await?;
    second.logged("renewed a sign-in").await?;
    confirm(&mut browser, "Take out of service").await?;
    browser.sees(".heading .badge", "Out of service").await?;
    eventually("the journal's entry", async || {
        let query = EntryQuery { kinds: vec![EntryKind::Edit.into()], ..EntryQuery::default() };
        let page = JournalClient::new(as_root.clone()).list_entries(query).await?.into_inner();
        ensure!(page.entries.iter().any(|entry| entry.by == "ann"), "{page:?}");
        Ok(())
    })
    .await?;

    // An open page loses what is revoked, and gains what is granted.
    browser.open(second.url() + "/fleet?status=").await?;
    browser.sees("tbody th", "orders").await?;
    map("shop-team", json!({ "discover": "payroll" }))?;
    browser.sees("tbody th", "payroll").await?;
    browser.misses("tbody th:has-text('orders')").await?;

    browser.click("button:text('Sign out')").await?;
    browser.sees("a.button", "Sign in with").await?;
    browser.open(second.url() + "/fleet").await?;
    browser.sees("a.button", "Sign in with").await?;
    ensure!(!["secret", "eyJ"].iter().any(|it| (first.log() + &second.log()).contains(it)));
    browser.check_console(&[]).await
}
