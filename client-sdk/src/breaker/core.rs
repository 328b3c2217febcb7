//! Joins a breaker's state machine to its counts, under one lock. It admits each call, records how the call ended, and
//! announces each change of state.

use std::{sync::Arc, time::Duration};

use muster_proto::intervals::Cumulative;
use parking_lot::Mutex;
use tokio::{sync::broadcast, time::Instant};

use super::{
    BreakerOpen, Counts, Latency, Mode, Outcome, State, Stats, Transition,
    circuit::{Circuit, Health},
    latency::Histogram,
    methods::Methods,
    settings::Settings,
    window::Window,
};
use crate::{bulkhead::Bulkhead, config::Live, policies::apply_live};

const LATENCY_WINDOW: Duration = Duration::from_secs(60);

pub(super) struct Core {
    pub(super) name: Arc<str>,
    pub(super) group: Arc<str>,
    pub(super) is_metered: bool,
    pub(super) built: Instant,
    pub(super) bulkhead: Option<Bulkhead>,
    pub(super) settings: Live<Settings>,
    pub(super) transitions: broadcast::Sender<Transition>,
    pub(super) methods: Methods,
    locked: Mutex<Locked>,
}

struct Locked {
    circuit: Circuit,
    settings: Settings,
    /// From `set_mode`. It overrides the settings unless it is automatic.
    mode: Mode,
    in_flight: u64,
    total: Counts,
    /// It takes 7 kB, so it is made by the first call.
    total_latency: Option<Box<Histogram>>,
    recent: Window<(Counts, Health)>,
    recent_latency: Window<Histogram>,
    /// Whether the window may hold a failed or slow call. Without one, there is no need to add it up.
    has_poor_calls: bool,
}

/// A call that the breaker let through.
#[derive(Debug)]
pub(super) struct Admitted {
    generation: u64,
    pub(super) is_trial: bool,
    began: Instant,
    pub(super) ended: Option<Instant>,
    /// The time at which it is recorded, if the caller has read the clock already.
    pub(super) recorded: Option<Instant>,
    /// It stays `None` if the call is cancelled.
    pub(super) outcome: Option<Outcome>,
}

impl Core {
    pub(super) fn new(
        name: Arc<str>,
        group: Arc<str>,
        is_metered: bool,
        bulkhead: Option<Bulkhead>,
        settings: Live<Settings>,
        methods: Methods,
    ) -> Arc<Self> {
        let locked = Mutex::new(Locked {
            circuit: Circuit::new(Instant::now()),
            settings: Settings::default(),
            mode: Mode::Automatic,
            in_flight: 0,
            total: Counts::default(),
            total_latency: None,
            recent: Window::new(10),
            recent_latency: Window::new(6),
            has_poor_calls: false,
        });
        let (transitions, built) = (broadcast::Sender::new(32), Instant::now());
        let core = Arc::new(Self {
            name,
            group,
            is_metered,
            built,
            bulkhead,
            settings,
            transitions,
            methods,
            locked,
        });
        apply_live(&core.settings, &core, |core| core.update(|it| core.adopt_settings(it)));
        core
    }

    pub(super) fn state(&self) -> State {
        self.locked.lock().circuit.state()
    }

    pub(super) fn mode(&self) -> Mode {
        self.locked.lock().mode
    }

    pub(super) fn was_called(&self) -> bool {
        let locked = self.locked.lock();
        locked.in_flight > 0 || locked.total != Counts::default()
    }

    pub(super) fn set_mode(&self, mode: Mode) {
        self.update(|locked| {
            locked.mode = mode;
            self.adopt_settings(locked);
        });
    }

    pub(super) fn admit(&self, now: Instant) -> Result<Admitted, BreakerOpen> {
        self.update(|locked| {
            let admitted = locked.circuit.admit(&locked.settings, now);
            let (state, generation) = (locked.circuit.state(), locked.circuit.generation());
            if !admitted {
                locked.count(now, |counts| counts.short_circuited += 1);
                let forced = state == State::ForcedOpen;
                return Err(BreakerOpen { name: self.name.clone(), forced });
            }
            locked.in_flight += 1;
            let is_trial = state == State::HalfOpen;
            Ok(Admitted {
                generation,
                is_trial,
                began: now,
                ended: None,
                recorded: None,
                outcome: None,
            })
        })
    }

