//! A value that follows the configuration. Reading one takes no lock, so it suits a hot path.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Change, Config, store::Derivation};

/// A value that follows the configuration, and is always the last one that was valid. It is cheap to clone.
pub struct Live<T> {
    cell: Arc<Cell<T>>,
    notices: watch::Receiver<Option<Arc<Change>>>,
    /// Keeps the sources running.
    config: Option<Config>,
}

/// What the clones of a [`Live`] share with the store that updates them.
pub(super) struct Cell<T> {
    value: ArcSwap<T>,
    generation: AtomicU64,
    notices: watch::Sender<Option<Arc<Change>>>,
    hooks: Mutex<Vec<Hook<T>>>,
    pub(super) derivation: Option<Derivation<T>>,
}

type Hook<T> = Box<dyn Fn(&T) + Send + Sync>;

impl<T> Live<T> {
    /// A value that never changes. It needs no runtime.
    pub fn fixed(value: T) -> Self {
        let cell = Cell::new(value, None);
        Self { notices: cell.notices.subscribe(), cell, config: None }
    }

    pub(super) fn new(cell: Arc<Cell<T>>, config: Config) -> Self {
        Self { notices: cell.notices.subscribe(), cell, config: Some(config) }
    }

    /// The current value, which stays as it is however long it is held. This takes no lock.
    #[inline]
    pub fn get(&self) -> Arc<T> {
        self.cell.value.load_full()
    }

    /// Looks at the current value. Unlike [`get`](Self::get) it touches no shared count, so threads do not contend.
    #[inline]
    pub fn with<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.cell.value.load())
    }

    /// How often the value has changed, for callers that keep something built from it. Read this before the value.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.cell.generation.load(Ordering::Acquire)
    }

    /// Waits for a change that this handle has not seen. Several are reported as the latest. This is cancel-safe.
    pub async fn changed(&mut self) -> Arc<Change> {
        self.notices.changed().await.expect("the cell holds the sender");
        self.notices.borrow_and_update().clone().expect("only changes are sent")
    }

    /// Calls `react` with each later value, before the update counts as applied, for as long as a clone of this exists.
    ///
    /// It should be quick. It must not own a clone of this, which would then never be dropped, nor call `on_change`.
    pub fn on_change(&self, react: impl Fn(&T) + Send + Sync + 'static) {
        self.cell.hooks.lock().push(Box::new(react));
    }

    pub(super) fn into_cell(self) -> Arc<Cell<T>> {
        self.cell
    }
}

impl<T> Cell<T> {
    pub(super) fn new(value: T, derivation: Option<Derivation<T>>) -> Arc<Self> {
        Arc::new(Self {
            value: ArcSwap::from_pointee(value),
            generation: AtomicU64::new(0),
            notices: watch::Sender::new(None),
            hooks: Mutex::default(),
            derivation,
        })
    }

    /// Returns the value that it replaced.
    pub(super) fn replace(&self, value: T) -> Arc<T> {
        let replaced = self.value.swap(Arc::new(value));
        self.generation.fetch_add(1, Ordering::Release);
        replaced
    }

    pub(super) fn announce(&self, change: &Arc<Change>) {
        // The value is read under the lock, so that when two sources change at once the hooks end on the later one.
        let hooks = self.hooks.lock();
        let value = self.value.load_full();
        for hook in hooks.iter() {
            // The panic has been printed, and must not end the following of the source.
            _ = catch_unwind(AssertUnwindSafe(|| hook(&value)));
        }
        self.notices.send_replace(Some(change.clone()));
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self { cell: self.cell.clone(), notices: self.notices.clone(), config: self.config.clone() }
    }
}

impl<T> From<T> for Live<T> {
    fn from(value: T) -> Self {
        Self::fixed(value)
    }
}

impl<T: fmt::Debug> fmt::Debug for Live<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Live").field(&self.get()).finish()
    }
}
