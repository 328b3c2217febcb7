//! Charts of the past of some calls, with the changes that may explain it.

use maud::{Markup, html};
use muster_proto::{
    journal::EntryQuery,
    turbine::{GetHistoryRequest, History, Point},
};

use crate::{
    pages::journal,
    view::{
        Context, Tone,
        chart::{Series, Timeline},
        format::{millis, percent, rate, span},
        widgets::tabs,
    },
};

/// Each span's value in a link, its text and its seconds. They are the longest that the aggregator has at each step.
const SPANS: [(&str, &str, i64); 3] =
    [("", "10 min", 600), ("2h", "2 h", 7200), ("24h", "24 h", 86_400)];

/// The charts, under a row with `beside` and the choice of span, and under `headlines`. `changes` are marked on them.
pub(in crate::pages) fn history(
    cx: &Context<'_>,
    request: GetHistoryRequest,
    changes: EntryQuery,
    beside: &Markup,
    headlines: &Markup,
) -> Markup {
    let here = cx.here;
    let (_, chosen, seconds) =
        SPANS.into_iter().find(|it| it.0 == here.get("span")).unwrap_or(SPANS[0]);
    let spans = SPANS.map(|(value, text, _)| (text, here.with("span", value)));
    let span = Some(prost_types::Duration { seconds, nanos: 0 });
    let history = cx.last_known(GetHistoryRequest { span, ..request });
    html! {
        div.toolbar data-key="spans" { (beside) (tabs(chosen, &spans)) }
        (headlines)
        @match history {
            Some(history) => (charts(&history, seconds, journal::marks(cx, changes))),
            None => p.waiting { "The aggregator has no history of these calls yet." },
        }
    }
}

fn charts(history: &History, seconds: i64, marks: Vec<(i64, String)>) -> Markup {
    let step = history.step.unwrap_or_default();
    let timeline = Timeline {
        end: history.end.unwrap_or_default().seconds,
        span: seconds,
        step: step.seconds,
        shaded: history.points.iter().map(|point| point.open > 0).collect(),
        marks,
    };
    let series = |name, tone, figure: fn(&Point) -> Option<f32>| {
        let values = history.points.iter().map(|it| figure(it).filter(|_| it.instances > 0));
        Series { name, tone, values: values.collect() }
    };
    let mut latencies = vec![
        series("p99", Tone::Refused, |it| known(it.p99_ms)),
        series("p50", Tone::Info, |it| known(it.p50_ms)),
        series("Mean", Tone::Plain, |it| known(it.mean_ms)),
    ];
    latencies.retain(|series| series.values.iter().any(Option::is_some));
    let errors = series("Share", Tone::Bad, |it| known(it.rate).map(|_| it.error_percent));
    html! {
        div.charts data-key="charts" {
            (timeline.chart("Calls", &[series("Rate", Tone::Info, |it| Some(it.rate))], |it| rate(it.into())))
            (timeline.chart("Errors", &[errors], |it| percent(it.into())))
            (timeline.chart("Latency", &latencies, |it| millis(it, it)))
            p.muted {
                "Each point covers " (span(step)) ". A dashed line marks a change"
                @if timeline.shaded.contains(&true) { ", and a breaker was open where it is shaded" } "."
            }
        }
    }
}

/// The aggregator gives 0 for what it does not know.
fn known(figure: f32) -> Option<f32> {
    (figure > 0.0).then_some(figure)
}
