//! The Changes page, and the list of registrations, departures and edits that other pages show a part of.

use std::sync::Arc;

use maud::{Markup, html};

use super::{status_words, tabs};
use crate::{
    feed::fleet::{Change, ChangeKind, WholeFleet},
    view::{
        Context, Href, Tone, empty,
        format::moment,
        widgets::{badge, card, filters, heading, paged, search},
    },
};

const CHANGES_PER_PAGE: usize = 100;

pub(in crate::pages) fn changes(cx: &Context<'_>) -> Markup {
    let here = cx.here;
    let filters = filters(here, &[], &search(here, "Search services and instances"));
    html! {
        (heading(&[], "Fleet", &html! { (tabs("Changes")) (filters) }))
        (cx.show(WholeFleet, |fleet| {
            let search = here.search_in();
            let found: Vec<_> = fleet.changes.iter().filter(|it| search(&[&it.service, &it.id])).collect();
            let (found, pager) = paged(here, "page", &found, CHANGES_PER_PAGE);
            card("Changes", &pager, &list(found.iter().copied()))
        }))
    }
}

pub(super) fn list<'a>(changes: impl Iterator<Item = &'a Arc<Change>>) -> Markup {
    let mut changes = changes.peekable();
    if changes.peek().is_none() {
        return empty(
            "No changes",
            "Registrations, departures and edits show here as they happen.",
        );
    }
    html! {
        ol.log {
            @for change in changes {
                li {
                    (describe(&change.kind))
                    a.grow href=(Href::instance(&change.service, &change.id)) {
                        b { (change.service) } " " span.muted { (change.id) }
                    }
                    (moment(Some(change.at)))
                }
            }
        }
    }
}

fn describe(kind: &ChangeKind) -> Markup {
    match kind {
        ChangeKind::Registered => badge(Tone::Info, "Registered"),
        ChangeKind::Became(status) => {
            let (tone, text) = status_words(*status);
            badge(tone, text)
        }
        ChangeKind::Weighted(weight) => badge(Tone::Plain, format!("Weight {weight}")),
        ChangeKind::Version(version) => badge(Tone::Plain, format!("Version {version}")),
        ChangeKind::Metadata => badge(Tone::Plain, "Metadata"),
        ChangeKind::Suspect(true) => badge(Tone::Warn, "Unconfirmed"),
        ChangeKind::Suspect(false) => badge(Tone::Good, "Confirmed"),
        ChangeKind::Left => badge(Tone::Plain, "Left"),
        ChangeKind::Lapsed => badge(Tone::Bad, "Lease lapsed"),
    }
}
