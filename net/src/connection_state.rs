//! What a listener tracks for each connection, to find those that are idle or stalled and close them.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::Waker,
    time::Duration,
};

use futures_util::task::AtomicWaker;
use tokio::time::Instant;

/// What the listener wants of the task that serves a connection. One that has been upgraded has no such task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Serve,
    /// Finish the requests under way, and take no more.
    Finish,
    /// End at once.
    Abandon,
}

#[derive(Debug)]
pub(super) struct ConnectionState {
    pub(super) address: SocketAddr,
    pub(super) accepted: Instant,
    /// Requests whose responses have not ended.
    requests: AtomicUsize,
    /// When the last one ended, in milliseconds since the connection was accepted.
    last_request_ended: AtomicU64,
    /// The bytes of responses that wait for the client to take them.
    pub(super) unsent: AtomicUsize,
    /// Set whenever the client takes some of them.
    pub(super) has_progressed: AtomicBool,
    /// Set while an HTTP/1 request's head is awaited, and until the first request of any version.
    awaits_head: AtomicBool,
    /// Set while all that hyper has written has been flushed, and it has not begun to close the connection.
    pub(super) is_flushed: AtomicBool,
    /// Set once the client has sent all of a request that it said was its last.
    pub(super) has_heard_all: AtomicBool,
    order: AtomicU8,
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
            awaits_head: AtomicBool::new(true),
            is_flushed: AtomicBool::new(false),
            has_heard_all: AtomicBool::new(false),
            order: AtomicU8::new(Order::Serve as u8),
            is_closed: AtomicBool::new(false),
            task: AtomicWaker::new(),
        })
    }

    /// Counts a request for as long as the result is kept.
    pub(super) fn begin_request(self: &Arc<Self>) -> InFlight {
        self.awaits_head.store(false, Relaxed);
        self.requests.fetch_add(1, Relaxed);
        InFlight(self.clone())
    }

    /// The last request has been read to its end, and hyper has all of its response.
    pub(super) fn await_head(&self) {
        self.awaits_head.store(true, Relaxed);
    }

    /// Whether hyper has nothing of the connection's but what it has read of the next request.
    pub(super) fn is_between_requests(&self) -> bool {
        self.awaits_head.load(Relaxed) && self.is_flushed.load(Relaxed)
    }

    /// Whether hyper has all that is left to send, and will then close the connection.
    pub(super) fn is_ending(&self) -> bool {
        self.has_heard_all.load(Relaxed) && self.requests.load(Relaxed) == 0
    }

    /// How long it has waited for a request's head.
    pub(super) fn time_without_head(&self) -> Duration {
        if self.awaits_head.load(Relaxed) { self.idle_time() } else { Duration::ZERO }
    }

    pub(super) fn give(&self, order: Order) {
        self.order.store(order as u8, Relaxed);
        self.task.wake();
    }

    pub(super) fn order(&self) -> Order {
        [Order::Serve, Order::Finish, Order::Abandon][usize::from(self.order.load(Relaxed))]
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

    /// Wakes `waker` when the connection is closed or given an order.
    pub(super) fn wake_at_change(&self, waker: &Waker) {
        self.task.register(waker);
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
