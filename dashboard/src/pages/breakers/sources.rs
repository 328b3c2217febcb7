//! The Sources page, which shows whether each instance is reporting, and which instances its balancer skips.

use maud::{Markup, html};
use muster_proto::turbine::{
    Instance, ProblemKind, ServiceSummary, SourceKind, SourceState, View, ViewRequest,
};

use super::{scope, scoped_heading, summaries, tabs, tile};
use crate::{
    pages::calls::{error_tone, headlines, latency},
    view::{
        Context, Href, Tone, empty,
        format::{counted, percent, rate, span, whole},
        notice,
        widgets::{ROWS_PER_PAGE, badge, card, page_index, paged, pager, table},
    },
};

/// Asks for the page of instances that the link names. Those in trouble come first.
pub(super) fn request(here: &Href) -> ViewRequest {
    let instance_page = page_index(here, "page");
    ViewRequest { instance_limit: ROWS_PER_PAGE as u32, instance_page, ..scope(here) }
}

pub(in crate::pages) fn sources(cx: &Context<'_>) -> Markup {
    let here = cx.here;
    html! {
        (scoped_heading(here, &tabs("Sources", here)))
        (cx.show(request(here), |view| html! {
            @if view.instances.is_empty() {
                (empty("No sources yet", "Give muster-turbine the registry's URL, and it finds each instance as it registers."))
            } @else {
                (instances(here, view))
                (skipped(here, &view.instances))
            }
        }))
    }
}

/// What the aggregator knows of one instance, for that instance's page.
pub(in crate::pages) fn of_caller(cx: &Context<'_>, service: &str, id: &str) -> Markup {
    let (service, instance_id) = (service.to_owned(), id.to_owned());
    let view = cx.try_read(ViewRequest { service, instance_id, instance_limit: 1, ..summaries() });
    html! {
        @if let Some(view) = view.filter(|view| !view.instances.is_empty()) {
            @if let Some(served) = &view.instances[0].served { h2 { "Calls it gets" } (headlines(served)) }
            (card("Calls it makes", &html! {}, &rows(&view.instances)))
            (skipped(cx.here, &view.instances))
        }
    }
}

/// Why the totals may be wrong.
pub(in crate::pages) fn source_warnings(view: &View) -> Markup {
    let total =
        |count: fn(&ServiceSummary) -> u32| view.services.iter().map(count).sum::<u32>() as usize;
    let (stale, problems) = (total(|it| it.stale + it.silent), total(|it| it.problems));
    html! {
        @if !view.registry_problem.is_empty() {
            (notice(Tone::Bad, "The aggregator cannot follow the registry", &html! {
                p.cause { (view.registry_problem) }
                p { "It finds no new instances until it can. Check its " code { "--registry" } " and its credentials." }
            }))
        }
        @if stale > 0 {
            (notice(Tone::Warn, &format!("Stale: {} stopped reporting", counted(stale, "instance")), &html! {
                p { "Their last figures stay in the totals for a short while. " a href="sources" { "See which" } ", and check that they are running." }
            }))
        }
        @if problems > 0 {
            (notice(Tone::Info, &format!("Figures of {} are missing", counted(problems, "instance")), &html! {
                p { a href="sources" { "See why" } ", and what to do about each." }
            }))
        }
    }
}

pub(super) fn instances(here: &Href, view: &View) -> Markup {
    let total = view.instances.len() + view.instances_omitted as usize;
    card("Instances", &pager(here, "page", total, ROWS_PER_PAGE), &rows(&view.instances))
}

fn rows(instances: &[Instance]) -> Markup {
    let rows = html! {
        @for it in instances {
            @let href = Href::instance(&it.service, &it.id);
            tr data-key=(href) {
                th scope="row" { a href=(href) { (it.id) } }
                td { (it.service) }
                td { (state(it)) " " span.muted { (kind(it.kind())) } }
                @if let Some(figures) = it.figures.filter(|figures| figures.instances > 0) {
                    @let times = figures.latency.unwrap_or_default();
                    td { (tile::states(&figures)) }
                    td.number { (rate(figures.rate)) }
                    td.number.errors.(error_tone(&figures)) { (percent(figures.error_percent)) }
                    td.number { (latency(times.p50)) }
                    td.number { (latency(times.p99)) }
                    td.number { (whole(figures.in_flight)) }
                } @else { td.muted colspan="6" { @if it.state() == SourceState::Live { "No calls yet" } } }
            }
            @if let Some(problem) = &it.problem {
                tr.remark { td colspan="9" { (problem.message) } }
            }
        }
    };
    table(
        &[
            "Instance",
            "Service",
            "Source",
            "Breakers",
            "#Rate",
            "#Errors",
            "#p50",
            "#p99",
            "#In flight",
        ],
        &rows,
    )
}

fn state(instance: &Instance) -> Markup {
    let silence = span(instance.silent_for.unwrap_or_default());
    match (instance.problem.as_ref().map(|problem| problem.kind()), instance.state()) {
        (Some(ProblemKind::Refused), _) => badge(Tone::Refused, "Refused"),
        (Some(ProblemKind::Malformed), _) => badge(Tone::Bad, "Malformed"),
        (Some(ProblemKind::OverLimit), _) => badge(Tone::Bad, "Over a limit"),
        (Some(ProblemKind::Internal), _) => badge(Tone::Bad, "Reader failed"),
        (_, SourceState::Stale) => badge(Tone::Warn, format!("Stale for {silence}")),
        (_, SourceState::Silent) => badge(Tone::Warn, format!("Silent for {silence}")),
        (Some(_), _) => badge(Tone::Bad, "Unreachable"),
        (None, SourceState::Live) => badge(Tone::Good, "Live"),
        (None, _) => badge(Tone::Plain, "No metrics"),
    }
}

fn kind(kind: SourceKind) -> &'static str {
    match kind {
        SourceKind::Unspecified => "",
        SourceKind::Sdk => "SDK",
        SourceKind::Hystrix => "Hystrix",
        SourceKind::Resilience4j => "Resilience4j",
        SourceKind::Micrometer => "Micrometer",
    }
}

/// The instances that these callers' balancers leave out.
pub(super) fn skipped(here: &Href, callers: &[Instance]) -> Markup {
    let pairs = callers.iter().flat_map(|caller| caller.skipped.iter().map(move |it| (caller, it)));
    let mut pairs: Vec<_> = pairs.collect();
    if callers.iter().all(|caller| caller.kind() != SourceKind::Sdk) {
        return html! {};
    }
    pairs.sort_by_key(|(_, skipped)| !skipped.unhealthy);
    let (pairs, corner) = paged(here, "skipped", &pairs, ROWS_PER_PAGE);
    let rows = html! {
        @for (caller, skipped) in pairs {
            tr {
                td { a href=(Href::instance(&caller.service, &caller.id)) { (caller.id) } }
                td { a href=(Href::instance(&skipped.service, &skipped.instance_id)) { (skipped.instance_id) } }
                td { (skipped.service) }
                td.wrap { @if skipped.unhealthy { (badge(Tone::Bad, "Unhealthy")) " " } (skipped.reason) }
            }
        }
    };
    card(
        "Skipped instances",
        &corner,
        &html! {
            @if pairs.is_empty() { p.note { "None: every instance that these call gets its share." } }
            @else { (table(&["Caller", "Skips", "Of service", "Why"], &rows)) }
        },
    )
}
