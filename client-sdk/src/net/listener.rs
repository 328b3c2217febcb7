use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::response::Response;
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Request, Version, header::CONNECTION};
use http_body::Body;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{io::DuplexStream, net::TcpListener, sync::mpsc, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Io, ServerTls,
    accepted::{Accepted, Seat},
    cork::Corkable,
};

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For the head of a connection's next request. Longer than clients keep idle connections, so they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const HTTP2_KEEP_ALIVE: Duration = Duration::from_secs(30);
/// When the kernel begins to ask whether a silent client is still there. Nothing else would end the WebSocket of one
/// that has vanished.
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: u32 = 64 * 1024;
const MAX_STREAMS_PER_CONNECTION: u32 = 2048;
/// A failed accept usually means that file descriptors ran out, which trying again at once does not cure.
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

/// The other end of an accepted connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Its address.
    pub address: SocketAddr,
    /// Whether it uses TLS.
    pub secure: bool,
}

/// One port that serves HTTP/1.1 and HTTP/2, and so gRPC.
#[derive(Debug)]
pub struct Listener {
    source: Source,
    tls: Option<ServerTls>,
    max_connections: usize,
}

#[derive(Debug)]
enum Source {
    Tcp(TcpListener),
    Memory(mpsc::Receiver<DuplexStream>),
}

impl Listener {
    /// The default of [`max_connections`](Self::max_connections).
    pub const DEFAULT_MAX_CONNECTIONS: usize = 200_000;

    /// Serves a bound socket.
    pub fn tcp(socket: TcpListener, tls: Option<ServerTls>) -> Self {
        // Accepted sockets inherit it.
        let keep_alive = TcpKeepalive::new().with_time(TCP_KEEP_ALIVE);
        if let Err(error) = SockRef::from(&socket).set_tcp_keepalive(&keep_alive) {
            tracing::warn!(%error, "cannot turn TCP keep-alive on");
        }
        Self { source: Source::Tcp(socket), tls, max_connections: Self::DEFAULT_MAX_CONNECTIONS }
    }

    /// Serves the pipes from [`MemoryNetwork::listen`](super::MemoryNetwork::listen).
    pub fn memory(pipes: mpsc::Receiver<DuplexStream>) -> Self {
        Self {
            source: Source::Memory(pipes),
            tls: None,
            max_connections: Self::DEFAULT_MAX_CONNECTIONS,
        }
    }

    /// Closes each connection past this many as soon as it is accepted.
    #[must_use]
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_connections = limit;
        self
    }

    /// Answers each request with `handle` until `stop` completes. Then it closes the port, tells clients to go away,
    /// and returns when their requests have finished. Dropping the future closes every connection at once.
    pub async fn serve<H, F>(mut self, handle: H, stop: impl Future<Output = ()>)
    where
        H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let shared = Arc::new(Shared { handle, protocols: protocols(), tls: self.tls.take() });
        let stopping = CancellationToken::new();
        let mut connections = JoinSet::new();
        let mut stop = pin!(stop);
        let (seats, mut refusing) = (Seat::default(), false);
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = connections.join_next() => {}
                (io, address) = self.source.accept() => {
                    let full = Arc::strong_count(&seats) > self.max_connections;
                    if !full {
                        // A token for each connection, since polling one takes its lock.
                        connections.spawn(shared.clone().serve(io, address, seats.clone(), stopping.child_token()));
                    } else if !refusing {
                        tracing::warn!(limit = self.max_connections, "refusing connections: the limit is reached");
                    }
                    refusing = full;
                }
            }
        }
        drop(self);
        stopping.cancel();
        while connections.join_next().await.is_some() {}
    }
}

impl Source {
    async fn accept(&mut self) -> (Io, SocketAddr) {
        match self {
            Self::Tcp(listener) => loop {
                match listener.accept().await {
                    Ok((socket, address)) => {
                        // It fails only if the client has already gone, which the first read will show.
                        _ = socket.set_nodelay(true);
                        return (Box::new(socket), address);
                    }
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
                    }
                }
            },
            Self::Memory(pipes) => match pipes.recv().await {
                Some(pipe) => (Box::new(pipe), (Ipv4Addr::LOCALHOST, 0).into()),
                None => std::future::pending().await,
            },
        }
    }
}

fn protocols() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(HTTP2_KEEP_ALIVE)
        .keep_alive_timeout(HTTP2_KEEP_ALIVE)
        .max_header_list_size(MAX_HEAD_BYTES)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION);
    builder
}

struct Shared<H> {
    handle: H,
    protocols: auto::Builder<TokioExecutor>,
    tls: Option<ServerTls>,
}

impl<H, F> Shared<H>
where
    H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    async fn serve(
        self: Arc<Self>,
        mut io: Io,
        address: SocketAddr,
        seat: Seat,
        stopping: CancellationToken,
    ) {
        if let Some(tls) = &self.tls {
            io = match Box::pin(stopping.run_until_cancelled(accept_tls(tls, io))).await {
                Some(Ok(session)) => session,
                Some(Err(error)) => {
                    return tracing::debug!(%address, %error, "TLS handshake failed");
                }
                None => return,
            };
        }
        let peer = Peer { address, secure: self.tls.is_some() };
        let was_used = AtomicBool::new(false);
        let io = Corkable::new(Accepted::new(io, seat));
        let service = service_fn(|request: Request<Incoming>| {
            let is_http1 = request.version() < Version::HTTP_2;
            if !was_used.swap(true, Ordering::Relaxed) && !is_http1 {
                io.cork();
            }
            let has_http1_body = is_http1 && !request.body().is_end_stream();
            (self.handle)(request, peer).map(move |mut response| {
                // A refusal may leave the body unread, and hyper then closes the connection without a word. The client
                // would lose its next request to that.
                if has_http1_body && response.status().as_u16() >= 400 {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            })
        });
        let mut connection =
            pin!(self.protocols.serve_connection_with_upgrades(TokioIo::new(io.clone()), service));
        // hyper's own timer starts only once it knows the protocol, which a silent client never reveals.
        let never_used = async {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            if was_used.load(Ordering::Relaxed) {
                std::future::pending().await
            }
        };
        // A set polls these only when they wake, and not with each of the connection's requests.
        let mut ending = FuturesUnordered::from_iter([stopping.run_until_cancelled(never_used)]);
        let result = tokio::select! {
            biased;
            result = io.drive(connection.as_mut()) => result,
            _ = ending.next() => {
                if !stopping.is_cancelled() {
                    return;
                }
                connection.as_mut().graceful_shutdown();
                io.drive(connection).await
            }
        };
        if let Err(error) = result {
            tracing::debug!(%address, %error, "a connection failed");
        }
    }
}

async fn accept_tls(tls: &ServerTls, io: Io) -> io::Result<Io> {
    let handshake = TlsAcceptor::from(tls.config()).accept(io);
    Ok(Box::new(tokio::time::timeout(TLS_HANDSHAKE_TIMEOUT, handshake).await??))
}
