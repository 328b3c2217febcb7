//! The pause before each retry: fixed, random or exponential, as in Spring Retry.

use std::time::Duration;

use serde::Deserialize;
use tower::BoxError;

use crate::policies::{Section, require};

/// How long to pause before each retry.
///
/// In configuration it is `delay`, `max-delay`, `multiplier` and `random`, as in Spring's `@Backoff`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Overrides")]
pub struct Backoff {
    delay: Duration,
    /// Unused by a fixed backoff, until configuration makes it something else.
    max_delay: Duration,
    multiplier: f64,
    random: bool,
    jitter: f64,
}

const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(30);

impl Backoff {
    /// Retries at once.
    pub const fn none() -> Self {
        Self::fixed(Duration::ZERO)
    }

    /// Always the same pause.
    pub const fn fixed(delay: Duration) -> Self {
        Self { delay, max_delay: DEFAULT_MAX_DELAY, multiplier: 1.0, random: false, jitter: 0.0 }
    }

    /// A random pause from `min` up to `max`.
    pub const fn uniform(min: Duration, max: Duration) -> Self {
        Self { delay: min, max_delay: max, multiplier: 1.0, random: true, jitter: 0.0 }
    }

    /// `initial`, then `multiplier` times longer each time, up to `max`.
    pub const fn exponential(initial: Duration, multiplier: f64, max: Duration) -> Self {
        Self { delay: initial, max_delay: max, multiplier, random: false, jitter: 0.0 }
    }

    /// A random pause between each step of [`exponential`](Self::exponential) and the next. The
    /// range stops growing when it reaches `max`, so that callers stay spread out there too.
    pub const fn exponential_random(initial: Duration, multiplier: f64, max: Duration) -> Self {
        Self { delay: initial, max_delay: max, multiplier, random: true, jitter: 0.0 }
    }

    /// Moves each fixed or exponential pause at random by up to this share of it, from 0 to 1. It stays between the first
    /// pause and the longest.
    #[must_use]
    pub const fn jitter(self, share: f64) -> Self {
        Self { jitter: share.clamp(0.0, 1.0), ..self }
    }

    /// The pause before retry number `retry`, the first being 1.
    pub fn delay(&self, retry: u32) -> Duration {
        let (low, high) = match (self.multiplier > 1.0, self.random) {
            (_, false) if self.jitter > 0.0 => {
                let around =
                    |share| scale(self.step(retry), share).min(self.max_delay).max(self.delay);
                (around(1.0 - self.jitter), around(1.0 + self.jitter))
            }
            (false, false) => return self.delay,
            (true, false) => return self.step(retry),
            (false, true) => (self.delay, self.max_delay),
            (true, true) => {
                let highest = scale(self.max_delay, self.multiplier.recip()).max(self.delay);
                (self.step(retry).min(highest), self.step(retry.saturating_add(1)))
            }
        };
        low.saturating_add(scale(high.saturating_sub(low), fastrand::f64()))
    }

    fn step(&self, retry: u32) -> Duration {
        let factor = self.multiplier.powf(f64::from(retry.saturating_sub(1)));
        scale(self.delay, factor.min(f64::MAX)).min(self.max_delay)
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let (grows, multiplier) = (self.multiplier > 1.0, self.multiplier);
        require(
            multiplier >= 1.0 && multiplier.is_finite(),
            "backoff.multiplier must be at least 1",
        )?;
        require(
            !grows || !self.delay.is_zero(),
            "backoff.delay must be above zero to be multiplied",
        )?;
        let bounded = self.delay <= self.max_delay || !(grows || self.random);
        require(bounded, "backoff.max-delay must be at least backoff.delay")
    }

    /// Changes what the keys under `backoff` name, and keeps the rest.
    pub(crate) fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        if let Some(overrides) = section.get("backoff")? {
            *self = self.overridden(overrides);
        }
        Ok(())
    }

    fn overridden(self, overrides: Overrides) -> Self {
        Self {
            delay: overrides.delay.unwrap_or(self.delay),
            max_delay: overrides.max_delay.unwrap_or(self.max_delay),
            multiplier: overrides.multiplier.unwrap_or(self.multiplier),
            random: overrides.random.unwrap_or(self.random),
            ..self
        }
    }
}

/// Saturates, where `Duration::mul_f64` panics.
fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// Doubles from 100 ms up to 30 s, with jitter.
impl Default for Backoff {
    fn default() -> Self {
        Self::exponential_random(Duration::from_millis(100), 2.0, DEFAULT_MAX_DELAY)
    }
}

#[derive(Deserialize)]
struct Overrides {
    delay: Option<Duration>,
    max_delay: Option<Duration>,
    multiplier: Option<f64>,
    random: Option<bool>,
}

impl TryFrom<Overrides> for Backoff {
    type Error = &'static str;

    fn try_from(overrides: Overrides) -> Result<Self, Self::Error> {
        let backoff = Self::none().overridden(overrides);
        backoff.check().map(|()| backoff)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_spreads_pauses_between_the_first_and_the_longest() {
        let ms = Duration::from_millis;
        let backoff = Backoff::exponential(ms(100), 2.0, ms(450)).jitter(0.5);
        for (retry, low, high) in [(1, 100, 150), (2, 100, 300), (3, 200, 450)] {
            let pauses: Vec<_> = (0..500).map(|_| backoff.delay(retry).as_millis()).collect();
            let (least, most) = (*pauses.iter().min().unwrap(), *pauses.iter().max().unwrap());
            assert!(low <= least && most <= high && most - least > (high - low) / 2, "{pauses:?}");
        }
    }
}
