//! Sets up a client of one service, and puts its call stack together. The gRPC, HTTP and TCP clients share this
//! builder.

use std::{fmt, marker::PhantomData, mem::take, sync::Arc, time::Duration};

use http::{HeaderName, StatusCode};
use muster_net::{ClientTls, Dialer};
use muster_proto::ServiceName;

use super::{
    Client, ClientLayer, Hedge, Policy, Protocol, connection::Connections, descriptor::Descriptor,
    identity::ServiceDialer, layers::Layers, policy::Methods, stack::Stack,
};
use crate::{
    balance::{Balancer, BalancerBuilder},
    breaker::Breaker,
    bulkhead::Bulkhead,
    config::{Config, Live},
    discovery::Roster,
    meter::Meter,
    metrics::CallMetrics,
    policies::Draft,
    retry::{Backoff, Budget},
    route::ByRoute,
};

/// Sets up a client of one service: a [`Channel`](crate::grpc::Channel), an [`HttpClient`](crate::http::HttpClient) or
/// a [`TcpClient`](crate::tcp::TcpClient).
///
/// Each setting is a default. The key of the same name under `muster.client.default`, and then under
/// `muster.client.NAME`, overrides it while the client runs. If the configuration cannot be used when the client is
/// built, the fault is logged and the defaults apply until it can.
///
/// A client owns its connections and what it has learnt about the instances, so build it once and clone it.
#[derive(Debug)]
#[must_use]
pub struct ClientBuilder<C> {
    draft: Draft<Policy>,
    balancer: BalancerBuilder,
    dialer: Dialer,
    identity: Vec<String>,
    has_metrics: bool,
    /// For this and the next, `None` means the default, and `Some(None)` means to have none.
    breaker: Option<Option<Breaker>>,
    bulkhead: Option<Option<Bulkhead>>,
    call_layers: Layers,
    attempt_layers: Layers,
    application: Option<Box<dyn Application>>,
    client: PhantomData<fn() -> C>,
}

/// The clients that send requests, as opposed to only connecting.
pub trait SendsRequests {}

/// The application that a client belongs to. It shares breakers and bulkheads by name, and reports on balancers.
pub(crate) trait Application: fmt::Debug + Send + Sync {
    fn breaker(&self, name: &str) -> Breaker;
    fn bulkhead(&self, name: &str) -> Bulkhead;
    fn metrics(&self) -> CallMetrics;
    fn meter(&self, service: &str) -> Meter;
    fn report_on(&self, balancer: &Balancer);
}

/// What every kind of client needs.
#[derive(Debug)]
pub(crate) struct Parts {
    pub(crate) policy: Live<Policy>,
    pub(crate) balancer: Balancer,
    pub(crate) dialer: ServiceDialer,
}

impl<C> ClientBuilder<C> {
    pub(crate) fn alone(service: &str, roster: Roster) -> Self {
        Self {
            draft: Draft::new(service, Policy::default()),
            balancer: Balancer::builder(service, roster),
            dialer: Dialer::default(),
            identity: Vec::new(),
            has_metrics: true,
            breaker: None,
            bulkhead: None,
            call_layers: Layers::default(),
            attempt_layers: Layers::default(),
            application: None,
            client: PhantomData,
        }
    }

    pub(crate) fn within(self, application: impl Application + 'static, dialer: Dialer) -> Self {
        Self { application: Some(Box::new(application)), dialer, ..self }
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

    /// Calls only instances whose certificate has this DNS name or SPIFFE id, in which `{service}` stands for the
    /// service's name. Instances without TLS are then not called. Each further use adds a name that will do as well.
    ///
    /// By default a certificate must name the host that its instance registered.
    pub fn identity(mut self, name: impl Into<String>) -> Self {
        self.identity.push(name.into());
        self
    }

    /// Opens connections through `dialer`, with its TLS settings, in place of the application's.
    pub fn dialer(self, dialer: Dialer) -> Self {
        Self { dialer, ..self }
    }

    /// The configuration to follow. A client made from a [`Muster`](crate::Muster) follows the application's.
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
        let balancer = self.balancer.resolves_names(self.dialer.is_direct());
        let balancer = self.draft.check().and_then(|()| balancer.build_following(&config));
        if let (Some(application), Ok(balancer)) = (&self.application, &balancer) {
            application.report_on(balancer);
        }
        let parts = balancer.and_then(|balancer| {
            self.draft.defaults.check_declared().map_err(|problem| self.draft.error(problem))?;
            let dialer = ServiceDialer::new(self.dialer, self.identity, &balancer, &config)?;
            Ok(Parts { policy: self.draft.follow_or_defaults(&config), balancer, dialer })
        });
        match parts {
            Ok(parts) => parts,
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

    /// Sends an idempotent call that is slow to a second instance too, and takes the first good answer. That uses one of
    /// its attempts, and one retry from the budget. The default is [`Hedge::Off`].
    pub fn hedge(self, hedge: Hedge) -> Self {
        self.set(|policy| policy.hedge = hedge)
    }

    /// The waits between attempts. The default starts at 10 to 20 ms and doubles. A server's `Retry-After` or
    /// `grpc-retry-pushback-ms` takes its place.
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.set(|policy| policy.backoff = backoff)
    }

    /// No retry begins later than this after the first attempt. Unlike a timeout, it cuts no attempt short. The default
    /// is none.
    pub fn retry_time_limit(self, limit: Duration) -> Self {
        self.set(|policy| policy.retry_time_limit = Some(limit))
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
        self.set(|policy| policy.idempotent = Some(Methods::new(methods)))
    }

    /// The methods whose calls may be long-lived, named as for [`idempotent`](Self::idempotent). The client's timeouts do not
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

    /// How long an HTTP/1.1 connection may be idle and still be used. The default of 4 s is under the 5 s after which
    /// Node, Apache and uvicorn close theirs, since a request that crosses such a close is lost.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.set(|policy| policy.idle_timeout = timeout)
    }

