//! The handles that a [`Muster`] shares by name.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::Muster;
use crate::{
    breaker::{Breaker, BreakerBuilder, Breakers},
    bulkhead::{BlockingPool, Bulkhead, BulkheadBuilder},
    config::Live,
    meter::Meter,
    policies::{Draft, PolicyError, Tunable},
    rate_limit::{Rate, RateLimiter},
    retry::{Retry, RetryBuilder},
};

#[derive(Debug, Default)]
pub(crate) struct Policies {
    pub(crate) breakers: Breakers,
    bulkheads: ByName<Bulkhead>,
    pools: ByName<BlockingPool>,
    retries: ByName<Retry>,
    rate_limiters: ByName<RateLimiter>,
}

type ByName<T> = Mutex<HashMap<Arc<str>, T>>;

/// These handles follow this application's configuration. The first use of a name creates its
/// handle and later ones share it. If the configuration cannot be used at that moment, the fault is
/// logged and the defaults from code apply until it can.
impl Muster {
    /// The circuit breaker of this name, with default settings under `muster.breaker.NAME`.
    pub fn breaker(&self, name: &str) -> Breaker {
        self.share_breaker(Breaker::builder(name))
    }

    /// Like [`breaker`](Self::breaker), with defaults of your own.
    pub fn breaker_with(&self, builder: BreakerBuilder) -> Result<Breaker, PolicyError> {
        builder.draft.check()?;
        Ok(self.share_breaker(builder))
    }

    /// Every shared breaker, those of this application's clients included.
    pub fn breakers(&self) -> Breakers {
        self.policies().breakers.clone()
    }

    /// The meter of this name, whose calls are reported to the aggregators as those of a breaker are. `callee` is the
    /// service that they go to, if any.
    ///
    /// Meters are never removed, so keep ids out of their names. Past 400 of them, or if the name is in use for another
    /// callee, this gives one that all such calls to `callee` share.
    pub fn meter(&self, name: &str, callee: Option<&str>) -> Meter {
        self.reporter().meters().get(name, callee)
    }

    /// The meter of the calls that this application answers. The SDK's server uses it, and so should a server of your own.
    pub fn served(&self) -> Meter {
        self.reporter().meters().served.clone()
    }

    /// The bulkhead of this name, with default settings under `muster.bulkhead.NAME`.
    pub fn bulkhead(&self, name: &str) -> Bulkhead {
        self.share(&self.policies().bulkheads, &Bulkhead::builder(name).draft, Bulkhead::new)
    }

    /// Like [`bulkhead`](Self::bulkhead), with defaults of your own.
    pub fn bulkhead_with(&self, builder: BulkheadBuilder) -> Result<Bulkhead, PolicyError> {
        builder.draft.check()?;
        Ok(self.share(&self.policies().bulkheads, &builder.draft, Bulkhead::new))
    }

    /// The pool for blocking work of this name, with default settings under `muster.bulkhead.NAME`.
    pub fn blocking_pool(&self, name: &str) -> BlockingPool {
        self.share(&self.policies().pools, &BlockingPool::builder(name).draft, BlockingPool::new)
    }

    /// The retry policy of this name, with default settings under `muster.retry.NAME`.
    pub fn retry(&self, name: &str) -> Retry {
        self.share_retry(Retry::builder(name))
    }

    /// Like [`retry`](Self::retry), with defaults of your own.
    pub fn retry_with(&self, builder: RetryBuilder) -> Result<Retry, PolicyError> {
        builder.check()?;
        Ok(self.share_retry(builder))
    }

    /// The rate limiter of this name. Keys under `muster.rate-limit.NAME` override `rate`.
    pub fn rate_limiter(&self, name: &str, rate: Rate) -> RateLimiter {
        let draft = RateLimiter::builder(name, rate).draft;
        self.share(&self.policies().rate_limiters, &draft, RateLimiter::new)
    }

    fn share_breaker(&self, builder: BreakerBuilder) -> Breaker {
        let name = builder.draft.name.clone();
        self.policies().breakers.get_or_insert(name, || builder.build_following(self.config()))
    }

    fn share_retry(&self, builder: RetryBuilder) -> Retry {
        let RetryBuilder { draft, listeners, .. } = builder;
        self.share(&self.policies().retries, &draft, |name, live| Retry::new(name, live, listeners))
    }

    fn share<S: Tunable, T: Clone>(
        &self,
        handles: &ByName<T>,
        draft: &Draft<S>,
        make: impl FnOnce(Arc<str>, Live<S>) -> T,
    ) -> T {
        let make = || make(draft.name.clone(), draft.follow_or_defaults(self.config()));
        handles.lock().entry(draft.name.clone()).or_insert_with(make).clone()
    }
}
