//! `RequestRateLimiter`: an allowance for each key, counted in Redis or by one of the SDK's rate limiters.

mod redis;

use std::{
    borrow::Cow,
    hash::BuildHasher,
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use http::{HeaderName, StatusCode, header::RETRY_AFTER};
use muster_net::Dialer;
use muster_oauth::Principal;
use muster_sdk::{
    PolicyError,
    rate_limit::{Rate, RateLimiter},
};

use self::redis::Buckets;
pub(crate) use self::redis::RedisPlan;
use super::{Filter, Flow, Next};
use crate::{
    exchange::Exchange,
    refusal::Refusal,
    resources::{Cached, Resources},
};

pub(crate) struct RateLimit {
    /// It counts when there is no Redis, and while Redis is away.
    pub(crate) limiter: Cached<Allowance, RateLimiter<u64>>,
    pub(crate) redis: Option<Cached<RedisPlan, Buckets>>,
    pub(crate) status: StatusCode,
    /// The answer to a request that has no key. Without one it is let through.
    pub(crate) keyless_status: Option<StatusCode>,
    /// The headers for the tokens that remain, the rate, the capacity and the cost, unless they are switched off.
    pub(crate) headers: Option<[HeaderName; 4]>,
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
    /// The principal, or the address of a request that has none.
    Caller,
    Claim(String),
    Header(HeaderName),
    Principal,
    Route,
}

impl FromStr for LimitKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, header) = text.split_once(':').unwrap_or((text, ""));
        match (&*kind.trim().to_ascii_lowercase(), header.trim().parse()) {
            ("address", _) if header.is_empty() => Ok(Self::Address),
            ("route", _) if header.is_empty() => Ok(Self::Route),
            ("principal", _) if header.is_empty() => Ok(Self::Principal),
            ("claim", _) if !header.trim().is_empty() => Ok(Self::Claim(header.trim().to_owned())),
            ("header", Ok(name)) => Ok(Self::Header(name)),
            _ => Err("expected `address`, `route`, `principal`, `claim:NAME` or `header:NAME`"),
        }
    }
}

impl LimitKey {
    /// Whose allowance a request uses, if it has such a key.
    fn of<'a>(&self, exchange: &'a Exchange) -> Option<Key<'a>> {
        let principal = || exchange.extensions.get::<Principal>();
        let text = |text: Cow<'a, [u8]>| (!text.is_empty()).then_some(Key::Text(text));
        match (self, exchange.client) {
            (Self::Route, _) => text(b"route".into()),
            (Self::Principal, _) => text(principal()?.name().as_bytes().into()),
            (Self::Claim(name), _) => text(principal()?.claim(name)?.into_bytes().into()),
            (Self::Caller, _) => {
                Self::Principal.of(exchange).or_else(|| Self::Address.of(exchange))
            }
            // One subscriber has a whole /64 to choose from.
            (Self::Address, IpAddr::V6(address)) => {
                Some(Key::Address(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()))
            }
            (Self::Address, address) => Some(Key::Address(address)),
            (Self::Header(name), _) => text(exchange.headers.get(name)?.as_bytes().into()),
        }
    }
}

/// An address is written out only for Redis, so that counting in this process allocates nothing.
#[derive(Hash)]
enum Key<'a> {
    Address(IpAddr),
    Text(Cow<'a, [u8]>),
}

impl Key<'_> {
    fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Address(address) => address.to_string().into_bytes(),
            Self::Text(text) => text.to_vec(),
        }
    }
}

/// The outcome of counting one request.
struct Verdict {
    is_admitted: bool,
    /// In tokens.
    remaining: u32,
    /// For a refusal, the seconds until a request could pass, if one ever can.
    retry_after: Option<u64>,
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

    fn buckets(&self, resources: &Resources) -> Option<&Buckets> {
        Some(self.redis.as_ref()?.get(resources, |plan| {
            plan.build(Dialer::new(resources.tls.clone())).expect("it was checked when it was read")
        }))
    }

    fn count_here(&self, resources: &Resources, key: u64) -> Verdict {
        let limiter = self.limiter(resources);
        let refusal = limiter.try_acquire_for(&key).err();
        let wait = refusal.as_ref().and_then(|refusal| refusal.retry_after());
        Verdict {
            is_admitted: refusal.is_none(),
            remaining: limiter.available_for(&key) * self.limiter.key.cost,
            retry_after: wait.map(|wait| wait.as_secs_f64().ceil() as u64),
        }
    }

    fn apply(&self, verdict: Verdict, exchange: &mut Exchange) -> Result<(), Refusal> {
        let Allowance { replenish, capacity, cost, .. } = self.limiter.key;
        let figures = [verdict.remaining, replenish, capacity, cost].map(Into::into);
        exchange.response_headers.extend(self.headers.iter().flatten().cloned().zip(figures));
        if verdict.is_admitted {
            return Ok(());
        }
        let retry_after = verdict.retry_after.map(|seconds| (RETRY_AFTER, seconds.into()));
        exchange.response_headers.extend(retry_after);
        Err(Refusal::Status(self.status))
    }
}

impl Filter for RateLimit {
    fn prepare(&self, resources: &Resources) {
        self.limiter(resources);
        self.buckets(resources);
    }

    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        let (resources, allowance) = (next.resources(), &self.limiter.key);
        let Some(key) = allowance.key.of(exchange) else {
            return self.keyless_status.map(Refusal::Status).map_or(Ok(Flow::Continue), Err);
        };
        let hash = resources.hasher.hash_one(&key);
        let Some(buckets) = self.buckets(resources) else {
            return self.apply(self.count_here(resources, hash), exchange).map(|()| Flow::Continue);
        };
        let key = key.to_bytes();
        Ok(Flow::Await(Box::pin(async move {
            let verdict = buckets.take(allowance, &key).await.unwrap_or_else(|| {
                resources.counted_without_redis.inc();
                self.count_here(resources, hash)
            });
            self.apply(verdict, exchange)?;
            next.run(exchange).await
        })))
    }
}
