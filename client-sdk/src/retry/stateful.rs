//! Retries that span calls, for work that something else brings back: a redelivered message.

use std::{collections::HashMap, fmt, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    GiveUp, Hints, Policy, Retry,
    session::{Session, attempt, pause},
};
use crate::{
    boilerplate::{partial_debug, setters},
    context::Context,
    status::{answerable, answerable_by_variant},
};

/// Remembers failures by key, and makes one attempt each time that a key comes back.
///
/// Each error is returned, after the pause, so that the caller can roll back. Once the policy says
/// stop, the key's next call makes no attempt and returns [`StatefulError::Exhausted`]: the moment
/// to recover. That, or a success, forgets the key. Clones share the keys.
///
/// ```
/// use muster_sdk::retry::{Backoff, Retry, StatefulError};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let consuming = Retry::builder("consuming").attempts(2).backoff(Backoff::none()).build()?.stateful();
/// let deliver = || consuming.run("message-7", || async { "x".parse::<u32>() });
/// assert!(matches!(deliver().await, Err(StatefulError::Failed(_)))); // roll back
/// assert!(matches!(deliver().await, Err(StatefulError::Failed(_))));
/// assert!(matches!(deliver().await, Err(StatefulError::Exhausted(_)))); // send to dead letters
/// # Ok(()) }
/// ```
pub struct Stateful<K, E> {
    retry: Retry,
    policy: Option<Policy<E>>,
    in_place: fn(&E) -> bool,
    capacity: usize,
    keys: Arc<Mutex<Keys<K, E>>>,
}

struct Keys<K, E> {
    /// With the value of `uses` when each was last used.
    histories: HashMap<K, (u64, SharedHistory<E>)>,
    uses: u64,
}

/// Shared while in use, so that calls of one key that overlap, or are dropped, lose no count.
type SharedHistory<E> = Arc<Mutex<History<E>>>;

struct History<E> {
    session: Session<E>,
    spent: Option<KeySpent>,
}

/// Why a call to [`Stateful::run`] gave no value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StatefulError<E> {
    /// This call's attempt failed. Bring the key back.
    #[error("{0}")]
    Failed(#[source] E),
    /// The key has no attempt left, and is now forgotten. Recover.
    #[error(transparent)]
    Exhausted(KeySpent),
}

/// How a key's attempts ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("gave up after attempt {attempts}: {reason}")]
#[non_exhaustive]
pub struct KeySpent {
    /// The attempts made, over all calls.
    pub attempts: u32,
    /// Why there were no more.
    pub reason: GiveUp,
}

answerable!(KeySpent => FailedPrecondition);

answerable_by_variant!(StatefulError: Failed, Exhausted);

/// What to do after an attempt: pause, then return this if there is one, or else try again.
type Step<T, E> = (Duration, Option<Result<T, StatefulError<E>>>);

impl Retry {
    /// A store of failures by key, which uses this retry's limits, pauses and listeners.
    pub fn stateful<K, E>(&self) -> Stateful<K, E> {
        let keys = Arc::new(Mutex::new(Keys { histories: HashMap::new(), uses: 0 }));
        Stateful { retry: self.clone(), policy: None, in_place: |_| false, capacity: 4096, keys }
    }
}

impl<K: Hash + Eq + Clone, E: fmt::Debug> Stateful<K, E> {
    setters! {
        /// See [`Retry::policy`]. Each key gets its own copy.
        #[must_use]
        pub fn policy(policy: Policy<E>) { policy = Some(policy) }

        /// Errors for which this is true need no rollback, and are retried within the call. Default: none.
        #[must_use]
        pub fn in_place(needs_no_rollback: fn(&E) -> bool) { in_place = needs_no_rollback }

        /// The most keys remembered. Past it, the quarter that was used longest ago is forgotten.
        /// Default: 4,096.
        #[must_use]
        pub fn capacity(keys: usize) { capacity = keys }
    }

