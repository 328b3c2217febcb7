//! The link between a caller and the task that holds its lock.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    BackendError, LockError,
    by_name::{ByName, Share},
    term::Term,
};

/// A release that takes longer has met a failure, which the next attempt may as well find itself.
const SETTLE_LIMIT: Duration = Duration::from_secs(1);

type Released = Result<bool, BackendError>;

/// The locks that this process has dropped and not yet released.
#[derive(Clone, Default)]
pub(crate) struct Departures(ByName<Pending>);

/// Cancels its token when the last release of a name is done.
#[derive(Clone)]
struct Pending(Arc<DropGuard>);

impl Default for Pending {
    fn default() -> Self {
        Self(Arc::new(CancellationToken::new().drop_guard()))
    }
}

impl Departures {
    /// Lets them finish, so that a caller is not refused a lock that it has itself just dropped.
    pub(crate) async fn settled(&self, name: &str) {
        if let Some(done) = self.0.peek(name, |pending| pending.0.token().clone()) {
            _ = timeout(SETTLE_LIMIT, done.cancelled()).await;
        }
    }
}

struct Departure {
    _pending: Share<Pending>,
    released: Option<oneshot::Sender<Released>>,
}

/// The caller's end of a tenure.
pub(crate) struct Ticket {
    pub(crate) name: Arc<str>,
    granted: oneshot::Receiver<Result<Term, LockError>>,
    leave: Option<oneshot::Sender<Departure>>,
    departures: Departures,
}

impl Ticket {
    pub(crate) fn new(name: Arc<str>, departures: Departures) -> (Self, Caller) {
        let ((grant, granted), (leave, left)) = (oneshot::channel(), oneshot::channel());
        let caller = Caller { grant: Some(grant), leave: left, departure: None };
        (Self { name, granted, leave: Some(leave), departures }, caller)
    }

    pub(crate) async fn granted(&mut self) -> Result<Term, LockError> {
        (&mut self.granted).await.unwrap_or_else(|_| Err(self.abandoned()))
    }

    pub(crate) async fn release(&mut self) -> Result<bool, LockError> {
        let (released, answer) = oneshot::channel();
        self.depart(Some(released));
        let answer = answer.await.map_err(|_| self.abandoned())?;
        answer.map_err(|cause| LockError::Backend { name: self.name.clone(), cause })
    }

    fn depart(&mut self, released: Option<oneshot::Sender<Released>>) {
        if let Some(leave) = self.leave.take() {
            _ = leave.send(Departure { _pending: self.departures.0.share(&self.name), released });
        }
    }

    fn abandoned(&self) -> LockError {
        let cause = BackendError::permanent("its task ended early, by a panic or a shutdown");
        LockError::Backend { name: self.name.clone(), cause }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.depart(None);
    }
}

/// The task's end of the ticket.
pub(crate) struct Caller {
    grant: Option<oneshot::Sender<Result<Term, LockError>>>,
    leave: oneshot::Receiver<Departure>,
    departure: Option<Departure>,
}

impl Caller {
    /// Answers the request, unless it has been answered.
    pub(crate) fn answer(&mut self, outcome: Result<Term, LockError>) {
        if let Some(grant) = self.grant.take() {
            _ = grant.send(outcome);
        }
    }

    /// Tells a caller that waits for the release how its first try went.
    pub(crate) fn confirm(&mut self, released: &Released) {
        if let Some(waiting) = self.departure.as_mut().and_then(|it| it.released.take()) {
            _ = waiting.send(released.clone());
        }
    }

    /// Runs `work`, unless the caller leaves first.
    pub(crate) async fn attends<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        if self.leave.is_terminated() {
            return None;
        }
        tokio::select! {
            biased;
            departure = &mut self.leave => {
                self.departure = departure.ok();
                None
            }
            output = work => Some(output),
        }
    }
}
