//! The HTTP/1.1 connection through which a server reads from Spring applications and from Eureka's and Spring's servers.

use std::{future::poll_fn, pin::pin, task::Poll};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{
    Request, Response,
    header::{AUTHORIZATION, HOST},
};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1::Builder};
use tower::BoxError;

use crate::{
    Alpn, Dialer, ServerUrl,
    client::{
        SendError,
        http1::{self, Http1Connection},
    },
};

/// Fixed, since a server may have a link to every instance. It also bounds a response's head.
const BUFFER_BYTES: usize = 16 * 1024;

type Driver = http1::Driver<Full<Bytes>>;

/// An HTTP/1.1 connection to one server that does not speak gRPC, for one request at a time.
///
/// It connects on first use and again after a failure, and sends the URL's credentials with each request. It follows
/// no redirect and sets no time limit. The connection runs only while one of its methods is awaited, and closes when
/// the link is dropped.
#[derive(Debug)]
pub struct HttpLink {
    url: ServerUrl,
    dialer: Dialer,
    connection: Option<Http1Connection<Full<Bytes>>>,
    driver: Option<Box<Driver>>,
}

impl HttpLink {
    /// A link that has not connected yet.
    pub fn new(url: ServerUrl, dialer: Dialer) -> Self {
        Self { url, dialer, connection: None, driver: None }
    }

    /// The server.
    pub fn url(&self) -> &ServerUrl {
        &self.url
    }

    /// Sends a request and reads the whole response, which fails if its body is longer than `max_bytes`.
    pub async fn fetch(
        &mut self,
        request: Request<Bytes>,
        max_bytes: usize,
    ) -> Result<Response<Bytes>, BoxError> {
        let (head, body) = self.send(request).await?.into_parts();
        let body = http_body_util::Limited::new(body, max_bytes).collect();
        Ok(Response::from_parts(head, drive(&mut self.driver, body).await?.to_bytes()))
    }

    /// Sends a request. Read the response's body with [`next_chunk`](Self::next_chunk), or else
    /// [`close`](Self::close) the link.
    pub fn send(
        &mut self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<Incoming>, BoxError>> {
        Box::pin(async move {
            let mut request = request.map(Full::new);
            let host = self.url.address().to_string().try_into()?;
            request.headers_mut().entry(HOST).or_insert(host);
            if let Some(credentials) = self.url.credentials() {
                request.headers_mut().insert(AUTHORIZATION, credentials.header().clone());
            }
            if let (Some(connection), Some(_)) = (&mut self.connection, &self.driver) {
                // The server may have closed the last connection at any moment.
                match drive(&mut self.driver, send_on(connection, request.clone())).await {
                    Err(SendError::Unsent(_)) => {}
                    Err(_) if request.method().is_idempotent() => {}
                    outcome => return Ok(outcome?),
                }
            }
            let dialing =
                self.dialer.dial(self.url.address(), Alpn::Http1, Dialer::DEFAULT_TIMEOUT);
            let (io, mut settings) = (dialing.await?.io, Builder::new());
            settings.read_buf_exact_size(Some(BUFFER_BYTES));
            let (connection, driver) = Http1Connection::handshake(&settings, io, None).await?;
            self.driver = Some(Box::new(driver));
            Ok(drive(&mut self.driver, send_on(self.connection.insert(connection), request))
                .await?)
        })
    }

    /// The next piece of the last response's body, or `None` at its end.
    pub async fn next_chunk(&mut self, body: &mut Incoming) -> Result<Option<Bytes>, BoxError> {
        let frame = drive(&mut self.driver, body.frame()).await.transpose()?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Closes the connection, so that the next request opens another.
    pub fn close(&mut self) {
        self.driver = None;
    }
}

async fn send_on(
    connection: &mut Http1Connection<Full<Bytes>>,
    request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, SendError> {
    connection.ready().await?;
    connection.send(request, false).await
}

/// Runs the connection for as long as `work` waits for it.
///
/// Hyper hands over a body one chunk at a time. With the connection in a task of its own, each would cost two trips
/// through the scheduler.
async fn drive<T>(driver: &mut Option<Box<Driver>>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        if let Poll::Ready(done) = work.as_mut().poll(context) {
            return Poll::Ready(done);
        }
        // Its failure reaches `work`, at the latest when it is dropped.
        driver.take_if(|driver| driver.poll_unpin(context).is_ready());
        work.as_mut().poll(context)
    })
    .await
}
