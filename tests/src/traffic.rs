use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;

/// No test needs more, and a loop that has gone wrong ends here.
const MAX_CALLS: usize = 2_000_000;

/// Steady calls in the background, each with a number of its own.
#[derive(Debug, Default)]
pub struct Traffic {
    started: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
    callers: JoinSet<Result<()>>,
}

impl Traffic {
    /// Adds a caller that makes one call after another, until one fails or the traffic is finished.
    pub fn add<F>(&mut self, mut call: impl FnMut(usize) -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send,
    {
        let (started, stop) = (self.started.clone(), self.stop.clone());
        self.callers.spawn(async move {
            while !stop.load(Relaxed) {
                let number = started.fetch_add(1, Relaxed);
                ensure!(number < MAX_CALLS, "the traffic was never finished");
                call(number).await.with_context(|| format!("call {number} failed"))?;
            }
            Ok(())
        });
    }

    /// Lets the calls under way end, and returns how many were made. It is an error if one failed.
    pub async fn finish(self) -> Result<usize> {
        self.stop.store(true, Relaxed);
        self.callers.join_all().await.into_iter().collect::<Result<()>>()?;
        Ok(self.started.load(Relaxed))
    }
}
