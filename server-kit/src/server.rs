//! Assembles a server: binds its port from the settings, collects its services, routes and tasks, and starts it.

use std::{fmt, net::SocketAddr, path::Path, sync::Arc, time::Instant};

use anyhow::{Context, ensure};
use axum::{Router, response::Response};
use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture, join},
};
use http::Request;
use hyper::body::Incoming;
use maud::Markup;
use muster_net::{
    Address, Credentials, Dialer, Listener, Peer, ServerUrl, Servers, cores::Cores, is_grpc,
    listen, local_ip, open_file_limit,
};
use muster_proto::access::access_server::AccessServer;
use muster_proto::journal::ReportRequest;
use muster_sdk::{
    Muster,
    server::{
        GrpcService,
        parts::{Health, RequestMetrics, Routes, metrics_routes},
    },
};
use prometheus_client::{metrics::info::Info, registry::Registry};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    Caller, Grant, Limits, OwnSettings, Running, ServerSettings, Settings,
    access::{Authenticator, Users, WhoAmI},
    certificates,
    data_dir::{DataDir, default_data_root},
    endpoints::{Endpoints, PUBLIC_PATHS},
    guard::{Guard, is_loopback},
    journal::{Journal, Reporter},
    reload::Reloader,
    running::{Lifecycle, Registration},
    settings::socket_address,
    uploads::Uploads,
};

/// Bounds the responses that clients have not read yet. A proxying port needs no such bound, since it buffers only a
/// small piece of each response.
const MAX_UNSENT_BYTES: usize = 128 * 1024 * 1024;

/// A bound port to which a server adds its services, routes and tasks before it [runs](Self::run).
///
/// Every request reaches its handler with a [`Caller`], whose grants the handler must check. Callers who need
/// credentials and have none are turned away before that, except on [public](Self::public) paths.
pub struct Server {
    settings: ServerSettings,
    listener: Listener,
    admin: Option<Listener>,
    address: SocketAddr,
    url: ServerUrl,
    prefix: String,
    aliases: Vec<(String, String)>,
    dialer: Dialer,
    credentials: Option<Credentials>,
    authenticator: Arc<Authenticator>,
    local_hosts_only: bool,
    routes: Routes,
    public_paths: Vec<&'static str>,
    endpoints: Endpoints,
    metrics: Registry,
    registration: Option<Registration>,
    reporter: Reporter,
    lifecycle: Lifecycle,
}

impl Server {
    /// Checks the settings and binds the port. Connections wait until the server runs.
    pub async fn bind<T: OwnSettings>(settings: &Settings<T>) -> anyhow::Result<Self> {
        let guarded = settings.server.listen_address(T::PORT)?;
        let mut server =
            Self::bind_guarding(settings.server.clone(), T::NAME, T::PORT, Some(guarded)).await?;
        server.listener = server.listener.max_unsent_bytes(MAX_UNSENT_BYTES);
        Ok(server)
    }

    /// Like [`bind`](Self::bind), for a server that will [`run_open`](Self::run_open). Its port needs no credentials.
    /// Its services, routes and endpoints are served at `admin`, or else nowhere.
    pub async fn bind_open<T: OwnSettings>(
        settings: &Settings<T>,
        admin: Option<&str>,
    ) -> anyhow::Result<Self> {
        let admin = admin.map(|text| socket_address("admin_listen", text, T::PORT + 1));
        let admin = admin.transpose()?;
        let mut server =
            Self::bind_guarding(settings.server.clone(), T::NAME, T::PORT, admin).await?;
        let files = open_file_limit();
        if let Some(admin) = admin {
            let socket = listen(admin).with_context(|| format!("cannot listen on {admin}"))?;
            tracing::info!(address = %socket.local_addr()?, "serving the admin endpoints");
            let listener = Listener::tcp(socket, settings.server.tls.load()?);
            server.admin =
                Some(listener.max_connections(files / 16).max_unsent_bytes(MAX_UNSENT_BYTES));
        }
        // Each request that is passed on takes a second descriptor.
        let limit = settings.server.limits.max_connections.min(files / 2);
        let cores = Cores::start().context("cannot start a thread for each core")?;
        server.listener = server.listener.max_connections(limit).on_cores(cores);
        Ok(server)
    }

