//! The registry's part of the status page, where an operator can see services and nodes with only a browser.

use maud::{Markup, html};
use muster_net::Address;
use muster_proto::cluster::NodeState;
use muster_server_kit::{Caller, Grant};

use crate::{
    cluster::Cluster,
    model::{Listing, Status},
    registry::Registry,
};

/// Health checks fetch this page every few seconds, so it stays small however large the registry is.
const MAX_SERVICES: usize = 500;
const MAX_INSTANCES_EACH: usize = 20;

pub(super) fn state_name(state: NodeState) -> &'static str {
    match state {
        NodeState::Self_ => "this node",
        NodeState::Up => "up",
        NodeState::CatchingUp => "catching up",
        NodeState::Indirect => "heard indirectly",
        NodeState::Unreachable | NodeState::Unspecified => "unreachable",
    }
}

pub(super) fn render(registry: &Registry, cluster: &Cluster, caller: &Caller) -> Markup {
    if caller.require_any(Grant::Discover).is_err() {
        return html! {};
    }
    let (figures, shown, more) = registry.with(|state| {
        let mut services = state.services().filter(|(name, _)| caller.may(Grant::Discover, name));
        let shown = services.by_ref().take(MAX_SERVICES).map(|(name, service)| {
            (
                name.clone(),
                service.counts(),
                service.listings().take(MAX_INSTANCES_EACH).cloned().collect::<Vec<_>>(),
            )
        });
        (state.figures(), shown.collect::<Vec<_>>(), services.count())
    });
    html! {
        @if let Some(left) = figures.preservation_left {
            p { strong { "Self-preservation: " } "many leases ran out together. " (figures.entries.preserved)
                " instances are kept as suspect for " (left.as_secs()) " s more." }
        }
        @if let Some(problem) = registry.storage_problem().filter(|_| caller.may_all(Grant::Operate)) {
            p { strong { "Storage: " } (problem) }
        }
        h2 { "Services" }
        @if !figures.serving {
            p { "This node is starting, and does not have the whole registry yet." }
        } @else if shown.is_empty() {
            p { "Nothing is registered." }
        } @else {
            table {
                tr { th { "Service" } th { "Up" } th { "Instances" } }
                @for (name, counts, listings) in &shown {
                    tr {
                        td { (&**name) }
                        td { (counts.of(Status::Up)) " of " (counts.total()) }
                        td {
                            @for listing in listings { (instance(listing)) }
                            @if counts.total() > listings.len() { small { "and " (counts.total() - listings.len()) " more" } }
                        }
                    }
                }
            }
            @if more > 0 { p { "And " (more) " more services." } }
        }
        h2 { "Nodes" }
        table {
            tr { th { "URL" } th { "State" } th { "Problem" } }
            @for node in cluster.nodes() {
                tr { td { (node.url) } td { (state_name(node.state())) } td { (node.problem) } }
            }
        }
    }
}

fn instance(listing: &Listing) -> Markup {
    let record = &listing.record;
    let secure = record.secure_port != 0;
    let address =
        Address::new(record.host(), if secure { record.secure_port } else { record.port }, secure);
    html! {
        div {
            (&*listing.id) " " strong { (listing.status().name()) }
            @if listing.suspect { " (suspect)" }
            " " small { (address.to_string()) " " (listing.zone()) " " (listing.version()) }
        }
    }
}