    /// How long an HTTP/2 connection with open calls may be silent before it is pinged, and closed if no answer comes
    /// in 20 s. The default is 5 minutes, because gRPC's Go and Java servers hang up on a client that pings more often.
    pub fn keep_alive(self, interval: Duration) -> Self {
        self.set(|policy| policy.keep_alive = interval)
    }

    /// Uses this breaker for every call, or none. The default is the application's breaker of the service's name.
    pub fn breaker(mut self, breaker: impl Into<Option<Breaker>>) -> Self {
        self.breaker = Some(breaker.into());
        self
    }

    /// Gives each gRPC method or HTTP route a breaker of its own, with the settings of the service's. That is the default
    /// for a gRPC channel, unless it is given a [`breaker`](Self::breaker).
    pub fn breaker_per_method(self, per_method: bool) -> Self {
        self.set(|policy| policy.breaker_per_method = Some(per_method))
    }

    /// Leaves this client out of the application's [metrics](crate::metrics), for a program that counts its calls itself.
    /// If it has no breaker either, the aggregator does not hear of them.
    pub fn without_metrics(self) -> Self {
        Self { has_metrics: false, ..self }
    }

    /// Uses this bulkhead, or none. The default is the application's bulkhead of the service's name.
    pub fn bulkhead(mut self, bulkhead: impl Into<Option<Bulkhead>>) -> Self {
        self.bulkhead = Some(bulkhead.into());
        self
    }

    /// Puts a tower layer around each whole call, outside its breaker, deadline and retries. The first one added is the
    /// outermost. The request's URI is a path, and its extensions hold its [`CallOptions`](super::CallOptions). An
    /// error from below is a boxed [`CallError`](super::CallError).
    pub fn layer(mut self, layer: impl ClientLayer) -> Self {
        self.call_layers.0.push(Box::new(layer));
        self
    }

    /// Puts a tower layer around each attempt, to sign it for example. The first one added is the outermost.
    ///
    /// The request's URI names the chosen instance, and changing its host has no effect. Its extensions hold the
    /// `Arc<Instance>`, and must be passed on. An error from below is a boxed [`ErrorKind`](super::ErrorKind). An error
    /// of the layer's own ends the call, and counts against neither the instance nor the service.
    pub fn attempt_layer(mut self, layer: impl ClientLayer) -> Self {
        self.attempt_layers.0.push(Box::new(layer));
        self
    }

    #[track_caller]
    pub(crate) fn described_by(self, encoded: &[u8]) -> Self {
        let Some(descriptor) = Descriptor::decode(encoded) else {
            panic!(
                "{}",
                self.draft.error("the descriptor is not a FileDescriptorSet with a service in it")
            );
        };
        self.set(|policy| policy.descriptor = Some(Arc::new(descriptor)))
    }

    #[track_caller]
    pub(crate) fn into_client(mut self, protocol: Protocol) -> Arc<Client> {
        let breaker_per_method = protocol == Protocol::Grpc && self.breaker.is_none();
        let counted_by = self.application.as_ref().filter(|_| self.has_metrics);
        let metrics = counted_by.map(|it| it.metrics());
        let (name, config) = (&self.draft.name, self.draft.config.clone().unwrap_or_default());
        let breaker = self.breaker.take().unwrap_or_else(|| match &self.application {
            Some(application) => Some(application.breaker(name)),
            None => Some(Breaker::builder(name).build_following(&config)),
        });
        let meter = counted_by.filter(|_| breaker.is_none()).map(|it| it.meter(name));
        if let (Some(breaker), Some(descriptor)) = (&breaker, &self.draft.defaults.descriptor) {
            breaker.expect_methods(descriptor.paths());
        }
        let bulkhead = self.bulkhead.take().unwrap_or_else(|| match &self.application {
            Some(application) => Some(application.bulkhead(name)),
            None => {
                let settings = Bulkhead::builder(name).draft.follow_or_defaults(&config);
                Some(Bulkhead::new(name.clone(), settings))
            }
        });
        let (call_layers, attempt_layers) =
            (take(&mut self.call_layers), take(&mut self.attempt_layers).for_attempts());
        let Parts { policy, balancer, dialer } = self.into_parts();
        let share = policy.with(|it| it.connections.of(&ServiceName::new(balancer.service())));
        let may_wait = bulkhead.is_some();
        let connections = Connections { dialer, balancer: balancer.clone(), share, may_wait };
        if policy.with(|it| it.breaker_per_method).unwrap_or(breaker_per_method) {
            breaker.iter().for_each(Breaker::split);
        }
        let stack = Arc::new(Stack {
            recorders: metrics.map(|metrics| metrics.add(&balancer)),
            thresholds: ByRoute::default(),
            policy,
            balancer,
            breaker,
            breaker_per_method,
            meter,
            bulkhead,
            attempt_layers,
            connections,
        });
        Arc::new(Client { layers: call_layers.for_calls(stack.clone()), stack })
    }
}
