//! What a node shows of itself: readiness, health details, metrics and the status page.

mod metrics;
mod page;

use std::sync::Arc;

use muster_server_kit::Server;
use serde_json::json;

use crate::{cluster::Cluster, registry::Registry};

pub(crate) fn mount(server: &mut Server, registry: &Registry, cluster: &Arc<Cluster>) {
    let metrics = metrics::Metrics { registry: registry.clone(), cluster: cluster.clone() };
    let prefixed = server.metrics().sub_registry_with_prefix("muster_registry");
    prefixed.register_collector(Box::new(metrics));

    let shown = (registry.clone(), cluster.clone());
    server.status_page(move |caller| page::render(&shown.0, &shown.1, caller));

    // A silent peer or a full disk leaves the node ready: it still serves, and its clients have nowhere better to go.
    let cluster = cluster.clone();
    server.health_details("registry", move || {
        let own = cluster.describe();
        let nodes = cluster.nodes().into_iter().map(|node| {
            json!({ "url": node.url, "state": page::state_name(node.state()), "problem": node.problem })
        });
        json!({
            "services": own.services,
            "instances": own.instances,
            "suspect_instances": own.suspect_instances,
            "self_preservation_seconds_left": own.self_preservation_left.map(|left| left.seconds),
            "storage_problem": own.storage_problem,
            "nodes": nodes.collect::<Vec<_>>(),
        })
    });

    let (health, mut serving) = (server.health().clone(), registry.serving());
    let show = move |serving: bool| {
        if serving {
            health.report("registry", Ok(()));
        } else {
            health.starting("registry", "a whole view of the registry");
        }
    };
    show(*serving.borrow_and_update());
    server.spawn(async move {
        while serving.changed().await.is_ok() {
            show(*serving.borrow_and_update());
        }
    });
}
