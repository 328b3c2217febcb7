//! Rate limiters: let so many calls through per second, minute, hour or day, in all or for each key.
//!
//! ```
//! use muster_sdk::rate_limit::{Rate, RateLimiter};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! // Pace a worker: wait for each turn.
//! let mail = RateLimiter::builder("mail", Rate::per_second(100)).burst(1).build()?;
//! for _letter in 0..3 {
//!     mail.acquire().await?;
//! }
//!
//! // Guard a service: refuse, for each user.
//! let logins = RateLimiter::builder("logins", Rate::per_minute(1)).build_keyed()?;
//! assert!(logins.try_acquire_for(&"user-1").is_ok());
//! assert!(logins.try_acquire_for(&"user-1").is_err());
//! assert!(logins.try_acquire_for(&"user-2").is_ok());
//! # Ok(()) }
//! ```

mod layer;
mod meter;
mod rate;
mod settings;

use std::{collections::HashMap, fmt, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as Turn, Notify},
    time::{Instant, timeout},
};

pub use self::{
    layer::{RateLimitLayer, RateLimitService},
    rate::{InvalidRate, Rate},
    settings::RateLimiterBuilder,
};
use self::{
    meter::{Meter, Refusal},
    settings::Settings,
};
use crate::{config::Live, context::Context};

/// Timers fire up to a millisecond or two late. A waiter is charged as of the time that it was due,
/// within this bound, or the lateness would add up to a slower rate.
const TIMER_SLACK: Duration = Duration::from_millis(5);

/// A rate limit, kept for each value of `K`. Clones share it.
///
/// Permits come back evenly over the period, and up to a burst of them can be saved up.
pub struct RateLimiter<K = ()>(Arc<Shared<K>>);

struct Shared<K> {
    name: Arc<str>,
    settings: Live<Settings>,
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    meter: Meter<K>,
    /// Each key's waiters, and their number. Only the first in line watches the clock.
    lines: HashMap<K, (Arc<Turn<()>>, usize)>,
}

/// The rate limiter had no permit for the call, or would have none in time.
#[derive(Clone, Debug)]
pub struct RateLimited {
    name: Arc<str>,
    rate: Rate,
    refusal: Refusal,
}

impl RateLimited {
    /// The rate limiter's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The soonest that a permit could be free, if that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.refusal {
            Refusal::Wait(wait) => Some(wait),
            Refusal::Paused | Refusal::Queue | Refusal::TooManyKeys => None,
        }
    }
}

impl fmt::Display for RateLimited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rate limit `{}` of {} ", self.name, self.rate)?;
        match self.refusal {
            Refusal::Wait(wait) => write!(f, "is used up; the next permit is due in {wait:.1?}"),
            Refusal::Paused => f.write_str("allows no calls"),
            Refusal::Queue => f.write_str("is used up, and other calls are waiting"),
            Refusal::TooManyKeys => f.write_str("has no room for another key; raise its max-keys"),
        }
    }
}

impl std::error::Error for RateLimited {}

impl RateLimiter {
    /// `name` appears in errors and configuration keys.
    pub fn builder(name: impl AsRef<str>, rate: Rate) -> RateLimiterBuilder {
        RateLimiterBuilder::new(name.as_ref(), rate)
    }

    /// Takes a permit if one is free now and nobody is waiting for it.
    pub fn try_acquire(&self) -> Result<(), RateLimited> {
        self.try_acquire_for(&())
    }

    /// Waits for a permit, first come, first served. A change of rate applies to those who wait.
    ///
    /// Fails once it is clear that none will come within `max_wait` or the [`Context`]'s deadline;
    /// with neither, it waits as long as it takes. Dropping the future uses no permit.
    pub async fn acquire(&self) -> Result<(), RateLimited> {
        self.acquire_for(&()).await
    }
}

