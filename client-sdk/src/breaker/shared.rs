//! Joins the state machine to the counters. A call that succeeds on a healthy breaker takes no
//! lock and writes only to memory that its own thread owns.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::broadcast, time::Instant};

use super::{
    BreakerOpen, Counts, Latency, Mode, Outcome, State, Stats, Transition,
    circuit::{Circuit, Health},
    clock::{Clock, nanos},
    ledger::{COUNTERS, Counter, LATENCIES, Ledger, Marks},
    settings::Settings,
};
use crate::{bulkhead::Bulkhead, config::Live};

const LATENCY_WINDOW: u64 = Duration::from_secs(60).as_nanos() as u64;
/// The value of `gate` when calls must ask the state machine.
const SHUT: u64 = u64::MAX;

pub(super) struct Shared {
    pub(super) name: Arc<str>,
    group: Arc<str>,
    pub(super) bulkhead: Option<Bulkhead>,
    pub(super) settings: Live<Settings>,
    pub(super) transitions: broadcast::Sender<Transition>,
    pub(super) ledger: Ledger,
    clock: Clock,
    locked: Mutex<Locked>,

    // Copies of what `locked` holds, written under its lock, for the path that takes none.
    /// The generation while every call passes, or else `SHUT`.
    gate: AtomicU64,
    /// Only `min_calls` keeps the breaker closed, so a success could open it.
    poor: AtomicBool,
    /// Until `step_length` after `step_began`, neither window needs a new mark.
    step_began: AtomicU64,
    step_length: AtomicU64,
    slow_call: AtomicU64,
    timeout: AtomicU64,
}

struct Locked {
    circuit: Circuit,
    settings: Settings,
    /// From `set_mode`. It outranks the settings unless it is automatic.
    mode: Mode,
    counters: Marks<COUNTERS>,
    latencies: Marks<LATENCIES>,
    /// The totals at the last change of state.
    baseline: [u64; COUNTERS],
}

impl Shared {
    pub(super) fn new(
        name: Arc<str>,
        group: Arc<str>,
        bulkhead: Option<Bulkhead>,
        settings: Live<Settings>,
    ) -> Arc<Self> {
        let shared = Arc::new(Self {
            name,
            group,
            bulkhead,
            settings,
            transitions: broadcast::Sender::new(32),
            ledger: Ledger::default(),
            clock: Clock::new(),
            locked: Mutex::new(Locked {
                circuit: Circuit::new(Instant::now()),
                settings: Settings::default(),
                mode: Mode::Automatic,
                counters: Marks::new(10),
                latencies: Marks::new(6),
                baseline: [0; COUNTERS],
            }),
            gate: AtomicU64::new(0),
            poor: AtomicBool::new(false),
            step_began: AtomicU64::new(0),
            step_length: AtomicU64::new(0),
            slow_call: AtomicU64::new(u64::MAX),
            timeout: AtomicU64::new(0),
        });
        let weak = Arc::downgrade(&shared);
        shared.settings.on_change(move |_| {
            if let Some(shared) = weak.upgrade() {
                shared.update(|locked| shared.adopt_settings(locked));
            }
        });
        shared.update(|locked| shared.adopt_settings(locked));
        shared
    }

    pub(super) fn state(&self) -> State {
        self.locked.lock().circuit.state()
    }

    pub(super) fn set_mode(&self, mode: Mode) {
        self.update(|locked| {
            locked.mode = mode;
            self.adopt_settings(locked);
        });
    }

    #[inline]
    pub(super) fn timeout(&self) -> Option<Duration> {
        Some(self.timeout.load(Relaxed)).filter(|nanos| *nanos > 0).map(Duration::from_nanos)
    }

    /// Counts an event that is not the end of a call.
    pub(super) fn count(&self, counter: Counter) {
        self.advance(self.clock.now());
        self.ledger.page().count(counter);
    }

