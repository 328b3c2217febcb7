//! Muster's one HTTP client: connections over HTTP/1.1 and HTTP/2 that know whether a failed request was sent.
//!
//! A request that was not sent can safely go to another server, whatever it does. The SDK's calls use a [`Pool`] for each
//! instance, and [`Link`](crate::Link) and [`HttpLink`](crate::HttpLink) each use one connection of the same kinds.

mod body;
pub(crate) mod http1;
pub(crate) mod http2;
mod socket;

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::Either;
use http::{
    HeaderValue, Request, Response, Uri,
    header::HOST,
    uri::{Authority, PathAndQuery, Scheme},
};
use http_body::Body;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout};
use tower::BoxError;

pub use self::{body::expects_continue, http1::PooledConnection, http2::Http2Connection};
use crate::{Address, Alpn, Dialer, Io, SharePermit, cores::PerCore};

/// What one HTTP/2 response may buffer while its reader is busy.
const STREAM_WINDOW: u32 = 1 << 20;
/// The most that the protocol allows, so that a few slow readers cannot hold up the other streams.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// The default of 16 KiB is less than a response with many cookies needs.
const MAX_HEADER_BYTES: u32 = 256 << 10;

/// Any body that the client can send.
pub trait SendBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static {}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static> SendBody for B {}

/// Why a connection gave no response.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The server is sure not to have processed the request.
    #[error(transparent)]
    Unsent(hyper::Error),
    /// The server may have processed the request.
    #[error(transparent)]
    Broken(hyper::Error),
}

/// What the client must know about a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendOptions {
    /// It is a gRPC call, which a server cannot begin on without its body.
    pub is_grpc: bool,
    /// It does no harm if a server processes it twice.
    pub is_idempotent: bool,
    /// Spends a system call to see whether the server has just closed a reused HTTP/1.1 connection.
    pub checks_for_close: bool,
    /// How long the server has to answer, or zero for no limit. It shortens the wait for `100 Continue`.
    pub attempt_timeout: Duration,
}

/// The time limits of a new connection.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For connecting, handshakes included.
    pub connect: Duration,
    /// How long an HTTP/1.1 connection may go unused.
    pub idle: Duration,
    /// The time between pings on an HTTP/2 connection.
    pub keep_alive: Duration,
}

/// A connection from a [`Pool`].
#[derive(Debug)]
pub enum Connection<B> {
    /// It serves one request at a time, so keep it until the response's body has ended.
    Http1(PooledConnection<B>),
    /// All of a core's requests to the address share it.
    Http2(Http2Connection<B>),
}

/// The connections to one address, for requests with bodies of type `B`. They close when it is dropped.
#[derive(Debug)]
pub struct Pool<B> {
    address: Address,
    by_core: PerCore<CorePool<B>>,
}

/// A connection is used only on the core that drives it, so that a request wakes no other thread.
#[derive(Debug)]
struct CorePool<B> {
    authority: Authority,
    host: HeaderValue,
    idle: http1::IdleConnections<B>,
    shared: http2::SharedConnection<B>,
}

impl<B: SendBody> Pool<B> {
    /// `None` if the address's host cannot be written in a request.
    pub fn new(address: &Address) -> Option<Self> {
        let text = address.to_string();
        let parse = || Some((text.parse().ok()?, text.parse().ok()?));
        parse()?;
        let by_core = PerCore::new(|| {
            // Clones of one value would share a count.
            let (authority, host) = parse().expect("it parsed before");
            let (idle, shared) = (http1::IdleConnections::new(), http2::SharedConnection::new());
            CorePool { authority, host, idle, shared }
        });
        Some(Self { address: address.clone(), by_core })
    }

    /// An open connection that is ready for a request, if there is one.
    pub fn reuse(&self, alpn: Alpn, now: Instant, idle_timeout: Duration) -> Option<Connection<B>> {
        let own = self.by_core.get();
        let http1 = || own.idle.take(now, idle_timeout).map(Connection::Http1);
        let http2 = || own.shared.get().map(Connection::Http2);
        match alpn {
            Alpn::Http2 => http2(),
            Alpn::Either if self.address.is_secure() => http2().or_else(http1),
            _ => http1(),
        }
    }

    /// Opens a connection. An HTTP/1.1 connection keeps `permit` for as long as it is open.
    pub async fn connect(
        &self,
        dialer: &Dialer,
        alpn: Alpn,
        permit: Option<Arc<SharePermit>>,
        timeouts: Timeouts,
    ) -> Result<Connection<B>, Arc<io::Error>> {
        let (dialer, address) = (dialer.clone(), self.address.clone());
        let dial = async move { dialer.dial(&address, alpn, timeouts.connect).await };
        if alpn == Alpn::Http2 {
            return self.start_http2(async { Ok(dial.await?.io) }, timeouts).await;
        }
        let crate::Connection { io, negotiated_http2 } = dial.await?;
        if negotiated_http2 {
            return self.start_http2(async { Ok(io) }, timeouts).await;
        }
        Ok(Connection::Http1(self.by_core.get().idle.open(io, permit, timeouts.idle).await?))
    }

    async fn start_http2(
        &self,
        dial: impl Future<Output = io::Result<Io>> + Send + 'static,
        timeouts: Timeouts,
    ) -> Result<Connection<B>, Arc<io::Error>> {
        let mut settings = http2::settings(timeouts.keep_alive);
        settings
            .hyper
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let open = async move { Http2Connection::handshake(settings, dial.await?).await };
        let open = async move { timeout(timeouts.connect, open).await? };
        self.by_core.get().shared.get_or_open(open).await.map(Connection::Http2)
    }

    /// Closes the HTTP/1.1 connection that has been idle longest, and returns its permit for a new one to use.
    pub fn close_idle(&self) -> Option<Arc<SharePermit>> {
        self.by_core.iter().find_map(|pool| pool.idle.close_oldest())
    }

    /// Sends a request whose URI is a path and query. A `Host` header in it takes the place of the pool's address.
    pub fn send<'a>(
        &self,
        connection: &'a mut Connection<B>,
        mut request: Request<B>,
        options: SendOptions,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> + use<'a, B> {
        let own = self.by_core.get();
        match connection {
            Connection::Http1(connection) => {
                request.headers_mut().entry(HOST).or_insert_with(|| own.host.clone());
                Either::Left(connection.send(request, options))
            }
            Connection::Http2(connection) => {
                let host = request.headers_mut().remove(HOST);
                let host = host.and_then(|host| host.as_bytes().try_into().ok());
                let mut uri = std::mem::take(request.uri_mut()).into_parts();
                uri.scheme =
                    Some(if self.address.is_secure() { Scheme::HTTPS } else { Scheme::HTTP });
                uri.authority = Some(host.unwrap_or_else(|| own.authority.clone()));
                uri.path_and_query.get_or_insert_with(|| PathAndQuery::from_static("/"));
                *request.uri_mut() = Uri::from_parts(uri).expect("it has all its parts");
                Either::Right(connection.send(request, options))
            }
        }
    }
}
