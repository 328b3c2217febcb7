//! `GET` requests to one application. No redirect is followed, so nothing is read but what was registered or given.

use std::{fmt::Display, future::poll_fn, pin::pin, task::Poll, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use muster_proto::turbine::{Problem, ProblemKind};
use muster_sdk::net::{Alpn, Dialer, Io};
use tokio::time::timeout;

use super::target::Target;
use crate::reading::problem;

/// How long an application may take to answer, or stay silent within its answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// Fixed, since there is one for each instance. It also bounds a response's head.
const BUFFER_BYTES: usize = 16 * 1024;

type Driver = http1::Connection<TokioIo<Io>, Empty<Bytes>>;

pub(super) struct Client<'a> {
    dialer: &'a Dialer,
    target: &'a Target,
    sender: Option<SendRequest<Empty<Bytes>>>,
    driver: Option<Box<Driver>>,
}

impl<'a> Client<'a> {
    pub(super) fn new(dialer: &'a Dialer, target: &'a Target) -> Self {
        Self { dialer, target, sender: None, driver: None }
    }

    /// The response if it is a success, or `None` if there is nothing at `path`.
    pub(super) async fn get(&mut self, path: &str) -> Result<Option<Response<Incoming>>, Problem> {
        let url = self.target.url(path);
        let response = match timeout(PATIENCE, self.send(path)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Err(unreadable(&url, format_args!("{error:#}"))),
            Err(_) => return Err(unreadable(&url, format_args!("no answer in {PATIENCE:?}"))),
        };
        let status = response.status();
        if status.is_success() {
            return Ok(Some(response));
        }
        self.driver = None;
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let message = format!(
                    "{url} answers {status}; give the aggregator credentials for this service under `rules`"
                );
                Err(problem(ProblemKind::Refused, message))
            }
            _ if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS => Ok(None),
            _ => Err(unreadable(&url, format_args!("it answers {status}"))),
        }
    }

    async fn send(&mut self, path: &str) -> anyhow::Result<Response<Incoming>> {
        let mut request = Request::get(path)
            .header(header::HOST, self.target.address.to_string())
            .header(header::ACCEPT, "text/event-stream, text/plain;version=0.0.4, */*;q=0.1");
        if let Some(credentials) = &self.target.credentials {
            request = request.header(header::AUTHORIZATION, credentials.header());
        }
        let request = request.body(Empty::new())?;
        // The application may have closed the last connection at any moment, so its failure means nothing.
        if self.driver.is_some()
            && let Some(sender) = &mut self.sender
            && let Ok(response) = drive(&mut self.driver, send_on(sender, request.clone())).await
        {
            return Ok(response);
        }
        let dialing = self.dialer.dial(&self.target.address, Alpn::Http1, Dialer::DEFAULT_TIMEOUT);
        let io = TokioIo::new(dialing.await?.io);
        let (sender, driver) =
            http1::Builder::new().read_buf_exact_size(Some(BUFFER_BYTES)).handshake(io).await?;
        self.driver = Some(Box::new(driver));
        Ok(drive(&mut self.driver, send_on(self.sender.insert(sender), request)).await?)
    }

    /// The next piece of the last response's body, which came from `url`, or `None` at its end.
    pub(super) async fn next_chunk(
        &mut self,
        body: &mut Incoming,
        url: &str,
    ) -> Result<Option<Bytes>, Problem> {
        match timeout(PATIENCE, drive(&mut self.driver, body.frame())).await {
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(None) => Ok(None),
            Ok(Some(Err(_))) => Err(unreadable(url, "the connection broke")),
            Err(_) => Err(unreadable(url, format_args!("it sent nothing for {PATIENCE:?}"))),
        }
    }
}

async fn send_on(
    sender: &mut SendRequest<Empty<Bytes>>,
    request: Request<Empty<Bytes>>,
) -> hyper::Result<Response<Incoming>> {
    sender.ready().await?;
    sender.send_request(request).await
}

/// Runs the connection for as long as `work` waits for it.
///
/// Hystrix makes each record a chunk, and hyper hands over one chunk at a time. With the connection in a task of its
/// own, each record would cost two trips through the scheduler.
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

pub(super) fn content_type<B>(response: &Response<B>) -> Option<String> {
    Some(response.headers().get(header::CONTENT_TYPE)?.to_str().ok()?.to_lowercase())
}

pub(super) fn unreadable(url: &str, cause: impl Display) -> Problem {
    problem(ProblemKind::Unreachable, format!("cannot read {url}: {cause}"))
}
