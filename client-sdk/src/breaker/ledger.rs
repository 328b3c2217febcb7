//! Counters that threads bump without contention, and rolling windows over them.
//!
//! Each thread owns counters that only ever rise, so recording is a plain load and store. A window
//! is their sum now, less a copy of that sum (a *mark*) from the window's start.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use thread_local::ThreadLocal;

use super::latency::{self, SLOTS};

#[derive(Clone, Copy, Debug)]
pub(super) enum Counter {
    Started,
    Success,
    Failure,
    Timeout,
    Rejected,
    Ignored,
    Cancelled,
    ShortCircuited,
    Slow,
    FallbackSuccess,
    FallbackFailure,
    /// This and the next two leave out trials, and calls admitted before the last change of state.
    Judged,
    JudgedFailed,
    JudgedSlow,
}

pub(super) const COUNTERS: usize = Counter::JudgedSlow as usize + 1;
/// The histogram's slots, then the sum of its values in microseconds.
pub(super) const LATENCIES: usize = SLOTS + 1;

/// One thread's share. The alignment keeps it off its neighbours' cache lines.
#[repr(align(128))]
pub(super) struct Page {
    counters: [AtomicU64; COUNTERS],
    latencies: [AtomicU64; LATENCIES],
}

impl Page {
    #[inline]
    pub(super) fn count(&self, counter: Counter) {
        add(&self.counters[counter as usize], 1);
    }

    #[inline]
    pub(super) fn time(&self, micros: u64) {
        add(&self.latencies[latency::slot(micros)], 1);
        add(&self.latencies[SLOTS], micros);
    }
}

/// Loses nothing, because only the page's own thread writes to it.
#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

#[derive(Default)]
pub(super) struct Ledger(ThreadLocal<Box<Page>>);

impl Ledger {
    /// This thread's page. A thread that ends leaves its page to the next that starts.
    #[inline]
    pub(super) fn page(&self) -> &Page {
        self.0.get_or(blank_page)
    }

    pub(super) fn counters(&self) -> [u64; COUNTERS] {
        self.sum(|page| &page.counters)
    }

    pub(super) fn latencies(&self) -> [u64; LATENCIES] {
        self.sum(|page| &page.latencies)
    }

    fn sum<const N: usize>(&self, column: impl Fn(&Page) -> &[AtomicU64; N]) -> [u64; N] {
        let mut sums = [0_u64; N];
        for page in &self.0 {
            for (sum, counter) in sums.iter_mut().zip(column(page)) {
                *sum = sum.wrapping_add(counter.load(Relaxed));
            }
        }
        sums
    }
}

#[cold]
#[inline(never)]
fn blank_page() -> Box<Page> {
    Box::new(Page {
        counters: [const { AtomicU64::new(0) }; COUNTERS],
        latencies: [const { AtomicU64::new(0) }; LATENCIES],
    })
}

/// The marks of a window that slides in `steps`, oldest first.
pub(super) struct Marks<const N: usize> {
    marks: Vec<(u64, [u64; N])>,
    steps: usize,
}

impl<const N: usize> Marks<N> {
    pub(super) fn new(steps: usize) -> Self {
        Self { marks: Vec::with_capacity(steps), steps }
    }

    /// Starts a new step if the latest is over, and returns when the current one began and how long
    /// it lasts. Call it before recording, so that all that follows a mark is within a step of it.
    pub(super) fn advance(
        &mut self,
        now: u64,
        window: u64,
        totals: impl FnOnce() -> [u64; N],
    ) -> (u64, u64) {
        let step = window.div_ceil(self.steps as u64);
        match self.marks.last() {
            Some(&(began, _)) if now.abs_diff(began) < step => (began, step),
            _ => {
                if self.marks.len() == self.steps {
                    self.marks.remove(0);
                }
                self.marks.push((now, totals()));
                (now, step)
            }
        }
    }

    /// What `totals` gained within the last `window`.
    pub(super) fn recent(&self, now: u64, window: u64, totals: &[u64; N]) -> [u64; N] {
        // Threads read the clock before they take the lock, so a mark can be a little ahead.
        match self.marks.iter().find(|(began, _)| now.abs_diff(*began) < window) {
            Some((_, mark)) => std::array::from_fn(|i| totals[i].wrapping_sub(mark[i])),
            None => [0; N],
        }
    }
}
