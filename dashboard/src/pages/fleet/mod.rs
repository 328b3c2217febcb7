//! The Fleet section. Its first page lists every service and instance, with the services that are not all up first.

mod changes;
mod instance;
mod nodes;

use std::collections::BTreeSet;

pub(super) use changes::changes;
pub(super) use instance::instance;
use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    registry::{LeaseKind, Status},
};
pub(super) use nodes::nodes;

use crate::{
    feed::fleet::{Fleet, Member, WholeFleet},
    view::{
        Context, Href, Tone, chart, empty,
        format::{moment, whole},
        widgets::{
            self, ROWS_PER_PAGE, badge, card, filters, heading, paged, search, select, stat, table,
            value,
        },
    },
};

const SERVICES_PER_PAGE: usize = 12;
const RECENT_CHANGES: usize = 7;
/// How many zones or versions a service's row names.
const NAMED: usize = 3;

/// Each filter's value, text and test.
type Filter = (&'static str, &'static str, fn(&Member) -> bool);
const FILTERS: [Filter; 8] = [
    ("", "Any status", |_| true),
    ("up", "Up", Member::is_up),
    ("not-up", "Not up", |it| !it.is_up()),
    ("down", "Down", |it| it.instance.status() == Status::Down),
    ("starting", "Starting", |it| it.instance.status() == Status::Starting),
    ("out", "Out of service", |it| it.instance.status() == Status::OutOfService),
    ("draining", "Draining", |it| it.instance.status() == Status::Draining),
    ("unconfirmed", "Unconfirmed", |it| it.suspect),
];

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

pub(super) fn overview(cx: &Context<'_>) -> Markup {
    let (here, service) = (cx.here, cx.here.get("service"));
    let fields = html! {
        (search(here, "Search names, hosts, zones, metadata"))
        (select(here, "status", FILTERS.map(|(value, text, _)| (value, text))))
    };
    let filters = filters(here, &["service"], &fields);
    html! {
        @if service.is_empty() {
            (heading(&[], "Fleet", &html! { (tabs("Instances")) (filters) }))
        } @else {
            (heading(&[("Fleet", Href::new("fleet"))], service, &html! {
                nav.tabs aria-label="This service elsewhere" {
                    a href=(Href::new("map").with("service", service)) { "Map" }
                    a href=(Href::new("breakers").with("service", service)) { "Breakers" }
                    a href=(Href::application(service)) { "Config" }
                }
                (filters)
            }))
        }
        (nodes::warnings(cx))
        (cx.show(WholeFleet, |fleet| body(cx, fleet)))
    }
}

fn body(cx: &Context<'_>, fleet: &Fleet) -> Markup {
    let (here, service) = (cx.here, ServiceName::new(cx.here.get("service")));
    let in_scope = |name: &str| service.is_empty() || *service == *name;
    let all: Vec<_> = fleet.members().filter(|it| in_scope(&it.instance.service)).collect();
    let (_, _, filter) =
        FILTERS.into_iter().find(|it| it.0 == here.get("status")).unwrap_or(FILTERS[0]);
    let search = here.search();
    let found: Vec<_> =
        all.iter().copied().filter(|it| filter(it) && search(&it.search_text)).collect();
    let count = |test: fn(&Member) -> bool| all.iter().filter(|it| test(it)).count();
    let only = |status| Href::service(&service).with("status", status);
    let recent = fleet.changes.iter().filter(|it| in_scope(&it.service)).take(RECENT_CHANGES);
    html! {
        div.stats {
            @if service.is_empty() { (stat("Services", fleet.services.len(), Tone::Plain, &only(""))) }
            (stat("Instances", all.len(), Tone::Plain, &only("")))
            (stat("Up", count(Member::is_up), Tone::Good, &only("up")))
            (stat("Not up", count(|it| !it.is_up()), Tone::Warn, &only("not-up")))
            (stat("Unconfirmed", count(|it| it.suspect), Tone::Warn, &only("unconfirmed")))
        }
        @if all.is_empty() {
            (empty("No instances yet", "Point an application at the registry, and it appears here at once. You see only the services that you may discover."))
        } @else if found.is_empty() {
            (empty("Nothing matches", "Try fewer words, or another status."))
        } @else {
            div.split {
                (services(here, &found))
                (card("Recent changes", &html! { a href="changes" { "All" } }, &changes::list(recent)))
            }
            (instances(here, &found))
        }
    }
}

fn services(here: &Href, members: &[&Member]) -> Markup {
    let mut services: Vec<_> =
        members.chunk_by(|a, b| a.instance.service == b.instance.service).collect();
    services.sort_by_cached_key(|members| members.iter().all(|it| it.is_up()));
    let (services, pager) = paged(here, "services", &services, SERVICES_PER_PAGE);
    let rows = html! {
        @for members in services {
            @let (name, up) = (&members[0].instance.service, members.iter().filter(|it| it.is_up()).count());
            tr data-key=(name) {
                th scope="row" { a href=(Href::service(name)) { (name) } }
                td.nowrap { (chart::bar(up, members.len())) (whole(up)) span.muted { " / " (whole(members.len())) } }
                td { (distinct(members.iter().map(|it| it.instance.zone.as_str()))) }
                td { (distinct(members.iter().map(|it| it.instance.version.as_str()))) }
            }
        }
    };
    card("Services", &pager, &table(&["Service", "Up", "Zones", "Versions"], &rows))
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> Markup {
    let texts: BTreeSet<_> = texts.filter(|text| !text.is_empty()).collect();
    html! {
        @for text in texts.iter().take(NAMED) { span.tag { (text) } }
        @if texts.len() > NAMED { span.muted { "+" (texts.len() - NAMED) } }
        @if texts.is_empty() { (value("")) }
    }
}

fn instances(here: &Href, members: &[&Member]) -> Markup {
    let (members, pager) = paged(here, "page", members, ROWS_PER_PAGE);
    let rows = html! {
        @for member in members {
            @let it = &member.instance;
            @let href = Href::instance(&it.service, &it.id);
            tr data-key=(href) {
                th scope="row" { a href=(href) { (it.id) } }
                td { (status(member)) }
                td { (it.service) }
                td { (value(&it.zone)) }
                td { (value(&it.version)) }
                td.number.edited[member.edits.weight.is_some()] { (member.weight()) }
                td { (lease(member)) }
                td { (moment(member.up_since)) }
            }
        }
    };
    let columns =
        ["Instance", "Status", "Service", "Zone", "Version", "#Weight", "Lease", "Came up"];
    card("Instances", &pager, &table(&columns, &rows))
}
