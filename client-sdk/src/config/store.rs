//! The current values and their bindings. Synchronous: an update is tried on every binding, then applied to all or none.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    time::SystemTime,
};

use arc_swap::ArcSwap;
use muster_properties::{Environment, Reader, Reading};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::{BoxError, Change, Changes, ConfigError, Snapshot, live::Cell};

pub(super) struct Store {
    /// Replaced only while `state` is locked.
    environment: ArcSwap<Environment>,
    state: Mutex<State>,
    changes: broadcast::Sender<Arc<Change>>,
}

#[derive(Default)]
struct State {
    /// What was last applied from each source, lowest source first.
    sources: Vec<Snapshot>,
    bindings: Vec<Weak<dyn Binding>>,
    /// Bindings that no [`Live`](super::Live) holds.
    kept: Vec<Arc<dyn Binding>>,
}

impl Store {
    pub(super) fn new(sources: Vec<Snapshot>) -> Self {
        Self {
            environment: ArcSwap::from_pointee(stack(&sources)),
            state: Mutex::new(State { sources, ..State::default() }),
            changes: broadcast::Sender::new(Changes::BACKLOG),
        }
    }

    pub(super) fn environment(&self) -> Arc<Environment> {
        self.environment.load_full()
    }

    pub(super) fn changes(&self) -> Changes {
        Changes(self.changes.subscribe())
    }

    /// Makes a value now and at each update. If it cannot be made now, `recover` gives the first value or the error.
    pub(super) fn bind<T: Send + Sync + 'static, E>(
        &self,
        make: Make<T>,
        recover: impl FnOnce(ConfigError) -> Result<T, E>,
    ) -> Result<Arc<Cell<T>>, E> {
        let mut state = self.state.lock();
        let (made, inputs) = attempt(&make, &self.environment());
        if made.is_err() {
            state.restore_caches(|earlier| attempt(&make, earlier).0.is_ok());
        }
        let cell = Cell::new(
            made.or_else(recover)?,
            Some(Derivation { make, inputs: Mutex::new(inputs) }),
        );
        if state.bindings.len() == state.bindings.capacity() {
            state.bindings.retain(|binding| binding.strong_count() > 0);
        }
        state.bindings.push(Arc::downgrade(&cell) as _);
        Ok(cell)
    }

    /// Reads once from the current values.
    pub(super) fn read<T, E>(&self, read: impl Fn(&Environment) -> Result<T, E>) -> Result<T, E> {
        read(&self.environment())
            .inspect_err(|_| self.state.lock().restore_caches(|earlier| read(earlier).is_ok()))
    }

    /// Keeps a binding alive for as long as the store.
    pub(super) fn keep<T: Send + Sync + 'static>(&self, cell: Arc<Cell<T>>) {
        self.state.lock().kept.push(cell);
    }

    /// Replaces the layers of the source at `rank`, unless a binding rejects the result.
    pub(super) fn apply(
        &self,
        rank: usize,
        name: &str,
        snapshot: Snapshot,
    ) -> Result<Arc<Change>, ConfigError> {
        let mut state = self.state.lock();
        let mut sources = state.sources.clone();
        let version = snapshot.version.clone();
        sources[rank] = snapshot;
        let environment = stack(&sources);
        let bindings = state.bindings.iter().filter_map(Weak::upgrade);
        let commits: Vec<_> = bindings
            .filter_map(|binding| binding.prepare(&environment).transpose())
            .collect::<Result<_, _>>()?;

        let keys = environment.changed_keys(&self.environment());
        let change =
            Arc::new(Change { keys, time: SystemTime::now(), source: name.to_owned(), version });
        state.sources = sources;
        self.environment.store(Arc::new(environment));
        let announcements: Vec<_> = commits.into_iter().map(|commit| commit()).collect();
        if !change.keys.is_empty() {
            _ = self.changes.send(change.clone());
        }
        // Hooks, and the destructors of old values, are free to bind more.
        drop(state);
        announcements.into_iter().for_each(|announce| announce(&change));
        Ok(change)
    }
}

impl State {
    /// After something failed to bind, puts back each cache whose displaced values would have done.
    fn restore_caches(&self, binds: impl Fn(&Environment) -> bool) {
        for (rank, source) in self.sources.iter().enumerate() {
            let Some(displaced) = &source.displaced else { continue };
            let mut earlier = self.sources.clone();
            earlier[rank].layers = displaced.layers();
            if binds(&stack(&earlier)) {
                displaced.restore();
            }
        }
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

fn stack(sources: &[Snapshot]) -> Environment {
    Environment::new(sources.iter().rev().flat_map(|source| &source.layers).cloned())
}

pub(super) type Make<T> = Box<dyn Fn(&Reader<'_>) -> Result<T, BoxError> + Send + Sync>;

/// The function that makes a live value, and what it read the last time.
pub(super) struct Derivation<T> {
    make: Make<T>,
    inputs: Mutex<Inputs>,
}

#[derive(PartialEq)]
struct Inputs {
    reading: Reading,
    /// False while a value runs on its fallback. An update that leaves its invalid keys unchanged is then not rejected.
    valid: bool,
}

fn attempt<T>(make: &Make<T>, environment: &Environment) -> (Result<T, ConfigError>, Inputs) {
    let reader = environment.reader();
    let made = catch_unwind(AssertUnwindSafe(|| make(&reader)))
        .unwrap_or_else(|_| Err("a check panicked".into()));
    let inputs = Inputs { reading: reader.reading(), valid: made.is_ok() };
    (made.map_err(|error| ConfigError::invalid(&*error)), inputs)
}

/// Puts a prepared value in place.
type Commit = Box<dyn FnOnce() -> Announce>;
/// Tells those who follow a value that it has changed.
type Announce = Box<dyn FnOnce(&Arc<Change>)>;

trait Binding: Send + Sync {
    /// Makes the value for `environment` without showing it to anyone. Gives `None` if it would be the same.
    fn prepare(self: Arc<Self>, environment: &Environment) -> Result<Option<Commit>, ConfigError>;
}

impl<T: Send + Sync + 'static> Binding for Cell<T> {
    fn prepare(self: Arc<Self>, environment: &Environment) -> Result<Option<Commit>, ConfigError> {
        let Some(derivation) = &self.derivation else { return Ok(None) };
        let (made, inputs) = attempt(&derivation.make, environment);
        if inputs == *derivation.inputs.lock() {
            return Ok(None);
        }
        let value = made?;
        Ok(Some(Box::new(move || {
            if let Some(derivation) = &self.derivation {
                *derivation.inputs.lock() = inputs;
            }
            let replaced = self.replace(value);
            Box::new(move |change| {
                self.announce(change);
                drop(replaced);
            })
        })))
    }
}
