//! Accepts connections on one port, and limits each client to a share of the connections and their memory.

use std::{
    future::poll_fn,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::response::Response;
use http::Request;
use hyper::body::Incoming;
use socket2::{SockRef, TcpKeepalive};
use tokio::{io::DuplexStream, net::TcpListener, runtime::Handle, sync::mpsc};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Io, Peer, ServerTls, admission::Admission, connection_state::Order, cores::Cores,
    open_file_limit, serving::Server, unsent::Budget,
};

/// When the kernel begins to ask whether a silent client is still there. Nothing else would end the WebSocket of one
/// that has vanished.
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(60);
/// Descriptors that are left for the process's own files and calls, unless that is over a quarter of all.
const RESERVED_FILES: usize = 256;
/// A failed accept usually means that file descriptors ran out, which trying again at once does not cure.
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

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
        self.cores = Some(cores);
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
    pub async fn serve<H, F>(self, handle: H, stop: impl Future<Output = ()>)
    where
        H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let Self { source, tls, max_connections, budget, cores, adds_connect_info } = self;
        let files = open_file_limit();
        let limit = max_connections.min(files - RESERVED_FILES.min(files / 4));
        let (admission, connections) = (Arc::new(Admission::new(limit)), TaskTracker::new());
        let _abandon = Abandon(&admission);
        let acceptor = Acceptor {
            server: Arc::new(Server { handle, tls, budget, adds_connect_info }),
            admission: admission.clone(),
            connections: connections.clone(),
        };
        match (source, &cores) {
            (Source::Tcp(socket), Some(cores)) => acceptor.run_on_cores(socket, cores, stop).await,
            (source, _) => acceptor.run(source, &[Handle::current()], stop).await,
        }
        admission.order_all(Order::Finish);
        connections.close();
        connections.wait().await;
    }
}

/// Ends the tasks of a listener's connections when it is dropped.
struct Abandon<'a>(&'a Admission);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        self.0.order_all(Order::Abandon);
    }
}

/// Starts a task for each connection that there is room for.
struct Acceptor<H> {
    server: Arc<Server<H>>,
    admission: Arc<Admission>,
    connections: TaskTracker,
}

impl<H, F> Acceptor<H>
where
    H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    /// Accepts on the first core, so that no further thread is woken for a new connection.
    async fn run_on_cores(
        self,
        socket: TcpListener,
        cores: &Cores,
        stop: impl Future<Output = ()>,
    ) {
        let (runtimes, stopping) = (cores.runtimes().to_vec(), CancellationToken::new());
        let stop_accepting = stopping.clone().drop_guard();
        let accepting =
            cores.runtimes()[0].spawn(crate::task::vital("accepts connections", async move {
                let socket = socket.into_std().and_then(TcpListener::from_std);
                let source = Source::Tcp(socket.expect("a core can watch one more socket"));
                self.run(source, &runtimes, stopping.cancelled()).await;
            }));
        stop.await;
        drop(stop_accepting);
        // The task is vital, so its panic has been reported.
        _ = accepting.await;
    }

    async fn run(self, mut source: Source, runtimes: &[Handle], stop: impl Future<Output = ()>) {
        let accepting = async {
            for runtime in runtimes.iter().cycle() {
                let (io, address) = source.accept(runtime).await;
                if let Some(slot) = self.admission.admit(address) {
                    let server = self.server.clone();
                    self.connections.spawn_on(async move { server.serve(io, slot).await }, runtime);
                }
                if self.admission.is_full() {
                    // A connection that was closed to make room has its descriptor until its task has run.
                    tokio::task::yield_now().await;
                }
            }
        };
        tokio::select! {
            biased;
            () = stop => {}
            () = accepting => {}
        }
    }
}

impl Source {
    /// `runtime` is the one that will hear of the connection's data.
    async fn accept(&mut self, runtime: &Handle) -> (Io, SocketAddr) {
        match self {
            Self::Tcp(listener) => loop {
                let accepted = poll_fn(|cx| {
                    // tokio registers a new socket with the runtime that was entered last.
                    let _entered = runtime.enter();
                    listener.poll_accept(cx)
                });
                match accepted.await {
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
