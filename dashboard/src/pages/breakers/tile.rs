//! One command's figures, laid out like a tile of the Hystrix dashboard so that its users can read it at once.

use maud::{Markup, html};
use muster_proto::turbine::{Command, Figures, Percentile};

use crate::view::{
    Href, Tone, chart,
    format::{counted, decimal, millis, percent, rate, whole},
    widgets::badge,
};

/// The rate of one instance at which the circle is full size, as on the classic dashboard.
const FULL_RATE: f64 = 400.0;

pub(in crate::pages) fn error_tone(error_percent: f64) -> Tone {
    match error_percent {
        ..10.0 => Tone::Good,
        ..40.0 => Tone::Warn,
        _ => Tone::Bad,
    }
}

/// A badge for each state that some instance is in, and for "closed" only if all are.
pub(super) fn states(figures: &Figures) -> Markup {
    let states = figures.states.unwrap_or_default();
    let unusual = [
        (states.open, Tone::Bad, "Open"),
        (states.forced_open, Tone::Bad, "Forced open"),
        (states.half_open, Tone::Warn, "Half-open"),
        (states.forced_closed, Tone::Info, "Forced closed"),
    ];
    let all = states.total();
    html! {
        @if all > 0 && states.closed == all { (badge(Tone::Good, "Closed")) }
        @if all == 0 && figures.instances > 0 { (badge(Tone::Plain, "No breaker")) }
        @for (count, tone, text) in unusual {
            @if count > 0 { (badge(tone, html! { (text) @if count < all { " " (count) "/" (all) } })) }
        }
    }
}

pub(super) fn latency(percentile: Option<Percentile>) -> String {
    percentile.map_or("–".to_owned(), |it| millis(it.low, it.high))
}

pub(super) fn tile(command: &Command) -> Markup {
    let figures = &command.figures.unwrap_or_default();
    let (counts, times) = (figures.counts.unwrap_or_default(), figures.latency.unwrap_or_default());
    let open = figures.states.is_some_and(|it| it.open + it.half_open + it.forced_open > 0);
    let idle = figures.rate == 0.0;
    let tone = match (open, idle) {
        (true, _) => Tone::Bad,
        (_, true) => Tone::Plain,
        _ => error_tone(figures.error_percent),
    };
    let each = figures.rate / f64::from(figures.instances.max(1));
    let radius = 6.0 + 24.0 * (each / FULL_RATE).min(1.0).sqrt();
    let href = Href::new("breaker")
        .with("service", &command.service)
        .with("cluster", &command.cluster)
        .with("command", &command.name);
    let counts = [
        ("Success", counts.success, Tone::Good),
        ("Failure", counts.failure, Tone::Bad),
        ("Timeout", counts.timeout, Tone::Warn),
        ("Rejected", counts.rejected, Tone::Refused),
        ("Short-circuited", counts.short_circuited, Tone::Info),
        ("Ignored", counts.ignored, Tone::Plain),
    ];
    let mean = figures.latency.map_or("–".to_owned(), |it| millis(it.mean_ms, it.mean_ms));
    html! {
        article.card.tile.open[open].stale[command.stale > 0] data-key=(href) {
            header {
                div.grow {
                    h2 { a href=(href) title=(command.name) { (command.name) } }
                    p.muted {
                        @if command.callee.is_empty() { "in " } @else { "from " } (command.service)
                        @if !command.cluster.eq_ignore_ascii_case(&command.service) { " (" (command.cluster) ")" }
                        " · " (counted(figures.instances as usize, "instance"))
                    }
                }
                div.badges {
                    (states(figures))
                    @if command.stale > 0 { (badge(Tone::Warn, format!("{} stale", command.stale))) }
                }
            }
            div.traffic.(tone) {
                svg.circle viewBox="0 0 60 60" aria-hidden="true" { circle cx="30" cy="30" r=(format!("{radius:.1}")) {} }
                (chart::sparkline(&command.sparkline))
                div.headline {
                    @if idle { b.muted { "No calls" } span.muted { "in the window" } } @else {
                        b title={ (rate(each)) " for each instance" } { (decimal(figures.rate)) small { "/s" } }
                        span.errors.(error_tone(figures.error_percent)) { (percent(figures.error_percent)) " errors" }
                    }
                }
            }
            dl.counts {
                @for (name, count, tone) in counts { div.(tone).zero[count == 0] { dt { (name) } dd { (whole(count)) } } }
            }
            dl.latencies {
                div { dt { "Mean" } dd { (mean) } }
                @for (name, value) in [("p50", times.p50), ("p90", times.p90), ("p99", times.p99), ("p99.5", times.p99_5)] {
                    div { dt { (name) } dd { (latency(value)) } }
                }
            }
        }
    }
}
