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

mod gcra;
mod layer;
mod rate;
mod settings;

use std::{collections::HashMap, fmt, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as FairMutex, Notify},
    time::{Instant, timeout},
};

use self::{
    gcra::{Gcra, Refusal},
    settings::Settings,
};
pub use self::{
    layer::{RateLimitLayer, RateLimitService},
    rate::{InvalidRate, Rate},
    settings::RateLimiterBuilder,
};
use crate::{
    boilerplate::partial_debug,
    config::Live,
    context::Context,
    policies::apply_live,
    status::{ToStatus, answerable},
};

/// Timers fire up to a millisecond or two late. A waiter is charged as of the time that it was due,
/// within this bound, or the lateness would add up to a slower rate.
const TIMER_SLACK: Duration = Duration::from_millis(5);

/// A rate limit, kept for each value of `K`. Clones share it.
///
/// Permits come back evenly over the period, and up to a burst of them can be saved up.
pub struct RateLimiter<K = ()>(Arc<Limiter<K>>);

struct Limiter<K> {
    name: Arc<str>,
    settings: Live<Settings>,
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    gcra: Gcra<K>,
    /// Each key's waiters, and their number. Only the first of them watches the clock.
    queues: HashMap<K, (Arc<FairMutex<()>>, usize)>,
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

impl ToStatus for RateLimited {
    fn code(&self) -> tonic::Code {
        tonic::Code::ResourceExhausted
    }

    fn retry_after(&self) -> Option<Duration> {
        RateLimited::retry_after(self)
    }
}

answerable!(RateLimited);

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
            State { gcra: Gcra::new(*settings.get(), Instant::now()), queues: HashMap::new() };
        let limiter =
            Arc::new(Limiter { name, settings, state: Mutex::new(state), changed: Notify::new() });
        apply_live(&limiter.settings, &limiter, Limiter::adopt_settings);
        Self(limiter)
    }

    /// The present rate.
    pub fn rate(&self) -> Rate {
        self.0.settings.with(|settings| settings.rate)
    }

    /// [`try_acquire`](RateLimiter::try_acquire), against this key's own allowance.
    pub fn try_acquire_for(&self, key: &K) -> Result<(), RateLimited> {
        let mut state = self.0.state.lock();
        if state.queues.contains_key(key) {
            return Err(self.refuse(Refusal::Queue));
        }
        state.gcra.take(key, Instant::now()).map_err(|refusal| self.refuse(refusal))
    }

    /// How many permits this key could take at once now.
    pub fn available_for(&self, key: &K) -> u32 {
        self.0.state.lock().gcra.available(key, Instant::now())
    }

    /// [`acquire`](RateLimiter::acquire), against this key's own allowance.
    pub async fn acquire_for(&self, key: &K) -> Result<(), RateLimited> {
        if self.try_acquire_for(key).is_ok() {
            return Ok(());
        }
        let max_wait = self.0.settings.with(|settings| settings.max_wait);
        let (began, longest_wait) = (Instant::now(), Context::current().cap(max_wait));
        let entry = QueueEntry::take(&self.0, key);
        let _first = timeout(longest_wait, entry.queue.lock())
            .await
            .map_err(|_| self.refuse(Refusal::Queue))?;
        let mut as_of = Instant::now();
        loop {
            let changed = self.0.changed.notified();
            let Err(refusal) = self.0.state.lock().gcra.take(key, as_of) else { return Ok(()) };
            let left = longest_wait.saturating_sub(began.elapsed());
            let wait = match refusal {
                Refusal::Wait(wait) if wait <= left => wait,
                Refusal::Paused if !left.is_zero() => left,
                _ => return Err(self.refuse(refusal)),
            };
            // Both the timer and a change of rate lead to another try.
            let _ = timeout(wait.saturating_sub(as_of.elapsed()), changed).await;
            let now = Instant::now();
            as_of = now - now.duration_since(as_of).saturating_sub(wait).min(TIMER_SLACK);
        }
    }

    fn refuse(&self, refusal: Refusal) -> RateLimited {
        RateLimited { name: self.0.name.clone(), rate: self.rate(), refusal }
    }
}

impl<K: Hash + Eq + Clone> Limiter<K> {
    fn adopt_settings(&self) {
        let mut state = self.state.lock();
        state.gcra.retune(*self.settings.get(), Instant::now());
        self.changed.notify_waiters();
    }
}

/// One waiter in the queue of a key. The queue is removed with its last waiter.
struct QueueEntry<'a, K: Hash + Eq> {
    limiter: &'a Limiter<K>,
    key: &'a K,
    queue: Arc<FairMutex<()>>,
}

impl<'a, K: Hash + Eq + Clone> QueueEntry<'a, K> {
    fn take(limiter: &'a Limiter<K>, key: &'a K) -> Self {
        let mut state = limiter.state.lock();
        let (queue, waiters) = state.queues.entry(key.clone()).or_default();
        *waiters += 1;
        Self { limiter, key, queue: queue.clone() }
    }
}

impl<K: Hash + Eq> Drop for QueueEntry<'_, K> {
    fn drop(&mut self) {
        let queues = &mut self.limiter.state.lock().queues;
        match queues.get_mut(self.key) {
            Some((_, waiters @ 2..)) => *waiters -= 1,
            _ => drop(queues.remove(self.key)),
        }
    }
}

impl<K> Clone for RateLimiter<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

partial_debug!(RateLimiter<K>, name = self.0.name);
