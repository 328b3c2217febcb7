//! Serves one accepted connection: its TLS handshake, HTTP/1.1 or HTTP/2, and its time limits.
//!
//! hyper keeps 16 KiB or more of buffers for an HTTP/1.1 connection. So between requests the connection is taken back from
//! hyper, and *rests* as a bare socket until more arrives.

use std::{
    any::Any,
    convert::Infallible,
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::response::Response;
use futures_util::FutureExt;
use http::{HeaderValue, Request, StatusCode, Version, header::CONNECTION};
use http_body::Body;
use hyper::{
    body::Incoming,
    rt::{Sleep, Timer},
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;
use tower::BoxError;

use crate::{
    Io, ServerTls,
    accepted::Accepted,
    admission::Slot,
    connect_info::ConnectionFacts,
    connection_state::{ConnectionState, Order},
    cork::Corked,
    is_grpc,
    unsent::{Budget, CountedBody, Counting},
};

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For the head of a connection's next request. Longer than clients keep idle connections, so they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long after that the connection is closed. When a process resumes from a pause, its timers fire before it hears of
/// its sockets, and closing at once would reset a request that came in time.
const LAST_LOOK: Duration = Duration::from_millis(10);
/// How long a client may take nothing of a response that waits for it. It is checked this often, so it may get twice that.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const HTTP2_KEEP_ALIVE: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: u32 = 64 * 1024;
const MAX_STREAMS_PER_CONNECTION: u32 = 2048;
/// What hyper reads at once on a new connection. It doubles that with each full read, up to [`MAX_READ_BYTES`].
const FIRST_READ_BYTES: u64 = 8 * 1024;
const MAX_READ_BYTES: usize = 128 * 1024;
/// How long a connection stays with hyper if it is likely to need the buffers that it has.
const DELAY_BEFORE_REST: Duration = Duration::from_secs(1);

/// The other end of an accepted connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Its address.
    pub address: SocketAddr,
    /// Whether it uses TLS.
    pub secure: bool,
}

/// What all of a listener's connections share.
pub(super) struct Server<H> {
    pub(super) handle: H,
    pub(super) tls: Option<ServerTls>,
    pub(super) budget: Option<Arc<Budget>>,
    pub(super) adds_connect_info: bool,
}

/// A connection that is past its TLS handshake.
struct Session<'a, H> {
    server: &'a Server<H>,
    state: &'a Arc<ConnectionState>,
    facts: Option<Box<ConnectionFacts>>,
    was_used: AtomicBool,
    /// Set after a large upload, since the next would begin with small reads again, and while a head is incomplete.
    delays_rest: AtomicBool,
}

impl<H, F> Server<H>
where
    H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    pub(super) async fn serve(&self, io: Io, slot: Slot) {
        let state = slot.connection.clone();
        let (mut speaking, mut stalled) =
            (pin!(self.speak(io, slot, &state)), pin!(stalled(&state)));
        let outcome = poll_fn(|cx| {
            state.wake_at_change(cx.waker());
            if state.order() == Order::Abandon || state.is_closed() {
                return Poll::Ready(Ok(()));
            }
            match speaking.as_mut().poll(cx) {
                Poll::Pending => stalled.as_mut().poll(cx).map(Ok),
                ended => ended,
            }
        });
        if let Err(error) = outcome.await {
            tracing::debug!(address = %state.address, %error, "a connection failed");
        }
    }

    async fn speak(
        &self,
        mut io: Io,
        slot: Slot,
        state: &Arc<ConnectionState>,
    ) -> Result<(), BoxError> {
        // The handshake and HTTP/2 are boxed, so that a resting connection carries no room for them.
        if let Some(tls) = &self.tls {
            let session = Box::pin(accept_tls(tls, io, state)).await;
            io = session.map_err(|error| format!("TLS handshake failed: {error}"))?;
        }
        let session = Session {
            server: self,
            state,
            facts: self
                .adds_connect_info
                .then(|| Box::new(ConnectionFacts::of(&io, state.address))),
            was_used: AtomicBool::new(false),
            delays_rest: AtomicBool::new(false),
        };
        let Some(io) = session.speak_http1(Accepted::new(io, slot)).await? else { return Ok(()) };
        Box::pin(session.speak_http2(io)).await
    }
}

