//! An application's server: its options, and its life from the first health check to deregistration.

use std::{convert::Infallible, fmt, io, sync::Arc, time::Duration};

use axum::{Router, extract::Request, response::IntoResponse};
use futures_util::FutureExt;
use muster_net::{Listener, ServerTls};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::{Layer, Service, ServiceExt, service_fn};

use super::{
    AllRoutes, ForcedStop, GrpcService, Health, RequestMetrics, Routes,
    checks::Checks,
    draining::Draining,
    endpoints::{self, Audience},
    handler::Handler,
    measure::{Measures, telling_templates},
    settings::Settings,
};
use crate::{
    Muster, PolicyError,
    boilerplate::{partial_debug, setters},
    bulkhead::Bulkhead,
    context::Context,
    discovery::Status,
    metrics::ServedMetrics,
    policies::Draft,
    registration::{Drained, RegisterError, default_min_drain},
    task::{self, Panicked},
};

/// Why a server did not start, or could not go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The socket is not usable.
    #[error("cannot read the listener's address: {0}")]
    Socket(io::Error),
    /// A setting is not usable, such as the limit on requests or the callers to admit.
    #[error(transparent)]
    Limit(#[from] PolicyError),
    /// The registry refused the instance.
    #[error(transparent)]
    Register(#[from] RegisterError),
    /// One of the SDK's background tasks panicked, so the server drained and stopped.
    #[error(transparent)]
    Task(#[from] Panicked),
}

/// An application's server. See [`Muster::server`].
#[must_use = "a server does nothing until it is run"]
pub struct Server {
    muster: Muster,
    port: Port,
    management: Option<TcpListener>,
    tls: Option<ServerTls>,
    settings: Settings,
    routes: Routes,
    #[cfg(feature = "reflection")]
    descriptors: Vec<&'static [u8]>,
    layers: Vec<Box<dyn FnOnce(AllRoutes) -> AllRoutes + Send + Sync>>,
    checks: Checks,
    metrics: Registry,
    audience: Audience,
    max_concurrent: u32,
    drain_timeout: Option<Duration>,
    finish_timeout: Duration,
}

pub(crate) enum Port {
    Tcp(TcpListener),
    #[cfg(feature = "testing")]
    Memory(Listener, muster_net::Address),
}

impl Muster {
    /// Serves gRPC and HTTP on `listener`, and keeps the instance listed while it does.
    ///
    /// Beside the application's routes it answers gRPC health checks, `/actuator/health` (with `/liveness` and
    /// `/readiness` under it). Callers that come straight from a private address also get `/metrics`,
    /// `/actuator/prometheus`, `/actuator/hystrix.stream` and `POST /actuator/refresh`.
    pub fn server(&self, listener: TcpListener) -> Server {
        Server::new(self.clone(), Port::Tcp(listener))
    }
}

impl Server {
    pub(crate) fn new(muster: Muster, port: Port) -> Self {
        let is_in_memory = !matches!(port, Port::Tcp(_));
        let min_drain = if is_in_memory { Duration::ZERO } else { default_min_drain() };
        Self {
            muster,
            port,
            management: None,
            tls: None,
            settings: Settings { admit: None, min_drain, has_mutual_tls: false, is_in_memory },
            #[cfg(feature = "reflection")]
            descriptors: Vec::new(),
            routes: Routes::default(),
            layers: Vec::new(),
            checks: Checks::new(),
            metrics: Registry::default(),
            audience: Audience::Insiders,
            max_concurrent: 4096,
            drain_timeout: None,
            finish_timeout: Duration::from_secs(30),
        }
    }

    /// Adds a gRPC service.
    pub fn grpc(mut self, service: impl GrpcService) -> Self {
        self.routes.add_grpc(service);
        self
    }

    /// Serves gRPC reflection from an encoded `FileDescriptorSet`, so that tools such as `grpcurl` need no `.proto` files.
    /// Each further use adds a set. It passes through the same checks and layers as the application's services.
    #[cfg(feature = "reflection")]
    pub fn reflection(mut self, file_descriptor_set: &'static [u8]) -> Self {
        self.descriptors.push(file_descriptor_set);
        self
    }

    /// Adds HTTP routes. Handlers can extract `ConnectInfo<SocketAddr>`.
    pub fn http(mut self, routes: Router) -> Self {
        self.routes.add_http(routes);
        self
    }

    /// Puts a tower layer around all the gRPC and HTTP routes, whenever they are added. A later layer goes around the
    /// earlier ones.
    ///
    /// It runs in the request's [`Context`](crate::context::Context). Health and the SDK's other endpoints do not pass
    /// through it, so that probes need no credentials. As in axum, a layer that can fail needs a
    /// [`HandleErrorLayer`](axum::error_handling::HandleErrorLayer) around it.
    pub fn layer<L, S>(mut self, layer: L) -> Self
    where
        L: Layer<AllRoutes, Service = S> + Send + Sync + 'static,
        S: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send + 'static>,
        S: Clone + Send + Sync + 'static,
    {
        self.layers.push(Box::new(move |inner| {
            AllRoutes::new(layer.layer(inner).map_response(IntoResponse::into_response))
        }));
        self
    }

    /// Accepts only TLS, and registers the port as secure.
    pub fn tls(mut self, tls: ServerTls) -> Self {
        self.settings.has_mutual_tls = tls.is_mutual();
        self.tls = Some(tls);
        self
    }

    /// Serves only callers whose certificate has one of these DNS names or SPIFFE ids, as
    /// [`PeerIdentity::is`](muster_net::PeerIdentity::is) matches them. Others get 403 or `PERMISSION_DENIED`. It needs
    /// mutual TLS, and `muster.server.NAME.admit` overrides it live.
    pub fn admit(mut self, callers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.admit = Some(callers.into_iter().map(Into::into).collect());
        self
    }

    /// Runs `check` before registering, and then at every [interval](Self::health_interval). While it fails, panics or
    /// hangs, the instance is not ready and the registry lists it as down.
    pub fn health_check<F, E>(
        mut self,
        name: impl Into<String>,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        self.checks.add(name.into(), check);
        self
    }

    setters! {
        /// The pause between rounds of health checks, which is also the time that each gets. The default is 5 seconds.
        pub fn health_interval(interval: Duration) { checks.interval = interval }

        /// Serves the application's own metrics together with the SDK's.
        pub fn metrics(metrics: Registry) { metrics = metrics }

        /// Moves metrics and the other endpoints to this port, and answers health there too. It has no TLS, so that probes
        /// need no certificate, and stays open until the server has stopped.
        pub fn management(listener: TcpListener) { management = Some(listener) }

        /// Serves only health beside the application's routes.
        pub fn without_endpoints() { audience = Audience::Nobody }

        /// Serves metrics, the Hystrix stream and refresh to anyone, for a fleet with public addresses behind a
        /// firewall.
        pub fn public_endpoints() { audience = Audience::Anyone }

        /// Refuses requests with 503 or `UNAVAILABLE` while this many are being handled. The default is 4,096, and
        /// `muster.bulkhead.server.*` overrides it live.
        pub fn max_concurrent(limit: u32) { max_concurrent = limit }

        /// The least that a drain takes, for a balancer in front that cannot acknowledge it. The default is 5 seconds in a
        /// Kubernetes pod and none elsewhere, and `muster.server.NAME.min-drain` overrides it.
        pub fn min_drain(time: Duration) { settings.min_drain = time }

        /// How long a shutdown waits for callers to let go. The default, 70 seconds, outlasts a Spring caller's caches.
        /// On a real Eureka it is 100 seconds, since that has a cache too.
        pub fn drain_timeout(timeout: Duration) { drain_timeout = Some(timeout) }

        /// How long it then waits for requests and streams under way. The default, 30 seconds, is a call's default
        /// deadline.
        pub fn finish_timeout(timeout: Duration) { finish_timeout = timeout }
    }

    /// Registers and serves until `stop` completes. Then it marks the instance as draining, serves until its callers
    /// have let go, finishes the requests under way and deregisters.
    ///
    /// `stop` may yield a [`ForcedStop`], as [`shutdown_signal`](super::shutdown_signal) does, to cut those waits short.
    /// Dropping the future closes every connection at once.
    pub async fn run(
        mut self,
        stop: impl Future<Output: Into<ForcedStop>>,
    ) -> Result<Drained, ServeError> {
        let (health, closing) = (Health::default(), CancellationToken::new());
        let draining = CancellationToken::new();
        let handler = Arc::new(self.handler(&health, &draining, &closing)?);
        let settings = handler.settings.clone();
        let management_port = self.management.as_ref().map(TcpListener::local_addr);
        let management_port = management_port.transpose().map_err(ServeError::Socket)?;
        // Muster's servers would speak TLS to this port if the instance has TLS.
        let management_port = management_port.filter(|_| self.tls.is_none());
        let (listener, address) = match self.port {
            Port::Tcp(socket) => {
                let bound = socket.local_addr().map_err(ServeError::Socket)?;
                let address = self.muster.advertised(bound, self.tls.is_some()).await;
                (Listener::tcp(socket, self.tls), address)
            }
            #[cfg(feature = "testing")]
            Port::Memory(listener, address) => (listener, address),
        };
        self.checks.run_once(&health).await;
        let _managing = self.management.map(|socket| {
            let handler = handler.clone();
            let manage = move |request, peer| handler.clone().manage(request, peer);
            let serving = Listener::tcp(socket, None).serve(manage, std::future::pending());
            AbortOnDropHandle::new(task::spawn("serves the management port", serving))
        });
        let answer = move |request, peer| handler.clone().answer(request, peer);
        let serving = AbortOnDropHandle::new(task::spawn(
            "accepts connections",
            listener.with_connect_info().serve(answer, closing.clone().cancelled_owned()),
        ));
        tracing::info!(service = self.muster.name(), %address, "serving");
        let first_status = if health.is_ready() { Status::Up } else { Status::Down };
        let lease = self.muster.register_if_supported(address, first_status).await?;
        if let Some(bound) = management_port {
            lease.set_metadata("management.port", bound.port().to_string());
        }

        let (forced, outcome): (ForcedStop, _) = tokio::select! {
            forced = stop => (forced.into(), Ok(())),
            panicked = task::panicked() => (().into(), Err(panicked)),
            never = self.checks.repeat(&health) => match never {},
            never = lease.follow(&health) => match never {},
        };
        health.stop();
        draining.cancel();
        let mut drained = Drained { laggards: vec!["unknown: the drain was cut short".to_owned()] };
        let orderly = async {
            let timeout = self.drain_timeout.unwrap_or(lease.drain_timeout());
            drained = lease.drain_for(settings.get().min_drain, timeout).await;
            closing.cancel();
            if tokio::time::timeout(self.finish_timeout, serving).await.is_err() {
                tracing::warn!(waited = ?self.finish_timeout, "closing connections whose requests have not finished");
            }
        };
        tokio::select! {
            biased;
            () = forced => tracing::info!("stopping without waiting"),
            () = orderly => {}
        }
        lease.deregister().await;
        outcome?;
        Ok(drained)
    }

    fn handler(
        &mut self,
        health: &Health,
        draining: &CancellationToken,
        closing: &CancellationToken,
    ) -> Result<Handler, PolicyError> {
        let mut settings = Draft::new(self.muster.name(), self.settings.clone());
        settings.config = Some(self.muster.config().clone());
        #[cfg(feature = "reflection")]
        if !self.descriptors.is_empty() {
            let unusable = |error| {
                settings.error(format!("the descriptor for reflection is not usable: {error}"))
            };
            self.routes.add_reflection(&self.descriptors).map_err(unusable)?;
        }
        let application = std::mem::take(&mut self.routes).map_http(telling_templates);
        let mut registry = std::mem::take(&mut self.metrics);
        let metrics = RequestMetrics::register(&mut registry);
        let served = Arc::new(ServedMetrics::new(self.tls.is_some()));
        registry.register_collector(Box::new(served.clone()));
        let measures =
            Arc::new(Measures { metrics: served, grpc_services: application.grpc_names() });
        let mut own = Routes::default();
        own.add_grpc(health.grpc(application.grpc_names()));
        own.add_http(endpoints::health_routes(health));
        own.add_http(endpoints::routes(&self.muster, registry, closing.clone()));
        let limit = Bulkhead::builder("server")
            .max_concurrent(self.max_concurrent)
            .config(self.muster.config())
            .build()?;
        let routes = Arc::new(application.finish());
        let routes = AllRoutes::new(service_fn(move |request| routes.answer(request).map(Ok)));
        Ok(Handler {
            application: self.layers.drain(..).fold(routes, |inner, layer| layer(inner)),
            own: own.finish(),
            audience: self.audience,
            has_management_port: self.management.is_some(),
            settings: settings.follow()?,
            limit,
            context: Context::default().with_value(Draining(draining.clone())),
            metrics,
            served: self.muster.served(),
            measures,
        })
    }
}

partial_debug!(Server, muster = self.muster);
