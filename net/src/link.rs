//! The gRPC channel through which the SDK and the servers call a Muster server.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{
    Request, Response, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::time::timeout;
use tonic::{Status, body::Body};
use tower::BoxError;

use crate::{
    Alpn, Dialer, HttpLink, NotGrpc, ServerUrl,
    cause::WithCauses,
    client::{Http2Connection, SendError, SendOptions, http2},
    not_grpc::{NoHttp2, is_grpc_response},
};

/// A server that vanishes without closing its connections is noticed within twice this time.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// The time for each question about what a server speaks.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A gRPC channel to one Muster server, for the clients in `muster-proto`.
///
/// It connects on first use and again after a failure, and sends the URL's credentials with each call. It never
/// retries: a call that cannot reach the server fails with `UNAVAILABLE`, naming the server and the cause. One
/// that reaches a server of another kind fails with [`NotGrpc`].
#[derive(Clone, Debug)]
pub struct Link(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    url: ServerUrl,
    dialer: Dialer,
    connection: http2::SharedConnection<Body>,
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

impl Link {
    /// A link that has not connected yet.
    pub fn new(url: ServerUrl, dialer: Dialer) -> Self {
        Self(Arc::new(Inner { url, dialer, connection: http2::SharedConnection::new() }))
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

    /// Whether the server answers a gRPC call just now, with any status.
    pub fn answers_grpc(&self) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let empty_message = Body::new(Full::new(Bytes::from_static(&[0; 5])));
            let request = Request::post("/grpc.health.v1.Health/Check")
                .header(CONTENT_TYPE, "application/grpc")
                .body(empty_message)
                .expect("the request is fixed");
            let answer = timeout(PROBE_TIMEOUT, self.send(request)).await;
            matches!(answer, Ok(Ok(response)) if is_grpc_response(&response))
        })
    }

    /// Sends one HTTP/1.1 request with the URL's credentials, on a connection of its own, for a server that has no gRPC.
    pub async fn fetch_http(
        &self,
        request: Request<Bytes>,
        max_bytes: usize,
        limit: Duration,
    ) -> Result<Response<Bytes>, Status> {
        let mut link = HttpLink::new(self.url().clone(), self.dialer().clone());
        match timeout(limit, link.fetch(request, max_bytes)).await {
            Ok(answer) => answer.map_err(|error| self.unreachable(&error)),
            Err(_) => Err(self.unreachable(&format!("no answer in {limit:?}").into())),
        }
    }

    /// A Muster server that is stopping drops a connection just as Tomcat does. So the server must answer HTTP/1.1, and
    /// then still not answer gRPC, which a Muster server that has restarted meanwhile would.
    async fn speaks_only_http1(&self) -> bool {
        let mut link = HttpLink::new(self.url().address().clone().into(), self.dialer().clone());
        let request = Request::options("*").body(Bytes::new()).expect("the request is fixed");
        let answers = matches!(timeout(PROBE_TIMEOUT, link.send(request)).await, Ok(Ok(_)));
        answers && !self.answers_grpc().await
    }

    async fn grpc_call(self, request: Request<Body>) -> Result<Response<Incoming>, Status> {
        match self.send(request).await {
            // A proxy answers with a server error while the Muster server behind it is down.
            Ok(response) if is_grpc_response(&response) || response.status().is_server_error() => {
                Ok(response)
            }
            Ok(response) => Err(NotGrpc::at(self.url(), Some(response.status()))),
            Err(error) => {
                let opening = error.downcast_ref::<Arc<io::Error>>();
                if opening.is_some_and(|it| NoHttp2::caused(it)) && self.speaks_only_http1().await {
                    return Err(NotGrpc::at(self.url(), None));
                }
                Err(self.unreachable(&error))
            }
        }
    }

    fn unreachable(&self, error: &BoxError) -> Status {
        Status::unavailable(format!("cannot reach {}: {}", self.url(), WithCauses(&**error)))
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
        let mut connection = match self.0.connection.get() {
            Some(connection) => connection,
            None => self.0.connection.get_or_open(self.open()).await?,
        };
        note(false);
        let options = SendOptions { is_grpc: true, ..SendOptions::default() };
        let response = connection.send(request, options).await;
        Ok(response.inspect_err(|error| note(matches!(error, SendError::Unsent(_))))?)
    }

    fn open(&self) -> impl Future<Output = io::Result<Http2Connection<Body>>> + use<> {
        let (dialer, address) = (self.0.dialer.clone(), self.url().address().clone());
        async move {
            let io = dialer.dial(&address, Alpn::Http2, Dialer::DEFAULT_TIMEOUT).await?.io;
            let mut settings = http2::settings(KEEP_ALIVE);
            settings.hyper.keep_alive_timeout(KEEP_ALIVE);
            let opened = timeout(2 * KEEP_ALIVE, Http2Connection::handshake(settings, io)).await;
            let silent = |_| io::Error::other("it took the connection, and has said nothing");
            opened.map_err(silent)?.map_err(NoHttp2::wrap)
        }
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
        Box::pin(self.clone().grpc_call(request))
    }
}
