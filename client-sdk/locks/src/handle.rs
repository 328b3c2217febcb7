//! The channels between a caller and the task that acquires and renews its lock. Dropping the caller's end asks that
//! task to release the lock.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    BackendError, LockError,
    by_name::{ByName, Entry},
    lease::Lease,
};

/// How long a new attempt waits for an earlier release. One that takes longer has probably failed.
const RELEASE_WAIT: Duration = Duration::from_secs(1);

type Released = Result<bool, BackendError>;

/// The locks that this process has dropped and not yet released.
#[derive(Clone, Default)]
pub(crate) struct PendingReleases(ByName<Pending>);

/// Cancels its token when the last release of a name is done.
#[derive(Clone)]
struct Pending(Arc<DropGuard>);

impl Default for Pending {
    fn default() -> Self {
        Self(Arc::new(CancellationToken::new().drop_guard()))
    }
}

impl PendingReleases {
    /// Waits for those of `name`, so that a caller is not refused a lock that it has itself just dropped.
    pub(crate) async fn settled(&self, name: &str) {
        if let Some(done) = self.0.peek(name, |pending| pending.0.token().clone()) {
            _ = timeout(RELEASE_WAIT, done.cancelled()).await;
        }
    }
}

struct Release {
    _pending: Entry<Pending>,
    released: Option<oneshot::Sender<Released>>,
}

/// The caller's end.
pub(crate) struct Handle {
    pub(crate) name: Arc<str>,
    granted: oneshot::Receiver<Result<Lease, LockError>>,
    leave: Option<oneshot::Sender<Release>>,
    releases: PendingReleases,
}

impl Handle {
    pub(crate) fn new(name: Arc<str>, releases: PendingReleases) -> (Self, Caller) {
        let ((grant, granted), (leave, left)) = (oneshot::channel(), oneshot::channel());
        let caller = Caller { grant: Some(grant), leave: left, release: None };
        (Self { name, granted, leave: Some(leave), releases }, caller)
    }

    pub(crate) async fn granted(&mut self) -> Result<Lease, LockError> {
        (&mut self.granted).await.unwrap_or_else(|_| Err(self.task_ended()))
    }

    pub(crate) async fn release(&mut self) -> Result<bool, LockError> {
        let (released, answer) = oneshot::channel();
        self.request_release(Some(released));
        let answer = answer.await.map_err(|_| self.task_ended())?;
        answer.map_err(|cause| LockError::Backend { name: self.name.clone(), cause })
    }

    fn request_release(&mut self, released: Option<oneshot::Sender<Released>>) {
        if let Some(leave) = self.leave.take() {
            _ = leave.send(Release { _pending: self.releases.0.entry(&self.name), released });
        }
    }

    fn task_ended(&self) -> LockError {
        let cause = BackendError::permanent("its task ended early, by a panic or a shutdown");
        LockError::Backend { name: self.name.clone(), cause }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.request_release(None);
    }
}

/// The task's end.
pub(crate) struct Caller {
    grant: Option<oneshot::Sender<Result<Lease, LockError>>>,
    leave: oneshot::Receiver<Release>,
    release: Option<Release>,
}

impl Caller {
    /// Answers the request, unless it has been answered.
    pub(crate) fn answer(&mut self, outcome: Result<Lease, LockError>) {
        if let Some(grant) = self.grant.take() {
            _ = grant.send(outcome);
        }
    }

    /// Tells a caller that waits for the release how its first try went.
    pub(crate) fn confirm(&mut self, released: &Released) {
        if let Some(waiting) = self.release.as_mut().and_then(|it| it.released.take()) {
            _ = waiting.send(released.clone());
        }
    }

    /// Runs `work`, unless the caller drops its handle first.
    pub(crate) async fn unless_dropped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        if self.leave.is_terminated() {
            return None;
        }
        tokio::select! {
            biased;
            release = &mut self.leave => {
                self.release = release.ok();
                None
            }
            output = work => Some(output),
        }
    }
}
