//! Draws services as boxes and their calls as arrows.

use std::collections::BTreeSet;

use maud::{Markup, html};
use muster_proto::turbine::Edge;

use super::layout::{Direction, LABEL, Layout, NODE, Point, lay_out};
use crate::{
    pages::calls::{figures_of, link_to, tone},
    view::{
        Href, Tone,
        format::{percent, rate},
    },
};

/// A drawing that is wider than this, or on a phone than the second, would be too small to read if it were fitted.
const MAX_FITTED_WIDTHS: [f32; 2] = [1800.0, 560.0];
const NAME_CHARS: usize = 17;
const HEAD_LENGTH: f32 = 9.0;

/// Some links, laid out.
pub(super) struct Drawing<'a> {
    /// In order of name, so that their figures do not move them.
    pub(super) edges: Vec<&'a Edge>,
    names: BTreeSet<&'a str>,
    ends: Vec<(usize, usize)>,
    direction: Direction,
    layout: Layout,
}

impl<'a> Drawing<'a> {
    /// No edge may lead from a service to itself.
    pub(super) fn new(edges: &[&'a Edge], direction: Direction) -> Self {
        let mut edges = edges.to_vec();
        edges.sort_by_key(|it| (&it.caller, &it.callee));
        let names: BTreeSet<_> =
            edges.iter().flat_map(|it| [it.caller.as_str(), it.callee.as_str()]).collect();
        let index = |name: &str| names.iter().take_while(|other| **other < name).count();
        let ends: Vec<_> = edges.iter().map(|it| (index(&it.caller), index(&it.callee))).collect();
        Self { layout: lay_out(names.len(), &ends, direction), edges, names, ends, direction }
    }

    /// As many of `edges` as a phone has room for, the first ones first.
    pub(super) fn for_a_phone(edges: &[&'a Edge]) -> Self {
        edges.iter().fold(Self::new(&[], Direction::Downwards), |drawing, &edge| {
            let larger = Self::new(&[&drawing.edges[..], &[edge]].concat(), drawing.direction);
            if larger.fits() { larger } else { drawing }
        })
    }

    fn fits(&self) -> bool {
        self.direction.turn(self.layout.size).x <= MAX_FITTED_WIDTHS[self.direction as usize]
    }

    /// `standing` gives a service's colour and the words under its name.
    pub(super) fn svg(&self, focus: &str, standing: &dyn Fn(&str) -> (Tone, String)) -> Markup {
        let &Self { ref edges, ref names, ref ends, ref layout, direction } = self;
        let Point { x: width, y: height } = direction.turn(layout.size);
        html! {
            svg.map.fits[self.fits()] width=(width) height=(height)
                viewBox={ "0 0 " (width) " " (height) } role="group" aria-label="Who calls whom" {
                @for ((edge, &(from, to)), route) in edges.iter().zip(ends).zip(&layout.routes) {
                    (arrow(edge, direction, layout.nodes[from], route, layout.nodes[to]))
                }
                @for (name, &point) in names.iter().zip(&layout.nodes) {
                    (node(name, direction.turn(point), standing(name), *name == focus))
                }
            }
        }
    }
}

/// Choosing a service shows only its links, and choosing it again opens its page.
fn node(
    name: &str,
    Point { x, y }: Point,
    (tone, status): (Tone, String),
    in_focus: bool,
) -> Markup {
    let short: String = name.chars().take(NAME_CHARS).collect();
    let href = if in_focus { Href::service(name) } else { Href::new("map").with("service", name) };
    html! {
        a.node.(tone).focus[in_focus] href=(href) data-key=(name) {
            title { (name) }
            g transform={ "translate(" (x - NODE.x / 2.0) " " (y - NODE.y / 2.0) ")" } {
                rect width=(NODE.x) height=(NODE.y) rx="10" {}
                text.name x="14" y="24" { (short) @if short.len() < name.len() { "…" } }
                circle cx="18" cy="38" r="3.5" {}
                text x="28" y="42" { (status) }
            }
        }
    }
}

fn arrow(edge: &Edge, direction: Direction, from: Point, route: &[Point], to: Point) -> Markup {
    let way = (to.x - from.x).signum();
    let (node, label) = (way * direction.turn(NODE).x, way * direction.turn(LABEL).x);
    let (mut x, mut y) = (from.x + node / 2.0, from.y);
    let mut path = format!("M{x} {y}");
    let tip = to.x - node / 2.0;
    let stops = route.iter().map(|point| (point.x - label / 2.0, point.y, label));
    for (next_x, next_y, run) in stops.chain([(tip - way * (HEAD_LENGTH - 1.0), to.y, 0.0)]) {
        let bend = (x + next_x) / 2.0;
        path += &format!("C{bend} {y} {bend} {next_y} {next_x} {next_y}h{run}");
        (x, y) = (next_x + run, next_y);
    }
    let (figures, middle) = (figures_of(edge), direction.turn(route[route.len() / 2]));
    let old = figures.old_since.is_some();
    let open = edge.open_breakers > 0 && !old;
    let thickness = 1.5 + (1.0 + edge.rate).log10().min(4.0) * 0.7;
    html! {
        a.edge.(tone(&figures)).open[open].old[old] href=(link_to(edge)) data-key={ (edge.caller) " " (edge.callee) } {
            title { (edge.caller) " calls " (edge.callee) }
            // This matrix swaps x and y.
            g transform=[(direction == Direction::Downwards).then_some("matrix(0 1 1 0 0 0)")] {
                path.line d=(path) stroke-width=(format!("{thickness:.1}")) {}
                path.head d=(format!("M{tip} {y}l{} -5v10z", way * -HEAD_LENGTH)) {}
            }
            g transform={ "translate(" (middle.x) " " (middle.y) ")" } {
                rect x=(LABEL.x / -2.0) y=(LABEL.y / -2.0) width=(LABEL.x) height=(LABEL.y) rx="8" {}
                text.name y="-3" {
                    (rate(edge.rate))
                    @if open { tspan.alarm { " · " (edge.open_breakers) " open" } }
                    @if old { " · old" }
                }
                text y="12" { (percent(edge.error_percent)) " errors" }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phone_gets_the_first_links_that_fit_it() {
        let edge = |caller: &str, callee: &str| Edge {
            caller: caller.into(),
            callee: callee.into(),
            ..Edge::default()
        };
        let mut edges = ["z", "y", "x", "w", "v"].map(|callee| edge("gate", callee)).to_vec();
        edges.push(edge("z", "bank"));
        let drawing = Drawing::for_a_phone(&Vec::from_iter(&edges));
        assert!(drawing.fits());
        assert_eq!(Vec::from_iter(drawing.names), ["bank", "gate", "x", "y", "z"]);
    }
}
