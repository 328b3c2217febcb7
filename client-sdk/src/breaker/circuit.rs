//! The breaker's state machine: closed, open and half-open. It is given the time and the counts, so it needs no clock
//! or lock.

use std::fmt;

use serde::Deserialize;
use tokio::time::Instant;

use super::settings::Settings;

/// Who decides whether calls pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The breaker, from the calls' outcomes.
    Automatic,
    /// Every call is refused.
    ForcedOpen,
    /// Every call passes, and still shows in the statistics.
    ForcedClosed,
}

/// A breaker's state. An open breaker refuses calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Calls pass.
    Closed,
    /// Calls are refused.
    Open,
    /// Only trial calls pass.
    HalfOpen,
    /// Calls are refused until the [`Mode`] changes.
    ForcedOpen,
    /// Calls pass until the [`Mode`] changes.
    ForcedClosed,
}

impl State {
    pub(super) const ALL: [Self; 5] =
        [Self::Closed, Self::Open, Self::HalfOpen, Self::ForcedOpen, Self::ForcedClosed];

    /// Whether every call passes.
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Closed | Self::ForcedClosed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
            Self::ForcedOpen => "forced-open",
            Self::ForcedClosed => "forced-closed",
        })
    }
}

/// The calls in the window that were admitted since the breaker last closed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Health {
    pub(super) calls: u64,
    pub(super) failed: u64,
    pub(super) slow: u64,
}

impl Health {
    pub(super) fn plus(self, other: Self) -> Self {
        let Self { calls, failed, slow } = self;
        Self { calls: calls + other.calls, failed: failed + other.failed, slow: slow + other.slow }
    }

    /// Whether too large a share failed or was slow, however few the calls.
    fn is_poor(&self, settings: &Settings) -> bool {
        let reaches = |count: u64, percent: u8| count * 100 >= self.calls * u64::from(percent);
        reaches(self.failed, settings.failure_percent) || reaches(self.slow, settings.slow_percent)
    }
}

#[derive(Debug)]
pub(super) struct Circuit {
    state: State,
    /// Rises with each change of state. A call's result counts only in the generation that
    /// admitted it, so that a straggler is never taken for a trial.
    generation: u64,
    /// When the breaker opened, or the latest trial began.
    since: Instant,
    trials_running: u32,
    trials_passed: u32,
}

impl Circuit {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            state: State::Closed,
            generation: 0,
            since: now,
            trials_running: 0,
            trials_passed: 0,
        }
    }

    pub(super) fn state(&self) -> State {
        self.state
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    pub(super) fn admit(&mut self, settings: &Settings, now: Instant) -> bool {
        let waited = now.duration_since(self.since) >= settings.open_for;
        if self.state == State::Open && waited {
            self.enter(State::HalfOpen, now);
        }
        if self.state != State::HalfOpen {
            return self.state.is_closed();
        }
        // A trial that hangs must not keep the breaker half-open, so after another wait a second one may begin.
        let admitted = waited || self.trials_running + self.trials_passed < settings.trials;
        if admitted {
            self.trials_running += 1;
            self.since = now;
        }
        admitted
    }

    /// `passed` is `None` when the trial showed nothing: it was dropped, or its result is ignored.
    pub(super) fn end_trial(
        &mut self,
        generation: u64,
        passed: Option<bool>,
        settings: &Settings,
        now: Instant,
    ) {
        if generation != self.generation {
            return;
        }
        self.trials_running -= 1;
        match passed {
            Some(true) if self.trials_passed + 1 >= settings.trials => {
                self.enter(State::Closed, now)
            }
            Some(true) => self.trials_passed += 1,
            Some(false) => self.enter(State::Open, now),
            None => {}
        }
    }

    pub(super) fn review(&mut self, health: Health, settings: &Settings, now: Instant) {
        let enough = health.calls >= u64::from(settings.min_calls);
        if self.state == State::Closed && enough && health.is_poor(settings) {
            self.enter(State::Open, now);
        }
    }

    pub(super) fn set_mode(&mut self, mode: Mode, now: Instant) {
        let state = match (mode, self.state) {
            (Mode::ForcedOpen, _) => State::ForcedOpen,
            (Mode::ForcedClosed, _) => State::ForcedClosed,
            (Mode::Automatic, State::ForcedOpen | State::ForcedClosed) => State::Closed,
            (Mode::Automatic, state) => state,
        };
        if state != self.state {
            self.enter(state, now);
        }
    }

    fn enter(&mut self, state: State, now: Instant) {
        *self = Self { state, generation: self.generation + 1, ..Self::new(now) };
    }
}
