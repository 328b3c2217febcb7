//! Accepts connections on one port, and limits each client to a share of the connections and their memory.

use std::sync::Arc;

use axum::response::Response;
use http::Request;
use hyper::body::Incoming;
use tokio::{io::DuplexStream, net::TcpListener, sync::mpsc};
use tokio_util::task::TaskTracker;

use super::{
    Peer, ServerTls,
    acceptor::{Acceptor, Source},
    admission::Admission,
    connection_state::Order,
    cores::Cores,
    open_file_limit,
    serving::Server,
    socket::keep_alive,
    unsent::Budget,
};

/// Descriptors that are left for the process's own files and calls, unless that is over a quarter of all.
const RESERVED_FILES: usize = 256;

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

impl Listener {
    /// The default of [`max_connections`](Self::max_connections).
    pub const DEFAULT_MAX_CONNECTIONS: usize = 200_000;

    /// Serves a bound socket.
    pub fn tcp(socket: TcpListener, tls: Option<ServerTls>) -> Self {
        keep_alive(&socket);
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

    /// Gives each TCP connection to one of `cores`. A handler then holds up all of that core's connections for as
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
            (source, _) => acceptor.run_here(source, stop).await,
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{future::pending, io, net::SocketAddr};

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpSocket, TcpStream},
    };

    use super::*;
    use crate::cores;

    /// Which of two cores answers each of `count` new connections.
    async fn answers(address: SocketAddr, count: u32) -> [u32; 2] {
        let mut answers = [0; 2];
        for _ in 0..count {
            let (mut client, mut answer) = (TcpStream::connect(address).await.unwrap(), Vec::new());
            client.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
            client.read_to_end(&mut answer).await.unwrap();
            answers[usize::from(answer.last().unwrap() - b'1')] += 1;
        }
        answers
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn cores_share_few_connections_exactly_and_many_fairly_and_keep_the_port_to_themselves() {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let listener = Listener::tcp(socket, None).on_cores(Cores::start().unwrap());
        let name_core = |_, _| async { Response::new(cores::current().to_string().into()) };
        tokio::spawn(listener.serve(name_core, pending()));
        for _ in 0..10 {
            assert_eq!(answers(address, 2).await, [1, 1]);
        }
        let many = answers(address, 1000).await;
        assert!(many.iter().all(|&count| count > 400), "{many:?}");

        let second = TcpSocket::new_v4().unwrap();
        second.set_reuseaddr(true).unwrap();
        assert_eq!(second.bind(address).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
