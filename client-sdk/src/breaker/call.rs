//! Runs a future through a breaker, with its bulkhead and timeout. A `Judge` says how the result counts, and a fallback
//! can replace a failure.

use std::time::Duration;

use super::{Breaker, Failure, Outcome};
use crate::context::{self, Context, is_most_of};

/// Decides what a result says about the callee's health.
///
/// Any `Fn(&Result<T, E>) -> Outcome` is one.
pub trait Judge<T, E> {
    /// How the call counts. The caller gets the result either way.
    fn outcome(&self, result: &Result<T, E>) -> Outcome;
}

impl<T, E, F: Fn(&Result<T, E>) -> Outcome> Judge<T, E> for F {
    fn outcome(&self, result: &Result<T, E>) -> Outcome {
        self(result)
    }
}

/// The default [`Judge`]: every error is a failure.
#[derive(Clone, Copy, Debug)]
pub struct AnyError;

impl<T, E> Judge<T, E> for AnyError {
    fn outcome(&self, result: &Result<T, E>) -> Outcome {
        if result.is_ok() { Outcome::Success } else { Outcome::Failure }
    }
}

/// The [`Judge`] of [`Breaker::when`].
#[derive(Clone, Copy, Debug)]
pub struct When<P>(pub(super) P);

impl<T, E, P: Fn(&E) -> bool> Judge<T, E> for When<P> {
    fn outcome(&self, result: &Result<T, E>) -> Outcome {
        match result {
            Ok(_) => Outcome::Success,
            Err(error) if self.0(error) => Outcome::Failure,
            Err(_) => Outcome::Ignored,
        }
    }
}

impl Breaker {
    /// Runs `call` unless the breaker is open, and counts any error as a failure.
    ///
    /// Dropping the future, or a panic in it, is not a failure.
    pub fn call<T, E>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, Failure<E>>> {
        self.judge(AnyError).call(call)
    }

    /// Like [`call`](Self::call), but any failure goes to `fallback`, which is told why.
    ///
    /// The fallback runs in the caller's [`Context`], outside the breaker's
    /// timeout and bulkhead.
    pub fn call_or<T, E, Fallback: Future<Output = Result<T, E>>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
        fallback: impl FnOnce(Failure<E>) -> Fallback,
    ) -> impl Future<Output = Result<T, E>> {
        self.judge(AnyError).call_or(call, fallback)
    }

    /// For one call, counts only the errors for which `counts` is true. The others go to the caller
    /// and leave the breaker as it was.
    ///
    /// ```
    /// # use std::io::{Error, ErrorKind};
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let files = muster_sdk::breaker::Breaker::builder("files").build()?;
    /// let read = async { Err::<String, _>(Error::from(ErrorKind::NotFound)) };
    /// let result = files.when(|e: &Error| e.kind() != ErrorKind::NotFound).call(read).await;
    /// assert!(result.is_err());
    /// assert_eq!(files.stats().total.errors(), 0);
    /// # Ok(()) }
    /// ```
    pub fn when<E, P: Fn(&E) -> bool>(&self, counts: P) -> Judged<'_, When<P>> {
        self.judge(When(counts))
    }

    /// For one call, lets `judge` say how its result counts: an `Ok` can be a failure too.
    pub fn judge<J>(&self, judge: J) -> Judged<'_, J> {
        Judged { breaker: self, judge }
    }
}

/// A breaker with a [`Judge`], ready for one call.
#[derive(Debug)]
#[must_use]
pub struct Judged<'a, J> {
    breaker: &'a Breaker,
    judge: J,
}

impl<J> Judged<'_, J> {
    /// See [`Breaker::call`].
    pub fn call<T, E>(
        self,
        call: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, Failure<E>>>
    where
        J: Judge<T, E>,
    {
        guard(self.breaker, move |result| self.judge.outcome(result), call)
    }

    /// See [`Breaker::call_or`]. An error that the judge ignores skips the fallback.
    pub async fn call_or<T, E, Fallback: Future<Output = Result<T, E>>>(
        self,
        call: impl Future<Output = Result<T, E>>,
        fallback: impl FnOnce(Failure<E>) -> Fallback,
    ) -> Result<T, E>
    where
        J: Judge<T, E>,
    {
        let Self { breaker, judge } = self;
        let mut ignored = false;
        let judge_and_note = |result: &Result<T, E>| {
            let outcome = judge.outcome(result);
            ignored = outcome == Outcome::Ignored;
            outcome
        };
        let fallback = match guard(breaker, judge_and_note, call).await {
            Ok(value) => return Ok(value),
            Err(Failure::Error(error)) if ignored => return Err(error),
            Err(failure) => fallback(failure),
        };
        let result = fallback.await;
        breaker.0.record_fallback(result.is_ok());
        result
    }
}

async fn guard<T, E>(
    breaker: &Breaker,
    judge: impl FnOnce(&Result<T, E>) -> Outcome,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure<E>> {
    let (core, permit) = (&*breaker.0, breaker.try_acquire().map_err(Failure::Open)?);
    let _slot = match &core.bulkhead {
        None => None,
        Some(bulkhead) => match bulkhead.acquire().await {
            Ok(slot) => Some(slot),
            Err(full) => {
                permit.finish(Outcome::Rejected);
                return Err(Failure::Full(full));
            }
        },
    };
    let result = match core.settings.with(|settings| settings.timeout) {
        Duration::ZERO => call.await,
        limit => match context::limit(&core.name, limit, call).await {
            Ok(result) => result,
            Err(late) => {
                // Missing a much shorter deadline says nothing about the callee. One that is only a
                // little short must count, or a callee that hangs would never open the breaker.
                let too_short = match Context::current().deadline_is_remote() {
                    true => !is_most_of(late.after, limit),
                    false => late.after < limit / 2,
                };
                permit.finish(if too_short { Outcome::Ignored } else { Outcome::Timeout });
                return Err(Failure::TimedOut(late));
            }
        },
    };
    permit.finish(judge(&result));
    result.map_err(Failure::Error)
}
