//! The problems that one node sees in itself and in its peers. It raises them as any other server does.

use std::{sync::Arc, time::Duration};

use muster_proto::{
    cluster::NodeState,
    journal::{Problem, Severity},
};
use muster_server_kit::Journal;
use tokio::time::sleep;

use super::Problems;
use crate::cluster::Cluster;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A node that has just started has not had the time to reach its peers, or they to start.
const LINKS_DUE: Duration = Duration::from_secs(5);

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
        for node in cluster.nodes().into_iter().filter(|_| registry.uptime() >= LINKS_DUE) {
            if matches!(node.state(), NodeState::Unreachable | NodeState::Indirect) {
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
