//! `RequestRateLimiter`: one of the SDK's rate limiters, with an allowance for each key.

use std::{hash::BuildHasher, net::IpAddr, str::FromStr, sync::Arc};

use http::{HeaderName, StatusCode, header::RETRY_AFTER};
use muster_sdk::{
    PolicyError,
    rate_limit::{Rate, RateLimiter},
};

use super::{Filter, Flow, Next};
use crate::{
    exchange::Exchange,
    refusal::Refusal,
    resources::{Cached, Resources},
};

const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RATE: HeaderName = HeaderName::from_static("x-ratelimit-replenish-rate");
const CAPACITY: HeaderName = HeaderName::from_static("x-ratelimit-burst-capacity");
const COST: HeaderName = HeaderName::from_static("x-ratelimit-requested-tokens");

pub(crate) struct RateLimit {
    pub(crate) limiter: Cached<Allowance, RateLimiter<u64>>,
    pub(crate) status: StatusCode,
    /// The answer to a request that has no key. Without one it is let through.
    pub(crate) keyless_status: Option<StatusCode>,
}

/// A reload that leaves this as it is keeps the counts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Allowance {
    pub(crate) route: Arc<str>,
    pub(crate) key: LimitKey,
    /// Tokens each second.
    pub(crate) replenish: u32,
    pub(crate) capacity: u32,
    /// Tokens for each request. At least 1.
    pub(crate) cost: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum LimitKey {
    Address,
    Header(HeaderName),
    Route,
}

impl FromStr for LimitKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, header) = text.split_once(':').unwrap_or((text, ""));
        match (&*kind.trim().to_ascii_lowercase(), header.trim().parse()) {
            ("address", _) if header.is_empty() => Ok(Self::Address),
            ("route", _) if header.is_empty() => Ok(Self::Route),
            ("header", Ok(name)) => Ok(Self::Header(name)),
            _ => Err("expected `address`, `route` or `header:NAME`"),
        }
    }
}

impl Allowance {
    /// The limiter counts requests, and not tokens.
    pub(crate) fn build(&self) -> Result<RateLimiter<u64>, PolicyError> {
        let burst = self.capacity / self.cost;
        let rate = match u32::try_from(u64::from(self.replenish) * 86_400 / u64::from(self.cost)) {
            _ if burst == 0 => Rate::per_second(0),
            Ok(each_day) => Rate::per_day(each_day),
            Err(_) => Rate::per_second(self.replenish / self.cost),
        };
        RateLimiter::builder(&self.route, rate).burst(burst.max(1)).build_keyed()
    }
}

impl RateLimit {
    fn limiter(&self, resources: &Resources) -> &RateLimiter<u64> {
        self.limiter.get(resources, |it| it.build().expect("it was checked when it was read"))
    }
}

impl Filter for RateLimit {
    fn prepare(&self, resources: &Resources) {
        self.limiter(resources);
    }

    fn request(&self, exchange: &mut Exchange, next: Next<'_>) -> Result<Flow<'_>, Refusal> {
        let resources = next.resources();
        let Allowance { key, replenish, capacity, cost, .. } = &self.limiter.key;
        let key = match (key, exchange.client) {
            (LimitKey::Route, _) => 0,
            (LimitKey::Address, IpAddr::V4(address)) => address.to_bits().into(),
            // One subscriber has a whole /64 to choose from.
            (LimitKey::Address, IpAddr::V6(address)) => {
                resources.hasher.hash_one(address.to_bits() >> 64)
            }
            (LimitKey::Header(name), _) => {
                match exchange.headers.get(name).filter(|it| !it.is_empty()) {
                    Some(value) => resources.hasher.hash_one(value),
                    None => {
                        return self
                            .keyless_status
                            .map(Refusal::Status)
                            .map_or(Ok(Flow::Continue), Err);
                    }
                }
            }
        };
        let limiter = self.limiter(resources);
        let admitted = limiter.try_acquire_for(&key);
        let figures = [
            (REMAINING, limiter.available_for(&key) * cost),
            (RATE, *replenish),
            (CAPACITY, *capacity),
            (COST, *cost),
        ];
        exchange.response_headers.extend(figures.map(|(name, figure)| (name, figure.into())));
        admitted.map(|()| Flow::Continue).map_err(|limited| {
            let seconds = limited.retry_after().map(|wait| wait.as_secs_f64().ceil() as u64);
            exchange.response_headers.extend(seconds.map(|seconds| (RETRY_AFTER, seconds.into())));
            Refusal::Status(self.status)
        })
    }
}
