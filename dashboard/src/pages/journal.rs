//! The Journal page, and the lists of what happened that other pages show a part of.

use maud::{Markup, html};
use muster_proto::journal::{EVERY_SERVICE, Entry, EntryKind, EntryQuery};

use super::config::version;
use crate::view::{
    Context, Href, Tone, empty,
    format::{capitalized, clock, whole},
    widgets::{badge, card, field, filters, heading, select},
};

const ENTRIES_PER_PAGE: u32 = 100;
const RECENT_ENTRIES: u32 = 8;
const MAX_MARKS: u32 = 100;
/// How many of an entry's services are named.
const NAMED_SERVICES: usize = 3;
/// The choice of kind that stands for all of [`EntryKind::CHANGES`].
const CHANGES: &str = "changes";

/// What people did to these services, or to any if none is named.
pub(super) fn changes_in(services: Vec<String>) -> EntryQuery {
    let kinds = EntryKind::CHANGES.map(Into::into).into();
    EntryQuery { services, kinds, ..EntryQuery::default() }
}

pub(super) fn page(cx: &Context<'_>) -> Markup {
    let here = cx.here;
    let named = EntryKind::ALL.map(|kind| (kind.name(), capitalized(kind.name()) + "s"));
    let kinds = [("", "Everything"), (CHANGES, "Changes that people made")].into_iter();
    let fields = html! {
        (field(here, "service", "Service"))
        (field(here, "id", "Instance"))
        (select(here, "kind", kinds.chain(named.iter().map(|(name, text)| (*name, text.as_str())))))
    };
    let kinds = EntryKind::ALL.into_iter().filter(|kind| match here.get("kind") {
        CHANGES => EntryKind::CHANGES.contains(kind),
        name => kind.name() == name,
    });
    let services = here.get("service").split(',').map(str::trim).filter(|it| !it.is_empty());
    let query = EntryQuery {
        services: services.map(String::from).collect(),
        kinds: kinds.map(Into::into).collect(),
        instance: here.get("id").trim().to_owned(),
        limit: ENTRIES_PER_PAGE,
        page: here.get("page").to_owned(),
        ..EntryQuery::default()
    };
    html! {
        (heading(&[], "Journal", &filters(here, &[], &fields)))
        (cx.show(query, |page| {
            let pager = html! {
                nav.pager aria-label="Pages" {
                    a.button.quiet href=[(!here.get("page").is_empty()).then(|| here.with("page", ""))] { "Latest" }
                    a.button.quiet rel="next" href=[(!page.next_page.is_empty()).then(|| here.with("page", &page.next_page))] { "Older" }
                }
            };
            match page.entries.as_slice() {
                [] => empty("No entries", "Deploys, commits, edits and problems show here as they happen. You see only the services that you may discover."),
                entries => card("Latest first", &pager, &list(entries, |entry| clock(entry.time))),
            }
        }))
    }
}

/// A card with the latest entries that match, which links to the rest.
pub(super) fn recent(cx: &Context<'_>, query: EntryQuery) -> Markup {
    let all = Href::new("journal")
        .with("service", query.services.join(","))
        .with("id", &query.instance)
        .with("kind", if query.kinds.is_empty() { "" } else { CHANGES });
    let body = match cx.try_read(EntryQuery { limit: RECENT_ENTRIES, ..query }) {
        Some(page) if page.entries.is_empty() => html! { p.note { "The journal has none." } },
        Some(page) => list(&page.entries, |entry| clock(entry.time)),
        None => html! { p.note { "The journal cannot be read now." } },
    };
    card("Recent changes", &html! { a href=(all) { "All" } }, &body)
}

/// The latest entries that match, as a chart marks them.
pub(super) fn marks(cx: &Context<'_>, query: EntryQuery) -> Vec<(i64, String)> {
    let page = cx.last_known(EntryQuery { limit: MAX_MARKS, ..query }).unwrap_or_default();
    let marks = page.entries.iter().map(|entry| {
        let by = if entry.by.is_empty() { String::new() } else { format!(", by {}", entry.by) };
        let (kind, time) = (capitalized(entry.kind().name()), entry.time.unwrap_or_default());
        (time.seconds, format!("{kind}: {}{by}", entry.text))
    });
    marks.collect()
}

/// `when` says when an entry happened.
pub(super) fn list(entries: &[Entry], when: impl Fn(&Entry) -> Markup) -> Markup {
    html! {
        ol.log {
            @for entry in entries {
                li {
                    span.when { (when(entry)) }
                    (badge(tone(entry.kind()), capitalized(entry.kind().name())))
                    div.grow { (commit(entry)) (entry.text) " " span.about { (about(entry)) } }
                }
            }
        }
    }
}

fn tone(kind: EntryKind) -> Tone {
    match kind {
        EntryKind::Deploy | EntryKind::Commit | EntryKind::Rollout => Tone::Info,
        EntryKind::Drain | EntryKind::Edit | EntryKind::Refresh => Tone::Refused,
        EntryKind::Problem => Tone::Warn,
        EntryKind::Instance | EntryKind::Unspecified => Tone::Plain,
    }
}

/// A link to what a commit changed.
fn commit(entry: &Entry) -> Markup {
    let id = entry.attributes.get("commit").filter(|_| entry.kind() == EntryKind::Commit);
    // Spring's name for the files that every application shares.
    let name = entry.services.iter().find(|it| *it != EVERY_SERVICE).map_or("application", |it| it);
    html! {
        @if let Some(id) = id { a href=(Href::application(name).with("view", "history").with("commit", id)) { (version(id)) } " " }
    }
}

/// Where it happened, and who did it.
fn about(entry: &Entry) -> Markup {
    let Entry { services, instance, by, .. } = entry;
    html! {
        @for service in services.iter().take(NAMED_SERVICES) {
            @if service == EVERY_SERVICE { span { "every service" } }
            @else { a href=(Href::service(service)) { (service) } }
        }
        @if services.len() > NAMED_SERVICES { span { (whole(services.len() - NAMED_SERVICES)) " more" } }
        @if let ([service], false) = (services.as_slice(), instance.is_empty()) {
            a href=(Href::instance(service, instance)) { "instance" }
        }
        @if !by.is_empty() { span { "by " b { (by) } } }
    }
}
