//! The problems that one node sees in itself and in its peers. It raises them as any other server does.

use std::{collections::HashMap, sync::Arc, time::Duration};

use muster_proto::{
    cluster::NodeState,
    journal::{Problem, Severity},
};
use muster_server_kit::Journal;
use tokio::time::{Instant, sleep};

use super::Problems;
use crate::cluster::Cluster;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A peer that is away for no longer than this is taken to be restarting, so that an upgrade pages nobody.
const RESTART_TIME: Duration = Duration::from_secs(10);

pub(super) async fn watch(
    problems: Arc<Problems>,
    cluster: Arc<Cluster>,
    url: String,
    journal: Journal,
) {
    let Problems { registry, records, log, .. } = &*problems;
    let warn = |kind, node: &str, cause: String| {
        Problem::new(Severity::Warning, kind, node, cause).at_instance(node)
    };
    let mut cut_off_since = HashMap::new();
    loop {
        let mut found = Vec::new();
        let storage = registry.storage_problem().or_else(|| records.storage_problem());
        if let Some(error) = storage.or_else(|| log.storage_problem()) {
            let cause = format!("The registry node {url} cannot write its data folder: {error}");
            found.push(warn("disk_failing", &url, cause));
        }
        let (preserved, skews) =
            registry.with(|state| (state.preserved_leases(), state.skewed_peers()));
        if preserved > 0 {
            let cause = format!(
                "{preserved} instances stopped answering the registry node {url} at about the same time, and it is \
                 keeping them listed for now"
            );
            let problem = Problem::new(Severity::Critical, "self_preservation", &url, cause);
            found.push(problem.at_instance(&url));
        }
        // Every node sees one wrong clock from its own side, so they share a key.
        if let Some((peer, skew)) = skews.iter().max_by_key(|(_, skew)| skew.size()) {
            let cause = format!("The clock of the registry node {peer} is {skew} that of {url}");
            found.push(Problem::new(Severity::Warning, "clock_skew", "registry", cause));
        }
        let mut cut_off = cluster.nodes();
        cut_off.retain(|node| matches!(node.state(), NodeState::Unreachable | NodeState::Indirect));
        cut_off_since.retain(|url, _| cut_off.iter().any(|node| node.url == *url));
        for node in cut_off {
            if cut_off_since.entry(node.url.clone()).or_insert_with(Instant::now).elapsed()
                >= RESTART_TIME
            {
                let cause = format!(
                    "The registry node {} cannot be reached from {url}: {}",
                    node.url, node.problem
                );
                found.push(warn("node_unreachable", &node.url, cause));
            }
        }
        journal.raise("node", found);
        sleep(CHECK_INTERVAL).await;
    }
}
