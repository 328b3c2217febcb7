//! A rate limiter's settings, which come from its builder and from the keys under `muster.rate-limit`.

use std::{hash::Hash, time::Duration};

use tower::BoxError;

use super::{Rate, RateLimiter};
use crate::{
    boilerplate::setters,
    config::Config,
    policies::{Draft, PolicyError, Section, Tunable, require},
};

/// Keeps the sums of times far from overflow.
const LONGEST_REFILL: Duration = Duration::from_hours(24 * 3650);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(super) rate: Rate,
    burst: Option<u32>,
    pub(super) max_wait: Duration,
    pub(super) max_keys: u32,
}

/// One permit comes back each `interval`, up to `burst`. Neither is zero.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Quota {
    pub(super) interval: Duration,
    pub(super) burst: u32,
}

impl Settings {
    /// `None` at a rate of zero.
    pub(super) fn quota(&self) -> Option<Quota> {
        Some(Quota {
            interval: self.rate.interval()?,
            burst: self.burst.unwrap_or(self.rate.permits),
        })
    }
}

impl Tunable for Settings {
    const KIND: &'static str = "rate-limit";

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        self.burst = section.get("burst")?.or(self.burst);
        section.set("rate", &mut self.rate)?;
        section.set("max-wait", &mut self.max_wait)?;
        section.set("max-keys", &mut self.max_keys)
    }

    fn check(&self) -> Result<(), &'static str> {
        let refill =
            self.rate.interval().unwrap_or_default().saturating_mul(self.burst.unwrap_or(1));
        require(self.burst != Some(0), "burst must be at least 1")?;
        require(refill <= LONGEST_REFILL, "burst must be at most ten years of the rate")?;
        require(self.max_keys > 0, "max-keys must be at least 1")
    }
}

/// Builds a [`RateLimiter`].
#[derive(Debug)]
#[must_use]
pub struct RateLimiterBuilder {
    pub(crate) draft: Draft<Settings>,
}

impl RateLimiterBuilder {
    pub(super) fn new(name: &str, rate: Rate) -> Self {
        let defaults = Settings { rate, burst: None, max_wait: Duration::MAX, max_keys: 1_000_000 };
        Self { draft: Draft::new(name, defaults) }
    }

    setters! {
        /// The most permits that can be saved up and taken at once. 1 spaces calls evenly. Default: one
        /// period's worth.
        pub fn burst(permits: u32) { draft.defaults.burst = Some(permits) }

        /// The longest that `acquire` waits. Default: until the context's deadline, if there is one.
        pub fn max_wait(wait: Duration) { draft.defaults.max_wait = wait }

        /// The most keys with permits in use. A new key past it is refused. Default: 1,000,000.
        pub fn max_keys(keys: u32) { draft.defaults.max_keys = keys }

        /// Lets `muster.rate-limit.default.*`, then `muster.rate-limit.NAME.*`, override these
        /// settings, live.
        pub fn config(config: &Config) { draft.config = Some(config.clone()) }
    }

    /// One limit for all calls. Fails if a setting is out of range, in code or in the configuration.
    pub fn build(self) -> Result<RateLimiter, PolicyError> {
        self.build_keyed()
    }

    /// The same limit for each key, such as a user or an address.
    pub fn build_keyed<K: Hash + Eq + Clone + Send + 'static>(
        self,
    ) -> Result<RateLimiter<K>, PolicyError> {
        Ok(RateLimiter::new(self.draft.name.clone(), self.draft.follow()?))
    }
}