    /// `guarded` is the address at which callers are authenticated.
    fn bind_guarding(
        settings: ServerSettings,
        binary: &'static str,
        default_port: u16,
        guarded: Option<SocketAddr>,
    ) -> BoxFuture<'static, anyhow::Result<Self>> {
        Box::pin(async move {
            let authenticator =
                Authenticator::new(settings.members()?, &settings.oidc, settings.oidc_dialer()?);
            let authenticator = Arc::new(authenticator?);
            let wanted = settings.listen_address(default_port)?;
            let unguarded = !settings.allow_anonymous && !settings.has_credentials();
            if let Some(guarded) = guarded.filter(|_| unguarded) {
                require_loopback(guarded)?;
            }
            let tls = settings.tls.load()?;
            let dialer = Dialer::new(settings.client_tls.load()?);
            let prefix = settings.prefix()?;
            let credentials = settings.own_credentials()?;
            let socket = listen(wanted).with_context(|| format!("cannot listen on {wanted}"))?;
            let address = socket.local_addr()?;
            let url = match &settings.advertise {
                Some(url) => url.clone(),
                None => default_url(address, tls.is_some(), &prefix, &settings).await?,
            };
            let nodes = settings
                .registry
                .iter()
                .map(|node| node.clone().or_credentials(credentials.as_ref()));
            let reporter = Reporter::new(binary, &url, Servers::new(nodes.clone(), &dialer));
            let registration = if settings.registry.is_empty() {
                None
            } else {
                let muster = Muster::builder(settings.name.as_deref().unwrap_or(binary))
                    .registry_urls(nodes.collect())
                    .dialer(dialer.clone())
                    .config(muster_sdk::config::Config::empty())
                    .version(env!("CARGO_PKG_VERSION"))
                    .connect();
                Some(Registration {
                    muster: muster.await?,
                    address: url.address().clone(),
                    metadata: vec![(muster_proto::SERVER_MARK.to_owned(), binary.to_owned())],
                    // If the registry's URL is only Spring's default, its refusal must not stop the server.
                    required: !settings.registry.iter().all(ServerUrl::is_assumed),
                })
            };
            let Limits { max_connections, shutdown_timeout, .. } = settings.limits;
            Ok(Self {
                listener: Listener::tcp(socket, tls).max_connections(max_connections),
                admin: None,
                lifecycle: Lifecycle { shutdown_timeout, ..Lifecycle::default() },
                endpoints: Endpoints { binary, has_status_page: true, ..Endpoints::default() },
                local_hosts_only: unguarded,
                routes: Routes::default(),
                public_paths: PUBLIC_PATHS.to_vec(),
                metrics: Registry::default(),
                settings,
                address,
                url,
                prefix,
                aliases: Vec::new(),
                dialer,
                credentials,
                authenticator,
                registration,
                reporter,
            })
        })
    }

    /// The bound address.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Reads the address in `setting`, at which the server is to speak another protocol. Like the server's own, it must be
    /// on loopback unless credentials are set.
    pub fn further_address(
        &self,
        setting: &str,
        text: &str,
        default_port: u16,
    ) -> anyhow::Result<SocketAddr> {
        let address = socket_address(setting, text, default_port)?;
        if self.local_hosts_only {
            require_loopback(address)?;
        }
        Ok(address)
    }

    /// The URL at which others reach this server.
    pub fn url(&self) -> &ServerUrl {
        &self.url
    }

    /// Opens connections with the server's `client_tls` settings.
    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// What the server shows to a peer whose URL has no credentials.
    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }

    /// The server's users, which follow its settings file.
    pub fn users(&self) -> Users {
        Users(self.authenticator.clone())
    }

    /// The SDK's handle on the registry, if the server was given one.
    pub fn muster(&self) -> Option<&Muster> {
        self.registration.as_ref().map(|registration| &registration.muster)
    }

    /// Raises problems and records entries in the registry's journal. Without a registry they go nowhere.
    pub fn journal(&self) -> Journal {
        self.reporter.journal.clone()
    }

    /// Hands what the [journal](Self::journal) is told to `deliver`, for the server that is itself the registry.
    pub fn report_to<F>(&mut self, deliver: impl Fn(ReportRequest) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), tonic::Status>> + Send + 'static,
    {
        self.reporter.deliver = Some(Arc::new(move |report| deliver(report).boxed()));
    }

    /// Adds an entry to the metadata that the server registers with.
    pub fn metadata(&mut self, key: &str, value: &str) {
        if let Some(registration) = &mut self.registration {
            registration.metadata.push((key.to_owned(), value.to_owned()));
        }
    }

    /// Keeps the server running if the registry refuses to list it, for one that no application looks up.
    pub fn listing_is_optional(&mut self) {
        if let Some(registration) = &mut self.registration {
            registration.required = false;
        }
    }

    /// The server's data folder. The first call creates it, readable only by its owner, and locks it against other
    /// servers.
    pub fn data_dir(&mut self) -> anyhow::Result<&Path> {
        let claimed = match (self.lifecycle.data_dir.take(), &self.settings.data_dir) {
            (Some(claimed), _) => claimed,
            (None, Some(path)) => DataDir::claim(path.clone())?,
            (None, None) => {
                // The port is in the default name, so that several nodes can share a machine.
                let name = format!("{}-{}", self.endpoints.binary, self.address.port());
                DataDir::claim(default_data_root()?.join(name))?
            }
        };
        Ok(&self.lifecycle.data_dir.insert(claimed).path)
    }

    /// Readiness. A server is ready until one of its parts reports a problem.
    pub fn health(&self) -> &Health {
        &self.endpoints.health
    }

    /// Adds a component to `/actuator/health`, shown to callers who may operate everything. It must not block.
    pub fn health_details(
        &mut self,
        part: &'static str,
        details: impl Fn() -> Value + Send + Sync + 'static,
    ) {
        self.endpoints.details.push((part, Box::new(details)));
    }

    /// Adds a section to the status page. It must show the caller only what its grants allow.
    pub fn status_page(&mut self, section: impl Fn(&Caller) -> Markup + Send + Sync + 'static) {
        self.endpoints.sections.push(Box::new(section));
    }

    /// Leaves `/` and `/sign-in` to a server that has pages of its own, and gives it the users to sign visitors in with.
    pub fn own_pages(&mut self) -> Users {
        self.endpoints.has_status_page = false;
        self.users()
    }

    /// The Prometheus metrics, shown to callers who may discover or operate everything. Begin names with `muster_`.
    pub fn metrics(&mut self) -> &mut Registry {
        &mut self.metrics
    }

    /// Adds a gRPC service.
    pub fn grpc(&mut self, service: impl GrpcService) {
        self.routes.add_grpc(service);
    }

    /// Serves `path`, and what is under it, at `alias` too. Both are without the prefix.
    pub fn alias(&mut self, alias: String, path: String) {
        self.aliases.push((alias, path));
    }

    /// Adds HTTP routes. They see paths without the prefix.
    pub fn http(&mut self, routes: Router) {
        self.routes.add_http(routes);
    }

    /// Lets callers without credentials reach the HTTP route at exactly `path`. They have no grants.
    pub fn public(&mut self, path: &'static str) {
        self.public_paths.push(path);
    }

    /// Cancelled when shutdown begins. Streams should then end with `UNAVAILABLE`, so that their clients move.
    pub fn stopping(&self) -> CancellationToken {
        self.lifecycle.stopping.clone()
    }

    /// Runs `task` from now until the last request has finished. If it panics, the server stops and fails.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.lifecycle.tasks.spawn(muster_sdk::task::vital("the server started", task));
    }

    /// Runs `work`, such as a last snapshot, once the requests and tasks have ended.
    pub fn on_stop(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.lifecycle.stop_hooks.push(Box::pin(work));
    }

    /// Starts to serve, and registers with the registry if there is one.
    pub fn run(self) -> anyhow::Result<Running> {
        self.launch(|guard, listener, stopping| guard.serve(listener, stopping).boxed())
    }

    /// Like [`run`](Self::run), but `handle` answers every request on the port, whoever sends it.
    pub fn run_open<H, F>(mut self, handle: H) -> anyhow::Result<Running>
    where
        H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let admin = self.admin.take();
        self.launch(|guard, listener, stopping| {
            let admin = admin.map(|admin| guard.clone().serve(admin, stopping.clone()));
            let counted = move |request: Request<Incoming>, peer| {
                let (started, grpc) = (Instant::now(), is_grpc(request.headers()));
                let guard = guard.clone();
                handle(request, peer).inspect(move |response| {
                    guard.metrics.record(grpc, response, started.elapsed());
                })
            };
            join(listener.serve(counted, stopping.cancelled_owned()), OptionFuture::from(admin))
                .map(drop)
                .boxed()
        })
    }

    fn start_reporting(&mut self) {
        if self.reporter.deliver.is_none() {
            return;
        }
        let (tls, client_tls) = (&self.settings.tls, &self.settings.client_tls);
        let chains = [("tls.cert", tls.chain()), ("client_tls.cert", client_tls.chain())];
        let chains = chains.into_iter().filter_map(|(setting, chain)| Some((setting, chain?)));
        let (binary, url) = (self.endpoints.binary, self.url.to_string());
        self.spawn(certificates::watch(chains.collect(), binary, url, self.journal()));
        self.spawn(self.reporter.clone().keep_reporting());
        // Before the server's own last work, which for a registry includes passing the entries on.
        self.lifecycle.stop_hooks.insert(0, self.reporter.clone().send_last_entries().boxed());
    }

    fn launch(
        mut self,
        serve: impl FnOnce(Arc<Guard>, Listener, CancellationToken) -> BoxFuture<'static, ()>,
    ) -> anyhow::Result<Running> {
        let (binary, health) = (self.endpoints.binary, self.health().clone());
        self.start_reporting();
        if let Some(reloader) = Reloader::new(&self.settings, &self.authenticator) {
            self.spawn(reloader.run(self.journal(), self.url.to_string()));
        }
        let users = self.users();
        let labels = [("server", binary), ("version", env!("CARGO_PKG_VERSION"))];
        self.metrics.register("muster_build", "The server and its version", Info::new(labels));
        let request_metrics = RequestMetrics::register(&mut self.metrics);
        self.routes.add_http(
            metrics_routes(self.metrics).route_layer(axum::middleware::from_fn(guard_metrics)),
        );
        self.routes.add_http(self.endpoints.into_router());
        self.routes.add_grpc(AccessServer::new(WhoAmI(users)));
        self.routes.add_grpc(health.grpc(self.routes.grpc_names()));
        self.routes.add_reflection(&[muster_proto::FILE_DESCRIPTOR_SET])?;
        let advertised = self.url.address();
        let advertises_a_proxy = self.settings.advertise.is_some()
            && (advertised.port() != self.address.port() || !is_loopback(advertised.host()));
        let guard = Arc::new(Guard {
            routes: self.routes.finish(),
            authenticator: self.authenticator,
            reads_certificates: self.settings.tls.client_authorities().is_some(),
            revokes: self.settings.settings_file.is_some() || self.settings.oidc.issuer.is_some(),
            local_hosts_only: self.local_hosts_only,
            refuses_proxies: self.local_hosts_only && !advertises_a_proxy,
            advertised: self.url.address().clone(),
            prefix: self.prefix,
            aliases: self.aliases,
            public_paths: self.public_paths,
            body_timeout: self.settings.limits.body_timeout,
            uploads: Uploads::default(),
            metrics: request_metrics,
        });
        let serving = serve(guard, self.listener, self.lifecycle.stopping.clone());
        tracing::info!(server = binary, address = %self.address, url = %self.url, "listening");
        Ok(self.lifecycle.start(serving, health, self.registration, self.address, self.url))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

fn require_loopback(address: SocketAddr) -> anyhow::Result<()> {
    ensure!(
        address.ip().is_loopback(),
        "refusing to listen on {address} with no credentials set: set MUSTER_USER and MUSTER_PASSWORD, or list \
         `users` in the settings, or pass --allow-anonymous to give every grant to everyone who can reach the port"
    );
    Ok(())
}

async fn default_url(
    bound: SocketAddr,
    secure: bool,
    prefix: &str,
    settings: &ServerSettings,
) -> anyhow::Result<ServerUrl> {
    let registry = settings.registry.first().map(ServerUrl::address);
    let ip = if bound.ip().is_unspecified() { local_ip(registry).await } else { bound.ip() };
    let address = Address::new(&ip.to_string(), bound.port(), secure);
    Ok(format!("{}://{address}{prefix}", address.scheme()).parse()?)
}

/// Metrics need a grant, since their labels name services and applications.
async fn guard_metrics(
    caller: Caller,
    request: axum::extract::Request,
    next: axum::middleware::Next,
) -> Result<Response, crate::Denied> {
    caller.require_all(Grant::Operate).or_else(|_| caller.require_all(Grant::Discover))?;
    Ok(next.run(request).await)
}
