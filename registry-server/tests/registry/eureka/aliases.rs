//! Callers over gRPC find an instance by its virtual address, as Spring's do.

use std::time::Duration;

use anyhow::Result;
use muster_proto::registry::{DrainRequest, GetServiceRequest, InstanceKey};
use serde_json::json;

use super::client::start;
use crate::support::{Client, ids, span};

#[tokio::test]
async fn a_caller_follows_the_instances_at_a_virtual_address() -> Result<()> {
    let (server, eureka) = start().await?;
    let client = Client::of(&server);
    eureka.register("billing", "a", json!({"vipAddress": "billing-api"})).await?;
    let mut watch = client.watch("w", "billing-api").await?;
    assert_eq!(ids(&watch.update().await?.listings), ["billing/a"]);
    eureka.register("ledger", "a", json!({"vipAddress": "ledger,Billing-API"})).await?;
    assert_eq!(ids(&watch.update().await?.listings), ["ledger/a"]);

    for (polling, expected) in [(true, &["billing/a", "ledger/a"][..]), (false, &[])] {
        let request = GetServiceRequest { service: "billing-api".into(), polling };
        let found = client.registry().get_service(request).await?.into_inner();
        assert_eq!(ids(&found.listings), expected);
    }

    eureka.register("ledger", "a", json!({})).await?;
    assert_eq!(watch.update().await?.removals[0].id, "ledger/a");
    eureka.ok("DELETE apps/BILLING/a").await?;
    let removal = watch.update().await?.removals.remove(0);
    assert_eq!((&*removal.id, removal.lapsed), ("billing/a", false));
    Ok(())
}

#[tokio::test]
async fn a_drain_waits_for_those_who_call_a_virtual_address() -> Result<()> {
    let (server, eureka) = start().await?;
    let client = Client::of(&server);
    eureka.register("billing", "a", json!({"vipAddress": "billing-api"})).await?;
    let mut watch = client.watch("w", "billing-api").await?;
    watch.update().await?;
    let key = Some(InstanceKey { service: "billing".into(), id: "a".into() });
    let request = DrainRequest { key, timeout: span(Duration::from_secs(60)) };
    let mut drain = client.registry().drain(request).await?.into_inner();
    assert_eq!(drain.message().await?.unwrap_or_default().waiting_for, ["shop (w)"]);
    let update = watch.update().await?;
    watch.acknowledge(&update);
    let last = drain.message().await?.unwrap_or_default();
    assert!(last.finished && last.waiting_for.is_empty(), "{last:?}");
    Ok(())
}
