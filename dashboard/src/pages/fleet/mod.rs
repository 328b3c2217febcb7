//! Services, their instances and the registry that lists them.

mod changes;
mod instance;
mod nodes;
mod overview;

pub(super) use changes::changes;
pub(super) use instance::instance;
use maud::{Markup, html};
use muster_proto::registry::{LeaseKind, Status};
pub(super) use nodes::nodes;
pub(super) use overview::overview;

use crate::{
    feed::fleet::Member,
    view::{
        Href, Tone,
        widgets::{self, badge},
    },
};

fn tabs(current: &str) -> Markup {
    let tabs = [("Instances", "fleet"), ("Changes", "changes"), ("Registry nodes", "nodes")];
    widgets::tabs(current, &tabs.map(|(text, page)| (text, Href::new(page))))
}

fn status_words(status: Status) -> (Tone, &'static str) {
    match status {
        Status::Up | Status::Unspecified => (Tone::Good, "Up"),
        Status::Down => (Tone::Bad, "Down"),
        Status::Starting => (Tone::Info, "Starting"),
        Status::OutOfService => (Tone::Warn, "Out of service"),
        Status::Draining => (Tone::Warn, "Draining"),
        Status::Unknown => (Tone::Plain, "Unknown"),
    }
}

fn status(member: &Member) -> Markup {
    let (tone, text) = status_words(member.instance.status());
    badge(tone, text)
}

fn lease(member: &Member) -> Markup {
    html! {
        @if member.suspect { (badge(Tone::Warn, "Unconfirmed")) }
        @else if member.lease == LeaseKind::Stream { "Stream" }
        @else { "Heartbeat" }
    }
}