    /// Makes the key's next attempt, if it has one left.
    pub async fn run<T, F: Future<Output = Result<T, E>>>(
        &self,
        key: K,
        mut operation: impl FnMut() -> F,
    ) -> Result<T, StatefulError<E>> {
        let history = self.open(&key)?;
        loop {
            let context = history.lock().session.context();
            let result = attempt(context, &mut operation).await;
            let (delay, result) = self.settle(&key, &history, result);
            pause(delay).await;
            if let Some(result) = result {
                return result;
            }
        }
    }

    /// Like [`run`](Self::run), but pauses by blocking the thread.
    pub fn run_blocking<T>(
        &self,
        key: K,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, StatefulError<E>> {
        let history = self.open(&key)?;
        loop {
            let context = history.lock().session.context();
            let (delay, result) = self.settle(&key, &history, context.in_scope(&mut operation));
            std::thread::sleep(delay);
            if let Some(result) = result {
                return result;
            }
        }
    }

    /// Gives the key a fresh start.
    pub fn forget(&self, key: &K) {
        self.keys.lock().histories.remove(key);
    }

    fn open(&self, key: &K) -> Result<SharedHistory<E>, StatefulError<E>> {
        let known = self.keys.lock().histories.get(key).map(|(_, history)| history.clone());
        let history = known.unwrap_or_else(|| {
            let session = Session::begin(&self.retry, self.policy.clone());
            Arc::new(Mutex::new(History { session, spent: None }))
        });
        let spent = history.lock().spent;
        spent.map_or(Ok(history), |spent| Err(self.exhaust(key, spent)))
    }

    fn settle<T>(&self, key: &K, history: &SharedHistory<E>, result: Result<T, E>) -> Step<T, E> {
        let error = match result {
            Ok(value) => {
                self.forget(key);
                history.lock().session.succeeded();
                return (Duration::ZERO, Some(Ok(value)));
            }
            Err(error) => error,
        };
        let history = self.remember(key, history);
        let History { session, spent } = &mut *history.lock();
        // The deadline belongs to this delivery, so it costs the key no attempts.
        let next = session.failed(&error, Hints::NONE);
        *spent =
            spent.or(next.err().map(|reason| KeySpent { attempts: session.failures(), reason }));
        let delay = next.unwrap_or_default();
        let context = Context::current();
        let in_time = context.remaining().is_none_or(|remaining| delay < remaining);
        match ((self.in_place)(&error), *spent) {
            (true, None) if in_time => (delay, None),
            (true, Some(spent)) => (Duration::ZERO, Some(Err(self.exhaust(key, spent)))),
            _ => (context.cap(delay), Some(Err(StatefulError::Failed(error)))),
        }
    }

    /// Returns the key's history, which is another's if two first calls overlapped.
    fn remember(&self, key: &K, history: &SharedHistory<E>) -> SharedHistory<E> {
        let Keys { histories, uses } = &mut *self.keys.lock();
        if !histories.is_empty() && histories.len() >= self.capacity && !histories.contains_key(key)
        {
            let mut ages: Vec<_> = histories.values().map(|(used, _)| *used).collect();
            let cutoff = *ages.select_nth_unstable((histories.len() - 1) / 4).1;
            histories.retain(|_, (used, _)| *used > cutoff);
        }
        *uses += 1;
        let (used, history) = histories.entry(key.clone()).or_insert_with(|| (0, history.clone()));
        *used = *uses;
        history.clone()
    }

    fn exhaust(&self, key: &K, spent: KeySpent) -> StatefulError<E> {
        self.forget(key);
        StatefulError::Exhausted(spent)
    }
}

impl<K, E> Clone for Stateful<K, E> {
    fn clone(&self) -> Self {
        Self {
            retry: self.retry.clone(),
            policy: self.policy.clone(),
            keys: self.keys.clone(),
            ..*self
        }
    }
}

partial_debug!(Stateful<K, E>, retry = self.retry);
