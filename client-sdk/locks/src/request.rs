use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use crate::{Lock, LockError, Locks, tenure::Tenure, ticket::Ticket, unstoppable::Unstoppable};

/// Far above any real key, and far below what would break a ZooKeeper connection.
pub(crate) const LONGEST_NAME: usize = 4096;
const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_hours(30 * 24);

/// A request for one lock, from [`Locks::lock`].
///
/// By default it does not wait, and its lease of 10 s is renewed for as long as the lock is held.
#[derive(Clone, Debug)]
#[must_use]
pub struct LockRequest {
    locks: Locks,
    wish: Wish,
}

#[derive(Clone, Debug)]
pub(crate) struct Wish {
    pub(crate) name: Arc<str>,
    pub(crate) lease: Duration,
    pub(crate) renewed: bool,
    pub(crate) wait: Duration,
    pub(crate) fenced: bool,
}

impl LockRequest {
    pub(crate) fn new(locks: Locks, name: Arc<str>) -> Self {
        let (lease, wait) = (Locks::DEFAULT_LEASE, Duration::ZERO);
        Self { locks, wish: Wish { name, lease, renewed: true, wait, fenced: true } }
    }

    /// How long the lock outlives a holder that has crashed or been cut off: from 100 ms to 30
    /// days. The lease is renewed each time that a third of it has passed.
    pub fn lease(mut self, lease: Duration) -> Self {
        (self.wish.lease, self.wish.renewed) = (lease, true);
        self
    }

    /// Holds the lock for no longer than `lease`. The loss is signalled [`Lock::grace`] before.
    pub fn fixed_lease(mut self, lease: Duration) -> Self {
        (self.wish.lease, self.wish.renewed) = (lease, false);
        self
    }

    /// Waits up to `wait` for a rival to let go, or for a backend that is down to return.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wish.wait = wait;
        self
    }

    /// Waits without a limit.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// Takes the lock.
    ///
    /// The future may be dropped at any point: a grant that is already on its way is released.
    pub async fn acquire(self) -> Result<Lock, LockError> {
        self.check()?;
        let Self { locks, wish } = self;
        locks.departures.settled(&wish.name).await;
        let (ticket, caller) = Ticket::new(wish.name.clone(), locks.departures.clone());
        Unstoppable::new((locks.start)(Tenure { wish, caller })).await;
        Lock::granted(ticket).await
    }

    /// Takes the lock, runs `work` and releases the lock. This is what `#[lock]` does.
    ///
    /// If the lock is lost first, `work` is dropped. Once it has finished, its output is returned
    /// even if the release fails, which is logged. It sees no fencing token, so in Redis this leaves
    /// no counter behind.
    pub async fn run<T>(mut self, work: impl IntoFuture<Output = T>) -> Result<T, LockError> {
        self.wish.fenced = false;
        self.acquire().await?.finish(work.into_future()).await
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        let Wish { name, lease, .. } = &self.wish;
        if name.len() > LONGEST_NAME {
            return Err(LockError::NameTooLong(name.len()));
        }
        if !LEASES.contains(lease) {
            return Err(LockError::InvalidLease(*lease));
        }
        Ok(())
    }
}