    pub(super) fn record(&self, call: &Admitted) {
        let now = call.recorded.unwrap_or_else(Instant::now);
        self.update(|locked| locked.record(call, now));
    }

    pub(super) fn record_fallback(&self, succeeded: bool) {
        self.locked.lock().count(Instant::now(), |counts| match succeeded {
            true => counts.fallback_success += 1,
            false => counts.fallback_failure += 1,
        });
    }

    pub(super) fn stats(&self) -> Stats {
        let locked = self.locked.lock();
        let (now, window) = (Instant::now(), locked.settings.window);
        let recent = locked.recent.recent(now, window);
        Stats {
            name: self.name.clone(),
            group: self.group.clone(),
            state: locked.circuit.state(),
            in_flight: locked.in_flight,
            window: locked.recent.covered(now, window),
            recent: recent.fold(Counts::default(), |sum, (counts, _)| sum.plus(counts)),
            recent_latency: Latency::merge(locked.recent_latency.recent(now, LATENCY_WINDOW)),
            total: locked.total,
            total_latency: Latency::merge(locked.total_latency.as_deref()),
        }
    }

    /// All its calls, and how many have not ended.
    pub(super) fn total(&self) -> (Cumulative, u64) {
        let locked = self.locked.lock();
        let latency = Latency::merge(locked.total_latency.as_deref());
        let buckets =
            latency.buckets().iter().map(|&(time, calls)| (time.as_micros() as u32, calls));
        let (counts, sum_micros) = (locked.total.into(), latency.sum().as_micros() as u64);
        (Cumulative { counts, buckets: buckets.collect(), sum_micros }, locked.in_flight)
    }

    fn adopt_settings(&self, locked: &mut Locked) {
        locked.settings = *self.settings.get();
        let mode = if locked.mode == Mode::Automatic { locked.settings.mode } else { locked.mode };
        locked.circuit.set_mode(mode, Instant::now());
    }

    /// Runs `change` under the lock, and announces the change of state that it makes.
    fn update<R>(&self, change: impl FnOnce(&mut Locked) -> R) -> R {
        let mut locked = self.locked.lock();
        let from = locked.circuit.state();
        let result = change(&mut locked);
        let to = locked.circuit.state();
        if from == to {
            return result;
        }
        locked.recent.steps_mut().for_each(|(_, health)| *health = Health::default());
        // Sending fails only if nobody listens.
        let _ = self.transitions.send(Transition { from, to });
        drop(locked);
        if to == State::Open {
            tracing::warn!(breaker = &*self.name, %from, "circuit breaker opened");
        } else {
            tracing::info!(breaker = &*self.name, %from, %to, "circuit breaker changed state");
        }
        result
    }
}

impl Locked {
    fn count(&mut self, now: Instant, count: impl Fn(&mut Counts)) {
        count(&mut self.total);
        count(&mut self.recent.current(now, self.settings.window).0);
    }

    fn record(&mut self, call: &Admitted, now: Instant) {
        let (settings, outcome) = (self.settings, call.outcome);
        let took = call.ended.unwrap_or(now) - call.began;
        let counts_at_all = !matches!(outcome, None | Some(Outcome::Ignored));
        let failed = outcome != Some(Outcome::Success);
        let slow = counts_at_all && !settings.slow_call.is_zero() && took > settings.slow_call;
        self.in_flight -= 1;
        self.count(now, |counts| counts.record(outcome, slow));
        if !matches!(outcome, None | Some(Outcome::Rejected)) {
            self.total_latency.get_or_insert_default().record(took);
            self.recent_latency.current(now, LATENCY_WINDOW).record(took);
        }
        if call.is_trial {
            let passed = counts_at_all.then_some(!failed && !slow);
            self.circuit.end_trial(call.generation, passed, &settings, now);
        } else if counts_at_all && call.generation == self.circuit.generation() {
            let (_, step) = self.recent.current(now, settings.window);
            *step = step.plus(Health { calls: 1, failed: failed.into(), slow: slow.into() });
            if self.has_poor_calls || failed || slow {
                let steps = self.recent.recent(now, settings.window).map(|(_, health)| *health);
                let health = steps.fold(Health::default(), Health::plus);
                self.has_poor_calls = health.failed + health.slow > 0;
                self.circuit.review(health, &settings, now);
            }
        }
    }
}
