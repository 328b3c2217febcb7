//! What a store must do to hold locks.

use std::{fmt, sync::Arc, time::Duration};

/// A store of locks. Give it to [`Locks::new`](super::Locks::new).
///
/// A backend only makes single requests. Waiting, retries, renewal, the loss signal and clean-up
/// after a cancelled caller are done for it.
pub trait Backend: Send + Sync + 'static {
    /// Its state for one acquisition.
    type Claim: Claim;

    /// Prepares one acquisition, without any I/O.
    fn claim(&self, terms: Terms) -> Self::Claim;
}

/// One acquisition, from its first attempt to its release.
///
/// A call that takes too long is dropped, so any of them may have taken effect unseen, and each
/// must be safe to repeat. [`Terms::owner`] tells this claim's entries in the store from a rival's.
pub trait Claim: Send + 'static {
    /// Takes the lock and starts its lease, or returns `None` if a rival has it.
    fn attempt(&mut self) -> impl Future<Output = Result<Option<Grant>, BackendError>> + Send;

    /// After a refused attempt, waits until another is worth making.
    fn wait(&mut self) -> impl Future<Output = Result<(), BackendError>> + Send;

    /// Starts the lease again. Returns false, and changes nothing, if this claim no longer holds
    /// the lock.
    fn renew(&mut self) -> impl Future<Output = Result<bool, BackendError>> + Send;

    /// Removes whatever this claim left in the store, and returns whether it held the lock.
    ///
    /// It ends every claim, granted or not. After a transient error it is repeated for up to one
    /// lease.
    fn release(&mut self) -> impl Future<Output = Result<bool, BackendError>> + Send;
}

/// What a claim asks for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// The lock's name, which may be any text.
    pub name: Arc<str>,
    /// A UUID that no other claim has.
    pub owner: String,
    /// How long the store should keep the lock for a holder that has gone silent.
    pub lease: Duration,
    /// Whether the holder can see its token. If not, the store need not keep a counter.
    pub fenced: bool,
}

/// A successful attempt.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub(crate) token: FencingToken,
    pub(crate) lease: Duration,
}

impl Grant {
    /// `token` must be greater than that of every earlier grant of this lock. `lease` is how long
    /// the store is sure to keep rivals out, from when the attempt or a renewal began.
    pub fn new(token: u64, lease: Duration) -> Self {
        Self { token: FencingToken(token), lease }
    }
}

/// A number that is greater for each holder of a lock than for all before it.
///
/// A holder that was paused cannot know that its lease ran out. So send the token with each write,
/// and have the protected resource refuse one that is lower than the highest it has seen.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(transparent)]
pub struct FencingToken(u64);

impl FencingToken {
    /// The number.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why a backend could not be reached or used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct BackendError {
    message: Arc<str>,
    transient: bool,
}

impl BackendError {
    /// A failure that may pass, such as a broken connection. A caller that waits for the lock
    /// waits through it.
    pub fn transient(cause: impl fmt::Display) -> Self {
        Self { message: cause.to_string().into(), transient: true }
    }

    /// A failure that trying again will not fix, such as a wrong password.
    pub fn permanent(cause: impl fmt::Display) -> Self {
        Self { message: cause.to_string().into(), transient: false }
    }

    /// Whether trying again may help.
    pub fn is_transient(&self) -> bool {
        self.transient
    }
}
