//! Accepts a listener's connections, and starts a task for each on the runtime that is to serve it.

use std::{
    future::poll_fn,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use axum::response::Response;
use futures_util::future::join_all;
use http::Request;
use hyper::body::Incoming;
use tokio::{io::DuplexStream, net::TcpListener, runtime::Handle, sync::mpsc, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Io, Peer, admission::Admission, cores::Cores, serving::Server, socket::share_port, task::vital,
};

/// A failed accept usually means that file descriptors ran out, which trying again at once does not cure.
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);
/// How many of the connections that a core accepts in a second are dealt out in turn, if every core accepts. Few
/// connections must be shared exactly. Of many, the kernel's hash gives each core its share, and no other core is woken.
const DEALT_EACH_SECOND: u32 = 100;

#[derive(Debug)]
pub(super) enum Source {
    Tcp(TcpListener),
    Memory(mpsc::Receiver<DuplexStream>),
}

/// Starts a task for each connection that there is room for.
pub(super) struct Acceptor<H> {
    pub(super) server: Arc<Server<H>>,
    pub(super) admission: Arc<Admission>,
    pub(super) connections: TaskTracker,
}

/// The runtimes that take connections in turn.
struct Turns {
    runtimes: Vec<Handle>,
    taken: AtomicUsize,
    /// How many an acceptor may deal out in a second. It keeps the rest.
    each_second: u32,
}

impl<H, F> Acceptor<H>
where
    H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    pub(super) async fn run_here(self, source: Source, stop: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = stop => {}
            () = self.run(source, None) => {}
        }
    }

    /// Accepts on every core where the system can share a port among sockets, and otherwise on the first.
    pub(super) async fn run_on_cores(
        self,
        socket: TcpListener,
        cores: &Cores,
        stop: impl Future<Output = ()>,
    ) {
        let runtimes = cores.runtimes();
        let others = runtimes[1..].iter().map(|_| share_port(&socket));
        let others: Vec<_> = others.collect::<io::Result<_>>().unwrap_or_else(|error| {
            tracing::debug!(%error, "one core accepts for all, since they cannot share the port");
            Vec::new()
        });
        let each_second = if others.is_empty() { u32::MAX } else { DEALT_EACH_SECOND };
        let turns = Turns { runtimes: runtimes.to_vec(), taken: 0.into(), each_second };
        let (shared, stopping) = (Arc::new((self, turns)), CancellationToken::new());
        let sockets = [socket].into_iter().chain(others);
        let tasks = Vec::from_iter(runtimes.iter().zip(sockets).map(|(runtime, socket)| {
            let shared = shared.clone();
            let accepting = async move {
                let socket = socket.into_std().and_then(TcpListener::from_std);
                let source = Source::Tcp(socket.expect("a core can watch one more socket"));
                let (acceptor, turns) = &*shared;
                acceptor.run(source, Some(turns)).await;
            };
            let accepting = stopping.child_token().run_until_cancelled_owned(accepting);
            runtime.spawn(vital("accepts connections", accepting))
        }));
        let stop_accepting = stopping.drop_guard();
        stop.await;
        drop(stop_accepting);
        // The tasks are vital, so a panic has been reported.
        join_all(tasks).await;
    }

    async fn run(&self, mut source: Source, turns: Option<&Turns>) {
        let (own, mut second_began, mut dealt) = (Handle::current(), Instant::now(), 0);
        loop {
            let dealing = turns.filter(|turns| dealt < turns.each_second);
            let mut runtime = &own;
            let accepted = poll_fn(|cx| {
                if let Some(turns) = dealing {
                    runtime = &turns.runtimes[turns.taken.load(Relaxed) % turns.runtimes.len()];
                }
                // tokio registers a new socket with the runtime that was entered last.
                let _entered = runtime.enter();
                source.poll_accept(cx)
            });
            match accepted.await {
                Ok((io, address)) => {
                    if let Some(turns) = dealing {
                        turns.taken.fetch_add(1, Relaxed);
                        dealt += 1;
                    }
                    if let Some(slot) = self.admission.admit(address) {
                        let server = self.server.clone();
                        let serving = async move { server.serve(io, slot).await };
                        self.connections.spawn_on(serving, runtime);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
                }
            }
            if second_began.elapsed() >= Duration::from_secs(1) {
                (second_began, dealt) = (Instant::now(), 0);
            }
            if self.admission.is_full() {
                // A connection that was closed to make room has its descriptor until its task has run.
                tokio::task::yield_now().await;
            }
        }
    }
}

impl Source {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Io, SocketAddr)>> {
        match self {
            Self::Tcp(listener) => listener.poll_accept(cx).map_ok(|(socket, address)| {
                // It fails only if the client has already gone, which the first read will show.
                _ = socket.set_nodelay(true);
                (Box::new(socket) as Io, address)
            }),
            Self::Memory(pipes) => match pipes.poll_recv(cx) {
                Poll::Ready(Some(pipe)) => {
                    Poll::Ready(Ok((Box::new(pipe), (Ipv4Addr::LOCALHOST, 0).into())))
                }
                _ => Poll::Pending,
            },
        }
    }
}
