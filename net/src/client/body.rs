//! A request's body as hyper reads it. It reports its first read, and waits for `100 Continue` if the request asks to.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Request, StatusCode, header::EXPECT};
use http_body::{Body, Frame, SizeHint};
use tokio::{sync::mpsc, time::timeout};
use tower::BoxError;

use super::SendBody;

/// How long to wait for a server that may not know the `Expect` header. curl waits as long.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether a request with these headers keeps its body back until the server asks for it.
pub fn expects_continue(headers: &HeaderMap) -> bool {
    headers.get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
}

pub(super) struct RequestBody<B> {
    body: B,
    /// If present, it is set at the first read, and even an empty body must be read.
    begun: Option<Arc<AtomicBool>>,
    /// If present, nothing is read until it completes, and the body fails if it gives false.
    may_send: Option<BoxFuture<'static, bool>>,
}

impl<B> RequestBody<B> {
    pub(super) fn new(body: B, begun: Option<Arc<AtomicBool>>) -> Self {
        Self { body, begun, may_send: None }
    }
}

impl<B: SendBody> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(begun) = self.begun.take() {
            begun.store(true, Relaxed);
        }
        if let Some(may_send) = &mut self.may_send {
            let may_send = ready!(may_send.poll_unpin(cx));
            self.may_send = None;
            if !may_send {
                return Poll::Ready(Some(Err("the server did not ask for the body".into())));
            }
        }
        Pin::new(&mut self.body).poll_frame(cx).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.begun.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Passes the server's decision to the body. Dropping it fails a body that was refused, which closes the connection.
#[derive(Debug)]
pub(super) struct Expectation(mpsc::UnboundedSender<bool>);

impl Expectation {
    pub(super) fn attach<B>(
        request: &mut Request<RequestBody<B>>,
        attempt_timeout: Duration,
    ) -> Self {
        let (decide, mut decisions) = mpsc::unbounded_channel();
        let on_continue = decide.clone();
        hyper::ext::on_informational(request, move |response| {
            if response.status() == StatusCode::CONTINUE {
                _ = on_continue.send(true);
            }
        });
        // A server that ignores the header must still have nearly all its time to answer.
        let wait = match attempt_timeout {
            Duration::ZERO => CONTINUE_TIMEOUT,
            limit => CONTINUE_TIMEOUT.min(limit / 10),
        };
        let may_send = async move {
            let wanted = timeout(wait, decisions.recv()).await.unwrap_or(Some(true)) == Some(true);
            // Failing now would cut off the refusal's own body.
            while !wanted && decisions.recv().await.is_some() {}
            wanted
        };
        request.body_mut().may_send = Some(may_send.boxed());
        Self(decide)
    }

    /// A server that begins a successful answer without a `100` still reads the body.
    pub(super) fn answered(&self, status: StatusCode) {
        _ = self.0.send(status.is_success());
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Empty};

    use super::*;

    #[tokio::test]
    async fn even_an_empty_body_shows_whether_its_sending_began() {
        let begun = Arc::<AtomicBool>::default();
        let mut body = RequestBody::new(Empty::<Bytes>::new(), Some(begun.clone()));
        assert!(!body.is_end_stream() && !begun.load(Relaxed));
        assert!(body.frame().await.is_none() && begun.load(Relaxed));
    }
}
