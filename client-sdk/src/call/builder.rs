use std::{marker::PhantomData, sync::Arc, time::Duration};

use http::{HeaderName, StatusCode};
use muster_net::{ClientTls, Dialer};

use super::{Policy, Stack, policy::Methods};
use crate::{
    Muster,
    balance::{Balancer, BalancerBuilder},
    breaker::Breaker,
    bulkhead::Bulkhead,
    config::{Config, Live},
    discovery::Roster,
    policies::Draft,
    retry::{Backoff, Budget},
};

/// Sets up a client of one service: a [`Channel`](crate::grpc::Channel), an [`HttpClient`](crate::http::HttpClient) or
/// a [`TcpClient`](crate::tcp::TcpClient).
///
/// Each setting is a default. The key of the same name under `muster.client.default`, and then under
/// `muster.client.NAME`, overrides it while the client runs. If the configuration cannot be used when the client is
/// built, the fault is logged and the defaults hold until it can.
///
/// A client owns its connections and what it has learnt about the instances, so build it once and clone it.
#[derive(Debug)]
#[must_use]
pub struct ClientBuilder<C> {
    draft: Draft<Policy>,
    balancer: BalancerBuilder,
    dialer: Dialer,
    breaker: Part<Breaker>,
    bulkhead: Part<Bulkhead>,
    muster: Option<Muster>,
    client: PhantomData<fn() -> C>,
}

/// The clients that send requests, as opposed to only connecting.
pub trait SendsRequests {}

#[derive(Debug)]
enum Part<T> {
    Default,
    Given(T),
    Absent,
}

impl<T> Part<T> {
    fn take_or(&mut self, default: impl FnOnce() -> T) -> Option<T> {
        match std::mem::replace(self, Self::Absent) {
            Self::Default => Some(default()),
            Self::Given(part) => Some(part),
            Self::Absent => None,
        }
    }
}

/// What every kind of client needs.
#[derive(Debug)]
pub(crate) struct Parts {
    pub(crate) policy: Live<Policy>,
    pub(crate) balancer: Balancer,
    pub(crate) dialer: Dialer,
}

impl<C> ClientBuilder<C> {
    pub(crate) fn alone(service: &str, roster: Roster) -> Self {
        Self {
            draft: Draft::new(service, Policy::default()),
            balancer: Balancer::builder(service, roster),
            dialer: Dialer::default(),
            breaker: Part::Default,
            bulkhead: Part::Default,
            muster: None,
            client: PhantomData,
        }
    }

    pub(crate) fn within(muster: &Muster, service: &str) -> Self {
        let builder = Self::alone(service, muster.discover(service))
            .config(muster.config())
            .balance(|balancer| balancer.zone(muster.zone()));
        Self { dialer: muster.dialer().clone(), muster: Some(muster.clone()), ..builder }
    }

    /// Sets how instances are chosen.
    ///
    /// ```
    /// # use muster_sdk::balance::{Rule, Subset};
    /// # fn example(muster: muster_sdk::Muster) {
    /// let stock = muster.grpc("stock").balance(|b| b.rule(Rule::RoundRobin).canary(Subset::version("2.0"), 5.0));
    /// # }
    /// ```
    pub fn balance(mut self, set_up: impl FnOnce(BalancerBuilder) -> BalancerBuilder) -> Self {
        self.balancer = set_up(self.balancer);
        self
    }

    /// The time for a whole call: every attempt, and the response's body. What is left of it travels with the request.
    /// The default is 30 s, and zero means no limit. An inherited deadline that comes sooner wins.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|policy| policy.timeout = timeout)
    }

    /// The time to reach one instance, handshakes included, before moving on to the next. The default is 3 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        self.set(|policy| policy.connect_timeout = timeout)
    }

    /// The roots and identity for instances that use TLS, in place of the application's.
    pub fn tls(mut self, tls: ClientTls) -> Self {
        self.dialer = self.dialer.with_tls(tls);
        self
    }

    /// The configuration to follow. A client made from a [`Muster`] follows the application's.
    pub fn config(mut self, config: &Config) -> Self {
        self.draft.config = Some(config.clone());
        self
    }

    pub(crate) fn set(mut self, change: impl FnOnce(&mut Policy)) -> Self {
        change(&mut self.draft.defaults);
        self
    }

    #[track_caller]
    pub(crate) fn into_parts(self) -> Parts {
        let config = self.draft.config.clone().unwrap_or_default();
        let balancer = self.draft.check().and_then(|()| self.balancer.build_following(&config));
        if let (Some(muster), Ok(balancer)) = (&self.muster, &balancer) {
            muster.reporter().add_balancer(balancer);
        }
        match balancer {
            Ok(balancer) => Parts {
                policy: self.draft.follow_or_defaults(&config),
                balancer,
                dialer: self.dialer,
            },
            Err(error) => panic!("{error}"),
        }
    }
}

