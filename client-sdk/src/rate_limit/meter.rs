//! `governor`'s algorithm over a store of our own, which is handed the time, bounds its keys, and
//! carries what each key has used across a change of rate.

use std::{cell::Cell, collections::HashMap, hash::Hash, num::NonZeroU32, time::Duration};

use governor::{Quota, clock::Clock, middleware::NoOpMiddleware, nanos::Nanos, state::StateStore};
use tokio::time::Instant;

use super::Settings;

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

pub(super) struct Meter<K> {
    settings: Settings,
    /// The last one that was not a pause.
    quota: Quota,
    origin: Instant,
    /// For each key, when its allowance is whole again, counted from `origin`.
    whole_at: HashMap<K, Duration>,
    next_sweep: Duration,
    sweep_above: usize,
}

impl<K: Hash + Eq + Clone> Meter<K> {
    pub(super) fn new(settings: Settings, now: Instant) -> Self {
        Self {
            settings,
            quota: settings.quota().unwrap_or(Quota::per_second(NonZeroU32::MIN)),
            origin: now,
            whole_at: HashMap::new(),
            next_sweep: Duration::ZERO,
            sweep_above: 0,
        }
    }

    pub(super) fn take(&mut self, key: &K, now: Instant) -> Result<(), Refusal> {
        if self.settings.rate.is_zero() {
            return Err(Refusal::Paused);
        }
        let now = now.duration_since(self.origin);
        if let Some(whole_at) = self.whole_at.get_mut(key) {
            *whole_at = charge(self.quota, whole_at.saturating_sub(now))? + now;
            return Ok(());
        }
        self.make_room(now)?;
        self.whole_at.insert(key.clone(), charge(self.quota, Duration::ZERO)? + now);
        Ok(())
    }

    pub(super) fn available(&self, key: &K, now: Instant) -> u32 {
        let Some(quota) = self.settings.quota() else { return 0 };
        let whole_at = self.whole_at.get(key).copied().unwrap_or_default();
        let debt = whole_at.saturating_sub(now.duration_since(self.origin));
        let owed = debt.div_duration_f64(quota.replenish_interval()).ceil();
        quota.burst_size().get().saturating_sub(owed as u32)
    }

    /// Each key keeps owing the permits that it owed, so that an edit hands out no fresh burst.
    pub(super) fn retune(&mut self, settings: Settings, now: Instant) {
        self.settings = settings;
        let Some(quota) = settings.quota().filter(|quota| *quota != self.quota) else { return };
        let now = now.duration_since(self.origin);
        for whole_at in self.whole_at.values_mut() {
            let owed =
                whole_at.saturating_sub(now).div_duration_f64(self.quota.replenish_interval());
            *whole_at =
                now + quota.replenish_interval().mul_f64(owed.min(quota.burst_size().get().into()));
        }
        self.quota = quota;
    }

    /// Forgets keys whose allowance is whole, which are as good as new. Others are never forgotten:
    /// a flood of new keys would reset their limits.
    fn make_room(&mut self, now: Duration) -> Result<(), Refusal> {
        let max_keys = self.settings.max_keys as usize;
        let keys = self.whole_at.len();
        if keys > self.sweep_above || (keys >= max_keys && now >= self.next_sweep) {
            self.whole_at.retain(|_, whole_at| *whole_at > now);
            self.sweep_above = 2 * self.whole_at.len();
            // A sweep walks the whole table, so one that stayed large after a flood would slow every later key.
            self.whole_at.shrink_to(self.sweep_above.max(SMALLEST_TABLE));
            self.next_sweep = now + SWEEP_EVERY;
        }
        if self.whole_at.len() < max_keys { Ok(()) } else { Err(Refusal::TooManyKeys) }
    }
}

/// Takes one permit from an allowance that needs `debt` to be whole, and returns its new debt.
fn charge(quota: Quota, debt: Duration) -> Result<Duration, Refusal> {
    let limiter = governor::RateLimiter::<_, _, _, NoOpMiddleware<Nanos>>::new(
        quota,
        Debt(Cell::new(debt.into())),
        Now,
    );
    limiter.check_key(&()).map_err(|early| Refusal::Wait(early.wait_time_from(Now.now())))?;
    Ok(limiter.into_state_store().0.get().into())
}

/// Debts count from the present, so the present is always zero.
struct Now;

impl Clock for Now {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        Nanos::new(0)
    }
}

struct Debt(Cell<Nanos>);

impl StateStore for Debt {
    type Key = ();

    fn measure_and_replace<T, F, E>(&self, (): &(), decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (outcome, debt) = decide(Some(self.0.get()))?;
        self.0.set(debt);
        Ok(outcome)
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
        let mut meter = Meter::new(settings, start);
        for key in 0..5_000_u64 {
            meter.take(&key, start).unwrap();
        }
        for second in 5_000..20_000 {
            meter.take(&second, start + Duration::from_secs(second)).unwrap();
        }
        assert!(meter.whole_at.capacity() < 4 * SMALLEST_TABLE);
    }
}
