//! Deltas, judged by a model of the Java client.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::client::{Eureka, instances, start};
use super::paused::{Node, skip};

/// The Java client's copy of the registry: instances by application and id.
#[derive(Debug, Default, PartialEq)]
struct JavaClient(BTreeMap<String, BTreeMap<String, Value>>);

impl JavaClient {
    async fn fetch(eureka: &Eureka) -> Result<Self> {
        let mut client = Self::default();
        ensure!(
            client.apply(&eureka.get("apps").await?),
            "a full fetch disagrees with its own hash"
        );
        Ok(client)
    }

    /// Applies a delta, and returns whether the hashes then agree. If not, the real client fetches everything.
    async fn poll(&mut self, eureka: &Eureka) -> Result<bool> {
        Ok(self.apply(&eureka.get("apps/delta").await?))
    }

    fn apply(&mut self, document: &Value) -> bool {
        let text = |value: &Value| value.as_str().expect("a string").to_owned();
        for application in document["applications"]["application"].as_array().expect("an array") {
            let (name, group) =
                (text(&application["name"]), application["instance"].as_array().expect("an array"));
            let entry = |instance: &Value| (text(&instance["instanceId"]), instance.clone());
            for instance in group {
                if instance["actionType"] != "DELETED" {
                    // An unknown application is adopted whole, with its deleted entries.
                    let known = self
                        .0
                        .entry(name.clone())
                        .or_insert_with(|| group.iter().map(entry).collect());
                    known.extend([entry(instance)]);
                } else if let Some(known) = self.0.get_mut(&name) {
                    known.remove(&text(&instance["instanceId"]));
                    self.0.retain(|_, known| !known.is_empty());
                }
            }
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for instance in self.0.values().flat_map(BTreeMap::values) {
            *counts.entry(text(&instance["status"])).or_default() += 1;
        }
        let hash: String =
            counts.iter().map(|(status, count)| format!("{status}_{count}_")).collect();
        document["applications"]["apps__hashcode"] == hash
    }
}

async fn write_at_random(eureka: &Eureka, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..40 {
        let (app, id) = (format!("app{}", random.u8(..6)), format!("i{}", random.u8(..4)));
        let status = ["UP", "UP", "DOWN", "STARTING", "OUT_OF_SERVICE"][random.usize(..5)];
        let line = match random.u8(..10) {
            0..4 => {
                eureka
                    .register(&app, &id, json!({"status": status, "port": random.u16(1..)}))
                    .await?;
                continue;
            }
            4..7 => format!("DELETE apps/{app}/{id}"),
            7 => format!("PUT apps/{app}/{id}/status?value={status}"),
            8 => format!("DELETE apps/{app}/{id}/status"),
            _ => format!("PUT apps/{app}/{id}/metadata?turn={}", random.u8(..)),
        };
        let status = eureka.status(&line).await?;
        ensure!(matches!(status, 200 | 404), "{line} was answered {status}");
    }
    Ok(())
}

/// Clients poll while writers race. No delta may disagree with its hash, and every client must end with the registry.
async fn churn(eureka: &Eureka, clients: &mut [JavaClient], seed: u64) -> Result<()> {
    let writing = &std::cell::Cell::new(true);
    let writers = async {
        try_join_all((0..4).map(|writer| write_at_random(eureka, seed * 4 + writer))).await?;
        writing.set(false);
        anyhow::Ok(())
    };
    let readers = clients.iter_mut().map(|client| async move {
        loop {
            let is_last = !writing.get();
            ensure!(client.poll(eureka).await?, "seed {seed}: a delta disagrees with its hash");
            let whole = JavaClient::fetch(eureka).await?;
            if is_last {
                ensure!(
                    *client == whole,
                    "seed {seed}: a client's copy is wrong under a matching hash"
                );
                return Ok(());
            }
        }
    });
    tokio::try_join!(writers, try_join_all(readers)).map(drop)
}

#[tokio::test]
async fn a_delta_agrees_with_its_hash_under_concurrent_writes() -> Result<()> {
    let (_server, eureka) = start().await?;
    let mut clients = try_join_all((0..3).map(|_| JavaClient::fetch(&eureka))).await?;
    for seed in 0..3 {
        churn(&eureka, &mut clients, seed).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_delta_agrees_with_its_hash_as_leases_lapse_and_the_log_moves_on() -> Result<()> {
    let node = Node::start().await?;
    node.eureka.register("steady", "s", json!({"leaseInfo": {"durationInSecs": 9000}})).await?;
    let mut clients = try_join_all((0..2).map(|_| JavaClient::fetch(&node.eureka))).await?;
    for seed in 10..16 {
        churn(&node.eureka, &mut clients, seed).await?;
        skip(70).await;
    }
    assert!(
        instances(&node.eureka.get("apps/delta").await?)
            .iter()
            .all(|instance| instance["app"] != "STEADY")
    );
    Ok(())
}

#[tokio::test]
async fn a_client_that_was_away_does_not_miss_a_swap() -> Result<()> {
    let Node { eureka, .. } = &Node::start().await?;
    let long_lease = json!({"leaseInfo": {"durationInSecs": 9000}});
    eureka.register("cart", "old", long_lease.clone()).await?;
    let mut client = JavaClient::fetch(eureka).await?;

    eureka.ok("DELETE apps/CART/old").await?;
    eureka.register("cart", "new", long_lease).await?;
    skip(400).await;
    assert!(!client.poll(eureka).await?, "the client must notice that it has an instance too many");
    assert_eq!(eureka.summary("apps/delta").await?, " #UP_1_");
    Ok(())
}

#[tokio::test]
async fn a_client_keeps_its_instances_while_they_register_with_a_node_that_lost_them() -> Result<()>
{
    let before = Node::start().await?;
    for id in ["returns", "died"] {
        before.eureka.register("cart", id, json!({})).await?;
    }
    let mut client = JavaClient::fetch(&before.eureka).await?;

    let Node { eureka, .. } = &Node::start().await?;
    eureka.register("cart", "new", json!({})).await?;
    assert!(!client.poll(eureka).await?);
    assert_eq!(eureka.status("GET apps").await?, 503);
    assert_eq!(Vec::from_iter(client.0["CART"].keys()), ["died", "new", "returns"]);
    let newcomer = eureka.request("GET apps").header("user-agent", "another kind");
    assert_eq!(newcomer.send().await?.status(), 200);
    skip(30).await;
    assert_eq!(eureka.summary("apps").await?, "new #UP_1_", "it follows no delta");

    eureka.register("cart", "returns", json!({})).await?;
    skip(5).await;
    assert!(!client.poll(eureka).await?);
    assert_eq!(eureka.summary("apps").await?, "new returns #UP_2_");
    Ok(())
}

#[tokio::test]
async fn a_deltas_version_changes_with_its_content() -> Result<()> {
    let (mut server, eureka) = start().await?;
    let mut versions = Vec::new();
    for port in [1, 2, 3] {
        if port == 3 {
            server.restart().await?;
        }
        eureka.register("cart", "a", json!({"port": port})).await?;
        let version = eureka.get("apps/delta").await?["applications"]["versions__delta"].take();
        assert!(!versions.contains(&version), "{version} is among {versions:?}");
        versions.push(version);
    }
    Ok(())
}
