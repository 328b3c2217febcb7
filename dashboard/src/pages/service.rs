//! The page for one service: its problems, its calls, its instances, its configuration and what changed.

use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    journal::{EntryQuery, GoneService},
    turbine::{Edge, GetHistoryRequest, Side, View, ViewRequest},
};
use muster_server_kit::Grant;

use super::{breakers::source_warnings, calls, config, fleet, journal, problems};
use crate::{
    feed::{fleet::WholeFleet, journal::Problems, operations::Aspect},
    upstream::Upstream,
    view::{
        Context, Href, action, empty,
        format::clock,
        widgets::{badge, heading, tabs},
    },
};

/// How many of the services that it calls have their changes marked on its charts.
const MAX_MARKED_CALLEES: usize = 30;

pub(super) fn page(cx: &Context<'_>) -> Markup {
    let name = ServiceName::new(cx.here.get("name"));
    let service = name.as_str();
    let overview = cx.try_read(Problems).unwrap_or_default();
    let gone = overview.gone.iter().find(|it| it.name == service);
    let beside = html! {
        @if let Some(fleet) = cx.try_read(WholeFleet) {
            @let (tone, text) = fleet::standing(&fleet, &overview, service);
            (badge(tone, text))
        }
        nav.tabs aria-label="This service elsewhere" {
            a href=(Href::new("map").with("service", service)) { "Map" }
            a href=(Href::new("breakers").with("service", service)) { "Breakers" }
            a href=(Href::application(service)) { "Config" }
        }
        @if gone.is_some() && cx.may(Upstream::Registry, Grant::Operate, service) { div.actions { (forget(service)) } }
    };
    let request = ViewRequest {
        service: service.to_owned(),
        without_edges: false,
        with_callers: true,
        with_traffic: true,
        ..calls::summaries()
    };
    if service.is_empty() {
        return empty("No service is named", "Choose one on the Fleet page.");
    }
    html! {
        (heading(&[("Fleet", Href::new("fleet"))], service, &beside))
        (action::results(cx, |it| it.service == service && it.aspect == Aspect::Expectation))
        (problems::notices(cx, |it| it.service == service || it.attributes.get("caller").is_some_and(|it| it == service)))
        (cx.show(request, |view| traffic(cx, service, view)))
        (cx.show(WholeFleet, |fleet| match fleet.services.get(service) {
            Some(members) => fleet::instances(cx.here, members.values().map(AsRef::as_ref).collect()),
            None => no_instances(gone),
        }))
        div.split data-key="changes" {
            (journal::recent(cx, EntryQuery { services: vec![service.to_owned()], ..EntryQuery::default() }))
            (config::of_service(cx, service))
        }
    }
}

fn no_instances(gone: Option<&GoneService>) -> Markup {
    html! {
        div.empty {
            strong { "No instances" }
            @match gone {
                Some(gone) => p { "The last one " @if gone.lapsed { "stopped answering" } @else { "left" } " at " (clock(gone.since)) "." },
                None => p { "None is registered, or you may not discover this service." },
            }
        }
    }
}

fn forget(service: &str) -> Markup {
    let fields = html! {
        p.muted { b { (service) } " leaves every list and its problems end, until an instance registers again." }
        input type="hidden" name="service" value=(service);
    };
    action::button("forget", "Forget", "Stop expecting this service?", &fields)
}

fn traffic(cx: &Context<'_>, service: &str, view: &View) -> Markup {
    let here = cx.here;
    let edges = |wanted: &dyn Fn(&Edge) -> bool| {
        let mut edges: Vec<_> = view.edges.iter().filter(|edge| wanted(edge)).collect();
        calls::sort(&mut edges);
        edges
    };
    let (callers, callees) = (edges(&|it| it.callee == service), edges(&|it| it.caller == service));
    let traffic = view.traffic.iter().find(|it| it.service == service);
    let sides = [
        ("", "Calls it gets", traffic.and_then(calls::incoming)),
        ("made", "Calls it makes", traffic.and_then(|it| Some((Side::Made, it.made?)))),
    ];
    let sides: Vec<_> =
        sides.into_iter().filter_map(|(value, text, it)| Some((value, text, it?))).collect();
    let chosen = sides.iter().find(|it| it.0 == here.get("side")).or(sides.first());
    let Some(&(_, title, (side, figures))) = chosen else {
        return html! { (source_warnings(view)) (super::breakers::no_calls_yet()) };
    };
    let choices: Vec<_> =
        sides.iter().map(|&(value, text, _)| (text, here.with("side", value))).collect();
    let beside = html! {
        (tabs(title, &choices))
        @if side == Side::Called { span.muted { "As its callers count them" } }
        (calls::since(&figures))
    };
    let request =
        GetHistoryRequest { service: service.to_owned(), side: side.into(), ..Default::default() };
    // Sorted by name, so that the query stays the same while the links trade places.
    let called = view.edges.iter().filter(|it| it.caller == service).map(|it| it.callee.clone());
    let marked = called.take(MAX_MARKED_CALLEES).chain([service.to_owned()]).collect();
    let named = |name: &str| html! { a href=(Href::service(name)) { (name) } };
    html! {
        (source_warnings(view))
        (calls::history(cx, request, journal::changes_in(marked), &beside, &calls::headlines(&figures)))
        div.pairs data-key="links" {
            (calls::links(here, "Callers", "Service", &callers, |edge| named(&edge.caller)))
            (calls::links(here, "Callees", "Service", &callees, |edge| named(&edge.callee)))
        }
    }
}
