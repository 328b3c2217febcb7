//! One limit's trial, under caps on memory and time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use muster_harness::eventually;
use tokio::time::timeout;

use crate::{MIB, caps::Subject};

/// The longest that an attempt may take. A debug build needs over 10 s for some, and several times that on a busy machine.
pub(crate) const MAX_TIME: Duration =
    Duration::from_secs(if cfg!(debug_assertions) { 300 } else { 60 });

/// Two sizes with a limit between them. They are neighbours, unless the limit counts what a client cannot control.
pub(crate) struct Sides {
    pub(crate) within: usize,
    pub(crate) past: usize,
}

impl From<usize> for Sides {
    fn from(limit: usize) -> Self {
        Self { within: limit, past: limit + 1 }
    }
}

/// `attempt` must succeed within the limit, fail past it with an error that holds `refusal`, and then succeed again at
/// an everyday size.
pub(crate) async fn run<S: Subject>(
    subject: S,
    Sides { within, past }: Sides,
    refusal: &str,
    attempt: impl AsyncFn(&S, usize) -> Result<()>,
) -> Result<()> {
    let timed = async |size| capped(&subject, size, attempt(&subject, size)).await;
    timed(within).await?.with_context(|| format!("{within} is within the limit"))?;
    let Err(error) = timed(past).await? else { bail!("{past} is past the limit, and was taken") };
    let error = format!("{error:#}");
    ensure!(error.contains(refusal), "the refusal of {past} lacks {refusal:?}: {error:.500}");
    // It may take the server a moment to see that the streams of the last attempt are closed.
    eventually("it to serve on", async || attempt(&subject, within.div_ceil(100)).await).await
}

/// The outcome of `work` of the given size, unless it passes a cap.
pub(crate) async fn capped<T>(
    subject: &impl Subject,
    size: usize,
    work: impl Future<Output = T>,
) -> Result<T> {
    let began = Instant::now();
    let outcome = timeout(MAX_TIME, work).await;
    let peak = subject.peak_resident().with_context(|| format!("it died at {size}"))?;
    println!("{size}: {:.0?}, with a peak of {} MiB", began.elapsed(), peak / MIB);
    ensure!(peak <= subject.max_resident(), "it took {} MiB at {size}", peak / MIB);
    outcome.with_context(|| format!("no answer at {size}"))
}
