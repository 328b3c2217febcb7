//! Events between nodes.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::eventually;
use serde_json::json;

use super::{Tail, note};
use crate::{cluster::proxied_pair, support::start_cluster};

#[tokio::test]
async fn each_publishers_events_reach_every_node_once_and_in_order() -> Result<()> {
    let nodes = start_cluster::<3>().await?;
    let mut tails = try_join_all(nodes.iter().map(|node| Tail::of(node, "?type=note"))).await?;
    let publish = async |publisher: usize| {
        for number in 0..20 {
            let node = &nodes[(publisher + number) % 3];
            let receipt = note(node, "", json!([publisher, number])).await?;
            ensure!(receipt["subscribers"] == 3, "{receipt}");
        }
        Ok(())
    };
    try_join_all((0..4).map(&publish)).await?;
    for tail in &mut tails {
        let all = tail.data::<80>().await?;
        for publisher in 0..4 {
            let own = all.iter().filter(|data| data[0] == publisher);
            assert!(own.map(|data| data[1].as_u64()).eq((0..20).map(Some)), "{all:?}");
        }
    }

    let mut unlisted = Tail::of(&nodes[2], "?service=mail&instance=m&type=note").await?;
    assert_eq!(note(&nodes[0], "?instance=m", "found").await?["subscribers"], 4);
    assert_eq!(unlisted.data().await?, ["found"]);
    Ok(())
}

#[tokio::test]
async fn a_crash_is_a_gap_and_a_clean_stop_is_none() -> Result<()> {
    let [stays, mut stops, mut crashes] = start_cluster().await?;
    let mut tail = Tail::of(&stays, "?type=note").await?;
    let mut cluster = Tail::of(&stays, "?type=muster.cluster.changed").await?;
    note(&stops, "", "first").await?;
    stops.stop().await?;
    assert_eq!(note(&stays, "", "second").await?["unreachedNodes"], json!([]));
    let mut expected = [stays.url(), crashes.url()];
    expected.sort();
    assert_eq!(cluster.data().await?, [json!({ "nodes": expected })]);

    crashes.kill()?;
    assert_eq!(note(&stays, "", "third").await?["unreachedNodes"], json!([crashes.url()]));
    assert_eq!(tail.data().await?, ["first", "second", "third"]);
    let gap = tail.next().await?;
    let reason = format!("the registry node {} fell silent", crashes.url());
    assert_eq!([&gap["type"], &gap["data"]["reason"]], ["muster.gap", &reason]);
    Ok(())
}

#[tokio::test]
async fn what_a_cut_link_loses_is_told_to_both_ends() -> Result<()> {
    let ([a, b], proxies) = proxied_pair().await?;
    let mut tail = Tail::of(&b, "?type=note").await?;
    // Only this way is cut, so `b` goes on hearing `a`.
    proxies[1].cut();
    assert_eq!(note(&a, "", "lost").await?["unreachedNodes"], json!([b.url()]));
    proxies[1].heal();
    assert_eq!(tail.next().await?["type"], "muster.gap");
    eventually("the relay to be confirmed again", async || {
        let receipt = note(&a, "", "healed").await?;
        ensure!(receipt["subscribers"] == 1, "{receipt}");
        Ok(())
    })
    .await?;
    assert_eq!(tail.data().await?, ["healed"]);
    Ok(())
}
