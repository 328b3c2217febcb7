//! Bulkheads: cap the calls in flight, so that one slow dependency cannot take everything.
//!
//! ```
//! use muster_sdk::bulkhead::Bulkhead;
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let reports = Bulkhead::builder("reports").max_concurrent(1).build()?;
//! let running = reports.try_acquire()?;
//! assert!(reports.call(async { "second" }).await.is_err());
//! drop(running);
//! assert_eq!(reports.call(async { "third" }).await?, "third");
//! # Ok(()) }
//! ```

mod layer;
mod pool;
mod settings;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::settings::Settings;
pub use self::{
    layer::{BulkheadLayer, BulkheadService},
    pool::BlockingPool,
    settings::BulkheadBuilder,
};
use crate::{config::Live, context::Context, policies::apply_live, status::answerable};

/// A limit on calls in flight, with an optional first-come, first-served queue. Clones share it.
#[derive(Clone, Debug)]
pub struct Bulkhead(Arc<Slots>);

#[derive(Debug)]
struct Slots {
    name: Arc<str>,
    settings: Live<Settings>,
    free: Semaphore,
    /// The limit that `free` and `surplus` stand for.
    limit: Mutex<u32>,
    /// Slots in use above a lowered limit. They are not reused.
    surplus: AtomicU32,
    queued: AtomicU32,
    is_for_streams: bool,
    /// The slots of a client's streams, which stay open for long and would crowd its other calls out.
    streams: OnceLock<Bulkhead>,
}

/// The bulkhead had no room for the call, which was not made.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "bulkhead `{name}` is full (limit {limit}{}){}",
    if *.is_for_streams { " streams" } else { "" },
    if *.waited { " and no call ended in time" } else { "" }
)]
pub struct BulkheadFull {
    name: Arc<str>,
    limit: u32,
    is_for_streams: bool,
    waited: bool,
}

answerable!(BulkheadFull => Unavailable);

impl BulkheadFull {
    /// The bulkhead's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// One slot of a bulkhead, held until dropped.
#[derive(Debug)]
#[must_use = "the slot is freed when the permit is dropped"]
pub struct Permit(Arc<Slots>);

impl Drop for Permit {
    fn drop(&mut self) {
        if self.0.surplus.fetch_update(Relaxed, Relaxed, |surplus| surplus.checked_sub(1)).is_err()
        {
            self.0.free.add_permits(1);
        }
    }
}

impl Bulkhead {
    /// Starts from 1,024 calls at once and no queue. `name` appears in errors and configuration keys.
    pub fn builder(name: impl AsRef<str>) -> BulkheadBuilder {
        BulkheadBuilder::new(name.as_ref())
    }

    pub(crate) fn new(name: Arc<str>, settings: Live<Settings>) -> Self {
        Self::with_slots(name, settings, false)
    }

    pub(crate) fn for_streams(&self) -> &Self {
        let Slots { name, settings, streams, .. } = &*self.0;
        streams.get_or_init(|| Self::with_slots(name.clone(), settings.clone(), true))
    }

    fn with_slots(name: Arc<str>, settings: Live<Settings>, is_for_streams: bool) -> Self {
        let slots = Arc::new(Slots {
            name,
            settings,
            free: Semaphore::new(0),
            limit: Mutex::new(0),
            surplus: AtomicU32::new(0),
            queued: AtomicU32::new(0),
            is_for_streams,
            streams: OnceLock::new(),
        });
        apply_live(&slots.settings, &slots, Slots::resize);
        Self(slots)
    }

    /// Takes a slot if one is free now.
    pub fn try_acquire(&self) -> Result<Permit, BulkheadFull> {
        self.0.free.try_acquire().map(|slot| self.permit(slot)).map_err(|_| self.full(false))
    }

    /// Takes a slot, waiting in the queue if it has room: up to `max_wait`, or the
    /// [`Context`]'s deadline if that is sooner. Dropping the future leaves the queue.
    pub async fn acquire(&self) -> Result<Permit, BulkheadFull> {
        let full = match self.try_acquire() {
            Ok(permit) => return Ok(permit),
            Err(full) => full,
        };
        let settings = *self.0.settings.get();
        let _entry = QueueEntry::take(&self.0.queued, settings.queue).ok_or(full)?;
        let wait = Context::current().cap(settings.max_wait);
        match tokio::time::timeout(wait, self.0.free.acquire()).await {
            Ok(Ok(slot)) => Ok(self.permit(slot)),
            _ => Err(self.full(true)),
        }
    }

    /// Runs `call` in a slot.
    pub async fn call<F: Future>(&self, call: F) -> Result<F::Output, BulkheadFull> {
        let _permit = self.acquire().await?;
        Ok(call.await)
    }

    /// The present limit.
    pub fn max_concurrent(&self) -> u32 {
        *self.0.limit.lock()
    }

    /// The slots in use.
    pub fn in_flight(&self) -> u32 {
        let slots = self.max_concurrent() + self.0.surplus.load(Relaxed);
        slots.saturating_sub(self.0.free.available_permits() as u32)
    }

    /// The calls that wait for a slot.
    pub fn queued(&self) -> u32 {
        self.0.queued.load(Relaxed)
    }

    fn permit(&self, slot: SemaphorePermit<'_>) -> Permit {
        slot.forget();
        Permit(self.0.clone())
    }

    fn full(&self, waited: bool) -> BulkheadFull {
        BulkheadFull {
            name: self.0.name.clone(),
            limit: self.max_concurrent(),
            is_for_streams: self.0.is_for_streams,
            waited,
        }
    }
}

impl Slots {
    fn resize(&self) {
        let mut limit = self.limit.lock();
        let Settings { max_concurrent, max_streams, .. } = *self.settings.get();
        let wanted = max_streams.filter(|_| self.is_for_streams).unwrap_or(max_concurrent);
        if wanted >= *limit {
            let more = wanted - *limit;
            let surplus =
                self.surplus.update(Relaxed, Relaxed, |surplus| surplus.saturating_sub(more));
            self.free.add_permits(more.saturating_sub(surplus) as usize);
        } else {
            let fewer = *limit - wanted;
            let idle = self.free.forget_permits(fewer as usize) as u32;
            self.surplus.fetch_add(fewer - idle, Relaxed);
        }
        *limit = wanted;
    }
}

/// One waiting call, which is counted until this is dropped.
struct QueueEntry<'a>(&'a AtomicU32);

impl<'a> QueueEntry<'a> {
    fn take(queued: &'a AtomicU32, room: u32) -> Option<Self> {
        queued.fetch_update(Relaxed, Relaxed, |n| (n < room).then_some(n + 1)).ok()?;
        Some(Self(queued))
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
