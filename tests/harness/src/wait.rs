//! Waiting for a condition, since a loaded machine makes any fixed sleep too short.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Repeats `check` until it succeeds, for up to [`PATIENCE`].
///
/// The error says what was awaited and why the last check failed.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, check).await
}

/// Repeats `check` until it succeeds, for up to `limit`.
pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    let deadline = started + limit;
    let mut last_failure = anyhow!("the first check never finished");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(failure)) => last_failure = failure,
            Err(_) => break,
        }
        // A pause in proportion to the wait so far notices quick things quickly, and spares slow ones.
        sleep((started.elapsed() / 20).clamp(Duration::from_millis(1), LONGEST_PAUSE)).await;
    }
    Err(last_failure.context(format!("waited {limit:?} for {what}")))
}
