//! What a Spring application sends when it is refreshed.

use std::time::Duration;

use anyhow::Result;
use muster_proto::registry::{EditRequest, MarkRefreshRequest, Status};
use serde_json::json;
use tonic::Code;

use super::client::{Eureka, start};
use crate::support::{Client, key, span, start_cluster};

#[tokio::test]
async fn a_marked_instance_stays_listed_whichever_node_gets_its_cancel() -> Result<()> {
    let nodes = start_cluster::<2>().await?;
    let (first, second) = (Client::of(&nodes[0]), Eureka::at(&nodes[1].url()));
    second.register("cart", "old", json!({})).await?;
    first.until_lists(&["old"]).await?;
    let mark = MarkRefreshRequest {
        key: key("old"),
        duration: span(Duration::from_secs(60)),
        at_once: 1,
        renew: false,
    };
    first.registry().mark_refresh(mark.clone()).await?;
    let again = Client::of(&nodes[1]).registry().mark_refresh(mark.clone()).await;
    assert_eq!(again.unwrap_err().code(), Code::Aborted);
    first.registry().mark_refresh(MarkRefreshRequest { renew: true, ..mark.clone() }).await?;

    second.register("cart", "old", json!({"status": "DOWN"})).await?;
    second.ok("DELETE apps/CART/old").await?;
    assert_eq!(second.summary("apps").await?, "old #UP_1_");
    Eureka::at(&nodes[0].url()).register("cart", "new", json!({})).await?;
    first.registry().mark_refresh(MarkRefreshRequest { duration: None, ..mark }).await?;
    assert_eq!(second.summary("apps").await?, "new #UP_1_");
    Ok(())
}

#[tokio::test]
async fn a_disabled_instance_that_comes_back_under_a_new_id_stays_out() -> Result<()> {
    let (server, eureka) = start().await?;
    eureka.register("cart", "old", json!({})).await?;
    let disable = EditRequest { status: Some(Status::OutOfService.into()), ..Default::default() };
    Client::of(&server).edit("old", disable).await?;
    eureka.register("cart", "old", json!({"status": "DOWN"})).await?;
    eureka.ok("DELETE apps/CART/old").await?;
    eureka.register("cart", "new", json!({})).await?;
    assert_eq!(eureka.summary("apps").await?, "new #OUT_OF_SERVICE_1_");
    Ok(())
}
