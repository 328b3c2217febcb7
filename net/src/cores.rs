//! A runtime for each core.
//!
//! On a runtime that several threads share, the tasks of one proxied request wake each other across cores, and that can
//! cost a third of the request. So the gateway gives each connection to one of these runtimes, and pools keep the
//! connections that each has opened apart. A request then begins and ends on one thread.

use std::{
    cell::Cell,
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The runtimes of all the cores in this process.
static RUNNING: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// The highest number that a core has had.
static HIGHEST: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// On a core's thread: its number, from 1, and the runtime that started it.
    static CORE: Cell<Option<(usize, runtime::Id)>> = const { Cell::new(None) };
}

/// The number of the core that runs the caller, or 0 on any other thread.
pub(crate) fn current() -> usize {
    CORE.get().map_or(0, |(number, _)| number)
}

/// The runtime on whose behalf the caller runs.
pub(crate) fn owning_runtime() -> runtime::Id {
    CORE.get().map_or_else(|| Handle::current().id(), |(_, owner)| owner)
}

/// How many tasks are alive on the current runtime and on all cores.
pub fn alive_tasks() -> usize {
    let alive = |runtime: &Handle| runtime.metrics().num_alive_tasks();
    alive(&Handle::current()) + RUNNING.lock().iter().map(alive).sum::<usize>()
}

/// A value for each core, and one for all other threads. A process without [`Cores`] has only that one.
///
/// Cores that write to the same memory take turns at it, and each turn costs more than most functions do.
#[derive(Debug)]
pub struct PerCore<T>(Box<[Apart<T>]>);

/// Keeps a value out of its neighbours' cache lines.
#[derive(Debug)]
#[repr(align(64))]
struct Apart<T>(T);

impl<T> PerCore<T> {
    /// Cores that start later share the values of others.
    pub fn new(mut make: impl FnMut() -> T) -> Self {
        Self((0..=HIGHEST.load(Relaxed)).map(|_| Apart(make())).collect())
    }

    /// The caller's own value.
    pub fn get(&self) -> &T {
        &self.0.get(current()).unwrap_or(&self.0[0]).0
    }

    /// All the values.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|value| &value.0)
    }
}

/// Single-threaded runtimes, which end with all their tasks when this is dropped.
#[derive(Debug)]
pub struct Cores {
    runtimes: Vec<Handle>,
    _stop: DropGuard,
}

impl Cores {
    /// Starts as many as the current runtime has threads.
    pub fn start() -> io::Result<Self> {
        let (owner, stop) = (Handle::current(), CancellationToken::new());
        let mut cores = Self { runtimes: Vec::new(), _stop: stop.clone().drop_guard() };
        for number in 1..=owner.metrics().num_workers() {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            HIGHEST.fetch_max(number, Relaxed);
            cores.runtimes.push(runtime.handle().clone());
            let (owner, stop) = (owner.id(), stop.clone());
            thread::Builder::new().name(format!("core-{number}")).spawn(move || {
                CORE.set(Some((number, owner)));
                RUNNING.lock().push(runtime.handle().clone());
                runtime.block_on(stop.cancelled());
                RUNNING.lock().retain(|other| other.id() != runtime.handle().id());
            })?;
        }
        Ok(cores)
    }

    /// The runtimes, of which there is at least one.
    pub fn runtimes(&self) -> &[Handle] {
        &self.runtimes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn each_core_has_its_own_value_and_a_vital_panic_on_one_reaches_their_owner() {
        let cores = Cores::start().unwrap();
        let counts = std::sync::Arc::new(PerCore::new(AtomicUsize::default));
        for (core, added) in cores.runtimes().iter().zip([10, 20]) {
            let counts = counts.clone();
            core.spawn(async move { counts.get().fetch_add(added, Relaxed) }).await.unwrap();
        }
        counts.get().fetch_add(1, Relaxed);
        assert!(counts.iter().take(3).map(|count| count.load(Relaxed)).eq([1, 10, 20]));
        cores.runtimes[1].spawn(task::vital("sweeps", async { panic!("on a core") }));
        assert!(task::panicked().await.to_string().ends_with("on a core"));
    }
}
