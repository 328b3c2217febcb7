//! The arguments of `RequestRateLimiter`, and the keys that all its uses share.

use anyhow::{Context, anyhow, bail, ensure};
use http::{HeaderName, StatusCode};
use indexmap::IndexMap;
use muster_properties::Reader;
use serde::{Deserialize, de::DeserializeOwned};

use super::redis;
use crate::{
    file::{
        definition::arguments,
        factories::Arguments,
        spring::PREFIXES,
        values::{Parsed, Status},
    },
    filter::rate_limit::{Allowance, LimitKey, RateLimit, RedisPlan},
    resources::Cached,
};

/// What the keys outside the routes say about rate limits.
pub(super) struct RateLimitKeys {
    /// What stands in for each of the Spring application's `KeyResolver` beans.
    resolvers: IndexMap<String, Parsed<LimitKey>>,
    /// A fault counts only if a route has a limit, since these keys are often in a file that all services share.
    redis: anyhow::Result<Option<RedisPlan>>,
    defaults: Defaults,
    limiter: Limiter,
}

#[derive(Default, Deserialize)]
struct Defaults {
    deny_empty_key: Option<bool>,
    empty_key_status_code: Option<Status>,
    default_key_resolver: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limiter {
    include_headers: Option<bool>,
    remaining_header: Option<Parsed<HeaderName>>,
    replenish_rate_header: Option<Parsed<HeaderName>>,
    burst_capacity_header: Option<Parsed<HeaderName>>,
    requested_tokens_header: Option<Parsed<HeaderName>>,
    /// By the id of the route, or `defaultFilters`.
    config: IndexMap<String, Bucket>,
}

#[derive(Clone, Copy, Deserialize)]
struct Bucket {
    replenish_rate: u32,
    burst_capacity: Option<u32>,
    requested_tokens: Option<u32>,
}

impl RateLimitKeys {
    pub(super) fn read(reader: &Reader<'_>) -> anyhow::Result<Self> {
        Ok(Self {
            resolvers: reader.bind("muster.gateway.key-resolvers")?,
            redis: redis::read(reader),
            defaults: section(reader, "filter.request-rate-limiter")?,
            limiter: section(reader, "redis-rate-limiter")?,
        })
    }

    fn key(&self, resolver: &str) -> anyhow::Result<LimitKey> {
        let Some(bean) = bean_of(resolver) else {
            return resolver.parse().map_err(anyhow::Error::msg).context("key-resolver");
        };
        match self.resolvers.iter().find(|(name, _)| name.eq_ignore_ascii_case(bean)) {
            Some((_, Parsed(key))) => Ok(key.clone()),
            None => bail!(
                "`{bean}` is Java code. Say what it limits by: set muster.gateway.key-resolvers.{bean}, or the \
                 variable MUSTER_GATEWAY_KEYRESOLVERS_{}, to `address`, `route`, `principal`, `claim:NAME` or `header:NAME`",
                bean.to_uppercase()
            ),
        }
    }
}

impl Limiter {
    fn headers(&self) -> Option<[HeaderName; 4]> {
        let names = [
            (&self.remaining_header, "x-ratelimit-remaining"),
            (&self.replenish_rate_header, "x-ratelimit-replenish-rate"),
            (&self.burst_capacity_header, "x-ratelimit-burst-capacity"),
            (&self.requested_tokens_header, "x-ratelimit-requested-tokens"),
        ];
        let names = names.map(|(given, usual)| {
            given.as_ref().map_or(HeaderName::from_static(usual), |Parsed(name)| name.clone())
        });
        (self.include_headers != Some(false)).then_some(names)
    }
}

/// What is under `key`, with the first of Spring's prefixes that has it.
fn section<T: Default + DeserializeOwned>(reader: &Reader<'_>, key: &str) -> anyhow::Result<T> {
    let mut found = PREFIXES.iter().filter_map(|it| reader.get(&format!("{it}.{key}")).transpose());
    Ok(found.next().transpose()?.unwrap_or_default())
}

/// The name in `#{@name}`.
fn bean_of(expression: &str) -> Option<&str> {
    expression.strip_prefix("#{@")?.strip_suffix('}')
}

pub(in crate::file) fn rate_limit(given: &mut Arguments<'_>) -> anyhow::Result<RateLimit> {
    arguments!(given, [], {
        redis_rate_limiter: Option<Bucket>,
        rate_limiter: Option<String>,
        key_resolver: Option<String>,
        status_code: Option<Status>,
        deny_empty_key: Option<bool>,
        empty_key_status: Option<Status>,
        // Either way, the client gets the status.
        #[serde(rename = "throw_on_limit")] _throws: Option<bool>,
    });
    let shared = &given.policies.rate_limits;
    let RateLimitKeys { defaults, limiter, .. } = shared;
    ensure!(
        rate_limiter.is_none_or(|it| bean_of(&it) == Some("redisRateLimiter")),
        "its rate-limiter is Java code. Remove that argument, and give redis-rate-limiter.replenishRate and \
         .burstCapacity"
    );
    let listed = || [given.route, "defaultFilters"].iter().find_map(|id| limiter.config.get(*id));
    let Bucket { replenish_rate: replenish, burst_capacity, requested_tokens } = redis_rate_limiter
        .or_else(|| listed().copied())
        .context("it needs the argument redis-rate-limiter.replenishRate")?;
    let (capacity, cost) = (burst_capacity.unwrap_or(1), requested_tokens.unwrap_or(1));
    ensure!(replenish > 0 && cost > 0, "replenishRate and requestedTokens must be at least 1");
    let resolver = key_resolver.as_ref().or(defaults.default_key_resolver.as_ref());
    let key = resolver.map_or(Ok(LimitKey::Caller), |resolver| shared.key(resolver))?;
    let allowance = Allowance { route: given.route.into(), key, replenish, capacity, cost };
    allowance.build()?;
    let keyless_status = empty_key_status.as_ref().or(defaults.empty_key_status_code.as_ref());
    let denies_keyless = deny_empty_key.or(defaults.deny_empty_key) != Some(false);
    let redis = shared.redis.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    Ok(RateLimit {
        limiter: Cached::new(allowance),
        redis: redis.clone().map(Cached::new),
        status: status_code.map_or(StatusCode::TOO_MANY_REQUESTS, |it| it.0),
        keyless_status: denies_keyless
            .then(|| keyless_status.map_or(StatusCode::FORBIDDEN, |it| it.0)),
        headers: limiter.headers(),
    })
}
