//! A breaker's settings, which come from its builder and from the keys under `muster.breaker`.

use std::{sync::Arc, time::Duration};

use tower::BoxError;

use super::{Breaker, Mode, core::Core, methods::Methods};
use crate::{
    boilerplate::setters,
    bulkhead::Bulkhead,
    config::{Config, Live},
    policies::{Draft, PolicyError, Section, Tunable, require},
};

/// A zero `slow_call` or `timeout` switches it off.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(super) min_calls: u32,
    pub(super) failure_percent: u8,
    pub(super) slow_call: Duration,
    pub(super) slow_percent: u8,
    pub(super) window: Duration,
    pub(super) open_for: Duration,
    pub(super) trials: u32,
    pub(super) timeout: Duration,
    pub(super) mode: Mode,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            min_calls: 20,
            failure_percent: 50,
            slow_call: Duration::ZERO,
            slow_percent: 50,
            window: Duration::from_secs(10),
            open_for: Duration::from_secs(5),
            trials: 1,
            timeout: Duration::ZERO,
            mode: Mode::Automatic,
        }
    }
}

impl Tunable for Settings {
    const KIND: &'static str = "breaker";

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        section.set("min-calls", &mut self.min_calls)?;
        section.set("failure-percent", &mut self.failure_percent)?;
        section.set("slow-call", &mut self.slow_call)?;
        section.set("slow-percent", &mut self.slow_percent)?;
        section.set("window", &mut self.window)?;
        section.set("open-for", &mut self.open_for)?;
        section.set("trials", &mut self.trials)?;
        section.set("timeout", &mut self.timeout)?;
        section.set("mode", &mut self.mode)
    }

    fn check(&self) -> Result<(), &'static str> {
        let windows = Duration::from_millis(100)..=Duration::from_hours(24);
        require(self.min_calls > 0, "min-calls must be at least 1")?;
        require(matches!(self.failure_percent, 1..=100), "failure-percent must be from 1 to 100")?;
        require(matches!(self.slow_percent, 1..=100), "slow-percent must be from 1 to 100")?;
        require(windows.contains(&self.window), "window must be from 100ms to 24h")?;
        require(!self.open_for.is_zero(), "open-for must be above zero")?;
        require(self.trials > 0, "trials must be at least 1")
    }
}

/// Builds a [`Breaker`]. The defaults are those of Hystrix, less its timeout.
#[derive(Debug)]
#[must_use]
pub struct BreakerBuilder {
    pub(crate) draft: Draft<Settings>,
    group: Option<Arc<str>>,
    is_metered: bool,
    bulkhead: Option<Bulkhead>,
}

impl BreakerBuilder {
    pub(super) fn new(name: &str) -> Self {
        Self {
            draft: Draft::new(name, Settings::default()),
            group: None,
            is_metered: false,
            bulkhead: None,
        }
    }

    setters! {
        /// The service that is called, for metrics. Default: the breaker's name.
        pub fn group(group: impl AsRef<str>) { group = Some(group.as_ref().into()) }

        /// Says that a [`Meter`](crate::meter::Meter) counts the same calls, so that the aggregator does not add them twice.
        pub fn metered() { is_metered = true }

        /// The fewest calls in the window that can open the breaker. Default: 20.
        pub fn min_calls(calls: u32) { draft.defaults.min_calls = calls }

        /// Opens when at least this share of the window's calls failed. Default: 50.
        pub fn failure_percent(percent: u8) { draft.defaults.failure_percent = percent }

        /// Also opens when at least `percent` of the window's calls took longer than `threshold`.
        /// Default: no call is slow.
        pub fn slow_calls(threshold: Duration, percent: u8) {
            draft.defaults.slow_call = threshold;
            draft.defaults.slow_percent = percent
        }

        /// How far back calls count. It slides in tenths. Default: 10 s.
        pub fn window(window: Duration) { draft.defaults.window = window }

        /// How long an open breaker waits before a trial. Default: 5 s.
        pub fn open_for(wait: Duration) { draft.defaults.open_for = wait }

        /// How many trials must succeed to close the breaker. One failure reopens it. Default: 1.
        pub fn trials(trials: u32) { draft.defaults.trials = trials }

        /// Drops a call that takes longer, and makes this the deadline of the calls that it makes.
        /// Default: none, since the SDK's clients have deadlines of their own.
        pub fn timeout(timeout: Duration) { draft.defaults.timeout = timeout }

        /// Starts forced open or closed. Default: [`Mode::Automatic`].
        pub fn mode(mode: Mode) { draft.defaults.mode = mode }

        /// Makes each call inside this bulkhead. Its refusals count as failures. Default: none.
        pub fn bulkhead(bulkhead: Bulkhead) { bulkhead = Some(bulkhead) }

        /// Lets `muster.breaker.default.*`, then `muster.breaker.NAME.*`, override these settings, live.
        pub fn config(config: &Config) { draft.config = Some(config.clone()) }
    }

    /// Fails if a setting is out of range, in code or in the configuration.
    pub fn build(self) -> Result<Breaker, PolicyError> {
        let settings = self.draft.follow()?;
        Ok(self.finish(settings))
    }

    /// The defaults apply for as long as the configuration cannot be used.
    pub(crate) fn build_following(mut self, config: &Config) -> Breaker {
        self.draft.config = Some(config.clone());
        let settings = self.draft.follow_or_defaults(config);
        self.finish(settings)
    }

    fn finish(self, settings: Live<Settings>) -> Breaker {
        let name = self.draft.name.clone();
        let group = self.group.unwrap_or_else(|| name.clone());
        Breaker(Core::new(
            name,
            group,
            self.is_metered,
            self.bulkhead,
            settings,
            Methods::new(self.draft),
        ))
    }
}
