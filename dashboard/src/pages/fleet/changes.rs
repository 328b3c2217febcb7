//! How the fleet changed, newest first.

use std::sync::Arc;

use maud::{Markup, html};

use super::{status_words, tabs};
use crate::{
    feed::fleet::{Change, What, WholeFleet},
    view::{
        Href, Scene, Tone, empty,
        format::moment,
        widgets::{badge, card, filters, heading, paged, search},
    },
};

const CHANGES_A_PAGE: usize = 100;

pub(in crate::pages) fn changes(scene: &Scene<'_>) -> Markup {
    let here = scene.here;
    let filters = filters(here, &[], &search(here, "Search services and instances"));
    html! {
        (heading(&[], "Fleet", &html! { (tabs("Changes")) (filters) }))
        (scene.show(WholeFleet, |fleet| {
            let search = here.search_in();
            let found: Vec<_> = fleet.changes.iter().filter(|it| search(&[&it.service, &it.id])).collect();
            let (found, pager) = paged(here, "page", &found, CHANGES_A_PAGE);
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
                    (describe(&change.what))
                    a.grow href=(Href::instance(&change.service, &change.id)) {
                        b { (change.service) } " " span.muted { (change.id) }
                    }
                    (moment(Some(change.at)))
                }
            }
        }
    }
}

fn describe(what: &What) -> Markup {
    match what {
        What::Registered => badge(Tone::Info, "Registered"),
        What::Became(status) => {
            let (tone, text) = status_words(*status);
            badge(tone, text)
        }
        What::Weighted(weight) => badge(Tone::Plain, format!("Weight {weight}")),
        What::Version(version) => badge(Tone::Plain, format!("Version {version}")),
        What::Metadata => badge(Tone::Plain, "Metadata"),
        What::Suspect(true) => badge(Tone::Warn, "Unconfirmed"),
        What::Suspect(false) => badge(Tone::Good, "Confirmed"),
        What::Left => badge(Tone::Plain, "Left"),
        What::Lapsed => badge(Tone::Bad, "Lease lapsed"),
    }
}
