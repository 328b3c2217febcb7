//! The aggregator's part of the status page.

use maud::{Markup, html};
use muster_server_kit::{Caller, Grant};

use crate::hub::Hub;

/// Health checks fetch this page every few seconds, so it stays small however large the fleet is.
const MAX_ROWS: usize = 500;

pub(crate) fn render(hub: &Hub, caller: &Caller) -> Markup {
    if caller.require_any(Grant::Discover).is_err() {
        return html! {};
    }
    let snapshot = hub.snapshot();
    let clusters = snapshot.visible_to(caller);
    let first_problem = |service: &str, cluster: &str| {
        let sources = hub.sources.lock().of(service);
        let mut within = sources.iter().filter(|source| *source.cluster == *cluster);
        within.find_map(|source| Some(format!("{}: {}", source.id, source.problem()?.message)))
    };
    html! {
        @if !snapshot.registry_problem.is_empty() {
            p { strong { "Registry: " } (snapshot.registry_problem) }
        }
        p { "The classic Hystrix dashboard reads " code { "/turbine.stream" } ", or "
            code { "/turbine.stream?cluster=NAME" } " for one cluster." }
        table {
            tr {
                @for heading in ["Service", "Cluster", "Commands", "Live", "Stale", "Silent", "No metrics", "Problems"] {
                    th { (heading) }
                }
            }
            @for cluster in clusters.iter().take(MAX_ROWS) {
                @let it = &cluster.summary;
                tr {
                    td { (it.service) } td { (it.cluster) } td { (cluster.present().count()) }
                    td { (it.live) } td { (it.stale) } td { (it.silent) } td { (it.no_metrics) }
                    td {
                        (it.problems)
                        @if it.problems > 0 {
                            @if let Some(problem) = first_problem(&it.service, &it.cluster) { " (" (problem) ")" }
                        }
                    }
                }
            }
        }
        @if clusters.len() > MAX_ROWS {
            p { "And " (clusters.len() - MAX_ROWS) " more." }
        }
    }
}
