//! One acquisition's life, in a task of its own: contend, keep, release.
//!
//! The caller has only a ticket. However the caller ends, the ticket is dropped, and the task
//! releases whatever the backend may have granted. Nothing is renewed without a live ticket.

use std::{future::pending, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    BackendError, Claim, FencingToken, LockError, Terms, lock::Term, request::Wish, ticket::Caller,
    validity::Validity,
};
use crate::net::Backoff;

/// How long a backend has to answer one call.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// How long an answer is still awaited once the caller's wait is over.
const OVERTIME: Duration = Duration::from_secs(1);
/// Stands in for a wait without a limit, which would overflow an `Instant`.
const FOREVER: Duration = Duration::from_hours(24 * 365 * 30);

pub(super) struct Tenure {
    pub(super) wish: Wish,
    pub(super) caller: Caller,
}

impl Tenure {
    pub(super) fn terms(&self) -> Terms {
        let Wish { ref name, lease, fenced, .. } = self.wish;
        Terms { name: name.clone(), owner: uuid::Uuid::new_v4().to_string(), lease, fenced }
    }

    pub(super) async fn run(self, mut claim: impl Claim) {
        let Self { wish, mut caller } = self;
        let name = &wish.name;
        match contend(&mut claim, &wish, &mut caller).await {
            Ok((token, validity)) => {
                tracing::debug!(lock = ?name, %token, "acquired a lock");
                let (keeper, validity) = watch::channel(validity);
                caller.answer(Ok(Term { token, validity }));
                caller.attends(keep(&mut claim, name, &keeper)).await;
            }
            Err(Some(cause)) => {
                caller.answer(Err(LockError::Backend { name: name.clone(), cause }))
            }
            Err(None) => {}
        }

        let (give_up, mut backoff) = (Instant::now() + wish.lease, Backoff::default());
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

/// Attempts until the lock is granted, or else returns the backend's failure, if the last attempt
/// met one.
///
/// An attempt outlives a caller that leaves, so that the release comes after any grant.
async fn contend(
    claim: &mut impl Claim,
    wish: &Wish,
    caller: &mut Caller,
) -> Result<(FencingToken, Validity), Option<BackendError>> {
    let started = Instant::now();
    let limit = started + wish.wait.min(FOREVER);
    let cut_off = (limit + OVERTIME).max(started + ANSWER_LIMIT);
    let mut backoff = Backoff::default();
    loop {
        let failure = match attempt(claim, wish, cut_off).await {
            Ok(Some(granted)) => return Ok(granted),
            Ok(None) if Instant::now() >= limit => return Err(None),
            Ok(None) => match caller.attends(timeout_at(limit, claim.wait())).await {
                Some(Ok(Ok(()))) => continue,
                Some(Ok(Err(failure))) => failure,
                Some(Err(_)) | None => return Err(None),
            },
            Err(failure) => failure,
        };
        if !failure.is_transient() || Instant::now() >= limit {
            return Err(Some(failure));
        }
        tracing::warn!(lock = ?wish.name, error = %failure, "cannot ask for a lock; trying again");
        let retry = limit.min(Instant::now() + backoff.next_wait());
        caller.attends(sleep_until(retry)).await.ok_or(failure)?;
    }
}

async fn attempt(
    claim: &mut impl Claim,
    wish: &Wish,
    cut_off: Instant,
) -> Result<Option<(FencingToken, Validity)>, BackendError> {
    let sent = Instant::now();
    let Some(grant) = answered(cut_off.min(sent + ANSWER_LIMIT), claim.attempt()).await? else {
        return Ok(None);
    };
    let validity = Validity::new(sent, grant, (!wish.renewed).then_some(wish.lease));
    match validity.loss(Instant::now()) {
        None => Ok(Some((grant.token, validity))),
        Some(_) => Err(BackendError::transient("the grant took about as long as its lease lasts")),
    }
}

/// Renews the lease until the lock is lost, and then leaves the holder the rest of it to stop in.
async fn keep(claim: &mut impl Claim, name: &str, keeper: &watch::Sender<Validity>) {
    loop {
        let validity = *keeper.borrow();
        if let Some(loss) = validity.loss(Instant::now()) {
            tracing::warn!(lock = ?name, %loss, "lost a lock");
            return sleep_until(validity.expiry()).await;
        }
        let renewal = async {
            match validity.next_renewal() {
                Some(due) => sleep_until(due).await,
                None => pending().await,
            }
            renew(claim, name, validity.margin() / 2).await
        };
        if let Ok((sent, still_held)) = timeout_at(validity.deadline(), renewal).await {
            keeper.send_modify(|validity| validity.renewed(sent, still_held, Instant::now()));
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

async fn answered<T>(
    limit: Instant,
    call: impl Future<Output = Result<T, BackendError>>,
) -> Result<T, BackendError> {
    let late = |_| Err(BackendError::transient("the backend did not answer in time"));
    timeout_at(limit, call).await.unwrap_or_else(late)
}
