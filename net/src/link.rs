use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{Request, Response, Uri, header::AUTHORIZATION};
use hyper::{
    body::Incoming,
    client::conn::http2::{self, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::{sync::Mutex, time::timeout};
use tonic::{Status, body::Body};
use tower::BoxError;

use super::{Alpn, Dialer, ServerUrl, open_http2};
use crate::cause::WithCauses;

/// A server that vanishes without closing its connections is noticed within twice this time.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// A gRPC channel to one Muster server, for the clients in `muster-proto`.
///
/// It connects on first use and again after a failure, and sends the URL's credentials with each call. It never
/// retries: a call that cannot reach the server fails with `UNAVAILABLE`, naming the server and the cause.
#[derive(Clone, Debug)]
pub struct Link(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    url: ServerUrl,
    dialer: Dialer,
    /// Locked while connecting, so that concurrent calls share one connection.
    sender: Mutex<Option<SendRequest<Body>>>,
}

/// In a request's extensions, it learns whether a failed call is sure not to have been processed.
#[derive(Clone, Debug, Default)]
pub struct NeverSent(Arc<AtomicBool>);

impl NeverSent {
    /// Whether the server is sure not to have processed the request.
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Whether the call never left, or the server has promised that it did not start on it.
fn was_unprocessed(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    error.is_canceled()
        || cause.filter(|cause| cause.is_remote()).is_some_and(|cause| {
            cause.is_go_away() || cause.reason() == Some(h2::Reason::REFUSED_STREAM)
        })
}

impl Link {
    /// A link that has not connected yet.
    pub fn new(url: ServerUrl, dialer: Dialer) -> Self {
        Self(Arc::new(Shared { url, dialer, sender: Mutex::new(None) }))
    }

    /// The server.
    pub fn url(&self) -> &ServerUrl {
        &self.0.url
    }

    /// A link to the same server with a connection of its own.
    #[must_use]
    pub fn fresh(&self) -> Self {
        Self::new(self.0.url.clone(), self.0.dialer.clone())
    }

    pub(super) fn dialer(&self) -> &Dialer {
        &self.0.dialer
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let address = self.url().address();
        *request.uri_mut() = Uri::builder()
            .scheme(address.scheme())
            .authority(address.to_string())
            .path_and_query(request.uri().path())
            .build()?;
        if let Some(credentials) = self.url().credentials() {
            request
                .headers_mut()
                .entry(AUTHORIZATION)
                .or_insert_with(|| credentials.header().clone());
        }
        let never_sent = request.extensions_mut().remove::<NeverSent>();
        let note = |certain| {
            if let Some(NeverSent(flag)) = &never_sent {
                flag.store(certain, Ordering::Relaxed);
            }
        };
        note(true);
        let mut sender = self.sender().await?;
        note(false);
        Ok(sender.send_request(request).await.inspect_err(|error| note(was_unprocessed(error)))?)
    }

    async fn sender(&self) -> Result<SendRequest<Body>, BoxError> {
        let mut slot = self.0.sender.lock().await;
        if let Some(sender) = slot.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let connection =
            self.0.dialer.dial(self.url().address(), Alpn::Http2, Dialer::DEFAULT_TIMEOUT).await?;
        let mut settings = http2::Builder::new(TokioExecutor::new());
        settings
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE);
        let opened = timeout(2 * KEEP_ALIVE, open_http2(&settings, connection.io)).await;
        let sender = opened.map_err(|_| "it took the connection, and has said nothing")??;
        Ok(slot.insert(sender).clone())
    }
}

impl tower::Service<Request<Body>> for Link {
    type Response = Response<Incoming>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let link = self.clone();
        Box::pin(async move {
            link.send(request).await.map_err(|error| {
                Status::unavailable(format!("cannot reach {}: {}", link.url(), WithCauses(&*error)))
            })
        })
    }
}
