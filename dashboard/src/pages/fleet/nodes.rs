//! The page of the registry's nodes, and the warnings about them that the Fleet page repeats.

use maud::{Markup, html};
use muster_proto::cluster::{Node, NodeDescription, NodeState};

use super::tabs;
use crate::{
    feed::nodes::Nodes,
    upstream::UpstreamError,
    view::{
        Context, Tone,
        format::{counted, span, whole},
        notice,
        widgets::{badge, card, heading},
    },
};

pub(in crate::pages) fn nodes(cx: &Context<'_>) -> Markup {
    html! {
        (heading(&[], "Fleet", &tabs("Registry nodes")))
        (warnings(cx))
        (cx.show(Nodes, |nodes| html! {
            div.tiles {
                @for (node, description) in nodes {
                    (card(&node.url, &state(node), &html! {
                        dl.facts {
                            @match description {
                                Ok(description) => (facts(description)),
                                Err(UpstreamError::Refused(why)) => { dt { "Figures" } dd { (badge(Tone::Refused, "Refused")) " " (why.message()) } },
                                Err(UpstreamError::Down(why) | UpstreamError::Failed(why)) => { dt { "Problem" } dd { (why.message()) } },
                                Err(UpstreamError::Absent) => {},
                            }
                            @if node.state() != NodeState::Self_ {
                                dt { "Last heard" }
                                dd { (node.last_heard.map_or("Never".to_owned(), |since| span(since) + " ago")) }
                            }
                        }
                    }))
                }
            }
        }))
    }
}

fn state(node: &Node) -> Markup {
    match node.state() {
        NodeState::Self_ => badge(Tone::Good, "Answering"),
        NodeState::Up => badge(Tone::Good, "Up"),
        NodeState::CatchingUp => badge(Tone::Info, "Catching up"),
        NodeState::Indirect => badge(Tone::Warn, "Heard indirectly"),
        NodeState::Unreachable | NodeState::Unspecified => badge(Tone::Bad, "Unreachable"),
    }
}

fn facts(node: &NodeDescription) -> Markup {
    html! {
        dt { "Version" } dd { (node.version) }
        dt { "Running for" } dd { (span(node.uptime.unwrap_or_default())) @if !node.serving { ", not serving lists yet" } }
        dt { "Lists" } dd { (counted(node.instances as usize, "instance")) " of " (counted(node.services as usize, "service")) }
        dt { "Own leases" } dd { (whole(node.leases)) }
        dt { "Watchers" } dd { (whole(node.watchers)) }
        dt { "Self-preservation" }
        dd {
            @match node.self_preservation_left {
                Some(left) => (badge(Tone::Warn, format!("On for {} more", span(left)))),
                None => "Off",
            }
        }
    }
}

/// What is wrong with the cluster, if anything.
pub(super) fn warnings(cx: &Context<'_>) -> Markup {
    let nodes = cx.try_read(Nodes).unwrap_or_default();
    html! {
        @for (node, description) in nodes.iter() {
            @if node.state() == NodeState::Unreachable {
                (notice(Tone::Warn, &format!("The registry node {} is unreachable", node.url), &html! {
                    p.cause { (node.problem) }
                    p { "The other nodes carry on. Start it again, or check the network between the nodes." }
                }))
            }
            @if let Ok(description) = description {
                @if let Some(left) = description.self_preservation_left {
                    (notice(Tone::Warn, &format!("Self-preservation is on at {}", node.url), &html! {
                        p {
                            "Many leases ran out together, so the node suspects its own network. It keeps "
                            a href="fleet?status=unconfirmed" { (counted(description.suspect_instances as usize, "unconfirmed instance")) }
                            " for " (span(left)) " more. Check the network, or take those that are gone out of service."
                        }
                    }))
                }
                @if !description.storage_problem.is_empty() {
                    (notice(Tone::Bad, &format!("The registry node {} cannot write to its disk", node.url), &html! {
                        p.cause { (description.storage_problem) }
                        p { "Check its data folder." }
                    }))
                }
            }
        }
    }
}
