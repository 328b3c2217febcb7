//! Muster's cost as a share of the best peer's, row by row, on a logarithmic scale.

use maud::{Markup, html};

use super::number;

const WIDTH: usize = 920;
const LINE: usize = 18;
/// Where the first row is, below the title and the scale.
const TOP: usize = 92;
/// Where the labels end.
const LABELS: usize = 400;
/// Where a share of 1 is, and how far from it a tenth is.
const PARITY: f64 = 640.0;
const DECADE: f64 = 75.0;
/// Where the figures begin.
const FIGURES: usize = 724;
const SCALE: [(f64, &str); 5] =
    [(0.001, "1/1000"), (0.01, "1/100"), (0.1, "1/10"), (1.0, "equal"), (10.0, "10 ×")];

/// It has its own background, since a page's theme may differ from the system's.
const STYLE: &str = "
svg { font: 12px system-ui, sans-serif; --back: #ffffff; --ink: #1f2328; --rule: #d1d9e0; --less: #0969da; --more: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --back: #0d1117; --ink: #e6edf3; --rule: #3d444d; --less: #4493f8; --more: #f0883e }
}
text { fill: var(--ink) } line { stroke: var(--rule) } .back { fill: var(--back) } .strong { font-weight: 600 }
.less { fill: var(--less) } .more { fill: var(--more) }
";

#[derive(Debug)]
pub(super) struct Bar<'a> {
    pub(super) group: &'a str,
    pub(super) label: String,
    pub(super) peer: &'a str,
    pub(super) share: f64,
    pub(super) missed: bool,
}

pub(super) fn draw(bars: &[Bar<'_>]) -> String {
    let mut lines = Vec::new();
    for group in bars.chunk_by(|one, next| one.group == next.group) {
        lines.push(html! { text.strong x="12" y="3" { (group[0].group) } });
        lines.extend(group.iter().map(line));
    }
    let height = TOP + lines.len() * LINE;
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } width=(WIDTH) height=(height) role="img" {
            title { "Muster's cost as a share of the best peer's" }
            style { (STYLE) }
            rect.back width="100%" height="100%" rx="6" {}
            text.strong x="12" y="26" font-size="16" { "Muster's cost as a share of the best peer's" }
            text x="12" y="46" { "Bars to the left are wins, and bars to the right are losses. ✗ marks a missed target." }
            @for (share, name) in SCALE {
                text x=(x(share)) y=(TOP - 24) text-anchor="middle" { (name) }
                line x1=(x(share)) x2=(x(share)) y1=(TOP - 18) y2=(height - 8) {}
            }
            @for (index, line) in lines.iter().enumerate() {
                "\n" g transform={ "translate(0 " (TOP + index * LINE) ")" } { (line) }
            }
        }
    };
    chart.into_string() + "\n"
}

fn line(bar: &Bar<'_>) -> Markup {
    let end = x(bar.share);
    html! {
        text x=(LABELS) text-anchor="end" { (bar.label) }
        rect class=(if bar.share > 1.0 { "more" } else { "less" })
            x=(end.min(PARITY)) y="-10" width=((end - PARITY).abs().max(1.0)) height="12" {}
        text x=(FIGURES) {
            (number(bar.share)) " × " (bar.peer)
            @if bar.missed { tspan.more { " ✗" } }
        }
    }
}

/// A share beyond the scale is drawn to its end.
fn x(share: f64) -> f64 {
    (PARITY + share.clamp(SCALE[0].0, SCALE[SCALE.len() - 1].0).log10() * DECADE).round()
}