    pub(super) fn stats(&self) -> Stats {
        let locked = self.locked.lock();
        let (now, window) = (self.clock.now(), locked.settings.window);
        let (counters, latencies) = (self.ledger.counters(), self.ledger.latencies());
        let total = Counts::new(&counters);
        let ended = total.calls() + total.ignored + total.cancelled;
        Stats {
            name: self.name.clone(),
            group: self.group.clone(),
            state: locked.circuit.state(),
            in_flight: counters[Counter::Started as usize].saturating_sub(ended),
            window,
            recent: Counts::new(&locked.counters.recent(now, nanos(window), &counters)),
            recent_latency: Latency::new(&locked.latencies.recent(now, LATENCY_WINDOW, &latencies)),
            total,
            total_latency: Latency::new(&latencies),
        }
    }

    fn adopt_settings(&self, locked: &mut Locked) {
        let settings = *self.settings.get();
        locked.settings = settings;
        let never_slow = settings.slow_call.is_zero();
        self.slow_call
            .store(if never_slow { u64::MAX } else { nanos(settings.slow_call) }, Relaxed);
        self.timeout.store(nanos(settings.timeout), Relaxed);
        // The window may have changed, so the next call works out its step afresh.
        self.step_length.store(0, Relaxed);
        let mode = if locked.mode == Mode::Automatic { settings.mode } else { locked.mode };
        locked.circuit.set_mode(mode, Instant::now());
    }

    /// Runs `change` under the lock, and publishes the change of state that it makes.
    fn update<R>(&self, change: impl FnOnce(&mut Locked) -> R) -> R {
        let mut locked = self.locked.lock();
        let from = locked.circuit.state();
        let result = change(&mut locked);
        let to = locked.circuit.state();
        if from == to {
            return result;
        }
        locked.baseline = self.ledger.counters();
        self.poor.store(false, Relaxed);
        self.gate.store(if to.is_closed() { locked.circuit.generation() } else { SHUT }, Relaxed);
        // It is no fault that nobody listens.
        let _ = self.transitions.send(Transition { from, to });
        drop(locked);
        if to == State::Open {
            tracing::warn!(breaker = &*self.name, %from, "circuit breaker opened");
        } else {
            tracing::info!(breaker = &*self.name, %from, %to, "circuit breaker changed state");
        }
        result
    }

    /// Returns the generation, and whether the call is a trial.
    #[cold]
    fn ask_circuit(&self) -> Result<(u64, bool), BreakerOpen> {
        let (admitted, state, generation) = self.update(|Locked { circuit, settings, .. }| {
            (circuit.admit(settings, Instant::now()), circuit.state(), circuit.generation())
        });
        if admitted {
            return Ok((generation, state == State::HalfOpen));
        }
        self.count(Counter::ShortCircuited);
        Err(BreakerOpen { name: self.name.clone(), forced: state == State::ForcedOpen })
    }

    /// Marks the windows if a step is over, and says whether one was.
    #[inline]
    fn advance(&self, now: u64) -> bool {
        let over = now.abs_diff(self.step_began.load(Relaxed)) >= self.step_length.load(Relaxed);
        if over {
            self.mark(now);
        }
        over
    }

    #[cold]
    fn mark(&self, now: u64) {
        let mut locked = self.locked.lock();
        let window = nanos(locked.settings.window);
        let steps = [
            locked.counters.advance(now, window, || self.ledger.counters()),
            locked.latencies.advance(now, LATENCY_WINDOW, || self.ledger.latencies()),
        ];
        let [counters, latencies] = steps.map(|(began, length)| began + length - now);
        self.step_began.store(now, Relaxed);
        self.step_length.store(counters.min(latencies), Relaxed);
    }