impl<C: SendsRequests> ClientBuilder<C> {
    /// The time for one attempt's answer to begin, after which an idempotent call tries another instance. The default
    /// is none, since only you know how long is too long.
    pub fn attempt_timeout(self, timeout: Duration) -> Self {
        self.set(|policy| policy.attempt_timeout = timeout)
    }

    /// The most attempts for one call, the first included; 1 turns retries off. The default is 3. Moving a request
    /// that was never sent to another instance does not count, and is always done.
    pub fn attempts(self, attempts: u32) -> Self {
        self.set(|policy| policy.attempts = attempts)
    }

    /// The waits between attempts. The default starts at 10 to 20 ms and doubles. A server's `Retry-After` or
    /// `grpc-retry-pushback-ms` takes its place.
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.set(|policy| policy.backoff = backoff)
    }

    /// Caps the load that retries add to a service in trouble. The default is [`Budget::default`].
    pub fn budget(self, budget: Budget) -> Self {
        self.set(|policy| policy.budget = budget)
    }

    /// The HTTP statuses on which an idempotent call is retried. The default is 502, 503 and 504.
    pub fn retry_statuses(self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.set(|policy| policy.retry_statuses = statuses.into_iter().map(u16::from).collect())
    }

    /// The gRPC codes on which an idempotent call is retried. The default is `UNAVAILABLE`.
    pub fn retry_codes(self, codes: impl IntoIterator<Item = tonic::Code>) -> Self {
        self.set(|policy| policy.retry_codes = codes.into_iter().collect())
    }

    /// The methods that are harmless to run twice, and so may be retried after they were sent: gRPC methods as `Get` or
    /// `shop.Stock/Get`, HTTP methods as `PUT`, or `*`. `GET`, `HEAD`, `OPTIONS` and `TRACE` always are.
    ///
    /// The key under `muster.client.default` can narrow this list, and only the one under the client's name can widen it.
    pub fn idempotent(self, methods: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.set(|policy| policy.declare_idempotent(Methods::new(methods)))
    }

    /// The methods whose calls may last, named as for [`idempotent`](Self::idempotent). The client's timeouts do not
    /// apply to them.
    pub fn streaming(self, methods: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.set(|policy| policy.streaming = Methods::new(methods))
    }

    /// The header, or gRPC metadata, whose value is a call's key for consistent hashing.
    pub fn hash_header(self, name: HeaderName) -> Self {
        self.set(|policy| policy.hash_header = Some(name))
    }

    /// How many bytes of a streamed request are kept so that it can be sent again. The default is 1 MiB. A body that is
    /// already in memory can be sent again at any size.
    pub fn replay_buffer(self, bytes: usize) -> Self {
        self.set(|policy| policy.replay_buffer = bytes)
    }

    /// How long an HTTP/1.1 connection may rest and still be used. The default of 4 s is under the 5 s after which
    /// Node, Apache and uvicorn close theirs, since a request that crosses such a close is lost.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.set(|policy| policy.idle_timeout = timeout)
    }

    /// How long an HTTP/2 connection with open calls may be silent before it is pinged, and closed if no answer comes
    /// in 20 s. The default is 5 minutes, because gRPC's Go and Java servers hang up on a client that pings more often.
    pub fn keep_alive(self, interval: Duration) -> Self {
        self.set(|policy| policy.keep_alive = interval)
    }

    /// Uses this breaker, or none. The default is the application's breaker of the service's name.
    pub fn breaker(mut self, breaker: impl Into<Option<Breaker>>) -> Self {
        self.breaker = breaker.into().map_or(Part::Absent, Part::Given);
        self
    }

    /// Uses this bulkhead, or none. The default is the application's bulkhead of the service's name.
    pub fn bulkhead(mut self, bulkhead: impl Into<Option<Bulkhead>>) -> Self {
        self.bulkhead = bulkhead.into().map_or(Part::Absent, Part::Given);
        self
    }

    #[track_caller]
    pub(crate) fn into_stack(mut self) -> Arc<Stack> {
        let (name, config) = (&self.draft.name, self.draft.config.clone().unwrap_or_default());
        let breaker = self.breaker.take_or(|| match &self.muster {
            Some(muster) => muster.breaker(name),
            None => {
                let builder = Breaker::builder(name);
                let settings = builder.draft.follow_or_defaults(&config);
                builder.finish(settings)
            }
        });
        let bulkhead = self.bulkhead.take_or(|| match &self.muster {
            Some(muster) => muster.bulkhead(name),
            None => Bulkhead::new(
                name.clone(),
                Bulkhead::builder(name).draft.follow_or_defaults(&config),
            ),
        });
        Stack::assemble(self.into_parts(), breaker, bulkhead)
    }
}
