//! Lays a graph out in columns, callers to the left of their callees.
//!
//! Nodes take the even columns. An edge takes a row of its own in each column that it crosses, so that no edge runs
//! through a node and no two labels meet. The result depends only on the graph's shape, so figures never move it.

/// The width and height of a node, and of an edge's label.
pub(super) const NODE: Point = Point { x: 164.0, y: 56.0 };
pub(super) const LABEL: Point = Point { x: 124.0, y: 40.0 };
const MARGIN: f32 = 16.0;
const SWEEPS: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Point {
    pub(super) x: f32,
    pub(super) y: f32,
}

/// The way in which calls run on the screen. A layout's `x` always runs that way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Rightwards,
    Downwards,
}

impl Direction {
    /// Turns a point of the layout into one on the screen, or the other way round.
    pub(super) fn turn(self, Point { x, y }: Point) -> Point {
        if self == Self::Rightwards { Point { x, y } } else { Point { x: y, y: x } }
    }

    /// The distance between two columns, and the height of a node's row and of an edge's.
    fn spacing(self) -> [f32; 3] {
        if self == Self::Rightwards { [196.0, 104.0, 52.0] } else { [80.0, 176.0, 136.0] }
    }
}

pub(super) struct Layout {
    pub(super) size: Point,
    /// The centre of each node.
    pub(super) nodes: Vec<Point>,
    /// For each edge, the spots that it passes between its caller and its callee. There is at least one.
    pub(super) routes: Vec<Vec<Point>>,
}

/// A node, or an edge's place in one column.
#[derive(Clone, Default)]
struct Slot {
    column: usize,
    neighbours: Vec<usize>,
    y: f32,
}

/// Each edge joins two different nodes below `count`.
pub(super) fn lay_out(count: usize, edges: &[(usize, usize)], direction: Direction) -> Layout {
    let ([pitch, node_row, edge_row], node) = (direction.spacing(), direction.turn(NODE));
    let mut slots: Vec<_> = columns(count, edges)
        .into_iter()
        .map(|column| Slot { column, ..Slot::default() })
        .collect();
    let routes: Vec<_> = edges.iter().map(|&edge| route(&mut slots, edge)).collect();
    let mut columns = vec![Vec::new(); slots.iter().map(|slot| slot.column + 1).max().unwrap_or(1)];
    slots.iter().enumerate().for_each(|(index, slot)| columns[slot.column].push(index));

    let row = |slot: &usize| if *slot < count { node_row } else { edge_row };
    let height = columns.iter().map(|column| column.iter().map(row).sum()).fold(0.0, f32::max);
    for sweep in 0..=SWEEPS {
        let rightwards = sweep % 2 == 0;
        for step in 0..columns.len() {
            let at = if rightwards { step } else { columns.len() - 1 - step };
            let mut targets: Vec<_> = columns[at]
                .iter()
                .map(|&slot| (barycenter(&slots, slot, rightwards), slot))
                .collect();
            targets.sort_by(|a, b| a.0.total_cmp(&b.0));
            // Each slot goes as near to its barycenter as it can while leaving room for the others.
            let (mut top, mut needed) = (0.0, columns[at].iter().map(row).sum::<f32>());
            for (barycenter, slot) in targets {
                let centred = (height - needed + top) / 2.0;
                let wanted = if barycenter > 0.0 { barycenter - row(&slot) / 2.0 } else { centred };
                top = wanted.min(height - needed).max(top);
                slots[slot].y = top + row(&slot) / 2.0;
                (top, needed) = (top + row(&slot), needed - row(&slot));
            }
        }
    }

    // Rows gather round their neighbours, which can leave the top or the bottom empty.
    let edge =
        |side: f32| slots.iter().enumerate().map(move |(at, it)| it.y + side * row(&at) / 2.0);
    let (top, bottom) = (edge(-1.0).fold(height, f32::min), edge(1.0).fold(0.0, f32::max));
    let x = |column: usize| MARGIN + node.x / 2.0 + pitch * column as f32;
    let point = |slot: usize| Point { x: x(slots[slot].column), y: MARGIN + slots[slot].y - top };
    Layout {
        size: Point {
            x: x(columns.len() - 1) + node.x / 2.0 + MARGIN,
            y: bottom - top + 2.0 * MARGIN,
        },
        nodes: (0..count).map(point).collect(),
        routes: routes.into_iter().map(|route| route.into_iter().map(point).collect()).collect(),
    }
}

