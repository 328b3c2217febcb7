//! Line charts and bars, as SVG that stretches to its box. The page's script names the times and shows values on hover.

use std::fmt::Write;

use maud::{Markup, html};

use super::Tone;

/// The side of the square in which lines are drawn.
const SIDE: f32 = 100.0;
/// The times between two ticks of a time axis, in seconds. The first that gives few enough ticks is used.
const TICK_STEPS: [i64; 4] = [60, 120, 1800, 6 * 3600];
const MAX_TICKS: i64 = 5;

/// A line through the points, and the area under it. Both break where a point is missing.
fn line(points: impl Iterator<Item = (f32, Option<f32>)>, top: f32) -> Markup {
    let points: Vec<_> = points.collect();
    let (mut line, mut area) = (String::new(), String::new());
    for run in points.split(|(_, value)| value.is_none()).filter(|run| !run.is_empty()) {
        let mut path = String::new();
        for (x, value) in run {
            let y = SIDE - SIDE * (value.unwrap_or_default() / top).clamp(0.0, 1.0);
            _ = write!(path, "{x:.1} {y:.1} ");
        }
        // A step of no length makes a lone point visible.
        _ = write!(line, "M{path}h0");
        _ = write!(area, "M{path}V{SIDE}H{:.1}z", run[0].0);
    }
    html! { path.area d=(area) {} path.plot d=(line) {} }
}

fn highest<'a>(values: impl IntoIterator<Item = &'a f32>) -> f32 {
    values.into_iter().copied().fold(1.0, f32::max)
}

/// The newest value is at the right edge.
pub(crate) fn sparkline(values: &[f32]) -> Markup {
    let step = SIDE / (values.len().max(2) - 1) as f32;
    let points =
        values.iter().rev().enumerate().map(|(at, &it)| (SIDE - step * at as f32, Some(it)));
    html! {
        svg.spark viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true" {
            (line(points, highest(values) * 1.15))
        }
    }
}

pub(crate) struct Series {
    pub(crate) name: &'static str,
    pub(crate) tone: Tone,
    /// Oldest first. `None` is a gap.
    pub(crate) values: Vec<Option<f32>>,
}

/// A time axis, with what is drawn on every chart that shares it. Times are in seconds since the Unix epoch.
pub(crate) struct Timeline {
    /// The time of the last point, and of the right edge.
    pub(crate) end: i64,
    pub(crate) span: i64,
    /// The time between points.
    pub(crate) step: i64,
    /// For each point, whether it is shaded.
    pub(crate) shaded: Vec<bool>,
    /// What happened when.
    pub(crate) marks: Vec<(i64, String)>,
}

impl Timeline {
    /// Lines on one scale, whose values `label` puts in words.
    pub(crate) fn chart(&self, title: &str, series: &[Series], label: fn(f32) -> String) -> Markup {
        let top = round_up(highest(series.iter().flat_map(|it| it.values.iter().flatten())));
        let text = |value: &Option<f32>| value.map_or("–".to_owned(), label);
        html! {
            figure.card.chart data-key=(title) data-end=(self.end) data-span=(self.span) data-step=(self.step) {
                figcaption {
                    h2 { (title) }
                    @for Series { name, tone, values } in series {
                        span.legend.(tone) data-name=(name) data-values=(values.iter().map(text).collect::<Vec<_>>().join("|")) {
                            (name) " " b { (text(values.last().unwrap_or(&None))) }
                        }
                    }
                }
                div.axis { span { (label(top)) } span { (label(top / 2.0)) } span { "0" } }
                svg.frame role="img" aria-label=(title) {
                    (self.ticks())
                    svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                        path.shade d=(self.shade()) {}
                        path.grid d="M0 0h100M0 50h100M0 100h100" {}
                        @for it in series { g.(it.tone) { (line(self.placed(&it.values), top)) } }
                    }
                    (self.marked())
                }
            }
        }
    }

    /// How far along the axis a time is, in percent.
    fn position(&self, time: i64) -> f32 {
        (SIDE - SIDE * (self.end - time) as f32 / self.span as f32).clamp(0.0, SIDE)
    }

    /// Each point's value with its position, newest first.
    fn placed<T: Copy>(&self, values: &[T]) -> impl Iterator<Item = (f32, T)> {
        (0..)
            .zip(values.iter().rev())
            .map(|(age, &it)| (self.position(self.end - age * self.step), it))
    }

    fn shade(&self) -> String {
        let width = SIDE * self.step as f32 / self.span as f32;
        let mut path = String::new();
        for (x, _) in self.placed(&self.shaded).filter(|&(x, shaded)| shaded && x >= width) {
            _ = write!(path, "M{x:.2} 0v100h-{width:.2}v-100z");
        }
        path
    }

    fn ticks(&self) -> Markup {
        let every = TICK_STEPS.into_iter().find(|every| self.span / every <= MAX_TICKS);
        let every = every.unwrap_or(self.span);
        let times = (0..).map(|back| (self.end / every - back) * every);
        html! {
            @for time in times.take_while(|&time| time > self.end - self.span) {
                @let x = format!("{:.1}%", self.position(time));
                line.grid x1=(x) x2=(x) y2="100%" {}
                text x=(x) y="100%" dy="16" data-tick=(time) {}
            }
        }
    }

    fn marked(&self) -> Markup {
        html! {
            @for (time, text) in self.marks.iter().filter(|(time, _)| *time > self.end - self.span) {
                @let x = format!("{:.1}%", self.position(*time));
                g.mark data-at=(time) aria-label=(text) { line x1=(x) x2=(x) y2="100%" {} circle cx=(x) r="3.5" {} }
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline(span: i64, step: i64) -> Timeline {
        let marks = vec![(86_400 - span / 2, "inside".into()), (-1, "before".into())];
        Timeline { end: 86_400, span, step, shaded: Vec::new(), marks }
    }

    #[test]
    fn a_line_breaks_where_nothing_is_known() {
        let values = vec![Some(1.0), None, Some(0.0), Some(0.5)];
        let series = Series { name: "Rate", tone: Tone::Info, values };
        let chart = timeline(600, 60).chart("Calls", &[series], |it| it.to_string()).0;
        assert!(chart.contains(r#"d="M100.0 50.0 90.0 100.0 h0M70.0 0.0 h0""#), "{chart}");
        assert!(chart.contains(r#"data-values="1|–|0|0.5""#), "{chart}");
    }

    #[test]
    fn every_span_has_a_few_ticks_and_only_its_own_marks() {
        for span in [600, 7200, 86_400] {
            let chart = timeline(span, 2).chart("Calls", &[], |it| it.to_string()).0;
            assert!((4..=5).contains(&chart.matches("data-tick").count()), "{chart}");
            assert!(chart.contains(r#"cx="50.0%""#) && !chart.contains("before"), "{chart}");
        }
    }
}
