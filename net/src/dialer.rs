//! Opens connections: over TCP, with TLS for a secure address, or in memory for tests.

use std::{
    any::Any,
    fmt::Debug,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client, server};

use super::{Address, Alpn, ClientTls, MemoryNetwork};

/// A two-way byte stream.
pub trait Duplex: AsyncRead + AsyncWrite + Any + Debug + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin + 'static> Duplex for T {}

/// A TCP socket, a TLS session or an in-memory pipe.
pub type Io = Box<dyn Duplex>;

/// The socket under a connection, unless it is a pipe.
pub(super) fn socket_of(io: &Io) -> Option<&TcpStream> {
    let io: &dyn Any = &**io;
    io.downcast_ref()
        .or_else(|| Some(io.downcast_ref::<client::TlsStream<TcpStream>>()?.get_ref().0))
        .or_else(|| Some(io.downcast_ref::<server::TlsStream<TcpStream>>()?.get_ref().0))
}

/// An open connection.
#[derive(Debug)]
pub struct Connection {
    /// Its bytes.
    pub io: Io,
    /// Whether the TLS handshake chose HTTP/2. Never true without TLS.
    pub negotiated_http2: bool,
}

/// Reaches addresses on a [`Dialer`]'s behalf.
pub trait Proxy: Debug + Send + Sync {
    /// A socket that the proxy has joined to `address`, or `None` if that address is to be dialled directly.
    fn tunnel<'a>(&'a self, address: &'a Address) -> Option<BoxFuture<'a, io::Result<TcpStream>>>;
}

/// Opens every connection that the SDK makes.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    tls: ClientTls,
    memory: Option<MemoryNetwork>,
    pinned: Option<Arc<[IpAddr]>>,
    proxy: Option<Arc<dyn Proxy>>,
    expected: Option<Arc<[String]>>,
}

impl Dialer {
    /// Long enough for one lost SYN, which Linux sends again after a second, and a TLS handshake.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);

    /// Dials over TCP, with `tls` for secure addresses.
    pub fn new(tls: ClientTls) -> Self {
        Self { tls, ..Self::default() }
    }

    /// Dials only the listeners of `network`, and opens no socket.
    pub fn in_memory(network: MemoryNetwork) -> Self {
        Self { memory: Some(network), ..Self::default() }
    }

    /// Connects to one of `ips`, whatever the host of an address. TLS still verifies that host.
    #[must_use]
    pub fn pinned_to(self, ips: Vec<IpAddr>) -> Self {
        Self { pinned: Some(ips.into()), ..self }
    }

    /// Connects through `proxy`. TLS still runs from here to the address itself.
    #[must_use]
    pub fn through(self, proxy: Arc<dyn Proxy>) -> Self {
        Self { proxy: Some(proxy), ..self }
    }

    /// Uses `tls` for secure addresses.
    #[must_use]
    pub fn with_tls(self, tls: ClientTls) -> Self {
        Self { tls, ..self }
    }

    /// Connects only to a server whose certificate has one of `names`, whatever the host of its address. They are host
    /// names, IP addresses or SPIFFE ids. An address without TLS is refused, unless it is in memory.
    #[must_use]
    pub fn expecting(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { expected: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Whether it connects to what this machine resolves a name to, and not through a proxy, in memory or elsewhere.
    pub fn is_direct(&self) -> bool {
        self.memory.is_none() && self.pinned.is_none() && self.proxy.is_none()
    }

    /// Resolves the host, connects and completes any TLS handshake, or fails with [`io::ErrorKind::TimedOut`] when all
    /// that takes longer than `timeout`.
    pub async fn dial(
        &self,
        address: &Address,
        alpn: Alpn,
        timeout: Duration,
    ) -> io::Result<Connection> {
        tokio::time::timeout(timeout, self.connect(address, alpn)).await.unwrap_or_else(|_| {
            Err(io::Error::new(io::ErrorKind::TimedOut, format!("not connected in {timeout:?}")))
        })
    }

    fn connect<'a>(
        &'a self,
        address: &'a Address,
        alpn: Alpn,
    ) -> BoxFuture<'a, io::Result<Connection>> {
        Box::pin(async move {
            if let Some(network) = &self.memory {
                return Ok(Connection {
                    io: Box::new(network.connect(address)?),
                    negotiated_http2: false,
                });
            }
            if self.expected.is_some() && !address.is_secure() {
                return Err(io::Error::other("it has no TLS, so its identity cannot be checked"));
            }
            let tunnel = self.proxy.as_ref().and_then(|proxy| proxy.tunnel(address));
            let resolved = Some(address.ips()).filter(|ips| !ips.is_empty());
            let socket = match (tunnel, self.pinned.as_deref().or(resolved)) {
                (Some(tunnel), _) => tunnel.await?,
                (None, Some(ips)) => {
                    let sockets = ips.iter().map(|&ip| SocketAddr::new(ip, address.port()));
                    TcpStream::connect(&*Vec::from_iter(sockets)).await?
                }
                (None, None) => TcpStream::connect((address.host(), address.port())).await?,
            };
            socket.set_nodelay(true)?;
            if !address.is_secure() {
                return Ok(Connection { io: Box::new(socket), negotiated_http2: false });
            }
            // A server with several certificates chooses by the name that it is sent.
            let expected = self.expected.iter().flat_map(|names| names.iter());
            let mut names = expected.filter_map(|name| ServerName::try_from(name.clone()).ok());
            let name = match names.find(|name| matches!(name, ServerName::DnsName(_))) {
                Some(name) => name,
                None => {
                    ServerName::try_from(address.host().to_owned()).map_err(io::Error::other)?
                }
            };
            let connector = TlsConnector::from(self.tls.config(alpn, self.expected.as_ref()));
            // Boxed, since the handshake's state is large and plain connections should not carry it.
            let session = Box::pin(connector.connect(name, socket)).await?;
            Ok(Connection {
                negotiated_http2: session.get_ref().1.alpn_protocol() == Some(b"h2"),
                io: Box::new(session),
            })
        })
    }
}
