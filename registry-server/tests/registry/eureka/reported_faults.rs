//! What Eureka's users have reported. The delta that disagrees with its hash is in `deltas`.

use anyhow::Result;
use serde_json::json;

use super::client::{answer, instances, start};
use super::paused::{Node, skip};

#[tokio::test]
async fn a_killed_instance_leaves_on_time() -> Result<()> {
    let node = Node::start().await?;
    let lease = |interval, duration| json!({"leaseInfo": {"renewalIntervalInSecs": interval, "durationInSecs": duration}});
    node.eureka.register("cart", "killed", lease(300, 900)).await?;
    node.eureka.register("cart", "no-margin", lease(900, 900)).await?;
    skip(300).await;
    node.eureka.ok("PUT apps/CART/killed").await?;
    skip(840).await;
    assert_eq!(node.eureka.summary("apps").await?, "killed no-margin #UP_2_");
    skip(60).await;
    assert_eq!(node.eureka.summary("apps").await?, "no-margin #UP_1_");
    skip(600).await;
    assert_eq!(node.eureka.summary("apps").await?, " #");
    Ok(())
}

#[tokio::test]
async fn a_registration_shows_in_every_read_that_follows_it() -> Result<()> {
    let (_server, eureka) = start().await?;
    for id in ["a", "b", "c"] {
        let paths = [
            "apps",
            "apps/delta",
            "apps/CART",
            "vips/cart",
            "svips/cart",
            &format!("apps/CART/{id}"),
            &format!("instances/{id}"),
        ];
        let listed_in = async || {
            let mut count = 0;
            for path in paths {
                let (_, xml) = answer(eureka.request(&format!("GET {path}"))).await?;
                count += usize::from(xml.contains(&format!("<instanceId>{id}</instanceId>")));
            }
            anyhow::Ok(count)
        };
        assert_eq!(listed_in().await?, 0);
        eureka.register("cart", id, json!({})).await?;
        assert_eq!(listed_in().await?, paths.len());
    }
    Ok(())
}

#[tokio::test]
async fn after_a_restart_a_heartbeat_gets_a_404_with_no_body() -> Result<()> {
    let (mut server, eureka) = start().await?;
    eureka.register("cart", "a", json!({})).await?;
    server.kill()?;
    server.wipe_dir()?;
    server.restart().await?;
    let response = eureka
        .request("PUT apps/CART/a?status=UP&lastDirtyTimestamp=1000")
        .json(&json!({}))
        .send()
        .await?;
    assert_eq!(response.status(), 404);
    assert!(!response.headers().contains_key("content-type"));
    assert_eq!(response.text().await?, "");
    Ok(())
}

#[tokio::test]
async fn a_hand_written_body_is_accepted_or_its_fault_is_named() -> Result<()> {
    let (_server, eureka) = start().await?;
    eureka
        .register(
            "cart",
            "a",
            json!({"port": 8081, "status": "up", "dataCenterInfo": {"name": "MyOwn"}}),
        )
        .await?;
    let instance = eureka.instance("CART/a").await?;
    assert_eq!(instance["port"], json!({"$": 8081, "@enabled": "true"}));
    assert_eq!(
        instance["dataCenterInfo"]["@class"],
        "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo"
    );

    let refusal = eureka.try_register("cart", "b", json!({"port": "http"})).await?;
    assert_eq!(refusal, (400, "port must be a number from 0 to 65535".into()));
    Ok(())
}

#[tokio::test]
async fn an_instance_that_reported_out_of_service_can_be_up_again() -> Result<()> {
    let (_server, eureka) = start().await?;
    for status in ["UP", "OUT_OF_SERVICE", "UP"] {
        eureka.register("cart", "a", json!({"status": status})).await?;
        eureka.ok("PUT apps/CART/a").await?;
        assert_eq!(eureka.instance("CART/a").await?["status"], status);
    }
    Ok(())
}

#[tokio::test]
async fn a_late_down_registration_does_not_undo_a_cancel() -> Result<()> {
    let (_server, eureka) = start().await?;
    eureka.register("cart", "a", json!({})).await?;
    eureka.ok("DELETE apps/CART/a").await?;
    eureka.register("cart", "a", json!({"status": "DOWN", "lastDirtyTimestamp": 2000})).await?;
    assert_eq!(eureka.summary("apps").await?, " #");
    assert_eq!(instances(&eureka.get("apps/delta").await?)[0]["actionType"], "DELETED");

    eureka.register("cart", "a", json!({"status": "STARTING"})).await?;
    assert_eq!(eureka.summary("apps").await?, "a #STARTING_1_");
    Ok(())
}
