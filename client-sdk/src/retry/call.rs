//! The loops that run an operation until it succeeds, async or blocking, and the error when it never does.

use std::{fmt, ops::ControlFlow, time::Duration};

use tonic::Status;

use super::{
    GiveUp, Hints, Policy, Pushback, Retry,
    session::{Session, attempt, pause},
};
use crate::{boilerplate::partial_debug, context::Context};

/// The last error of an operation that never succeeded. Recovery receives this.
#[derive(Clone, Debug, thiserror::Error)]
#[error("gave up after attempt {attempts}: {reason}")]
#[non_exhaustive]
pub struct Exhausted<E> {
    /// What the last attempt returned.
    #[source]
    pub error: E,
    /// The attempts made.
    pub attempts: u32,
    /// Why there were no more.
    pub reason: GiveUp,
}

impl<E: Into<Status>> From<Exhausted<E>> for Status {
    fn from(exhausted: Exhausted<E>) -> Self {
        exhausted.error.into()
    }
}

#[cfg(feature = "server")]
impl<E: axum::response::IntoResponse> axum::response::IntoResponse for Exhausted<E> {
    fn into_response(self) -> axum::response::Response {
        self.error.into_response()
    }
}

type Predicate<'a, E> = Box<dyn Fn(&E) -> bool + Send + Sync + 'a>;

/// A [`Retry`] with what it needs to know about one operation's errors.
#[must_use]
pub struct Retrying<'a, E> {
    retry: &'a Retry,
    retryable: Vec<Predicate<'a, E>>,
    policy: Option<Policy<E>>,
    pushback: fn(&E) -> Option<Pushback>,
}

impl<'a, E> Retrying<'a, E> {
    pub(super) fn new(retry: &'a Retry) -> Self {
        Self { retry, retryable: Vec::new(), policy: None, pushback: |_| None }
    }

    /// See [`Retry::when`]. All predicates must agree.
    pub fn when(mut self, retryable: impl Fn(&E) -> bool + Send + Sync + 'a) -> Self {
        self.retryable.push(Box::new(retryable));
        self
    }

    /// See [`Retry::policy`]. All policies must agree.
    pub fn policy(mut self, policy: Policy<E>) -> Self {
        self.policy = Some(Policy::all(self.policy.into_iter().chain([policy])));
        self
    }

    /// See [`Retry::pushback`].
    pub fn pushback(mut self, read: fn(&E) -> Option<Pushback>) -> Self {
        self.pushback = read;
        self
    }
}

impl<E: fmt::Debug> Retrying<'_, E> {
    /// See [`Retry::run`].
    pub async fn run<T, F: Future<Output = Result<T, E>>>(
        self,
        operation: impl FnMut() -> F,
    ) -> Result<T, E> {
        self.attempts(operation).await.map_err(|exhausted| exhausted.error)
    }

    /// See [`Retry::run_or`]. An error that is not retryable is recovered from too.
    pub async fn run_or<T, F: Future<Output = Result<T, E>>, R: Future<Output = Result<T, E>>>(
        self,
        operation: impl FnMut() -> F,
        recover: impl FnOnce(Exhausted<E>) -> R,
    ) -> Result<T, E> {
        let recovery = match self.attempts(operation).await {
            Ok(value) => return Ok(value),
            Err(exhausted) => recover(exhausted),
        };
        recovery.await
    }

    /// See [`Retry::run_blocking`].
    pub fn run_blocking<T>(self, operation: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        self.run_blocking_or(operation, |exhausted| Err(exhausted.error))
    }

    /// See [`Retry::run_blocking_or`].
    pub fn run_blocking_or<T>(
        mut self,
        mut operation: impl FnMut() -> Result<T, E>,
        recover: impl FnOnce(Exhausted<E>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut session = Session::begin(self.retry, self.policy.take());
        loop {
            let result = session.context().in_scope(&mut operation);
            match self.settle(&mut session, result) {
                ControlFlow::Continue(delay) => std::thread::sleep(delay),
                ControlFlow::Break(result) => return result.or_else(recover),
            }
        }
    }

    async fn attempts<T, F: Future<Output = Result<T, E>>>(
        mut self,
        mut operation: impl FnMut() -> F,
    ) -> Result<T, Exhausted<E>> {
        let mut session = Session::begin(self.retry, self.policy.take());
        loop {
            let result = attempt(session.context(), &mut operation).await;
            let delay = match self.settle(&mut session, result) {
                ControlFlow::Continue(delay) => delay,
                ControlFlow::Break(result) => return result,
            };
            pause(delay).await;
        }
    }

    fn settle<T>(
        &self,
        session: &mut Session<E>,
        result: Result<T, E>,
    ) -> ControlFlow<Result<T, Exhausted<E>>, Duration> {
        let error = match result {
            Ok(value) => {
                session.succeeded();
                return ControlFlow::Break(Ok(value));
            }
            Err(error) => error,
        };
        let hints = Hints {
            retryable: self.retryable.iter().all(|retryable| retryable(&error)),
            pushback: (self.pushback)(&error),
            remaining: Context::current().remaining(),
        };
        match session.failed(&error, hints) {
            Ok(delay) => ControlFlow::Continue(delay),
            Err(reason) => {
                ControlFlow::Break(Err(Exhausted { error, attempts: session.failures(), reason }))
            }
        }
    }
}

partial_debug!(Retrying<'a, E>, retry = self.retry);
