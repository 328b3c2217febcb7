//! Which instances may be sent the credentials that are meant for their service.

use std::fs;

use anyhow::Result;
use muster_harness::Server;
use serde_json::json;
use tempfile::TempDir;

use super::client::{Eureka, answer, instance, start_with};
use crate::support::{Client, launch};

/// A node with an administrator, and with these grants for everyone else.
async fn start(anonymous: &str) -> Result<(Server, Eureka, Client)> {
    let folder = TempDir::new()?;
    let file = folder.path().join("settings.yml");
    let users = format!("users: [{{ name: anonymous, grants: {anonymous} }}]");
    fs::write(&file, format!("user: admin\npassword: secret\n{users}"))?;
    let (server, eureka) = start_with(launch()?.arg("--settings").arg(file)).await?;
    let client = Client::at(&format!("http://admin:secret@{}", server.addr()));
    Ok((server, eureka.as_user("admin"), client))
}

#[tokio::test]
async fn a_listing_is_restricted_only_where_anonymous_callers_cannot_write_its_name() -> Result<()>
{
    for (anonymous, restricted) in [
        ("{ discover: '*', register: 'shop' }", true),
        ("{ register: 'ca*' }", false),
        ("{ operate: 'cart' }", false),
        ("{ peer: true }", false),
    ] {
        let (_server, eureka, client) = start(anonymous).await?;
        eureka.register("cart", "eureka", json!({})).await?;
        client.add("grpc").await?;
        let listings = client.listings().await?;
        assert_eq!(
            [listings[0].restricted, listings[1].restricted],
            [restricted; 2],
            "{anonymous}"
        );
        assert!(!listings[0].vouched);
    }
    Ok(())
}

#[tokio::test]
async fn a_record_from_an_eureka_server_is_not_restricted_until_a_user_registers_it() -> Result<()>
{
    let (_server, eureka, client) = start("{ discover: '*' }").await?;
    let relayed =
        eureka.request("POST apps/CART").header("x-netflix-discovery-replication", "true");
    answer(relayed.json(&json!({"instance": instance("cart", "a", json!({}))}))).await?;
    assert!(!client.listings().await?[0].restricted);
    assert_eq!(eureka.status("PUT apps/CART/a").await?, 404);
    eureka.register("cart", "a", json!({})).await?;
    eureka.ok("PUT apps/CART/a").await?;
    assert!(client.listings().await?[0].restricted);
    Ok(())
}
