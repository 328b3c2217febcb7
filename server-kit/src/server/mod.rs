mod bind;
mod launch;

use std::{
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::Router;
use maud::Markup;
use muster_net::{Credentials, Dialer, Listener, ServerUrl};
use muster_sdk::{
    Muster,
    server::{GrpcService, Health, Routes},
};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    Caller, ServerSettings,
    access::{Authenticator, Users},
    data_dir::{DataDir, default_data_root},
    endpoints::Endpoints,
    running::{Lifecycle, Listing},
};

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
    dialer: Dialer,
    credentials: Option<Credentials>,
    authenticator: Arc<Authenticator>,
    local_hosts_only: bool,
    routes: Routes,
    public_paths: Vec<&'static str>,
    endpoints: Endpoints,
    metrics: Registry,
    listing: Option<Listing>,
    lifecycle: Lifecycle,
}

impl Server {
    /// The bound address.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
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

    /// A caller without credentials, to ask what such a one may do.
    pub fn anonymous(&self) -> Caller {
        self.authenticator.anonymous()
    }

    /// The SDK's handle on the registry, if the server was given one.
    pub fn muster(&self) -> Option<&Muster> {
        self.listing.as_ref().map(|listing| &listing.muster)
    }

    /// Adds an entry to the metadata that the server registers with.
    pub fn metadata(&mut self, key: &str, value: &str) {
        if let Some(listing) = &mut self.listing {
            listing.metadata.push((key.to_owned(), value.to_owned()));
        }
    }

    /// Keeps the server running if the registry refuses to list it, for one that no application looks up.
    pub fn listing_is_optional(&mut self) {
        if let Some(listing) = &mut self.listing {
            listing.required = false;
        }
    }

    /// The server's data folder. The first call creates it, readable only by its owner, and locks it against other
    /// servers.
    pub fn data_dir(&mut self) -> anyhow::Result<&Path> {
        let claimed = match self.lifecycle.data_dir.take() {
            Some(claimed) => claimed,
            None => DataDir::claim(self.data_path()?)?,
        };
        Ok(self.lifecycle.data_dir.insert(claimed).path())
    }

    /// The port is in the default name, so that several nodes can share a machine.
    fn data_path(&self) -> anyhow::Result<PathBuf> {
        match &self.settings.data_dir {
            Some(path) => Ok(path.clone()),
            None => Ok(default_data_root()?.join(format!(
                "{}-{}",
                self.endpoints.binary,
                self.address.port()
            ))),
        }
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
        Users(self.authenticator.clone())
    }

    /// The Prometheus metrics, shown to callers who may discover or operate everything. Begin names with `muster_`.
    pub fn metrics(&mut self) -> &mut Registry {
        &mut self.metrics
    }

    /// Adds a gRPC service.
    pub fn grpc(&mut self, service: impl GrpcService) {
        self.routes.add_grpc(service);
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
        self.lifecycle.last_work.push(Box::pin(work));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
