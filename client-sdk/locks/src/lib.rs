//! Locks and leader election across processes, in Redis, ZooKeeper, memory or a [`Backend`] of
//! your own. Applications reach this crate as `muster_sdk::locks`.
//!
//! ```
//! use std::time::Duration;
//!
//! use muster_locks::{LockError, Locks};
//!
//! # async fn save(_: muster_locks::FencingToken) {}
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), LockError> {
//! let locks = Locks::in_memory(); // or Locks::redis(url).await?, Locks::zookeeper(hosts).await?
//! let lock = locks.acquire("cart:7", Duration::from_secs(2)).await?;
//! assert!(matches!(locks.try_acquire("cart:7").await, Err(LockError::Held { .. })));
//! lock.while_held(save(lock.token())).await?; // drops the work if the lock is lost
//! lock.release().await?; // optional: a dropped lock is released in the background
//! # Ok(())
//! # }
//! ```
//!
//! A lock belongs to its [`Lock`] value, and not to a task or thread, so it is not reentrant.

mod backend;
mod by_name;
mod call_name;
mod election;
mod error;
mod lock;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod request;
mod sorted_sets;
mod tenure;
mod term;
mod ticket;
mod unstoppable;
mod validity;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub use backend::{Backend, BackendError, Claim, FencingToken, Grant, Terms};
pub use call_name::{argument_json, call_name};
pub use election::Candidate;
pub use error::{LockError, Loss};
use futures_util::{FutureExt, future::BoxFuture};
pub use lock::Lock;
pub use request::LockRequest;
use tenure::Tenure;
use ticket::Departures;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

/// A cheap handle on the locks of one backend.
#[derive(Clone)]
pub struct Locks {
    /// Makes a claim on the backend, and returns its [beginning](Tenure::begin).
    start: Arc<dyn Fn(Tenure) -> BoxFuture<'static, ()> + Send + Sync>,
    tenures: TaskTracker,
    departures: Departures,
}

impl Locks {
    /// Long enough to ride out a slow renewal, and short enough that a crashed holder is soon
    /// replaced.
    pub const DEFAULT_LEASE: Duration = Duration::from_secs(10);

    /// Locks in a backend of your own.
    pub fn new(backend: impl Backend) -> Self {
        let tenures = TaskTracker::new();
        // A closed tracker still spawns. Closing lets `idle` return whenever it is empty.
        tenures.close();
        let tracker = tenures.clone();
        // Counting on from one random number spares each claim a system call.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let low = AtomicU64::new(low);
        let start = move |tenure: Tenure| {
            let owner = Uuid::from_u64_pair(high, low.fetch_add(1, Relaxed));
            let claim = backend.claim(tenure.terms(owner.into()));
            tracker.track_future(tenure.begin(claim, tracker.clone())).boxed()
        };
        Self { start: Arc::new(start), tenures, departures: Departures::default() }
    }

    /// Locks that only this handle and its clones share. They work on a paused clock.
    pub fn in_memory() -> Self {
        Self::new(memory::Memory::default())
    }

    /// Begins a request for the lock called `name`, which is any text of up to 4,096 bytes.
    pub fn lock(&self, name: impl AsRef<str>) -> LockRequest {
        LockRequest::new(self.clone(), name.as_ref().into())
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
        self.tenures.wait().await;
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks").field("active", &self.tenures.len()).finish_non_exhaustive()
    }
}
