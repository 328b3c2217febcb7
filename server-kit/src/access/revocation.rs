//! Ends the streams of a caller whose credentials or grants no longer hold.
//!
//! They end with `UNAVAILABLE`, so a client connects again, and is then judged by what holds now.

use std::{
    future::pending,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use axum::{BoxError, body::Body};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use http_body::{Body as _, Frame};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::Status;

/// How long an identity holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Validity {
    revocation: Arc<Revocation>,
    expiry: Option<Instant>,
}

#[derive(Debug, Default)]
struct Revocation {
    /// Read for every message, which must not take a lock that all of a user's streams share.
    has_happened: AtomicBool,
    token: CancellationToken,
}

impl Validity {
    /// One that is revoked with this one, and also ends at `expiry`.
    pub(super) fn until(&self, expiry: Option<Instant>) -> Self {
        Self { revocation: self.revocation.clone(), expiry }
    }

    pub(super) fn revoke(&self) {
        self.revocation.has_happened.store(true, Relaxed);
        self.revocation.token.cancel();
    }

    fn is_over(&self) -> bool {
        self.revocation.has_happened.load(Relaxed)
            || self.expiry.is_some_and(|expiry| expiry <= Instant::now())
    }

    fn over(&self) -> BoxFuture<'static, ()> {
        let (token, expiry) = (self.revocation.token.child_token(), self.expiry);
        let expired = async move {
            match expiry {
                Some(expiry) => sleep_until(expiry).await,
                None => pending().await,
            }
        };
        token.run_until_cancelled_owned(expired).map(drop).boxed()
    }

    /// Cuts `body` short when this is over, unless its length is known. Only a gRPC reply can say why.
    pub(crate) fn limit(&self, body: Body, is_grpc_reply: bool) -> Body {
        if body.is_end_stream() || body.size_hint().exact().is_some() {
            return body;
        }
        Body::new(Revocable {
            inner: Some(body),
            validity: self.clone(),
            over: None,
            is_grpc_reply,
        })
    }
}

struct Revocable {
    inner: Option<Body>,
    validity: Validity,
    /// Made only when the body is not ready, so that most calls need none.
    over: Option<BoxFuture<'static, ()>>,
    is_grpc_reply: bool,
}

impl http_body::Body for Revocable {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = &mut *self;
        let Some(inner) = &mut this.inner else { return Poll::Ready(None) };
        if !this.validity.is_over() {
            if let Poll::Ready(frame) = Pin::new(inner).poll_frame(context) {
                return Poll::Ready(frame.map(|frame| frame.map_err(axum::Error::into_inner)));
            }
            ready!(this.over.get_or_insert_with(|| this.validity.over()).poll_unpin(context));
        }
        this.inner = None;
        let status = Status::unavailable("your credentials or grants have changed; connect again");
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(match this.is_grpc_reply && status.add_header(&mut trailers).is_ok() {
            true => Ok(Frame::trailers(trailers)),
            false => Err(status.into()),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(Body::is_end_stream)
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, time::Duration};

    use futures_util::stream;
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_idle_stream_ends_at_its_expiry() {
        let expiry = Instant::now() + Duration::from_secs(300);
        let idle = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
        let ended = Validity::default().until(Some(expiry)).limit(idle, true).collect().await;
        assert_eq!(ended.unwrap().trailers().unwrap()["grpc-status"], "14");
        assert_eq!(Instant::now(), expiry);
    }

    #[tokio::test]
    async fn a_stream_that_never_waits_ends_too() {
        let validity = Validity::default();
        let busy = Body::from_stream(stream::repeat(Ok::<_, Infallible>("more")));
        let mut body = validity.limit(busy, false);
        assert!(body.frame().await.unwrap().is_ok());
        validity.revoke();
        assert!(body.frame().await.unwrap().is_err());
    }
}
