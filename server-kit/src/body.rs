//! Limits on a request body's size and on the time it takes to arrive, so that a slow client cannot tie up memory.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{BoxError, body::Body};
use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use tokio::time::Sleep;
use tonic::{Code, Status};

use crate::{HttpError, uploads::Upload};

/// Reads a whole HTTP body. It fails with 413 past `limit` bytes, 408 if the client is too slow, 429 if it is sending
/// too much at once, and 400 if the body is cut short.
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, HttpError> {
    let too_large = || {
        HttpError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {limit} bytes"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let error = match Limited::new(body, limit).collect().await {
        Ok(collected) => return Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
        Err(error) => error,
    };
    Err(match anyhow::Chain::new(&*error).find_map(|cause| cause.downcast_ref::<Status>()) {
        Some(too_slow) if too_slow.code() == Code::DeadlineExceeded => {
            HttpError::new(StatusCode::REQUEST_TIMEOUT, too_slow.message())
        }
        Some(refusal) => refusal.clone().into(),
        None => HttpError::bad_request(format!("cannot read the body: {error}")),
    })
}

/// Fails a body that takes too long to arrive. A gRPC stream may be idle between messages for any time, but not before
/// its first message or in the middle of one.
pub(crate) struct TimedBody {
    /// Taken when it has ended or failed.
    inner: Option<Incoming>,
    timeout: Duration,
    /// Started only when the body is not ready, so that most requests need no timer.
    timer: Option<Pin<Box<Sleep>>>,
    grpc: Option<Framing>,
    upload: Upload,
}

impl TimedBody {
    pub(crate) fn wrap(
        inner: Incoming,
        grpc: bool,
        timeout: Duration,
        upload: impl FnOnce() -> Upload,
    ) -> Body {
        if inner.is_end_stream() {
            return Body::empty();
        }
        Body::new(Self {
            inner: Some(inner),
            timeout,
            timer: None,
            grpc: grpc.then(Framing::default),
            upload: upload(),
        })
    }
}

impl http_body::Body for TimedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = &mut *self;
        let Some(inner) = &mut this.inner else { return Poll::Ready(None) };
        if let Poll::Ready(frame) = Pin::new(inner).poll_frame(context) {
            if !matches!(frame, Some(Ok(_))) {
                this.inner = None;
            }
            if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
                if this.grpc.as_mut().is_some_and(|framing| framing.ends_a_message(data)) {
                    this.timer = None;
                    this.upload.finish();
                } else {
                    this.upload.grow(data.len())?;
                }
            }
            return Poll::Ready(frame.map(|frame| frame.map_err(Into::into)));
        }
        if this.grpc.as_ref().is_some_and(Framing::is_between_messages) {
            return Poll::Pending;
        }
        let timeout = this.timeout;
        ready!(
            this.timer
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout)))
                .as_mut()
                .poll(context)
        );
        this.inner = None;
        Poll::Ready(Some(Err(Status::deadline_exceeded(format!(
            "the request did not arrive within {timeout:?}"
        ))
        .into())))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

/// hyper closes a connection on which a body was left unread, though it has just told the client to keep it. Some Eureka
/// clients send a body with every heartbeat.
impl Drop for TimedBody {
    fn drop(&mut self) {
        const MAX_DISCARDED: usize = 64 * 1024;
        if let Some(unread) =
            self.inner.take().filter(|body| self.grpc.is_none() && !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let timeout = self.timeout;
            runtime.spawn(async move {
                _ = tokio::time::timeout(timeout, Limited::new(unread, MAX_DISCARDED).collect())
                    .await
            });
        }
    }
}

/// Follows gRPC's framing: a flag byte, a four-byte length, and that many bytes.
#[derive(Default)]
struct Framing {
    header_read: u8,
    length: u32,
    any_message: bool,
}

impl Framing {
    const HEADER: u8 = 5;

    fn ends_a_message(&mut self, mut data: &[u8]) -> bool {
        let mut ended = false;
        while let [byte, rest @ ..] = data {
            if self.header_read < Self::HEADER {
                // The flag byte is shifted out by the four that follow it.
                self.length = self.length << 8 | u32::from(*byte);
                self.header_read += 1;
                data = rest;
            } else {
                let taken = data.len().min(self.length as usize);
                self.length -= taken as u32;
                data = &data[taken..];
            }
            if self.header_read == Self::HEADER && self.length == 0 {
                *self = Self { any_message: true, ..Self::default() };
                ended = true;
            }
        }
        ended
    }

    fn is_between_messages(&self) -> bool {
        self.any_message && self.header_read == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_ends_of_messages_however_they_are_split() {
        let stream =
            [&[1, 0, 0, 1, 0][..], &[7; 256], &[0, 0, 0, 0, 0], &[0, 0, 0, 0, 1, 9]].concat();
        for chunk_size in 1..=stream.len() {
            let (mut framing, mut position) = (Framing::default(), 0);
            assert!(!framing.is_between_messages());
            for chunk in stream.chunks(chunk_size) {
                let ends = [261, 266, 272]
                    .iter()
                    .any(|end| (position + 1..=position + chunk.len()).contains(end));
                position += chunk.len();
                assert_eq!(framing.ends_a_message(chunk), ends);
                assert_eq!(framing.is_between_messages(), [261, 266, 272].contains(&position));
            }
        }
    }
}
