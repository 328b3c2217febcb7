//! A bulkhead in front of tokio's blocking threads, so that one kind of blocking work cannot use them all.

use std::sync::Arc;

use tracing::{Span, dispatcher};

use super::{Bulkhead, BulkheadBuilder, BulkheadFull, Settings};
use crate::{config::Live, context::Context};

/// A bounded share of tokio's blocking threads, for work that would stall the runtime.
///
/// ```
/// use muster_sdk::{bulkhead::BlockingPool, context::Context};
///
/// struct User(&'static str);
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let pool = BlockingPool::builder("thumbnails").max_concurrent(4).build()?;
/// let work = pool.run(|| Context::current().get::<User>().map(|user| user.0));
/// assert_eq!(Context::current().with_value(User("admin")).scope(work).await?, Some("admin"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct BlockingPool(Bulkhead);

impl BlockingPool {
    /// Starts from 10 threads and a queue of 100.
    pub fn builder(name: impl AsRef<str>) -> BulkheadBuilder<Self> {
        BulkheadBuilder::new(name.as_ref()).max_concurrent(10).queue(100)
    }

    pub(crate) fn new(name: Arc<str>, settings: Live<Settings>) -> Self {
        Self(Bulkhead::new(name, settings))
    }

    /// Runs `work` on a blocking thread, in the caller's [`Context`] and span.
    ///
    /// Dropping the future withdraws work that is still queued. A thread cannot be interrupted, so
    /// work that has begun runs on and keeps its slot; it can poll [`Context::remaining`].
    ///
    /// # Panics
    /// If `work` does, with the same payload.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, BulkheadFull> {
        let permit = self.0.acquire().await?;
        let (context, span) = (Context::current(), Span::current());
        let subscriber = dispatcher::get_default(Clone::clone);
        let thread = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            dispatcher::with_default(&subscriber, || span.in_scope(|| context.in_scope(work)))
        });
        match thread.await.map_err(|error| error.try_into_panic()) {
            Ok(value) => Ok(value),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and drops this future next.
            Err(Err(_cancelled)) => std::future::pending().await,
        }
    }

    /// The bulkhead that bounds the pool, for its figures.
    pub fn bulkhead(&self) -> &Bulkhead {
        &self.0
    }
}
