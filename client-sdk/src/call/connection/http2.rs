//! The one HTTP/2 connection that all calls to an instance share.

use std::{
    error::Error,
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{
    Response, Uri, Version,
    header::{EXPECT, HOST},
    uri,
};
use hyper::{
    body::Incoming,
    client::conn::http2::{Builder, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use muster_net::{Address, Alpn, Dialer, Io, open_http2};
use parking_lot::Mutex;

use super::{Call, Fault, Playback, Protocol, Target, expects_continue};
use crate::call::Policy;

/// What one response may buffer while its reader is busy.
const STREAM_WINDOW: u32 = 1 << 20;
/// The most that the protocol allows, so that a few slow readers cannot hold up the other streams.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// The default of 16 KiB is less than a response with many cookies needs.
const MAX_HEADER_BYTES: u32 = 256 << 10;

type Opened = Result<Connection, Arc<io::Error>>;

/// The latest attempt to connect. Calls that arrive during it share its result.
#[derive(Default)]
pub(super) struct Slot(Mutex<Option<Shared<BoxFuture<'static, Opened>>>>);

#[derive(Clone)]
pub(super) struct Connection {
    sender: SendRequest<Playback>,
    /// It takes no new streams. hyper finds that out only when it next tries one.
    retired: Arc<AtomicBool>,
}

impl Slot {
    pub(super) fn get(&self) -> Option<Connection> {
        self.0.lock().as_ref()?.peek()?.as_ref().ok().filter(|it| it.is_open()).cloned()
    }

    pub(super) async fn connect(
        &self,
        dialer: &Dialer,
        address: &Address,
        policy: &Policy,
    ) -> Opened {
        let (dialer, address, timeout) = (dialer.clone(), address.clone(), policy.connect_timeout);
        self.share(policy, async move { Ok(dialer.dial(&address, Alpn::Http2, timeout).await?.io) })
            .await
    }

    /// Uses a connection on which TLS chose HTTP/2, unless another call's was quicker.
    pub(super) async fn adopt(&self, io: Io, policy: &Policy) -> Opened {
        self.share(policy, async { Ok(io) }).await
    }

    fn share(
        &self,
        policy: &Policy,
        dial: impl Future<Output = io::Result<Io>> + Send + 'static,
    ) -> Shared<BoxFuture<'static, Opened>> {
        let mut slot = self.0.lock();
        let usable = |opened: &Opened| opened.as_ref().is_ok_and(Connection::is_open);
        if let Some(latest) = slot.as_ref().filter(|latest| latest.peek().is_none_or(usable)) {
            return latest.clone();
        }
        let (timeout, keep_alive) = (policy.connect_timeout, policy.keep_alive);
        let open =
            tokio::time::timeout(timeout, async move { handshake(dial.await?, keep_alive).await });
        let open = async { Ok(open.await.map_err(io::Error::from).flatten()?) }.boxed().shared();
        // Finished by a task too, so that it is not left half done when every call that waits for it gives up.
        tokio::spawn(open.clone());
        slot.insert(open).clone()
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").finish_non_exhaustive()
    }
}

async fn handshake(io: Io, keep_alive: Duration) -> io::Result<Connection> {
    let mut settings = Builder::new(TokioExecutor::new());
    settings
        .timer(TokioTimer::new())
        .keep_alive_interval(keep_alive)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    Ok(Connection { sender: open_http2(&settings, io).await?, retired: Arc::default() })
}

impl Connection {
    fn is_open(&self) -> bool {
        !self.sender.is_closed() && !self.retired.load(Ordering::Relaxed)
    }

    pub(super) async fn send(
        &mut self,
        target: &Target,
        call: &mut Call<'_>,
    ) -> Result<Response<Incoming>, Fault> {
        // hyper also reports a GOAWAY that came just after it had opened the stream, which the server may have accepted.
        // It has then not begun on the body. A gRPC call is nothing without its message, and any other can run without.
        let harmless = call.protocol == Protocol::Grpc || call.idempotent || call.reconnects;
        let body_begun = (!harmless).then(Arc::<AtomicBool>::default);
        let response = self.sender.try_send_request({
            let mut request = super::request(call);
            request.body_mut().begun.clone_from(&body_begun);
            // hyper reports no `100` here, and an HTTP/2 server can refuse a body without losing the connection.
            if expects_continue(request.headers()) {
                request.headers_mut().remove(EXPECT);
            }
            let host = request.headers_mut().remove(HOST);
            let host = host.and_then(|host| host.as_bytes().try_into().ok());
            let mut uri = uri::Parts::default();
            uri.scheme = Some(target.scheme.clone());
            uri.authority = Some(host.unwrap_or_else(|| target.authority.clone()));
            uri.path_and_query = Some(call.path.clone());
            *request.uri_mut() = Uri::from_parts(uri).expect("it has all its parts");
            *request.version_mut() = Version::HTTP_2;
            request
        });
        response.await.map_err(|failure| {
            let returned = failure.message().is_some();
            let error = failure.into_error();
            let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
            let remote = cause.filter(|cause| cause.is_remote());
            // h2 fails a stream with the server's GOAWAY only if the stream is beyond the last one that it accepted.
            let going_away = remote.is_some_and(h2::Error::is_go_away);
            // hyper cancels a request that was waiting for a free stream. A gRPC call is nothing without its message.
            let waiting = error.is_canceled() && call.protocol == Protocol::Grpc;
            if returned || going_away || waiting {
                self.retired.store(true, Ordering::Relaxed);
            }
            let beyond_last = going_away && body_begun.is_none_or(|it| it.load(Ordering::Relaxed));
            let refused = remote.and_then(h2::Error::reason) == Some(h2::Reason::REFUSED_STREAM);
            if returned || beyond_last || waiting || refused {
                Fault::Unsent(error)
            } else {
                Fault::Broken(error)
            }
        })
    }
}
