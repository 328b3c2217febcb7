//! A request's body, kept so that a breaker's fallback can have it too.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http_body::Body as _;
use http_body_util::BodyExt;
use muster_sdk::call::Replay;

/// As much as a route with `Retry` keeps by default.
const CAPACITY: usize = 1 << 20;

/// Nothing more is kept once this is dropped.
pub(super) struct KeptBody(Option<Arc<Replay>>);

impl KeptBody {
    /// Keeps what is read from `body` from now on.
    pub(super) fn new(body: &mut Body) -> Self {
        if body.is_end_stream() {
            return Self(None);
        }
        let replay = Arc::new(Replay::unread(std::mem::take(body), CAPACITY));
        *body = play(&replay);
        Self(Some(replay))
    }

    /// The body from its start, unless too much of it has been read.
    pub(super) fn again(&self) -> Option<Body> {
        match &self.0 {
            Some(replay) => replay.rewind().then(|| play(replay)),
            None => Some(Body::empty()),
        }
    }

    /// Stands for a body that was not kept. It cannot be sent, but a fallback that needs no body can still answer.
    pub(super) fn lost() -> Body {
        Body::from_stream(stream::iter([Err::<Bytes, _>("the request's body was not kept")]))
    }
}

fn play(replay: &Arc<Replay>) -> Body {
    // The client's own error says whether the answer is 400 or 413.
    let source = Arc::downgrade(replay);
    let original = move |error| source.upgrade().and_then(|it| it.take_error()).unwrap_or(error);
    Body::new(replay.play().map_err(original))
}
