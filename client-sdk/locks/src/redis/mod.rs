//! Locks in Redis, laid out as Redisson's `RLock` and `RFencedLock` are.

mod client;
mod endpoint;
mod keys;
mod node;
mod replicas;
mod router;
mod session;
mod topology;
mod url;
mod wakeups;

use std::{sync::Arc, time::Duration};

pub use client::RedisClient;
use keys::Keys;
use muster_net::{ClientTls, Dialer};
use node::{Node, Request};
use redis::{FromRedisValue, cmd};
use router::{Answer, Router};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::timeout,
};
use wakeups::Subscription;

use crate::{
    Backend, BackendError, Claim, Grant, Locks, Terms,
    by_name::{ByName, Entry},
};

// Every script takes the lock and, if a token is wanted, its counter. Its arguments are the owner
// and one more. They are sent whole each time, which costs less than a round trip to load them.

/// Takes the lease in ms. Returns `{1, token}`, or `{0, the holder's remaining ms}`.
///
/// The owner's field is set and not incremented, so that a repeated request counts once. No token
/// is below the clock's microseconds, so tokens still rise after a restart or a failover has lost
/// the counter or brought back an older one.
const ACQUIRE: &str = "\
if redis.call('exists', KEYS[1]) == 1 and redis.call('hexists', KEYS[1], ARGV[1]) == 0 then
  return {0, redis.call('pttl', KEYS[1])}
end
local token = 0
if KEYS[2] then
  local time = redis.call('time')
  local now = string.format('%d%06d', time[1], time[2])
  token = redis.call('incr', KEYS[2])
  if token < tonumber(now) then
    redis.call('set', KEYS[2], now)
    token = tonumber(now)
  end
end
redis.call('hset', KEYS[1], ARGV[1], 1)
redis.call('pexpire', KEYS[1], ARGV[2])
return {1, token}";

/// Takes the lease in ms.
const RENEW: &str = "\
if redis.call('hexists', KEYS[1], ARGV[1]) == 0 then return 0 end
return redis.call('pexpire', KEYS[1], ARGV[2])";

/// Takes the channel, and whether to announce on its sharded twin too, which Redis 6 lacks.
const RELEASE: &str = "\
if redis.call('hexists', KEYS[1], ARGV[1]) == 0 then return 0 end
redis.call('del', KEYS[1])
redis.call('publish', ARGV[2], 0)
if ARGV[3] == '1' then redis.pcall('spublish', ARGV[2], 0) end
return 1";

/// Bounds the harm of a wake-up that is lost while the holder's lease is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

impl Locks {
    /// Locks in Redis 6 or later, which exclude Redisson's `RLock` and `RFencedLock`.
    ///
    /// | Servers | URL |
    /// |---|---|
    /// | One | `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]` |
    /// | A cluster | The same, with any of its nodes: `redis://HOST[:PORT][,HOST[:PORT]...]` |
    /// | Sentinel | `redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,...]/PRIMARY[/DB]` |
    ///
    /// `rediss` in place of `redis` means TLS. It fails if no server in the URL answers.
    pub async fn redis(url: &str) -> Result<Self, BackendError> {
        Self::redis_with_tls(url, ClientTls::default()).await
    }

    /// The same as [`Locks::redis`], with your own authorities or a client certificate.
    pub async fn redis_with_tls(url: &str, tls: ClientTls) -> Result<Self, BackendError> {
        let router = Arc::new(Router::connect(url.parse()?, Dialer::new(tls)).await?);
        Ok(Self::new(Redis { router, queues: ByName::default() }))
    }
}

/// The waiters of one process for one lock. Only the first asks Redis, and it hands its
/// subscription on to the next, so a release costs the same however many wait.
type WaitQueue = Arc<Mutex<Option<Subscription>>>;

struct Redis {
    router: Arc<Router>,
    queues: ByName<WaitQueue>,
}

