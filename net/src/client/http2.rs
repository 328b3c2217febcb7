//! The one HTTP/2 connection that all requests to a server share, and what its GOAWAY says about a request.

use std::{
    error::Error,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Shared},
};
use http::{Request, Response, Version, header::EXPECT};
use hyper::{
    body::Incoming,
    client::conn::http2::{Builder, SendRequest},
    rt::Executor,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::{
    SendBody, SendError, SendOptions,
    body::{RequestBody, expects_continue},
    socket::Socket,
};
use crate::{Io, cork::Corked};

type Opening<B> = Shared<BoxFuture<'static, Result<Http2Connection<B>, Arc<io::Error>>>>;

/// The settings of one connection that is yet to be opened.
pub(crate) struct Settings {
    pub(crate) hyper: Builder<Spawner>,
    spawner: Spawner,
}

/// hyper's defaults, with a ping every `keep_alive`.
pub(crate) fn settings(keep_alive: Duration) -> Settings {
    let spawner = Spawner::default();
    let mut hyper = Builder::new(spawner.clone());
    hyper.timer(TokioTimer::new()).keep_alive_interval(keep_alive);
    Settings { hyper, spawner }
}

/// Spawns a connection's tasks. The first, which the handshake starts, does all its writing, and so drives its cork.
#[derive(Clone, Default)]
pub(crate) struct Spawner(Arc<Mutex<Option<Corked<Socket>>>>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Spawner {
    fn execute(&self, task: F) {
        let socket = self.0.lock().take();
        match socket {
            // A failed write ends the task, which fails the requests.
            Some(socket) => drop(tokio::spawn(async move { socket.drive(pin!(task)).await })),
            None => drop(tokio::spawn(task)),
        }
    }
}

/// The latest attempt to connect. Requests that arrive during it share its result.
#[derive(Debug)]
pub(crate) struct SharedConnection<B>(Mutex<Option<Opening<B>>>);

impl<B: SendBody> SharedConnection<B> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(crate) fn get(&self) -> Option<Http2Connection<B>> {
        self.0.lock().as_ref()?.peek()?.as_ref().ok().filter(|it| it.is_open()).cloned()
    }

    /// Runs `open`, unless a connection is open or is being opened.
    pub(crate) fn get_or_open(
        &self,
        open: impl Future<Output = io::Result<Http2Connection<B>>> + Send + 'static,
    ) -> Opening<B> {
        let mut latest = self.0.lock();
        if let Some(latest) = &*latest
            && latest.peek().is_none_or(|opened| opened.as_ref().is_ok_and(|it| it.is_open()))
        {
            return latest.clone();
        }
        let open = open.map_err(Arc::new).boxed().shared();
        // A task finishes it too, so that it is not left half done when every request that waits for it gives up.
        tokio::spawn(open.clone());
        latest.insert(open).clone()
    }
}

/// A handle to an HTTP/2 connection.
#[derive(Debug)]
pub struct Http2Connection<B> {
    sender: SendRequest<RequestBody<B>>,
    /// The connection takes no new streams. hyper finds that out only when it next tries one.
    retired: Arc<AtomicBool>,
}

impl<B> Clone for Http2Connection<B> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), retired: self.retired.clone() }
    }
}

impl<B: SendBody> Http2Connection<B> {
    /// Starts HTTP/2, and waits for the server's first bytes.
    ///
    /// The kernel accepts connections for a server that is frozen or closing. A request sent to one could not be told
    /// from a request that was processed.
    pub(crate) async fn handshake(settings: Settings, io: Io) -> io::Result<Self> {
        let (socket, first_read) = Socket::http2(io);
        let socket = Corked::new(socket);
        *settings.spawner.0.lock() = Some(socket.clone());
        let (sender, driver) =
            settings.hyper.handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
        // It ends when its senders and their streams are gone. A failure reaches the requests.
        tokio::spawn(driver);
        first_read.await.unwrap_or_else(|_| Err(io::ErrorKind::ConnectionReset.into()))?;
        Ok(Self { sender, retired: Arc::default() })
    }

    fn is_open(&self) -> bool {
        !self.sender.is_closed() && !self.retired.load(Relaxed)
    }

    /// Sends a request whose URI has a scheme and an authority.
    pub(crate) fn send(
        &mut self,
        mut request: Request<B>,
        SendOptions { is_grpc, is_idempotent, .. }: SendOptions,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        let Self { sender, retired } = self;
        *request.version_mut() = Version::HTTP_2;
        // hyper reports no `100` here, and an HTTP/2 server can refuse a body without losing the connection.
        if expects_continue(request.headers()) {
            request.headers_mut().remove(EXPECT);
        }
        // hyper also reports a GOAWAY that came just after it had opened the stream, which the server may have accepted.
        // It has then not begun on the body. That matters only for a request that can do harm without its body.
        let body_begun = (!is_grpc && !is_idempotent).then(Arc::<AtomicBool>::default);
        let request = request.map(|body| RequestBody::new(body, body_begun.clone()));
        sender.try_send_request(request).map_err(move |failure| {
            let returned = failure.message().is_some();
            let error = failure.into_error();
            let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
            let remote = cause.filter(|cause| cause.is_remote());
            // h2 fails a stream with the server's GOAWAY only if the stream is beyond the last one that it accepted.
            let going_away = remote.is_some_and(h2::Error::is_go_away);
            // hyper cancels a request that was waiting for a free stream, before it has sent any of the body.
            let waiting = error.is_canceled() && is_grpc;
            if returned || going_away || waiting {
                retired.store(true, Relaxed);
            }
            let beyond_last = going_away && body_begun.is_none_or(|it| it.load(Relaxed));
            let refused = remote.and_then(h2::Error::reason) == Some(h2::Reason::REFUSED_STREAM);
            if returned || beyond_last || waiting || refused {
                SendError::Unsent(error)
            } else {
                SendError::Broken(error)
            }
        })
    }
}
