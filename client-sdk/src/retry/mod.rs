//! Retries: run an operation again, with a pause, until it works or a policy says stop.
//!
//! ```
//! use std::{io, time::Duration};
//! use muster_sdk::retry::{Backoff, Retry};
//!
//! # async fn save() -> io::Result<u32> {
//! #     let first = muster_sdk::context::Context::current().attempt() == Some(1);
//! #     if first { Err(io::ErrorKind::TimedOut.into()) } else { Ok(7) }
//! # }
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let saving = Retry::builder("saving")
//!     .attempts(5)
//!     .backoff(Backoff::fixed(Duration::from_millis(10)))
//!     .build()?;
//! let id = saving.when(|e: &io::Error| e.kind() == io::ErrorKind::TimedOut).run(|| save()).await?;
//! # assert_eq!(id, 7);
//! # Ok(()) }
//! ```
//!
//! A [`Retry`] holds the limits and the pauses, which configuration can change. What depends on the
//! error's type is given with each call: a predicate, a [`Policy`], or how to read a [`Pushback`].

mod backoff;
mod budget;
mod call;
mod circuit;
mod event;
mod layer;
mod policy;
mod pushback;
mod schedule;
mod session;
mod settings;
mod stateful;

use std::{fmt, sync::Arc};

pub(crate) use self::schedule::{Hints, Limits, Schedule};
pub use self::{
    backoff::Backoff,
    budget::Budget,
    call::{Exhausted, Retrying},
    circuit::Circuit,
    event::{Event, GiveUp},
    layer::{RetryLayer, RetryService},
    policy::{Attempt, Classifier, Policy},
    pushback::Pushback,
    settings::RetryBuilder,
    stateful::{KeySpent, Stateful, StatefulError},
};
use self::{event::Listeners, settings::Settings};
use crate::config::Live;

/// How often to try an operation, and how long to pause in between. Clones share its budget.
///
/// No retry begins after the [`Context`](crate::context::Context)'s deadline, and there is no pause
/// for one that could not begin. A running attempt is never interrupted; dropping the future stops it all.
#[derive(Clone, Debug)]
pub struct Retry(Arc<Definition>);

#[derive(Debug)]
struct Definition {
    name: Arc<str>,
    settings: Live<Settings>,
    listeners: Listeners,
}

impl Retry {
    /// Starts from three attempts, with pauses that double from 100 ms and have jitter. `name`
    /// appears in logs and configuration keys.
    pub fn builder(name: impl AsRef<str>) -> RetryBuilder {
        RetryBuilder::new(name.as_ref())
    }

    pub(crate) fn new(name: Arc<str>, settings: Live<Settings>, listeners: Listeners) -> Self {
        Self(Arc::new(Definition { name, settings, listeners }))
    }

    /// Runs `operation` until it succeeds, whatever its errors. Returns the last if it never does.
    pub async fn run<T, E: fmt::Debug, F: Future<Output = Result<T, E>>>(
        &self,
        operation: impl FnMut() -> F,
    ) -> Result<T, E> {
        Retrying::new(self).run(operation).await
    }

    /// Like [`run`](Self::run), but `recover` gets the last error and why it was the last.
    pub async fn run_or<
        T,
        E: fmt::Debug,
        F: Future<Output = Result<T, E>>,
        R: Future<Output = Result<T, E>>,
    >(
        &self,
        operation: impl FnMut() -> F,
        recover: impl FnOnce(Exhausted<E>) -> R,
    ) -> Result<T, E> {
        Retrying::new(self).run_or(operation, recover).await
    }

    /// Like [`run`](Self::run), but pauses by blocking the thread. It needs no runtime.
    pub fn run_blocking<T, E: fmt::Debug>(
        &self,
        operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        Retrying::new(self).run_blocking(operation)
    }

    /// Like [`run_or`](Self::run_or), but pauses by blocking the thread.
    pub fn run_blocking_or<T, E: fmt::Debug>(
        &self,
        operation: impl FnMut() -> Result<T, E>,
        recover: impl FnOnce(Exhausted<E>) -> Result<T, E>,
    ) -> Result<T, E> {
        Retrying::new(self).run_blocking_or(operation, recover)
    }

    /// For one call, retries only the errors for which `retryable` is true.
    pub fn when<'a, E>(
        &'a self,
        retryable: impl Fn(&E) -> bool + Send + Sync + 'a,
    ) -> Retrying<'a, E> {
        Retrying::new(self).when(retryable)
    }

    /// For one call, lets `policy` decide. It replaces the default of three attempts; limits that
    /// were set, in code or configuration, still hold.
    pub fn policy<E>(&self, policy: Policy<E>) -> Retrying<'_, E> {
        Retrying::new(self).policy(policy)
    }

    /// For one call, obeys the server's [`Pushback`], which `read` finds in an error.
    pub fn pushback<E>(&self, read: fn(&E) -> Option<Pushback>) -> Retrying<'_, E> {
        Retrying::new(self).pushback(read)
    }
}