impl Backend for Redis {
    type Claim = RedisClaim;

    fn claim(&self, terms: Terms) -> RedisClaim {
        RedisClaim {
            router: self.router.clone(),
            keys: Keys::of(&terms.name, self.router.clustered),
            may_hold: false,
            refusal: None,
            front: None,
            queues: self.queues.clone(),
            queue: None,
            terms,
        }
    }
}

struct RedisClaim {
    router: Arc<Router>,
    terms: Terms,
    keys: Keys,
    /// False only when Redis is known to have nothing of ours.
    may_hold: bool,
    /// Who refused the last attempt, and how long the holder's lease had left.
    refusal: Option<(Arc<Node>, Duration)>,
    front: Option<OwnedMutexGuard<Option<Subscription>>>,
    queues: ByName<WaitQueue>,
    /// Joined at the first wait.
    queue: Option<Entry<WaitQueue>>,
}

impl RedisClaim {
    async fn eval<T: FromRedisValue>(
        &self,
        script: &str,
        keys: &[&str],
        arguments: impl redis::ToRedisArgs,
        replicated: bool,
    ) -> Result<Answer<T>, BackendError> {
        let request = || {
            let mut command = cmd("EVAL");
            command.arg(script).arg(keys.len()).arg(keys);
            command.arg(&self.terms.owner).arg(&arguments);
            Request { command, replicated, asking: false }
        };
        self.router.send(self.keys.slot, request).await
    }

    fn lease_millis(&self) -> u64 {
        self.terms.lease.as_millis() as u64
    }
}

impl Claim for RedisClaim {
    async fn attempt(&mut self) -> Result<Option<Grant>, BackendError> {
        self.may_hold = true;
        let keys = [&*self.keys.lock, &*self.keys.counter];
        let keys = &keys[..if self.terms.fenced { 2 } else { 1 }];
        let answer = self.eval::<(bool, i64)>(ACQUIRE, keys, self.lease_millis(), true).await?;
        let (granted, number) = answer.value;
        if granted {
            answer.replicated?;
            self.front = None;
            return Ok(Some(Grant::new(number.unsigned_abs(), self.terms.lease)));
        }
        self.may_hold = false;
        // A key with no time to live reports -1. One that reports 0 is there for a moment yet.
        let left = u64::try_from(number).map_or(Duration::MAX, |ms| Duration::from_millis(ms + 1));
        self.refusal = Some((answer.node, left.min(LONGEST_SLEEP)));
        Ok(None)
    }

    async fn wait(&mut self) -> Result<(), BackendError> {
        let Some((node, left)) = self.refusal.take() else { return Ok(()) };
        let front = match &mut self.front {
            Some(front) => front,
            None => {
                let queue = self.queue.get_or_insert_with(|| self.queues.entry(&self.terms.name));
                let front = self.front.insert(Arc::clone(queue).lock_owned().await);
                if front.is_some() {
                    // The waiter before us may have used up a wake-up.
                    return Ok(());
                }
                front
            }
        };
        let live = front.take().filter(|subscription| node.wakeups.serves(subscription));
        let subscribe = || node.wakeups.subscribe(&self.keys.channel, self.router.clustered);
        _ = timeout(left, front.insert(live.unwrap_or_else(subscribe)).woken()).await;
        Ok(())
    }

    async fn renew(&mut self) -> Result<bool, BackendError> {
        let answer = self.eval(RENEW, &[&self.keys.lock], self.lease_millis(), true).await?;
        // After a failover only a replica's copy of the lease counts.
        if answer.value { answer.replicated.map(|()| true) } else { Ok(false) }
    }

    async fn release(&mut self) -> Result<bool, BackendError> {
        self.front = None;
        if !self.may_hold {
            return Ok(false);
        }
        let arguments = (&self.keys.channel, self.router.clustered);
        Ok(self.eval(RELEASE, &[&self.keys.lock], arguments, false).await?.value)
    }
}
