//! Line charts and bars, as SVG that stretches to its box.

use maud::{Markup, html};

use super::Tone;

/// The side of the square in which everything is drawn.
const SIDE: f32 = 100.0;

/// A line through `values`. The newest is at the right edge.
fn line(values: &[f32], top: f32) -> Markup {
    let step = SIDE / (values.len().max(2) - 1) as f32;
    let left = SIDE - step * values.len().saturating_sub(1) as f32;
    let points = values.iter().enumerate().map(|(index, value)| {
        format!(
            "{:.1},{:.0}",
            left + step * index as f32,
            SIDE - SIDE * (value / top).clamp(0.0, 1.0)
        )
    });
    let points = points.collect::<Vec<_>>().join(" ");
    html! {
        polygon points={ (format!("{left:.1},100 ")) (points) " 100,100" } {}
        polyline points=(points) {}
    }
}

fn highest<'a>(values: impl IntoIterator<Item = &'a f32>) -> f32 {
    values.into_iter().copied().fold(1.0, f32::max)
}

pub(crate) fn sparkline(values: &[f32]) -> Markup {
    html! {
        svg.spark viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true" {
            (line(values, highest(values) * 1.15))
        }
    }
}

pub(crate) struct Series {
    pub(crate) name: &'static str,
    pub(crate) tone: Tone,
    pub(crate) values: Vec<f32>,
}

/// Lines on one scale. `marks` shades the points at which something held, and `start` names the left edge.
pub(crate) fn chart(
    title: &str,
    series: &[Series],
    marks: &[bool],
    start: &str,
    label: fn(f32) -> String,
) -> Markup {
    let top = round_up(highest(series.iter().flat_map(|series| &series.values)));
    let step = SIDE / (marks.len().max(2) - 1) as f32;
    let marked = marks.iter().enumerate().filter(|(_, marked)| **marked);
    let shade: String = marked
        .map(|(at, _)| format!("M{:.2} 0h{step:.2}v100h-{step:.2}z", step * (at as f32 - 0.5)))
        .collect();
    html! {
        figure.card.chart {
            figcaption {
                h2 { (title) }
                @for Series { name, tone, values } in series {
                    span.legend.(tone) { (name) " " b { (label(values.last().copied().unwrap_or_default())) } }
                }
            }
            div.axis { span { (label(top)) } span { (label(top / 2.0)) } span { "0" } }
            svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(title) {
                path.shade d=(shade) {}
                path.grid d="M0 0h100M0 50h100M0 100h100" {}
                @for it in series { g.(it.tone) { (line(&it.values, top)) } }
            }
            div.times { span { (start) } span { "now" } }
        }
    }
}

/// The next of 1, 2, 5, 10 and so on.
fn round_up(value: f32) -> f32 {
    let power = 10_f32.powf(value.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|&top| top >= value)
        .unwrap_or(10.0 * power)
}

/// A bar that is filled by the share of `part` in `whole`.
pub(crate) fn bar(part: usize, whole: usize) -> Markup {
    html! {
        svg.bar viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true" {
            rect width=(100 * part / whole.max(1)) height="1" {}
        }
    }
}
