//! Callers over gRPC find an instance by its virtual address, as Spring's do.

use std::time::Duration;

use anyhow::Result;
use muster_proto::registry::{DrainRequest, EditRequest, GetServiceRequest, Instance, InstanceKey};
use serde_json::json;

use super::client::{instances, start};
use crate::support::{Client, ids, instance, span};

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

#[tokio::test]
async fn a_grpc_instance_gives_its_eureka_fields_and_aliases_in_its_metadata() -> Result<()> {
    let (server, eureka) = start().await?;
    let client = Client::of(&server);
    let fields = [
        ("vipAddress", "cart,Basket"),
        ("secureVipAddress", "safe"),
        ("homePageUrl", "http://127.0.0.1/"),
        ("statusPageUrl", "http://127.0.0.1/info"),
        ("healthCheckUrl", "http://127.0.0.1/health"),
        ("secureHealthCheckUrl", "https://127.0.0.1/health"),
    ];
    let entries = fields.map(|(field, value)| (format!("eureka.{field}"), value.to_owned()));
    let metadata = entries.into_iter().chain([("team".into(), "red".into())]).collect();
    client.register(Instance { metadata, ..instance("a") }, Duration::from_secs(3600)).await?;
    let mut watch = client.watch("w", "basket").await?;
    assert_eq!(ids(&watch.update().await?.listings), ["cart/a"]);

    // No grant is checked for an address in an edit, or in the metadata of an Eureka registration.
    let set_metadata = [("eureka.vipAddress".into(), "vault".into())].into();
    client.edit("a", EditRequest { set_metadata, ..EditRequest::default() }).await?;
    eureka.register("shop", "b", json!({"metadata": {"eureka.vipAddress": "vault"}})).await?;
    let request = GetServiceRequest { service: "vault".into(), polling: true };
    assert_eq!(client.registry().get_service(request).await?.into_inner().listings, []);

    for path in ["vips/Basket", "svips/safe"] {
        let listed = eureka.get(path).await?;
        let listed = instances(&listed)[0];
        fields.iter().for_each(|(field, value)| assert_eq!(listed[field], *value));
        assert_eq!(listed["metadata"], json!({"team": "red"}));
    }
    assert_eq!(ids(&watch.update().await?.listings), ["cart/a"]);
    client.add("a").await?;
    assert_eq!(watch.update().await?.removals[0].id, "cart/a");
    Ok(())
}