    #[cold]
    fn review(&self, now: u64) {
        self.update(|Locked { circuit, settings, counters, baseline, .. }| {
            let totals = self.ledger.counters();
            let recent = counters.recent(now, nanos(settings.window), &totals);
            let [calls, failed, slow] =
                [Counter::Judged, Counter::JudgedFailed, Counter::JudgedSlow]
                    .map(|counter| counter as usize)
                    .map(|i| recent[i].min(totals[i] - baseline[i]));
            let health = Health { calls, failed, slow };
            self.poor.store(circuit.state() == State::Closed && health.is_poor(settings), Relaxed);
            circuit.review(health, settings, Instant::now());
        });
    }

    #[cold]
    fn end_trial(&self, generation: u64, passed: Option<bool>) {
        self.update(|Locked { circuit, settings, .. }| {
            circuit.end_trial(generation, passed, settings, Instant::now());
        });
    }

    #[cold]
    fn record_cancelled(&self, ticket: &Ticket) {
        self.record(ticket, None);
    }

    /// `outcome` is `None` for a cancelled call.
    /// Always inlined, so that each caller keeps only the branches for its own outcome.
    #[inline(always)]
    fn record(&self, ticket: &Ticket, outcome: Option<Outcome>) {
        let now = self.clock.now();
        let slid = self.advance(now);
        let page = self.ledger.page();
        page.count(match outcome {
            Some(Outcome::Success) => Counter::Success,
            Some(Outcome::Failure) => Counter::Failure,
            Some(Outcome::Timeout) => Counter::Timeout,
            Some(Outcome::Rejected) => Counter::Rejected,
            Some(Outcome::Ignored) => Counter::Ignored,
            None => Counter::Cancelled,
        });
        let took = ticket.stopped.unwrap_or(now).saturating_sub(ticket.began);
        if !matches!(outcome, None | Some(Outcome::Rejected)) {
            page.time(took / 1_000);
        }
        let judged = !matches!(outcome, None | Some(Outcome::Ignored));
        let failed = outcome != Some(Outcome::Success);
        let slow = judged && took > self.slow_call.load(Relaxed);
        if slow {
            page.count(Counter::Slow);
        }
        if ticket.trial {
            self.end_trial(ticket.generation, judged.then_some(!failed && !slow));
        } else if judged && ticket.generation == self.gate.load(Relaxed) {
            page.count(Counter::Judged);
            if failed {
                page.count(Counter::JudgedFailed);
            }
            if slow {
                page.count(Counter::JudgedSlow);
            }
            if failed || slow || slid || self.poor.load(Relaxed) {
                self.review(now);
            }
        }
    }
}

struct Ticket {
    generation: u64,
    began: u64,
    stopped: Option<u64>,
    trial: bool,
}

/// A call in flight. `H` is a reference where the call cannot outlive the breaker, which spares
/// the threads a shared reference count.
pub(super) struct Admitted<H: Deref<Target = Shared>> {
    shared: H,
    ticket: Ticket,
    finished: bool,
}

impl<H: Deref<Target = Shared>> Admitted<H> {
    #[inline]
    pub(super) fn new(shared: H) -> Result<Self, BreakerOpen> {
        let (generation, trial) = match shared.gate.load(Relaxed) {
            SHUT => shared.ask_circuit()?,
            generation => (generation, false),
        };
        shared.ledger.page().count(Counter::Started);
        let ticket = Ticket { generation, began: shared.clock.now(), stopped: None, trial };
        Ok(Self { shared, ticket, finished: false })
    }

    pub(super) fn is_trial(&self) -> bool {
        self.ticket.trial
    }

    pub(super) fn stop_clock(&mut self) {
        self.ticket.stopped.get_or_insert_with(|| self.shared.clock.now());
    }

    /// Call it once. It borrows, because copying a ticket that was just written stalls the processor.
    #[inline(always)]
    pub(super) fn finish(&mut self, outcome: Outcome) {
        self.finished = true;
        self.shared.record(&self.ticket, Some(outcome));
    }
}

impl<H: Deref<Target = Shared>> Drop for Admitted<H> {
    #[inline]
    fn drop(&mut self) {
        if !self.finished {
            self.shared.record_cancelled(&self.ticket);
        }
    }
}
