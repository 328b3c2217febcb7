//! Accepts connections on one port, and limits each client to a share of the connections and their memory.

use std::{
    any::Any,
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
use http::{HeaderValue, Request, StatusCode, Version, header::CONNECTION};
use http_body::Body;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::DuplexStream,
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Io, ServerTls,
    accepted::Accepted,
    admission::{Admission, Slot},
    connect_info::ConnectionFacts,
    connection_state::ConnectionState,
    cores::Cores,
    cork::Corkable,
    open_file_limit,
    unsent::{Budget, CountedBody, Counting},
};
use crate::is_grpc;

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For the head of a connection's next request. Longer than clients keep idle connections, so they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a client may take nothing of a response that waits for it. It is checked this often, so it may get twice that.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const HTTP2_KEEP_ALIVE: Duration = Duration::from_secs(30);
/// When the kernel begins to ask whether a silent client is still there. Nothing else would end the WebSocket of one
/// that has vanished.
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: u32 = 64 * 1024;
const MAX_STREAMS_PER_CONNECTION: u32 = 2048;
/// Descriptors that are left for the process's own files and calls, unless that is over a quarter of all.
const RESERVED_FILES: usize = 256;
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
    budget: Option<Arc<Budget>>,
    cores: Option<Cores>,
    adds_connect_info: bool,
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
        Self::new(Source::Tcp(socket), tls)
    }

    /// Serves the pipes from [`MemoryNetwork::listen`](super::MemoryNetwork::listen).
    pub fn memory(pipes: mpsc::Receiver<DuplexStream>) -> Self {
        Self::new(Source::Memory(pipes), None)
    }

    fn new(source: Source, tls: Option<ServerTls>) -> Self {
        Self {
            source,
            tls,
            max_connections: Self::DEFAULT_MAX_CONNECTIONS,
            budget: None,
            cores: None,
            adds_connect_info: false,
        }
    }

    /// Keeps at most this many connections, or fewer if the process may not open that many files. At the limit a new
    /// connection takes the place of an idle one, or of one whose client has far more than its own; or else it is closed.
    #[must_use]
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_connections = limit;
        self
    }

    /// Closes connections once the responses that wait for their clients take this many bytes in all, the slowest first.
    ///
    /// With or without this, a connection is closed if its client takes nothing of an HTTP response for a minute or two.
    /// This extends that to gRPC, which is otherwise spared because a slow consumer's flow control is no fault.
    #[must_use]
    pub fn max_unsent_bytes(mut self, limit: usize) -> Self {
        self.budget = Some(Budget::new(limit));
        self
    }

    /// Gives each TCP connection to one of `cores`, in turn. A handler then holds up all of that core's connections for as
    /// long as it runs, so none may block or compute for long.
    #[must_use]
    pub fn on_cores(mut self, cores: Cores) -> Self {
        self.cores = matches!(self.source, Source::Tcp(_)).then_some(cores);
        self
    }

    /// Puts in each request's extensions what axum's and tonic's own servers do, and the caller's
    /// [`PeerIdentity`](crate::PeerIdentity) if it showed a certificate.
    #[must_use]
    pub fn with_connect_info(mut self) -> Self {
        self.adds_connect_info = true;
        self
    }

    /// Answers each request with `handle` until `stop` completes. Then it closes the port, tells clients to go away,
    /// and returns when their requests have finished. Dropping the future closes every connection at once.
    pub async fn serve<H, F>(mut self, handle: H, stop: impl Future<Output = ()>)
    where
        H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let (tls, budget) = (self.tls.take(), self.budget.take());
        let adds_connect_info = self.adds_connect_info;
        let server =
            Arc::new(Server { handle, protocols: protocols(), tls, budget, adds_connect_info });
        let cores = self.cores.take();
        let mut turns = cores.iter().flat_map(Cores::in_turn);
        let stopping = CancellationToken::new();
        let mut connections = JoinSet::new();
        let mut stop = pin!(stop);
        let files = open_file_limit();
        let admission =
            Admission::new(self.max_connections.min(files - RESERVED_FILES.min(files / 4)));
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = connections.join_next() => {}
                (io, address) = self.source.accept() => {
                    if let Some(slot) = admission.admit(address) {
                        // A token for each connection, since polling one takes its lock.
                        let (server, stopping) = (server.clone(), stopping.child_token());
                        match turns.next() {
                            Some(core) => connections.spawn_on(server.serve_here(io, slot, stopping), core),
                            None => connections.spawn(server.serve(io, slot, stopping)),
                        };
                    }
                    if admission.is_full() {
                        // A connection that was closed to make room has its descriptor until its task has run.
                        tokio::task::yield_now().await;
                    }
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

struct Server<H> {
    handle: H,
    protocols: auto::Builder<TokioExecutor>,
    tls: Option<ServerTls>,
    budget: Option<Arc<Budget>>,
    adds_connect_info: bool,
}

impl<H, F> Server<H>
where
    H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    /// Serves a connection that another runtime accepted. Its socket must move too, or that runtime would go on being the
    /// one that hears of its data.
    async fn serve_here(self: Arc<Self>, io: Io, slot: Slot, stopping: CancellationToken) {
        match into_socket(io).into_std().and_then(TcpStream::from_std) {
            Ok(socket) => self.serve(Box::new(socket), slot, stopping).await,
            Err(error) => tracing::warn!(%error, "cannot take over a connection"),
        }
    }

    async fn serve(self: Arc<Self>, io: Io, slot: Slot, stopping: CancellationToken) {
        let state = slot.connection.clone();
        let (address, mut io) = (state.address, io);
        if let Some(tls) = &self.tls {
            let handshake = stopping.run_until_cancelled(accept_tls(tls, io, &state));
            io = match Box::pin(handshake).await {
                Some(Ok(session)) => session,
                Some(Err(error)) => {
                    return tracing::debug!(%address, %error, "TLS handshake failed");
                }
                None => return,
            };
        }
        let peer = Peer { address, secure: self.tls.is_some() };
        let facts = self.adds_connect_info.then(|| Box::new(ConnectionFacts::of(&io, address)));
        let was_used = AtomicBool::new(false);
        let io = Corkable::new(Accepted::new(io, slot));
        let service = service_fn(|mut request: Request<Incoming>| {
            if let Some(facts) = &facts {
                facts.add_to(&mut request);
            }
            let is_http1 = request.version() < Version::HTTP_2;
            if !was_used.swap(true, Ordering::Relaxed) && !is_http1 {
                io.cork();
            }
            let has_http1_body = is_http1 && !request.body().is_end_stream();
            let in_flight = state.begin_request();
            let counting = match &self.budget {
                Some(budget) => Counting::Against(budget.clone()),
                None if !is_http1 && is_grpc(request.headers()) => Counting::Off,
                None => Counting::ForConnection,
            };
            (self.handle)(request, peer).map(move |mut response| {
                // A refusal may leave the body unread, and hyper then closes the connection without saying so. The client
                // would lose its next request to that.
                if has_http1_body && response.status().as_u16() >= 400 {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    in_flight.0.upgrade();
                }
                let counted = |body| CountedBody { body, request: in_flight, counting };
                Ok::<_, Infallible>(response.map(counted))
            })
        });
        let mut connection =
            pin!(self.protocols.serve_connection_with_upgrades(TokioIo::new(io.clone()), service));
        // A set polls these only when they wake, and not with each of the connection's requests.
        let mut ending =
            FuturesUnordered::from_iter([stopping.run_until_cancelled(stalled(&state, &was_used))]);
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

/// Completes if the client never sends a request, or stops taking its responses.
async fn stalled(connection: &ConnectionState, was_used: &AtomicBool) {
    let mut was_waiting = false;
    loop {
        tokio::time::sleep(STALL_TIMEOUT).await;
        // hyper's own timer starts only once it knows the protocol, which a silent client never reveals.
        if !was_used.load(Ordering::Relaxed) && connection.idle_time() >= IDLE_TIMEOUT {
            return;
        }
        let has_progressed = connection.has_progressed.swap(false, Ordering::Relaxed);
        let is_waiting = connection.unsent.load(Ordering::Relaxed) > 0;
        if was_waiting && is_waiting && !has_progressed {
            let address = connection.address.ip();
            return tracing::warn!(%address, "closing a connection: its client has stopped reading");
        }
        was_waiting = is_waiting;
    }
}

fn into_socket(io: Io) -> TcpStream {
    *(io as Box<dyn Any>).downcast().expect("only a TCP listener has cores or TLS")
}

async fn accept_tls(tls: &ServerTls, io: Io, connection: &ConnectionState) -> io::Result<Io> {
    let handshake = TlsAcceptor::from(tls.config()).accept(into_socket(io));
    tokio::select! {
        session = tokio::time::timeout(TLS_HANDSHAKE_TIMEOUT, handshake) => Ok(Box::new(session??)),
        () = connection.closed() => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        time::sleep,
    };

    use super::*;

    const LENGTH: usize = 100_000;

    /// How much of a response arrives for a client that pauses after each fifth of it.
    async fn received_with_pauses(pause: Duration) -> usize {
        let ((connect, pipes), (mut client, pipe)) = (mpsc::channel(1), duplex(1000));
        connect.send(pipe).await.unwrap();
        let answer = |_, _| async { vec![0_u8; LENGTH].into_response() };
        tokio::spawn(Listener::memory(pipes).serve(answer, std::future::pending()));
        client.write_all(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
        let mut received = Vec::new();
        while (&mut client).take(LENGTH as u64 / 5).read_to_end(&mut received).await.unwrap() > 0 {
            sleep(pause).await;
        }
        received.len()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_is_served_and_one_that_has_stopped_is_dropped() {
        let second = Duration::from_secs(1);
        assert!(received_with_pauses(STALL_TIMEOUT - second).await > LENGTH);
        assert!(received_with_pauses(2 * STALL_TIMEOUT + second).await < LENGTH / 4);
    }
}
