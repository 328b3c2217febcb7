//! The page for one command: its tile, charts of its history, and the figures of each instance.

use maud::{Markup, html};
use muster_proto::turbine::{CommandPage, GetHistoryRequest, History, Point, ViewRequest};

use super::{no_calls_yet, sources, tile::tile};
use crate::view::{
    Context, Href, Tone,
    chart::{Series, chart},
    format::{millis, percent, rate, span},
    widgets::heading,
};

pub(in crate::pages) fn breaker(cx: &Context<'_>) -> Markup {
    let (here, command) = (cx.here, cx.here.get("command").to_owned());
    let service = here.get("service");
    let breadcrumbs = [
        ("Breakers", Href::new("breakers")),
        (service, Href::new("breakers").with("service", service)),
    ];
    let title = heading(&breadcrumbs, &command, &html! {});
    let command_page = Some(CommandPage { size: 1, ..CommandPage::default() });
    let request = ViewRequest { command, command_page, sparklines: true, ..sources::request(here) };
    html! {
        (title)
        (cx.show(request, |view| {
            let Some(command) = view.commands.first() else { return no_calls_yet() };
            let history = cx.try_read(GetHistoryRequest {
                service: command.service.clone(),
                cluster: command.cluster.clone(),
                command: command.name.clone(),
                ..Default::default()
            });
            html! {
                (sources::source_warnings(view))
                div.pairs data-key="figures" { (tile(command)) (charts(&history.unwrap_or_default())) }
                (sources::instances(here, view))
                (sources::skipped(here, &view.instances))
            }
        }))
    }
}

fn charts(history: &History) -> Markup {
    let series = |name, tone, figure: fn(&Point) -> f32| Series {
        name,
        tone,
        values: history.points.iter().map(figure).collect(),
    };
    let open: Vec<_> = history.points.iter().map(|point| point.open > 0).collect();
    let seconds =
        history.step.unwrap_or_default().seconds * history.points.len().saturating_sub(1) as i64;
    let mut start = span(prost_types::Duration { seconds, nanos: 0 }) + " ago";
    if open.contains(&true) {
        start += " · shaded while open";
    }
    let latencies = [
        series("p99", Tone::Refused, |it| it.p99_ms),
        series("p50", Tone::Info, |it| it.p50_ms),
        series("Mean", Tone::Plain, |it| it.mean_ms),
    ];
    html! {
        (chart("Calls", &[series("Rate", Tone::Info, |it| it.rate)], &open, &start, |it| rate(it.into())))
        (chart("Errors", &[series("Share", Tone::Bad, |it| it.error_percent)], &open, &start, |it| percent(it.into())))
        (chart("Latency", &latencies, &open, &start, |it| millis(it, it)))
    }
}