/// The mean height of a slot's neighbours on the side that the sweep comes from, or else its own.
fn barycenter(slots: &[Slot], slot: usize, rightwards: bool) -> f32 {
    let Slot { column, neighbours, y } = &slots[slot];
    let behind =
        neighbours.iter().map(|&it| &slots[it]).filter(|it| (it.column < *column) == rightwards);
    let heights: Vec<_> = behind.map(|it| it.y).collect();
    if heights.is_empty() { *y } else { heights.iter().sum::<f32>() / heights.len() as f32 }
}

/// Each node's column. An edge that closes a cycle is counted as if it ran the other way.
fn columns(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    fn visit(node: usize, edges: &[(usize, usize)], seen: &mut [bool], finished: &mut Vec<usize>) {
        if !std::mem::replace(&mut seen[node], true) {
            edges
                .iter()
                .filter(|edge| edge.0 == node)
                .for_each(|edge| visit(edge.1, edges, seen, finished));
            finished.push(node);
        }
    }
    let (mut seen, mut finished) = (vec![false; count], Vec::new());
    let uncalled = (0..count).filter(|&node| edges.iter().all(|edge| edge.1 != node));
    uncalled.chain(0..count).for_each(|node| visit(node, edges, &mut seen, &mut finished));
    let mut columns = vec![None::<usize>; count];
    for &node in finished.iter().rev() {
        let touching = edges.iter().filter(|edge| edge.0 == node || edge.1 == node);
        let placed = touching.filter_map(|&(from, to)| columns[from + to - node]);
        columns[node] = Some(placed.max().map_or(0, |column| column + 2));
    }
    columns.into_iter().flatten().collect()
}

/// Adds a slot in each column between an edge's ends, and returns them from the caller's side on.
fn route(slots: &mut Vec<Slot>, (from, to): (usize, usize)) -> Vec<usize> {
    let (start, end) = (slots[from].column, slots[to].column);
    let first = slots.len();
    slots.extend(
        (start.min(end) + 1..start.max(end)).map(|column| Slot { column, ..Slot::default() }),
    );
    let mut route: Vec<_> = (first..slots.len()).collect();
    if start > end {
        route.reverse();
    }
    for pair in [&[from], route.as_slice(), &[to]].concat().windows(2) {
        slots[pair[0]].neighbours.push(pair[1]);
        slots[pair[1]].neighbours.push(pair[0]);
    }
    route
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_come_before_their_callees() {
        let layout = lay_out(3, &[(2, 0), (0, 1), (2, 1)], Direction::Rightwards);
        assert!(layout.nodes[2].x < layout.nodes[0].x && layout.nodes[0].x < layout.nodes[1].x);
    }

    #[test]
    fn nothing_overlaps_in_any_graph() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.usize(2..12);
            let edges =
                (0..random.usize(..30)).map(|_| (random.usize(..count), random.usize(..count)));
            let edges: Vec<_> = edges.filter(|(from, to)| from != to).collect();
            let direction =
                if seed % 2 == 0 { Direction::Rightwards } else { Direction::Downwards };
            let Layout { size, nodes, routes } = lay_out(count, &edges, direction);
            assert!(routes.iter().all(|route| !route.is_empty()), "seed {seed}");
            let points = [nodes, routes.concat()].concat();
            for (index, a) in points.iter().enumerate() {
                assert!(a.x < size.x && a.y > 0.0 && a.y < size.y, "seed {seed}");
                let apart = |b: &Point| a.x != b.x || (a.y - b.y).abs() > direction.turn(LABEL).y;
                assert!(points[..index].iter().all(apart), "seed {seed}");
            }
        }
    }
}
