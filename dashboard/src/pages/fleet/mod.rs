//! The Fleet section. Its first page lists every service and instance, with the services that are not all up first.

mod instance;
mod nodes;
mod services;

use std::collections::HashSet;

pub(super) use instance::instance;
use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    registry::{LeaseKind, Status},
};
pub(super) use nodes::nodes;
pub(super) use services::{services, standing};

use crate::{
    feed::fleet::{Fleet, Member, WholeFleet},
    view::{
        Context, Href, Tone,
        format::moment,
        widgets::{
            self, ROWS_PER_PAGE, badge, card, filters, heading, paged, search, select, stat, table,
            value,
        },
    },
};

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
    let tabs = [("Instances", "fleet"), ("Registry nodes", "nodes")];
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
    let wanted = member.edits.status();
    html! {
        (badge(tone, text))
        // An operator's status waits for an instance that is down or starting to come up.
        @if ![Status::Unspecified, member.instance.status()].contains(&wanted) {
            @let (tone, text) = status_words(wanted);
            " " (badge(tone, text))
        }
    }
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
        (search(here, "Search names, addresses, zones, metadata"))
        (select(here, "status", FILTERS.map(|(value, text, _)| (value, text))))
    };
    let filters = filters(here, &["service"], &fields);
    html! {
        @if service.is_empty() {
            (heading(&[], "Fleet", &html! { (tabs("Instances")) (filters) }))
        } @else {
            (heading(&[("Fleet", Href::new("fleet")), (service, Href::service(service))], "Instances", &filters))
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
        all.iter().copied().filter(|it| filter(it) && search.matches(&it.search_text)).collect();
    let names: HashSet<_> = found.iter().map(|it| it.instance.service.as_str()).collect();
    let shows_gone = ["", "not-up"].contains(&here.get("status"));
    let is_gone = |name: &str| !fleet.services.contains_key(name) && in_scope(name);
    let wanted =
        |name: &str| names.contains(name) || (shows_gone && is_gone(name) && search.matches(name));
    let count = |test: fn(&Member) -> bool| all.iter().filter(|it| test(it)).count();
    let only = |status| Href::new("fleet").with("service", &service).with("status", status);
    html! {
        div.stats {
            @if service.is_empty() { (stat("Services", fleet.services.len(), Tone::Plain, &only(""))) }
            (stat("Instances", all.len(), Tone::Plain, &only("")))
            (stat("Up", count(Member::is_up), Tone::Plain, &only("up")))
            (stat("Not up", count(|it| !it.is_up()), Tone::Warn, &only("not-up")))
            (stat("Unconfirmed", count(|it| it.suspect), Tone::Warn, &only("unconfirmed")))
        }
        (services(cx, fleet, wanted))
        @if !found.is_empty() { (instances(here, found)) }
    }
}

/// Those that the search matches exactly come first, and then those that are not up.
pub(super) fn instances(here: &Href, mut members: Vec<&Member>) -> Markup {
    let search = here.search();
    members.sort_by_cached_key(|it| (!search.matches_exactly(&it.search_text), it.is_up()));
    let (members, pager) = paged(here, "page", &members, ROWS_PER_PAGE);
    let rows = html! {
        @for member in members {
            @let it = &member.instance;
            @let href = Href::instance(&it.service, &it.id);
            tr data-key=(href) {
                th scope="row" { a href=(href) title=(it.id) { (it.id) } }
                td { (status(member)) }
                td { a href=(Href::service(&it.service)) { (it.service) } }
                td.code { (member.address()) }
                td { (value(&it.zone)) }
                td { (value(&it.version)) }
                td.number.edited[member.edits.weight.is_some()] { (member.weight()) }
                td { (lease(member)) }
                td { (moment(member.up_since)) }
            }
        }
    };
    let columns = [
        "Instance", "Status", "Service", "Address", "Zone", "Version", "#Weight", "Lease",
        "Came up",
    ];
    card("Instances", &pager, &table(&columns, &rows))
}
