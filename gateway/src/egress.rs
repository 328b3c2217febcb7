//! The way out to backends: TLS of their own, and an HTTP or SOCKS proxy.

use std::{
    fmt,
    hash::{Hash, Hasher},
    io,
    sync::Arc,
};

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::{
    HttpConnector,
    proxy::{SocksV4, SocksV5, Tunnel},
};
use muster_net::{Address, ClientTls, Credentials, Dialer, Proxy, Secret};
use serde::Deserialize;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt};

use crate::regex::{Budget, Regex};

/// Without one, a route connects directly, with the server's `client_tls`.
pub(crate) struct Egress {
    /// A digest of the keys that the rest was made from. Clients are kept across a reload while it stays the same.
    pub(crate) identity: [u8; 32],
    pub(crate) tls: Option<ClientTls>,
    pub(crate) proxy: Option<Arc<OutboundProxy>>,
}

pub(crate) struct OutboundProxy {
    pub(crate) protocol: Protocol,
    pub(crate) url: Uri,
    pub(crate) login: Option<(String, Secret)>,
    /// The hosts that are dialled directly.
    pub(crate) bypassed: Option<Regex>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    #[default]
    Http,
    Socks4,
    Socks5,
}

impl Egress {
    pub(crate) fn dialer(&self, servers_tls: &ClientTls) -> Dialer {
        let dialer = Dialer::new(self.tls.as_ref().unwrap_or(servers_tls).clone());
        match &self.proxy {
            Some(proxy) => dialer.through(proxy.clone()),
            None => dialer,
        }
    }
}

impl PartialEq for Egress {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Egress {}

impl Hash for Egress {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

impl OutboundProxy {
    /// As in Spring, an HTTP proxy is asked for a tunnel even to a backend without TLS.
    async fn join_to(&self, address: &Address) -> Result<TcpStream, BoxError> {
        let (url, connector) = (self.url.clone(), HttpConnector::new());
        let target: Uri = format!("http://{address}").parse()?;
        let socket = match self.protocol {
            Protocol::Http => {
                let mut tunnel = Tunnel::new(url, connector);
                if let Some((user, password)) = &self.login {
                    let login = Credentials::basic(user, password.expose());
                    tunnel = tunnel.with_auth(login.header().clone());
                }
                tunnel.oneshot(target).await?
            }
            Protocol::Socks4 => SocksV4::new(url, connector).oneshot(target).await?,
            Protocol::Socks5 => {
                let mut socks = SocksV5::new(url, connector);
                if let Some((user, password)) = &self.login {
                    socks = socks.with_auth(user.clone(), password.expose().to_owned());
                }
                socks.oneshot(target).await?
            }
        };
        Ok(socket.into_inner())
    }
}

impl Proxy for OutboundProxy {
    fn tunnel<'a>(&'a self, address: &'a Address) -> Option<BoxFuture<'a, io::Result<TcpStream>>> {
        let host = address.host();
        if self.bypassed.as_ref().is_some_and(|it| it.matches(host, &Budget::default())) {
            return None;
        }
        Some(Box::pin(async move {
            self.join_to(address).await.map_err(|error| {
                let error = anyhow::Error::from_boxed(error);
                io::Error::other(format!("the proxy {self:?} opened no tunnel: {error:#}"))
            })
        }))
    }
}

impl fmt::Debug for OutboundProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.authority().map_or("", |it| it.as_str()))
    }
}
