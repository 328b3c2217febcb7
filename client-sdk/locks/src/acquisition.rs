//! One acquisition from start to end: contend for the lock, renew it, release it.
//!
//! The first attempt runs in the caller's task, and the rest in a task of its own, to which the caller has only a
//! handle. However the caller ends, the handle is dropped, and the task releases whatever the backend may have granted.
//! If the task panics, the caller gets an error or sees its lease run out, so the process can go on.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use muster_net::ReconnectBackoff;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::TaskTracker;

use crate::{
    BackendError, Claim, LockError, Terms,
    handle::Caller,
    lease::{Lease, Validity},
};

/// How long a backend has to answer one call.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an answer is still awaited once the caller's wait is over.
const LAST_CALL_GRACE: Duration = Duration::from_secs(1);
/// Stands in for a wait without a limit, which would overflow an `Instant`.
const FOREVER: Duration = Duration::from_hours(24 * 365 * 30);

/// Why an attempt gave no lock: the backend's failure, or `None` if a rival has it.
type NotGranted = Option<BackendError>;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) name: Arc<str>,
    pub(crate) lease: Duration,
    pub(crate) renewed: bool,
    pub(crate) wait: Duration,
    pub(crate) fenced: bool,
}

pub(crate) struct Acquisition {
    pub(crate) options: Options,
    pub(crate) caller: Caller,
}

impl Acquisition {
    pub(crate) fn terms(&self, owner: String) -> Terms {
        let Options { ref name, lease, fenced, .. } = self.options;
        Terms { name: name.clone(), owner, lease, fenced }
    }

    /// Makes the first attempt, and leaves the rest to a task. It must be run to its end.
    pub(crate) async fn begin(mut self, mut claim: impl Claim, tasks: TaskTracker) {
        let started = Instant::now();
        let first = attempt(&mut claim, &self.options, started, started + CALL_TIMEOUT).await;
        if let Ok(lease) = &first {
            self.caller.answer(Ok(lease.clone()));
        }
        tasks.spawn(self.finish(claim, started, first));
    }

    async fn finish(
        self,
        mut claim: impl Claim,
        started: Instant,
        first: Result<Lease, NotGranted>,
    ) {
        let Self { options, mut caller } = self;
        let name = &options.name;
        let outcome = match first {
            // Boxed, so that the task of an uncontended lock stays small.
            Err(not_granted) => {
                Box::pin(contend(&mut claim, &options, &mut caller, started, not_granted)).await
            }
            granted => granted,
        };
        match outcome {
            Ok(lease) => {
                tracing::debug!(lock = ?name, token = %lease.token, "acquired a lock");
                caller.answer(Ok(lease.clone()));
                caller.unless_dropped(keep_renewed(&mut claim, name, &lease)).await;
            }
            Err(Some(cause)) => {
                caller.answer(Err(LockError::Backend { name: name.clone(), cause }))
            }
            Err(None) => {}
        }

        let (give_up, mut backoff) = (Instant::now() + options.lease, ReconnectBackoff::default());
        loop {
            let released = with_deadline(Instant::now() + CALL_TIMEOUT, claim.release()).await;
            caller.confirm(&released);
            // A refusal is reported only now, or the caller's next try could queue behind this one.
            caller.answer(Err(LockError::Held { name: name.clone() }));
            match released {
                Ok(_) => return,
                Err(error) if error.is_transient() && Instant::now() < give_up => {
                    sleep(backoff.next_wait()).await;
                }
                Err(error) => return tracing::warn!(lock = ?name, %error, "cannot release a lock"),
            }
        }
    }
}

/// After a failed attempt, tries again until the lock is granted or the caller's wait is over.
///
/// An attempt outlives a caller that leaves, so that the release comes after any grant.
async fn contend(
    claim: &mut impl Claim,
    options: &Options,
    caller: &mut Caller,
    started: Instant,
    mut not_granted: NotGranted,
) -> Result<Lease, NotGranted> {
    let limit = started + options.wait.min(FOREVER);
    let cut_off = (limit + LAST_CALL_GRACE).max(started + CALL_TIMEOUT);
    let mut backoff = ReconnectBackoff::default();
    loop {
        if not_granted.is_none() && Instant::now() < limit {
            match caller.unless_dropped(timeout_at(limit, claim.wait())).await {
                Some(Ok(woken)) => not_granted = woken.err(),
                Some(Err(_)) | None => return Err(None),
            }
        } else if not_granted.is_none() {
            return Err(None);
        }
        if let Some(failure) = not_granted {
            if !failure.is_transient() || Instant::now() >= limit {
                return Err(Some(failure));
            }
            tracing::warn!(lock = ?options.name, error = %failure, "cannot ask for a lock; trying again");
            let retry = limit.min(Instant::now() + backoff.next_wait());
            caller.unless_dropped(sleep_until(retry)).await.ok_or(failure)?;
        }
        let sent = Instant::now();
        not_granted = match attempt(claim, options, sent, cut_off.min(sent + CALL_TIMEOUT)).await {
            Ok(lease) => return Ok(lease),
            Err(not_granted) => not_granted,
        };
    }
}

async fn attempt(
    claim: &mut impl Claim,
    options: &Options,
    sent: Instant,
    limit: Instant,
) -> Result<Lease, NotGranted> {
    let Some(grant) = with_deadline(limit, claim.attempt()).await? else { return Err(None) };
    let validity = Validity::new(sent, grant, (!options.renewed).then_some(options.lease));
    match validity.loss(Instant::now()) {
        None => Ok(Lease::new(grant.token, validity)),
        Some(_) => {
            Err(Some(BackendError::transient("the grant took about as long as its lease lasts")))
        }
    }
}

/// Renews the lease until the lock is lost, and then waits out the lease so that the holder can stop.
async fn keep_renewed(claim: &mut impl Claim, name: &str, lease: &Lease) {
    loop {
        let validity = lease.validity();
        if let Some(loss) = lease.loss() {
            tracing::warn!(lock = ?name, %loss, "lost a lock");
            return sleep_until(validity.expiry()).await;
        }
        let (due, deadline) = (validity.next_renewal(), validity.deadline());
        sleep_until(due.map_or(deadline, |due| due.min(deadline))).await;
        if due.is_some() {
            let renewal = Box::pin(renew(claim, name, validity.margin() / 2));
            if let Ok((sent, still_held)) = timeout_at(deadline, renewal).await {
                lease.renewed(sent, still_held);
            }
        }
    }
}

/// Asks until the backend answers. Returns when that request was sent, and the answer.
async fn renew(claim: &mut impl Claim, name: &str, pause: Duration) -> (Instant, bool) {
    loop {
        let sent = Instant::now();
        match with_deadline(sent + CALL_TIMEOUT, claim.renew()).await {
            Ok(still_held) => return (sent, still_held),
            Err(error) => tracing::warn!(lock = ?name, %error, "cannot renew a lock; trying again"),
        }
        sleep_until(sent + pause).await;
    }
}

// Not an `async fn`, whose future would store `call` twice.
fn with_deadline<T>(
    limit: Instant,
    call: impl Future<Output = Result<T, BackendError>>,
) -> impl Future<Output = Result<T, BackendError>> {
    let late = |_| Err(BackendError::transient("the backend did not answer in time"));
    timeout_at(limit, call).map(move |answer| answer.unwrap_or_else(late))
}
