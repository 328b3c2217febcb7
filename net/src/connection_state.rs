//! What a listener tracks for each connection, to find those that are idle or stalled and close them.

use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::{Poll, Waker},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use tokio::time::Instant;

#[derive(Debug)]
pub(super) struct ConnectionState {
    pub(super) address: SocketAddr,
    accepted: Instant,
    /// Requests whose responses have not ended.
    requests: AtomicUsize,
    /// When the last one ended, in milliseconds since the connection was accepted.
    last_request_ended: AtomicU64,
    /// The bytes of responses that wait for the client to take them.
    pub(super) unsent: AtomicUsize,
    /// Set whenever the client takes some of them.
    pub(super) has_progressed: AtomicBool,
    is_closed: AtomicBool,
    task: AtomicWaker,
}

impl ConnectionState {
    pub(super) fn new(address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            address,
            accepted: Instant::now(),
            requests: AtomicUsize::new(0),
            last_request_ended: AtomicU64::new(0),
            unsent: AtomicUsize::new(0),
            has_progressed: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            task: AtomicWaker::new(),
        })
    }

    /// Counts a request for as long as the result is kept.
    pub(super) fn begin_request(self: &Arc<Self>) -> InFlight {
        self.requests.fetch_add(1, Relaxed);
        InFlight(self.clone())
    }

    /// The connection carries another protocol from now on, so it never counts as idle again.
    pub(super) fn upgrade(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    /// How long it has had nothing to do.
    pub(super) fn idle_time(&self) -> Duration {
        if self.requests.load(Relaxed) > 0 || self.unsent.load(Relaxed) > 0 {
            return Duration::ZERO;
        }
        let last_use = Duration::from_millis(self.last_request_ended.load(Relaxed));
        self.accepted.elapsed().saturating_sub(last_use)
    }

    /// Fails the connection's reads and writes, which ends whichever task has it by then.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.task.wake();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(super) fn wake_when_closed(&self, waker: &Waker) {
        self.task.register(waker);
    }

    pub(super) async fn closed(&self) {
        poll_fn(|cx| {
            self.wake_when_closed(cx.waker());
            if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// A request whose response has not ended.
#[derive(Debug)]
pub(super) struct InFlight(pub(super) Arc<ConnectionState>);

impl Drop for InFlight {
    fn drop(&mut self) {
        let connection = &self.0;
        let now = connection.accepted.elapsed().as_millis() as u64;
        connection.last_request_ended.store(now, Relaxed);
        connection.requests.fetch_sub(1, Relaxed);
    }
}
