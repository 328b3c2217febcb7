//! One page of a long list, so that a view's size need not grow with the fleet.

use std::ops::Range;

use muster_proto::turbine::{CommandOrder, CommandPage};

use super::Placed;
use crate::snapshot::Line;

/// Where a page lies among `total` items. An index past the end gives the last page.
pub(super) fn range(total: usize, size: u32, index: u32) -> Range<usize> {
    let size = size as usize;
    let last = total.saturating_sub(1).checked_div(size).unwrap_or(0);
    let start = size * last.min(index as usize);
    start..total.min(start + size)
}

/// The commands to list, and how many are on all the pages together.
pub(super) fn of_commands<'a>(
    commands: impl Iterator<Item = Placed<'a>>,
    page: Option<&CommandPage>,
) -> (Vec<Placed<'a>>, u32) {
    let Some(page) = page else {
        let all: Vec<_> = commands.collect();
        let total = all.len() as u32;
        return (all, total);
    };
    let words: Vec<_> = page.search.split_whitespace().map(str::to_lowercase).collect();
    let found = commands.filter(|(cluster, command)| {
        words.is_empty() || {
            let text = [&*cluster.service, &cluster.name, &command.name].join(" ").to_lowercase();
            let has = |word: &str| {
                word.split('*').try_fold(&*text, |rest, part| Some(rest.split_once(part)?.1))
            };
            words.iter().all(|word| has(word).is_some())
        }
    });
    let mut ranked: Vec<_> = found.map(|it| (figure(page.order(), &it.1.line), it)).collect();
    let (total, wanted) = (ranked.len(), range(ranked.len(), page.size, page.index));
    if wanted.is_empty() {
        return (Vec::new(), total as u32);
    }
    let names = |(cluster, command): Placed<'a>| (&command.name, &cluster.service, &cluster.name);
    let order = |a: &(f64, Placed<'a>), b: &(f64, Placed<'a>)| {
        b.0.total_cmp(&a.0).then_with(|| names(a.1).cmp(&names(b.1)))
    };
    // Only what comes up to the page's end needs sorting.
    ranked.select_nth_unstable_by(wanted.end - 1, order);
    ranked[..wanted.end].sort_unstable_by(order);
    (ranked[wanted].iter().map(|&(_, command)| command).collect(), total as u32)
}

fn figure(order: CommandOrder, Line { merged, is_gone, .. }: &Line) -> f64 {
    let at = |percent| f64::from(merged.percentile_ms(percent));
    match order {
        CommandOrder::Unspecified => 0.0,
        _ if *is_gone => -1.0,
        CommandOrder::Trouble => {
            f64::from(merged.open().min(1)) * 100.0 + (merged.error_percent() / 10.0).ceil()
        }
        CommandOrder::Rate => merged.rate,
        CommandOrder::Errors => merged.error_percent(),
        CommandOrder::Mean => merged.mean_ms(),
        CommandOrder::P50 => at(50.0),
        CommandOrder::P90 => at(90.0),
        CommandOrder::P99 => at(99.0),
        CommandOrder::P995 => at(99.5),
    }
}
