//! One acquisition's life: contend, keep, release.
//!
//! The first attempt runs in the caller's task, and the rest in a task of its own, to which the
//! caller has only a ticket. However the caller ends, the ticket is dropped, and the task releases
//! whatever the backend may have granted. Nothing is renewed without a live ticket. The task
//! need not be vital: if it panics, the caller gets an error, or its loss signal from the clock.

use std::time::Duration;

use futures_util::FutureExt;
use muster_net::ReconnectBackoff;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::TaskTracker;

use crate::{
    BackendError, Claim, LockError, Terms, request::Wish, term::Term, ticket::Caller,
    validity::Validity,
};

/// How long a backend has to answer one call.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// How long an answer is still awaited once the caller's wait is over.
const OVERTIME: Duration = Duration::from_secs(1);
/// Stands in for a wait without a limit, which would overflow an `Instant`.
const FOREVER: Duration = Duration::from_hours(24 * 365 * 30);

/// Why an attempt gave no lock: the backend's failure, or `None` if a rival has it.
type Setback = Option<BackendError>;

pub(crate) struct Tenure {
    pub(crate) wish: Wish,
    pub(crate) caller: Caller,
}

impl Tenure {
    pub(crate) fn terms(&self, owner: String) -> Terms {
        let Wish { ref name, lease, fenced, .. } = self.wish;
        Terms { name: name.clone(), owner, lease, fenced }
    }

    /// Makes the first attempt, and leaves the rest to a task. It must be run to its end.
    pub(crate) async fn begin(mut self, mut claim: impl Claim, tasks: TaskTracker) {
        let started = Instant::now();
        let first = attempt(&mut claim, &self.wish, started, started + ANSWER_LIMIT).await;
        if let Ok(term) = &first {
            self.caller.answer(Ok(term.clone()));
        }
        tasks.spawn(self.see_through(claim, started, first));
    }

    async fn see_through(
        self,
        mut claim: impl Claim,
        started: Instant,
        first: Result<Term, Setback>,
    ) {
        let Self { wish, mut caller } = self;
        let name = &wish.name;
        let outcome = match first {
            // Boxed, so that an uncontended lock's task has no room for it to be copied.
            Err(setback) => {
                Box::pin(contend(&mut claim, &wish, &mut caller, started, setback)).await
            }
            granted => granted,
        };
        match outcome {
            Ok(term) => {
                tracing::debug!(lock = ?name, token = %term.token, "acquired a lock");
                caller.answer(Ok(term.clone()));
                caller.attends(keep(&mut claim, name, &term)).await;
            }
            Err(Some(cause)) => {
                caller.answer(Err(LockError::Backend { name: name.clone(), cause }))
            }
            Err(None) => {}
        }

        let (give_up, mut backoff) = (Instant::now() + wish.lease, ReconnectBackoff::default());
        loop {
            let released = answered(Instant::now() + ANSWER_LIMIT, claim.release()).await;
            caller.confirm(&released);
            // A refusal is told only now, or the caller's next try could queue behind this one.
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

/// After a setback, attempts until the lock is granted or the caller's wait is over.
///
/// An attempt outlives a caller that leaves, so that the release comes after any grant.
async fn contend(
    claim: &mut impl Claim,
    wish: &Wish,
    caller: &mut Caller,
    started: Instant,
    mut setback: Setback,
) -> Result<Term, Setback> {
    let limit = started + wish.wait.min(FOREVER);
    let cut_off = (limit + OVERTIME).max(started + ANSWER_LIMIT);
    let mut backoff = ReconnectBackoff::default();
    loop {
        if setback.is_none() && Instant::now() < limit {
            match caller.attends(timeout_at(limit, claim.wait())).await {
                Some(Ok(woken)) => setback = woken.err(),
                Some(Err(_)) | None => return Err(None),
            }
        } else if setback.is_none() {
            return Err(None);
        }
        if let Some(failure) = setback {
            if !failure.is_transient() || Instant::now() >= limit {
                return Err(Some(failure));
            }
            tracing::warn!(lock = ?wish.name, error = %failure, "cannot ask for a lock; trying again");
            let retry = limit.min(Instant::now() + backoff.next_wait());
            caller.attends(sleep_until(retry)).await.ok_or(failure)?;
        }
        let sent = Instant::now();
        setback = match attempt(claim, wish, sent, cut_off.min(sent + ANSWER_LIMIT)).await {
            Ok(term) => return Ok(term),
            Err(setback) => setback,
        };
    }
}

async fn attempt(
    claim: &mut impl Claim,
    wish: &Wish,
    sent: Instant,
    limit: Instant,
) -> Result<Term, Setback> {
    let Some(grant) = answered(limit, claim.attempt()).await? else { return Err(None) };
    let validity = Validity::new(sent, grant, (!wish.renewed).then_some(wish.lease));
    match validity.loss(Instant::now()) {
        None => Ok(Term::new(grant.token, validity)),
        Some(_) => {
            Err(Some(BackendError::transient("the grant took about as long as its lease lasts")))
        }
    }
}

/// Renews the lease until the lock is lost, and then leaves the holder the rest of it to stop in.
async fn keep(claim: &mut impl Claim, name: &str, term: &Term) {
    loop {
        let validity = term.validity();
        if let Some(loss) = term.loss() {
            tracing::warn!(lock = ?name, %loss, "lost a lock");
            return sleep_until(validity.expiry()).await;
        }
        let (due, deadline) = (validity.next_renewal(), validity.deadline());
        sleep_until(due.map_or(deadline, |due| due.min(deadline))).await;
        if due.is_some() {
            let renewal = Box::pin(renew(claim, name, validity.margin() / 2));
            if let Ok((sent, still_held)) = timeout_at(deadline, renewal).await {
                term.renewed(sent, still_held);
            }
        }
    }
}

/// Asks until the backend answers. Returns when that request was sent, and the answer.
async fn renew(claim: &mut impl Claim, name: &str, pause: Duration) -> (Instant, bool) {
    loop {
        let sent = Instant::now();
        match answered(sent + ANSWER_LIMIT, claim.renew()).await {
            Ok(still_held) => return (sent, still_held),
            Err(error) => tracing::warn!(lock = ?name, %error, "cannot renew a lock; trying again"),
        }
        sleep_until(sent + pause).await;
    }
}

// Not an `async fn`, which would hold `call` twice over.
fn answered<T>(
    limit: Instant,
    call: impl Future<Output = Result<T, BackendError>>,
) -> impl Future<Output = Result<T, BackendError>> {
    let late = |_| Err(BackendError::transient("the backend did not answer in time"));
    timeout_at(limit, call).map(move |answer| answer.unwrap_or_else(late))
}