impl<H, F> Session<'_, H>
where
    H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    /// Gives the connection back if it begins with HTTP/2's preface.
    async fn speak_http1(&self, mut io: Accepted) -> hyper::Result<Option<Accepted>> {
        let mut settings = http1::Builder::new();
        settings
            .timer(HeadWatch(self.state.clone()))
            .header_read_timeout(IDLE_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES as usize)
            .max_buf_size(MAX_READ_BYTES);
        loop {
            let service = service_fn(|request| self.answer(request));
            let mut connection =
                settings.serve_connection(TokioIo::new(io), service).with_upgrades();
            let (mut is_finishing, mut delay) = (false, None);
            let ended = poll_fn(|cx| {
                // This comes first, so that a request that has arrived is answered.
                let mut polled = connection.poll_unpin(cx);
                if polled.is_pending() && !is_finishing && self.state.order() == Order::Finish {
                    is_finishing = true;
                    Pin::new(&mut connection).graceful_shutdown();
                    polled = connection.poll_unpin(cx);
                }
                if polled.is_ready() || is_finishing || !self.state.is_between_requests() {
                    return polled.map(Some);
                }
                if self.delays_rest.load(Relaxed) {
                    let delay = delay.get_or_insert_with(|| Box::pin(sleep(DELAY_BEFORE_REST)));
                    ready!(delay.as_mut().poll(cx));
                }
                Poll::Ready(None)
            });
            let is_http2 = match ended.await {
                None => false,
                Some(Err(error)) if error.is_parse_version_h2() && !self.was_used.load(Relaxed) => {
                    true
                }
                Some(outcome) => return outcome.map(|()| None),
            };
            let is_drained;
            (io, is_drained) = {
                let parts = connection.into_parts().expect("it was not upgraded");
                (parts.io.into_inner().put_back(&parts.read_buf), parts.read_buf.is_empty())
            };
            if is_http2 {
                return Ok(Some(io));
            }
            self.delays_rest.store(!is_drained, Relaxed);
            if is_drained {
                // hyper's last read has asked for this task to be woken when there is more.
                futures_util::pending!();
            }
        }
    }

    async fn speak_http2(&self, io: Accepted) -> Result<(), BoxError> {
        let io = Corked::new(io);
        let mut connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(HTTP2_KEEP_ALIVE)
            .keep_alive_timeout(HTTP2_KEEP_ALIVE)
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .serve_connection(TokioIo::new(io.clone()), service_fn(|request| self.answer(request)));
        let mut is_finishing = false;
        let connection = poll_fn(|cx| {
            if !is_finishing && self.state.order() == Order::Finish {
                is_finishing = true;
                Pin::new(&mut connection).graceful_shutdown();
            }
            connection.poll_unpin(cx)
        });
        Ok(io.drive(pin!(connection)).await??)
    }

    fn answer(
        &self,
        mut request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<CountedBody>, Infallible>> + use<H, F> {
        let Self { server, state, .. } = self;
        if let Some(facts) = &self.facts {
            facts.add_to(&mut request);
        }
        let is_http1 = request.version() < Version::HTTP_2;
        let has_http1_body = is_http1 && !request.body().is_end_stream();
        let is_small = request.body().size_hint().upper().is_some_and(|it| it < FIRST_READ_BYTES);
        self.was_used.store(true, Relaxed);
        self.delays_rest.store(!is_small, Relaxed);
        state.has_heard_all.store(is_http1 && !has_http1_body && asks_to_close(&request), Relaxed);
        let in_flight = state.begin_request();
        let counting = match &server.budget {
            Some(budget) => Counting::Against(budget.clone()),
            None if !is_http1 && is_grpc(request.headers()) => Counting::Off,
            None => Counting::ForConnection,
        };
        let peer = Peer { address: state.address, secure: server.tls.is_some() };
        (server.handle)(request, peer).map(move |mut response| {
            // A refusal may leave the body unread, and hyper then closes the connection without saying so. The client
            // would lose its next request to that.
            if has_http1_body && response.status().as_u16() >= 400 {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                in_flight.0.upgrade();
            }
            Ok(response.map(|body| CountedBody { body, request: in_flight, counting }))
        })
    }
}

/// Whether an HTTP/1 request plainly says that it is its connection's last.
fn asks_to_close(request: &Request<Incoming>) -> bool {
    let mut lines = request.headers().get_all(CONNECTION).into_iter();
    match lines.next() {
        Some(line) => line.as_bytes().eq_ignore_ascii_case(b"close") && lines.next().is_none(),
        None => request.version() == Version::HTTP_10,
    }
}

/// Tells the connection's state when hyper begins to wait for a request's head, which hyper shows only by starting a timer.
///
/// The timer never fires. [`stalled`] keeps the time limit, since it must also hold while the connection rests.
struct HeadWatch(Arc<ConnectionState>);

impl Timer for HeadWatch {
    fn sleep(&self, _: Duration) -> Pin<Box<dyn Sleep>> {
        self.0.await_head();
        Box::pin(Never)
    }

    fn sleep_until(&self, _: std::time::Instant) -> Pin<Box<dyn Sleep>> {
        self.sleep(Duration::MAX)
    }

    /// Any time will do, so the clock is not read.
    fn now(&self) -> std::time::Instant {
        self.0.accepted.into_std()
    }
}

struct Never;

impl Sleep for Never {}

impl Future for Never {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

/// Completes if the client takes too long to send a request, or stops taking its responses.
async fn stalled(connection: &ConnectionState) {
    let (mut next_check, mut was_waiting) = (connection.accepted + STALL_TIMEOUT, false);
    let (mut next_wake, mut was_overdue) = (next_check, false);
    loop {
        sleep_until(next_wake).await;
        let now = Instant::now();
        if now >= next_check {
            let has_progressed = connection.has_progressed.swap(false, Relaxed);
            let is_waiting = connection.unsent.load(Relaxed) > 0;
            if was_waiting && is_waiting && !has_progressed {
                let address = connection.address.ip();
                return tracing::warn!(%address, "closing a connection: its client has stopped reading");
            }
            (next_check, was_waiting) = (now + STALL_TIMEOUT, is_waiting);
        }
        let left = IDLE_TIMEOUT.saturating_sub(connection.time_without_head());
        if left.is_zero() && was_overdue {
            return;
        }
        was_overdue = left.is_zero();
        next_wake = if was_overdue { now + LAST_LOOK } else { next_check.min(now + left) };
    }
}

async fn accept_tls(tls: &ServerTls, io: Io, connection: &ConnectionState) -> io::Result<Io> {
    let socket = (io as Box<dyn Any>).downcast::<tokio::net::TcpStream>();
    let handshake =
        TlsAcceptor::from(tls.config()).accept(*socket.expect("only a TCP listener has TLS"));
    let mut handshake = pin!(timeout(TLS_HANDSHAKE_TIMEOUT, handshake));
    let session = poll_fn(|cx| match connection.order() {
        Order::Serve => handshake.as_mut().poll(cx)?,
        _ => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
    });
    Ok(Box::new(session.await?))
}

#[cfg(test)]
mod tests;
