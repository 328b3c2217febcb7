//! Many clients of one server.

use std::ops::Range;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, MutexGuard};

const AT_ONCE: usize = 128;

/// Clients that stay from one attempt to the next, so that the attempt past a limit adds just one to a full server.
pub(crate) struct Crowd<T>(Mutex<Vec<T>>);

impl<T> Crowd<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) async fn all(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.lock().await
    }

    /// Lets members go or join, by their numbers, until there are `count`. The last one always joins anew.
    pub(crate) async fn resize(
        &self,
        count: usize,
        join: impl AsyncFn(usize) -> Result<T>,
    ) -> Result<()> {
        let mut members = self.0.lock().await;
        members.truncate(count - 1);
        let joined = each(members.len()..count, join).await?;
        members.extend(joined);
        Ok(())
    }
}

/// Runs `work` for each number, many at once.
pub(crate) async fn each<T>(
    numbers: Range<usize>,
    work: impl AsyncFn(usize) -> Result<T>,
) -> Result<Vec<T>> {
    stream::iter(numbers).map(|number| work(number)).buffer_unordered(AT_ONCE).try_collect().await
}
