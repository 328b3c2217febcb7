use anyhow::Result;
use muster_harness::{Launch, Server};
use serde_json::json;

use super::client::{Eureka, answer, start_with};

const USERS: &str = r#"
users:
  - {name: admin, password: secret, admin: true}
  - {name: nobody, password: secret}
  - {name: cart, password: secret, grants: {register: cart}}
  - {name: reader, password: secret, grants: {discover: "ca*"}}
  - {name: operator, password: secret, grants: {operate: cart}}
  - {name: peer, password: secret, grants: {peer: true}}
"#;

async fn start() -> Result<(Server, Eureka)> {
    let settings = tempfile::Builder::new().suffix(".yml").tempfile()?;
    std::fs::write(&settings, USERS)?;
    let (server, eureka) =
        start_with(Launch::muster("muster-registry")?.arg("--settings").arg(settings.path()))
            .await?;
    eureka.as_user("admin").register("cart", "a", json!({})).await?;
    eureka
        .as_user("admin")
        .register("vault", "v", json!({"vipAddress": "cart", "status": "DOWN"}))
        .await?;
    Ok((server, eureka))
}

#[tokio::test]
async fn every_route_needs_its_grant() -> Result<()> {
    let (server, eureka) = start().await?;
    let routes: [(&str, &[&str]); 17] = [
        ("GET apps", &["reader"]),
        ("GET apps/delta", &["reader"]),
        ("GET apps/CART", &["reader"]),
        ("GET apps/VAULT", &[]),
        ("GET apps/CART/a", &["reader", "cart"]),
        ("GET apps/VAULT/v", &[]),
        ("GET instances/a", &["reader"]),
        ("GET vips/cart", &["reader"]),
        ("GET status", &["reader"]),
        ("GET serverinfo/statusoverrides", &["reader"]),
        ("POST apps/CART", &["cart"]),
        ("PUT apps/CART/a", &["cart"]),
        ("PUT apps/CART/a/status?value=UP", &["operator"]),
        ("DELETE apps/CART/a/status", &["operator"]),
        ("PUT apps/CART/a/metadata?k=v", &["operator"]),
        ("DELETE apps/CART/a", &["cart"]),
        ("POST peerreplication/batch", &["peer"]),
    ];
    for (line, allowed) in routes {
        let challenge = eureka.request(line).send().await?;
        assert_eq!(challenge.status(), 401, "{line}");
        assert!(challenge.headers()["www-authenticate"].to_str()?.starts_with("Basic"));
        for user in ["nobody", "cart", "reader", "operator", "peer"] {
            let status = eureka.as_user(user).status(line).await?;
            assert_eq!(
                status != 403,
                allowed.contains(&user),
                "{user}: {line} was answered {status}"
            );
        }
    }
    assert_eq!(answer(server.get("/lastn").basic_auth("cart", Some("secret"))).await?.0, 403);
    Ok(())
}

#[tokio::test]
async fn lists_and_their_hashes_cover_only_what_the_caller_may_discover() -> Result<()> {
    let (server, eureka) = start().await?;
    let (admin, reader) = (eureka.as_user("admin"), eureka.as_user("reader"));
    admin.ok("PUT apps/VAULT/v/status?value=UP").await?;
    for path in ["apps", "apps/delta", "vips/cart"] {
        assert_eq!(admin.summary(path).await?, "a v #DOWN_1_UP_1_");
        assert_eq!(reader.summary(path).await?, "a #UP_1_");
        assert_eq!(admin.summary(path).await?, "a v #DOWN_1_UP_1_");
    }
    assert_eq!(reader.status("GET instances/v").await?, 404);
    assert_eq!(reader.get("serverinfo/statusoverrides").await?, json!({}));
    let (_, page) = answer(server.get("/lastn").basic_auth("reader", Some("secret"))).await?;
    assert!(page.contains("cart") && !page.contains("vault"), "{page}");
    Ok(())
}

#[tokio::test]
async fn a_service_cannot_pose_as_another_or_as_a_peer() -> Result<()> {
    let (_server, eureka) = start().await?;
    let cart = eureka.as_user("cart");
    cart.register("cart", "b", json!({"vipAddress": "Cart"})).await?;
    for field in ["vipAddress", "secureVipAddress"] {
        assert_eq!(cart.try_register("cart", "c", json!({field: "cart,vault"})).await?.0, 403);
    }
    let as_peer =
        cart.request("DELETE apps/CART/b").header("x-netflix-discovery-replication", "true");
    assert_eq!(answer(as_peer).await?.0, 403);
    Ok(())
}
