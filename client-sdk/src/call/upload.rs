//! How long a request's body has kept its call waiting.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::blame::STALL;
use crate::context::is_most_of;

/// Adds up the time that a request's body takes to produce its data, which a proxy must not count against a backend.
///
/// The SDK's clients do this by themselves. Use it where a time limit of your own surrounds a forwarded request.
#[derive(Clone, Debug, Default)]
pub struct UploadTimer(Arc<Mutex<Progress>>);

#[derive(Debug, Default)]
struct Progress {
    waited: Duration,
    waiting_since: Option<Instant>,
    failed: bool,
}

impl Progress {
    fn total(&self) -> Duration {
        self.waited + self.waiting_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl UploadTimer {
    /// The same body, timed.
    pub fn time<B: Body + Unpin>(
        &self,
        body: B,
    ) -> impl Body<Data = B::Data, Error = B::Error> + Unpin + use<B> {
        Timed { body, timer: self.clone() }
    }

    /// Whether the body took so much of `limit` that missing it says nothing about the callee.
    pub fn explains_timeout(&self, limit: Duration) -> bool {
        !is_most_of(limit.saturating_sub(self.0.lock().total()), limit)
    }

    /// Whether the body has failed, or is unfinished and so slow that a server may give up on it.
    pub(super) fn is_stuck(&self) -> bool {
        let progress = self.0.lock();
        progress.failed || progress.waiting_since.is_some() && progress.total() >= STALL
    }
}

struct Timed<B> {
    body: B,
    timer: UploadTimer,
}

impl<B: Body + Unpin> Body for Timed<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let next = Pin::new(&mut self.body).poll_frame(cx);
        let mut progress = self.timer.0.lock();
        if next.is_pending() {
            progress.waiting_since.get_or_insert_with(Instant::now);
        } else {
            (progress.waited, progress.waiting_since) = (progress.total(), None);
            progress.failed |= matches!(next, Poll::Ready(Some(Err(_))));
        }
        next
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
