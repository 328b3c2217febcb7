//! The generic cell rate algorithm (GCRA), which keeps one time for each key: when its allowance is full again. The
//! number of keys is bounded, and each key keeps what it has used across a change of rate.

use std::{collections::HashMap, hash::Hash, time::Duration};

use tokio::time::Instant;

use super::{Settings, settings::Quota};

/// A full table is searched for keys to forget at most this often.
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SMALLEST_TABLE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    Wait(Duration),
    Paused,
    Queue,
    TooManyKeys,
}

pub(super) struct Gcra<K> {
    settings: Settings,
    /// The latest quota whose rate was not zero.
    quota: Quota,
    origin: Instant,
    /// For each key, when its allowance is full again, counted from `origin`.
    full_at: HashMap<K, Duration>,
    next_sweep: Duration,
    sweep_above: usize,
}

impl<K: Hash + Eq + Clone> Gcra<K> {
    pub(super) fn new(settings: Settings, now: Instant) -> Self {
        Self {
            settings,
            quota: settings.quota().unwrap_or(Quota { interval: Duration::from_secs(1), burst: 1 }),
            origin: now,
            full_at: HashMap::new(),
            next_sweep: Duration::ZERO,
            sweep_above: 0,
        }
    }

    pub(super) fn take(&mut self, key: &K, now: Instant) -> Result<(), Refusal> {
        if self.settings.rate.is_zero() {
            return Err(Refusal::Paused);
        }
        let now = now.duration_since(self.origin);
        if let Some(full_at) = self.full_at.get_mut(key) {
            *full_at = charge(self.quota, full_at.saturating_sub(now))? + now;
            return Ok(());
        }
        self.make_room(now)?;
        self.full_at.insert(key.clone(), charge(self.quota, Duration::ZERO)? + now);
        Ok(())
    }

    pub(super) fn available(&self, key: &K, now: Instant) -> u32 {
        let Some(quota) = self.settings.quota() else { return 0 };
        let full_at = self.full_at.get(key).copied().unwrap_or_default();
        let debt = full_at.saturating_sub(now.duration_since(self.origin));
        let owed = debt.div_duration_f64(quota.interval).ceil();
        quota.burst.saturating_sub(owed as u32)
    }

    /// Each key keeps owing the permits that it owed, so that an edit hands out no fresh burst.
    pub(super) fn retune(&mut self, settings: Settings, now: Instant) {
        self.settings = settings;
        let Some(quota) = settings.quota().filter(|quota| *quota != self.quota) else { return };
        let now = now.duration_since(self.origin);
        for full_at in self.full_at.values_mut() {
            let owed = full_at.saturating_sub(now).div_duration_f64(self.quota.interval);
            *full_at = now + quota.interval.mul_f64(owed.min(quota.burst.into()));
        }
        self.quota = quota;
    }

    /// Forgets keys whose allowance is full, which are as good as new. Others are never forgotten:
    /// a flood of new keys would reset their limits.
    fn make_room(&mut self, now: Duration) -> Result<(), Refusal> {
        let max_keys = self.settings.max_keys as usize;
        let keys = self.full_at.len();
        if keys > self.sweep_above || (keys >= max_keys && now >= self.next_sweep) {
            self.full_at.retain(|_, full_at| *full_at > now);
            self.sweep_above = 2 * self.full_at.len();
            // A sweep walks the whole table, so one that stayed large after a flood would slow every later key.
            self.full_at.shrink_to(self.sweep_above.max(SMALLEST_TABLE));
            self.next_sweep = now + SWEEP_EVERY;
        }
        if self.full_at.len() < max_keys { Ok(()) } else { Err(Refusal::TooManyKeys) }
    }
}

/// Takes one permit from an allowance that needs `debt` to be full again, and returns its new debt.
fn charge(Quota { interval, burst }: Quota, debt: Duration) -> Result<Duration, Refusal> {
    match debt.saturating_sub(interval * (burst - 1)) {
        Duration::ZERO => Ok(debt + interval),
        wait => Err(Refusal::Wait(wait)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rate_limit::{Rate, RateLimiter};

    #[test]
    fn a_flood_of_keys_leaves_no_large_table_behind() {
        let (settings, start) =
            (RateLimiter::builder("l", Rate::per_second(1)).draft.defaults, Instant::now());
        let mut gcra = Gcra::new(settings, start);
        for key in 0..5_000_u64 {
            gcra.take(&key, start).unwrap();
        }
        for second in 5_000..20_000 {
            gcra.take(&second, start + Duration::from_secs(second)).unwrap();
        }
        assert!(gcra.full_at.capacity() < 4 * SMALLEST_TABLE);
    }
}
