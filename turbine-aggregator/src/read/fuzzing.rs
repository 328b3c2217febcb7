//! What the targets in `tests/fuzz/` call. It is no part of the crate's API.

use std::time::Duration;

use muster_proto::turbine::{Percentile, Problem};
use tokio::time::Instant;

use super::{
    hystrix,
    lines::Lines,
    page::{Page, Windows},
};
use crate::{merge::Merged, reading::Batch};

/// Reads a Hystrix stream whole, and again in these chunks. Panics if that makes a difference, or if its commands
/// merge to impossible figures.
pub fn hystrix_stream(chunks: &[&[u8]]) {
    let (whole, whole_end) = read_stream(&[&chunks.concat()]);
    let (cut, cut_end) = read_stream(chunks);
    assert_eq!(
        (&cut.commands, &cut.pools, &cut.problem, cut_end),
        (&whole.commands, &whole.pools, &whole.problem, whole_end)
    );
    check_merged(&whole);
}

/// Reads an application's successive Prometheus pages. Panics if they merge to impossible figures.
pub fn resilience4j_pages(pages: &[&[u8]]) {
    // A few pages then outlast the window of counts.
    const BETWEEN_PAGES: Duration = Duration::from_secs(4);
    let (mut windows, mut now) = (Windows::default(), Instant::now());
    for text in pages {
        let mut page = Page::default();
        if Lines::default().push(text, |line| page.read_line(line)).is_ok() {
            check_merged(&windows.batch(page, now));
        }
        now += BETWEEN_PAGES;
    }
}

fn read_stream(chunks: &[&[u8]]) -> (Batch, Result<(), Problem>) {
    let (mut lines, mut batch) = (Lines::default(), Batch::default());
    let end = chunks
        .iter()
        .try_for_each(|chunk| lines.push(chunk, |line| hystrix::read_line(line, &mut batch)));
    (batch, end)
}

/// Merges the commands as if each were the same command on another instance.
fn check_merged(batch: &Batch) {
    let readings: Vec<_> = batch.commands.iter().map(|(_, reading)| reading).collect();
    let figures = Merged::of(&readings).figures();
    let latency = figures.latency.unwrap_or_default();
    let percentiles = [latency.p50, latency.p90, latency.p99, latency.p99_5, latency.max];
    let is_in_range = |it: &Percentile| (it.low..=it.high).contains(&it.value);
    assert!(
        (0.0..f64::INFINITY).contains(&figures.rate)
            && (0.0..=100.0).contains(&figures.error_percent)
            && (0.0..f32::INFINITY).contains(&latency.mean_ms)
            && percentiles.iter().flatten().all(is_in_range),
        "{figures:?}"
    );
}
