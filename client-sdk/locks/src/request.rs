//! Asking for a lock: `Locks` stands for a backend, and `LockRequest` describes one request and starts its acquisition.

use std::{
    fmt,
    ops::RangeInclusive,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::runtime;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::{
    Backend, Lock, LockError,
    acquisition::{Acquisition, Options},
    error::MAX_NAME_BYTES,
    handle::{Handle, PendingReleases},
    memory::Memory,
};

const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_hours(30 * 24);

/// A cheap handle on the locks of one backend.
#[derive(Clone)]
pub struct Locks {
    /// Makes a claim on the backend, and returns the future of [`Acquisition::begin`].
    start: Arc<dyn Fn(Acquisition) -> BoxFuture<'static, ()> + Send + Sync>,
    tasks: TaskTracker,
    releases: PendingReleases,
}

impl Locks {
    /// Long enough to survive a slow renewal, and short enough that a crashed holder is soon
    /// replaced.
    pub const DEFAULT_LEASE: Duration = Duration::from_secs(10);

    /// Locks in a backend of your own.
    pub fn new(backend: impl Backend) -> Self {
        let tasks = TaskTracker::new();
        // A closed tracker still spawns. Closing lets `idle` return whenever it is empty.
        tasks.close();
        let tracker = tasks.clone();
        // Counting on from one random number spares each claim a system call.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let low = AtomicU64::new(low);
        let start = move |acquisition: Acquisition| {
            let owner = Uuid::from_u64_pair(high, low.fetch_add(1, Relaxed));
            let claim = backend.claim(acquisition.terms(owner.into()));
            tracker.track_future(acquisition.begin(claim, tracker.clone())).boxed()
        };
        Self { start: Arc::new(start), tasks, releases: PendingReleases::default() }
    }

    /// Locks that only this handle and its clones share. They work on a paused clock.
    pub fn in_memory() -> Self {
        Self::new(Memory::default())
    }

    /// Begins a request for the lock called `name`, which is any text of up to 4,096 bytes.
    pub fn lock(&self, name: impl AsRef<str>) -> LockRequest {
        let (name, lease, wait) = (name.as_ref().into(), Self::DEFAULT_LEASE, Duration::ZERO);
        let options = Options { name, lease, renewed: true, wait, fenced: true };
        LockRequest { locks: self.clone(), options }
    }

    /// Takes the lock, or fails with [`LockError::Held`] once it has waited for `wait`.
    pub async fn acquire(&self, name: impl AsRef<str>, wait: Duration) -> Result<Lock, LockError> {
        self.lock(name).wait(wait).acquire().await
    }

    /// Takes the lock if it is free, or fails with [`LockError::Held`].
    pub async fn try_acquire(&self, name: impl AsRef<str>) -> Result<Lock, LockError> {
        self.lock(name).acquire().await
    }

    /// Waits until no lock is held, awaited or being released through this handle or its clones.
    ///
    /// A process that exits sooner leaves its locks to expire.
    pub async fn idle(&self) {
        self.tasks.wait().await;
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks").field("active", &self.tasks.len()).finish_non_exhaustive()
    }
}

/// A request for one lock, from [`Locks::lock`].
///
/// By default it does not wait, and its lease of 10 s is renewed for as long as the lock is held.
#[derive(Clone, Debug)]
#[must_use]
pub struct LockRequest {
    locks: Locks,
    options: Options,
}

impl LockRequest {
    /// How long the lock outlives a holder that has crashed or been cut off: from 100 ms to 30
    /// days. The lease is renewed each time that a third of it has passed.
    pub fn lease(mut self, lease: Duration) -> Self {
        (self.options.lease, self.options.renewed) = (lease, true);
        self
    }

    /// Holds the lock for no longer than `lease`. The loss is signalled [`Lock::grace`] before.
    pub fn fixed_lease(mut self, lease: Duration) -> Self {
        (self.options.lease, self.options.renewed) = (lease, false);
        self
    }

    /// Waits up to `wait` for a rival to let go, or for a backend that is down to return.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = wait;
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
        let Self { locks, options } = self;
        locks.releases.settled(&options.name).await;
        let (mut handle, caller) = Handle::new(options.name.clone(), locks.releases.clone());
        let rest = Some((locks.start)(Acquisition { options, caller }));
        SpawnOnDrop { rest, runtime: runtime::Handle::current() }.await;
        Ok(Lock { lease: handle.granted().await?, handle })
    }

    /// Takes the lock, runs `work` and releases the lock. This is what `#[lock]` does.
    ///
    /// If the lock is lost first, `work` is dropped. Once it has finished, its output is returned
    /// even if the release fails, which is logged. It sees no fencing token, so in Redis this leaves
    /// no counter behind.
    pub async fn run<T>(mut self, work: impl IntoFuture<Output = T>) -> Result<T, LockError> {
        self.options.fenced = false;
        self.acquire().await?.finish(work.into_future()).await
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        let Options { name, lease, .. } = &self.options;
        if name.len() > MAX_NAME_BYTES {
            return Err(LockError::NameTooLong(name.len()));
        }
        if !LEASES.contains(lease) {
            return Err(LockError::InvalidLease(*lease));
        }
        Ok(())
    }
}

/// Work that must run to its end. It runs in the task that awaits it, and is spawned only if that task drops it.
struct SpawnOnDrop {
    rest: Option<BoxFuture<'static, ()>>,
    runtime: runtime::Handle,
}

impl Future for SpawnOnDrop {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        // Taken out meanwhile, so that work that panics is not resumed.
        let Some(mut work) = self.rest.take() else { return Poll::Ready(()) };
        let progress = work.poll_unpin(context);
        self.rest = progress.is_pending().then_some(work);
        progress
    }
}

impl Drop for SpawnOnDrop {
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take() {
            self.runtime.spawn(rest);
        }
    }
}