impl<K: Hash + Eq + Clone + Send + 'static> RateLimiter<K> {
    pub(crate) fn new(name: Arc<str>, settings: Live<Settings>) -> Self {
        let state =
            State { meter: Meter::new(*settings.get(), Instant::now()), lines: HashMap::new() };
        let shared =
            Arc::new(Shared { name, settings, state: Mutex::new(state), changed: Notify::new() });
        let weak = Arc::downgrade(&shared);
        shared.settings.on_change(move |_| {
            if let Some(shared) = weak.upgrade() {
                shared.adopt_settings();
            }
        });
        shared.adopt_settings();
        Self(shared)
    }

    /// The present rate.
    pub fn rate(&self) -> Rate {
        self.0.settings.with(|settings| settings.rate)
    }

    /// [`try_acquire`](RateLimiter::try_acquire), against this key's own allowance.
    pub fn try_acquire_for(&self, key: &K) -> Result<(), RateLimited> {
        let mut state = self.0.state.lock();
        if state.lines.contains_key(key) {
            return Err(self.refuse(Refusal::Queue));
        }
        state.meter.take(key, Instant::now()).map_err(|refusal| self.refuse(refusal))
    }

    /// How many permits this key could take at once now.
    pub fn available_for(&self, key: &K) -> u32 {
        self.0.state.lock().meter.available(key, Instant::now())
    }

    /// [`acquire`](RateLimiter::acquire), against this key's own allowance.
    pub async fn acquire_for(&self, key: &K) -> Result<(), RateLimited> {
        if self.try_acquire_for(key).is_ok() {
            return Ok(());
        }
        let max_wait = self.0.settings.with(|settings| settings.max_wait);
        let (began, patience) = (Instant::now(), Context::current().cap(max_wait));
        let place = Place::take(&self.0, key);
        let _turn =
            timeout(patience, place.line.lock()).await.map_err(|_| self.refuse(Refusal::Queue))?;
        let mut as_of = Instant::now();
        loop {
            let changed = self.0.changed.notified();
            let Err(refusal) = self.0.state.lock().meter.take(key, as_of) else { return Ok(()) };
            let left = patience.saturating_sub(began.elapsed());
            let wait = match refusal {
                Refusal::Wait(wait) if wait <= left => wait,
                Refusal::Paused if !left.is_zero() => left,
                _ => return Err(self.refuse(refusal)),
            };
            // Either way of waking leads to another look.
            let _ = timeout(wait.saturating_sub(as_of.elapsed()), changed).await;
            let now = Instant::now();
            as_of = now - now.duration_since(as_of).saturating_sub(wait).min(TIMER_SLACK);
        }
    }

    fn refuse(&self, refusal: Refusal) -> RateLimited {
        RateLimited { name: self.0.name.clone(), rate: self.rate(), refusal }
    }
}

impl<K: Hash + Eq + Clone> Shared<K> {
    fn adopt_settings(&self) {
        let mut state = self.state.lock();
        state.meter.retune(*self.settings.get(), Instant::now());
        self.changed.notify_waiters();
    }
}

/// A place in a key's line. The line goes with its last waiter.
struct Place<'a, K: Hash + Eq> {
    shared: &'a Shared<K>,
    key: &'a K,
    line: Arc<Turn<()>>,
}

impl<'a, K: Hash + Eq + Clone> Place<'a, K> {
    fn take(shared: &'a Shared<K>, key: &'a K) -> Self {
        let mut state = shared.state.lock();
        let (line, waiters) = state.lines.entry(key.clone()).or_default();
        *waiters += 1;
        Self { shared, key, line: line.clone() }
    }
}

impl<K: Hash + Eq> Drop for Place<'_, K> {
    fn drop(&mut self) {
        let lines = &mut self.shared.state.lock().lines;
        match lines.get_mut(self.key) {
            Some((_, waiters @ 2..)) => *waiters -= 1,
            _ => drop(lines.remove(self.key)),
        }
    }
}

impl<K> Clone for RateLimiter<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for RateLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimiter").field("name", &self.0.name).finish_non_exhaustive()
    }
}
