//! From settings to a bound port.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, ensure};
use muster_net::{Address, Dialer, Listener, ServerUrl, local_ip, open_file_limit};
use muster_sdk::{
    Muster,
    server::{Health, Routes},
};
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpSocket};

use super::Server;
use crate::{
    OwnSettings, ServerSettings, Settings,
    access::Authenticator,
    endpoints::{Endpoints, PUBLIC_PATHS},
    running::{Lifecycle, Listing},
    settings::socket_address,
};

/// Room for a whole fleet to reconnect at once. The kernel caps it at its own limit.
const BACKLOG: u32 = 16_384;
/// For responses that wait to be read. A port that passes requests on has no such limit, since it holds only the piece
/// of each response that is on its way.
const MAX_UNSENT_BYTES: usize = 128 * 1024 * 1024;

impl Server {
    /// Checks the settings and binds the port. Connections wait until the server runs.
    pub async fn bind<T: OwnSettings>(settings: &Settings<T>) -> anyhow::Result<Self> {
        let guarded = settings.server.listen_address(T::PORT)?;
        let mut server = Self::bind_guarding(settings, Some(guarded)).await?;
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
        let mut server = Self::bind_guarding(settings, admin).await?;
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
        server.listener = server.listener.max_connections(limit);
        Ok(server)
    }

    /// `guarded` is where callers will be checked for credentials.
    async fn bind_guarding<T: OwnSettings>(
        settings: &Settings<T>,
        guarded: Option<SocketAddr>,
    ) -> anyhow::Result<Self> {
        let settings = settings.server.clone();
        let authenticator = Arc::new(Authenticator::new(&settings)?);
        let wanted = settings.listen_address(T::PORT)?;
        let unguarded =
            !settings.allow_anonymous && settings.user.is_none() && settings.users.is_empty();
        if let Some(guarded) = guarded {
            ensure!(
                !unguarded || guarded.ip().is_loopback(),
                "refusing to listen on {guarded} with no credentials set: set MUSTER_USER and MUSTER_PASSWORD, or list \
                 `users` in the settings, or pass --allow-anonymous to give every grant to everyone who can reach the port"
            );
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
        let listing = if settings.registry.is_empty() {
            None
        } else {
            let nodes = settings
                .registry
                .iter()
                .map(|node| node.clone().or_credentials(credentials.as_ref()));
            let muster = Muster::builder(settings.name.as_deref().unwrap_or(T::NAME))
                .registry_urls(nodes.collect())
                .dialer(dialer.clone())
                .config(muster_sdk::config::Config::empty())
                .version(env!("CARGO_PKG_VERSION"))
                .connect();
            Some(Listing {
                muster: muster.await?,
                address: url.address().clone(),
                metadata: vec![(muster_proto::SERVER_MARK.to_owned(), T::NAME.to_owned())],
                // A refusal by a registry that nobody named must not stop the server.
                required: !settings.registry.iter().all(ServerUrl::is_assumed),
            })
        };
        Ok(Self {
            listener: Listener::tcp(socket, tls).max_connections(settings.limits.max_connections),
            admin: None,
            lifecycle: Lifecycle::new(settings.limits.shutdown_timeout),
            endpoints: Endpoints {
                binary: T::NAME,
                health: Health::default(),
                details: Vec::new(),
                sections: Vec::new(),
                has_status_page: true,
            },
            local_hosts_only: unguarded,
            routes: Routes::default(),
            public_paths: PUBLIC_PATHS.to_vec(),
            metrics: Registry::default(),
            settings,
            address,
            url,
            prefix,
            dialer,
            credentials,
            authenticator,
            listing,
        })
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Lets a restarted server have its port back at once. On Windows it would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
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
