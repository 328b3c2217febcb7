//! Secrets are masked on every page, until a visitor who may read one asks for it.

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, Launch, text_of};
use serde_json::json;

use super::page;

/// `hello`, under the key `muster`.
const HELLO: &str = "{cipher}000102030405060708090a0b0c0d0e0fcf9c823fb7c9d99cf7148015867055bd";

#[tokio::test]
async fn a_value_is_revealed_alone_and_only_on_request() -> Result<()> {
    let file = format!("mail.pass: hush1\ndb.url: app:hush2@tcp(db)/shop\nsealed: '{HELLO}'");
    let repo = GitRepo::with_files([("shop.yml", file)])?;
    let config = Launch::muster("muster-config")?.args(["--git-uri", &repo.uri()]);
    let config = config.env("ENCRYPT_KEY", "muster").start().await?;
    let launch =
        || anyhow::Ok(Launch::muster("muster-dashboard")?.args(["--config-server", &config.url()]));
    let dashboard = launch()?.start().await?;
    for view in ["", "history"] {
        let path = format!("/application?name=shop&view={view}");
        let masked = page(&dashboard, &path, "mail.pass").await?;
        ensure!(!masked.contains("hush") && masked.contains("reveal=db.url"), "{masked}");
        let revealed = page(&dashboard, &format!("{path}&reveal=db.url"), "app:hush2@").await?;
        ensure!(!revealed.contains("hush1") && !revealed.contains("hello"));
    }
    page(&dashboard, "/application?name=shop&reveal=sealed", "hello").await?;
    let searched = page(&dashboard, "/application?name=shop&q=hush", "Written in").await?;
    ensure!(!searched.contains("mail.pass"), "a search must not confirm a guess");

    // Others can reach this one, and may have no way to the config server itself.
    let public = launch()?.env("MUSTER_ADVERTISE", "http://localhost:9");
    let public = public.env("MUSTER_ALLOW_ANONYMOUS", "true").start().await?;
    let asked = page(&public, "/application?name=shop&reveal=db.url", "mail.pass").await?;
    ensure!(!asked.contains("hush") && !asked.contains("Reveal"), "{asked}");
    Ok(())
}

#[tokio::test]
async fn metadata_and_events_are_revealed_in_the_same_way() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let dashboard = Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]);
    let dashboard = dashboard.start().await?;

    page(&dashboard, "/events", r#"data-key="registry""#).await?;
    let event = json!({
        "specversion": "1.0", "id": "1", "source": "/test", "type": "shop.token.issued",
        "data": { "link": "https://127.0.0.1/file?sig=hush" },
    });
    let publish = registry.post("/events").header("content-type", "application/cloudevents+json");
    text_of(publish.body(event.to_string())).await?;
    let masked = page(&dashboard, "/events", "shop.token.issued").await?;
    ensure!(!masked.contains("hush"), "{masked}");
    let link = masked.split('"').find(|it| it.starts_with("events?reveal=")).context("no link")?;
    page(&dashboard, &format!("/{link}"), "sig=hush").await?;

    let instance = json!({ "instance": {
        "instanceId": "a", "app": "SHOP", "hostName": "127.0.0.1", "ipAddr": "127.0.0.1",
        "status": "UP", "port": { "$": 9, "@enabled": true }, "dataCenterInfo": { "name": "MyOwn" },
        "metadata": { "mail.pass": "hush" },
    } });
    text_of(registry.post("/eureka/apps/SHOP").json(&instance)).await?;
    let path = "/instance?service=shop&id=a";
    let masked = page(&dashboard, path, "mail.pass").await?;
    ensure!(!masked.contains("hush") && masked.contains("reveal=mail.pass"), "{masked}");
    page(&dashboard, &format!("{path}&reveal=mail.pass"), "hush").await.map(drop)
}
