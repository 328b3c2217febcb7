//! Leader election: the leader is whoever holds the lock.

use std::time::Duration;

use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{FencingToken, LockError, LockRequest, lease::Lease};

/// Even a permanent failure, such as a wrong password, can be fixed at the server.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

impl LockRequest {
    /// Waits to become the leader, and then runs `work` with the term's token.
    ///
    /// If the lock is lost, the work is dropped, and is started afresh at the next election that
    /// this process wins. When the work ends, the lock is released and its output is returned.
    pub async fn lead<F: Future>(
        self,
        mut work: impl FnMut(FencingToken) -> F,
    ) -> Result<F::Output, LockError> {
        let request = self.wait_forever();
        loop {
            let lock = request.clone().acquire().await?;
            tracing::info!(lock = ?lock.name(), token = %lock.token(), "became the leader");
            let leading = work(lock.token());
            if let Ok(output) = lock.finish(leading).await {
                return Ok(output);
            }
        }
    }

    /// Stands for election in the background, until the candidate is dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn candidate(self) -> Result<Candidate, LockError> {
        self.check()?;
        let request = self.wait_forever();
        let (announce, lease) = watch::channel(None);
        let campaign = muster_net::task::spawn("stands for election", async move {
            loop {
                match request.clone().acquire().await {
                    Ok(lock) => {
                        announce.send_replace(Some(lock.lease.clone()));
                        lock.lost().await;
                        announce.send_replace(None);
                    }
                    Err(error) => {
                        tracing::error!(%error, "cannot stand for election; trying again");
                        sleep(PAUSE_AFTER_FAILURE).await;
                    }
                }
            }
        });
        Ok(Candidate { lease, _campaign: AbortOnDropHandle::new(campaign) })
    }
}

/// A process that leads whenever it can, from [`LockRequest::candidate`]. Dropping it resigns.
///
/// It suits short jobs on a timer, which ask whether to run. For long work that must stop with the
/// term, use [`LockRequest::lead`].
#[derive(Debug)]
#[must_use = "a candidate resigns as soon as it is dropped"]
pub struct Candidate {
    lease: watch::Receiver<Option<Lease>>,
    _campaign: AbortOnDropHandle<()>,
}

impl Candidate {
    /// The token of the current term, if this process is the leader now.
    pub fn leading(&self) -> Option<FencingToken> {
        let lease = self.lease.borrow();
        lease.as_ref().filter(|lease| lease.loss().is_none()).map(|lease| lease.token)
    }

    /// Waits until this process is the leader, and returns the term's token.
    pub async fn elected(&self) -> FencingToken {
        let mut lease = self.lease.clone();
        loop {
            lease.mark_unchanged();
            if let Some(token) = self.leading() {
                return token;
            }
            if lease.changed().await.is_err() {
                // The runtime is shutting down or the task has panicked, so no election will be won.
                return std::future::pending().await;
            }
        }
    }
}
