//! One command's figures, laid out like a tile of the Hystrix dashboard so that its users can read it at once.

use maud::{Markup, html};
use muster_proto::turbine::{Command, Figures};

use crate::{
    pages::calls::{error_tone, latency, mean, since, tone},
    view::{
        Href, Tone, chart,
        format::{counted, decimal, percent, rate, whole, window},
        widgets::badge,
    },
};

/// The rate of one instance at which the circle is full size, as on the classic dashboard.
const FULL_RATE: f64 = 400.0;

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

pub(super) fn tile(command: &Command) -> Markup {
    let figures = &command.figures.unwrap_or_default();
    let (counts, times) = (figures.counts.unwrap_or_default(), figures.latency.unwrap_or_default());
    let (idle, old) = (figures.rate == 0.0, figures.old_since.is_some());
    let open = !old && figures.states.is_some_and(|it| it.open + it.half_open + it.forced_open > 0);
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
    html! {
        article.card.tile.open[open].stale[old || command.stale > 0] data-key=(href) {
            header {
                div.grow {
                    h2 { a href=(href) title=(command.name) { (command.name) } }
                    p.muted {
                        @if command.callee.is_empty() { "in " } @else { "from " } (command.service)
                        @if !command.cluster.eq_ignore_ascii_case(&command.service) { " (" (command.cluster) ")" }
                        " · " (counted(figures.instances as usize, "instance"))
                    }
                    (since(figures))
                }
                div.badges {
                    @if old { (badge(Tone::Warn, "Old")) } @else { (states(figures)) }
                    @if command.stale > 0 { (badge(Tone::Warn, format!("{} stale", command.stale))) }
                }
            }
            div.traffic.(tone(figures)) {
                svg.circle viewBox="0 0 60 60" aria-hidden="true" { circle cx="30" cy="30" r=(format!("{radius:.1}")) {} }
                (chart::sparkline(&command.sparkline))
                div.headline {
                    @if idle { b.muted { "No calls" } span.muted { (window(figures.window_ms)) } } @else {
                        b title={ (rate(each)) " for each instance" } { (decimal(figures.rate)) small { "/s" } }
                        span.errors.(error_tone(figures)) { (percent(figures.error_percent)) " errors" }
                    }
                }
            }
            dl.counts {
                @for (name, count, tone) in counts { div.(tone).zero[count == 0] { dt { (name) } dd { (whole(count)) } } }
            }
            dl.latencies {
                div { dt { "Mean" } dd { (mean(figures)) } }
                @for (name, value) in [("p50", times.p50), ("p90", times.p90), ("p99", times.p99), ("p99.5", times.p99_5)] {
                    div { dt { (name) } dd { (latency(value)) } }
                }
            }
            @if figures.window_ms > 0 {
                p.windows { "Counts: " (window(figures.window_ms)) @if times.window_ms > 0 { " · latency: " (window(times.window_ms)) } }
            }
        }
    }
}
