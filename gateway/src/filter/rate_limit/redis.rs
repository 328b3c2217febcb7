//! Token buckets in Redis, under Spring Cloud Gateway's keys and by its arithmetic, so that both kinds of gateway can
//! share them during a migration.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use muster_net::{Dialer, task};
use muster_sdk::locks::{BackendError, RedisClient};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, timeout};

use super::{Allowance, Verdict};

/// Takes the tokens for each second, the capacity and the cost. Returns whether it took the cost, and what is left.
///
/// The clock is Redis's, so the gateways' own need not agree. A bucket expires only after it would be full again.
const TAKE: &str = "\
local rate, capacity, cost = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local now = tonumber(redis.call('time')[1])
local stored = redis.call('mget', KEYS[1], KEYS[2])
local idle = math.max(0, now - (tonumber(stored[2]) or 0))
local tokens = math.min(capacity, (tonumber(stored[1]) or capacity) + idle * rate)
local taken = 0
if tokens >= cost then taken, tokens = 1, tokens - cost end
local life = math.ceil(capacity / rate) + 1
redis.call('setex', KEYS[1], life, tokens)
redis.call('setex', KEYS[2], life, now)
return {taken, tokens}";

/// A longer key is hashed, since a client chooses it and Redis must store it.
const MAX_KEY_BYTES: usize = 128;
const PROBE_PAUSE: Duration = Duration::from_secs(1);

/// Which Redis to count in. A reload that leaves this as it is keeps the connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct RedisPlan {
    /// It holds the password.
    pub(crate) url: String,
    /// How long a request waits for Redis.
    pub(crate) timeout: Duration,
}

impl RedisPlan {
    pub(crate) fn build(&self, dialer: Dialer) -> Result<Buckets, BackendError> {
        let client = RedisClient::new(&self.url, dialer)?;
        Ok(Buckets(Arc::new(Store { client, timeout: self.timeout, is_away: false.into() })))
    }
}

pub(crate) struct Buckets(Arc<Store>);

struct Store {
    client: RedisClient,
    timeout: Duration,
    /// Set from a failure until a probe succeeds. No request waits for Redis meanwhile.
    is_away: AtomicBool,
}

impl Buckets {
    /// Counts a request. Returns `None` if Redis is away.
    pub(super) async fn take(&self, allowance: &Allowance, key: &[u8]) -> Option<Verdict> {
        let store = &self.0;
        if store.is_away.load(Relaxed) {
            return None;
        }
        let Allowance { replenish, capacity, cost, .. } = *allowance;
        let (keys, arguments) = (redis_keys(&allowance.route, key), [replenish, capacity, cost]);
        let answer = timeout(store.timeout, store.client.eval(TAKE, &keys, &arguments)).await;
        let error = match answer.as_ref().map(|answer| answer.as_deref()) {
            Ok(Ok(&[taken, left])) => {
                let remaining = left.try_into().unwrap_or_default();
                let seconds = cost.saturating_sub(remaining).div_ceil(replenish);
                let retry_after = (cost <= capacity).then_some(seconds.into());
                return Some(Verdict { is_admitted: taken == 1, remaining, retry_after });
            }
            Ok(Ok(_)) => "Redis gave a malformed answer".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("Redis gave no answer within {:?}", store.timeout),
        };
        if !store.is_away.swap(true, Relaxed) {
            tracing::warn!(%error, "counting rate limits in this process until Redis is back");
            task::spawn("probes Redis", probe(Arc::downgrade(store), keys, replenish, capacity));
        }
        None
    }
}

/// Repeats the script that failed, at no cost to its bucket, until it works in time or no route has the store. A `PING`
/// would also be answered by a server that is full or read-only, or by another node of a cluster.
async fn probe(store: Weak<Store>, keys: [String; 2], replenish: u32, capacity: u32) {
    loop {
        sleep(PROBE_PAUSE).await;
        let Some(store) = store.upgrade() else { return };
        // It is not cut short, since connecting may take longer than a request would wait.
        let started = Instant::now();
        let answer = store.client.eval(TAKE, &keys, &[replenish, capacity, 0]).await;
        if answer.is_ok() && started.elapsed() <= store.timeout {
            store.is_away.store(false, Relaxed);
            tracing::info!("counting rate limits in Redis again");
            return;
        }
    }
}

/// The braces keep both in one slot of a cluster.
fn redis_keys(route: &str, key: &[u8]) -> [String; 2] {
    let key = match str::from_utf8(key) {
        Ok(text) if text.len() <= MAX_KEY_BYTES => text.to_owned(),
        _ => hex::encode(Sha256::digest(key)),
    };
    ["tokens", "timestamp"].map(|part| format!("request_rate_limiter.{{{route}.{key}}}.{part}"))
}
