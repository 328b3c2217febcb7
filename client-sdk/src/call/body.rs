//! A response's body, which carries the call's permits, deadline and spans to its end.

use std::{
    collections::VecDeque,
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use muster_net::client::PooledConnection;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Attempt, CallError, Caller, ErrorKind, History, Playback,
    blame::{Blame, STALL},
    liveness::{Waiter, give_up},
    stack::{Call, Measurement},
    status::CallStatus,
};
use crate::{
    balance::{Balancer, Choice},
    breaker, bulkhead,
    context::Deadline,
    discovery::Instance,
    telemetry::Span,
};

type Polled<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

/// The body of a service's response.
///
/// The call lasts until this ends or is dropped. Until then it keeps its slot in the bulkhead and is under its
/// deadline, and only then does it count as a success or a failure.
pub struct ResponseBody(pub(super) Box<Receiving>);

/// A response under way. It is boxed, since each step of the stack would otherwise copy it on the way out.
pub(super) struct Receiving {
    source: Incoming,
    /// Frames that were read before the caller asked.
    ahead: VecDeque<Frame<Bytes>>,
    ended: bool,
    pub(super) status: CallStatus,
    pub(super) guards: Guards,
    pub(super) deadline: Option<Deadline>,
    /// Made only if the body keeps its reader waiting. The lock is never taken, and only makes the body `Sync`.
    giving_up: Option<Mutex<BoxFuture<'static, ErrorKind>>>,
    measurement: Option<Measurement>,
    instance: Arc<Instance>,
    history: History,
    caller: Caller,
    /// When the reader got its last frame, until it asks for the next.
    unread_since: Option<Instant>,
}

/// What a call keeps until its response ends, in the order in which it is released.
#[derive(Debug, Default)]
pub(super) struct Guards {
    pub(super) connection: Option<PooledConnection<Playback>>,
    pub(super) attempt_span: Option<Box<Span>>,
    pub(super) choice: Option<Choice>,
    pub(super) bulkhead: Option<bulkhead::Permit>,
    pub(super) breaker: Option<breaker::Permit>,
    call_span: Option<Box<Span>>,
    /// A stream may outlive its client, and must still learn that its instance has gone.
    pub(super) balancer: Option<Balancer>,
}

impl Guards {
    fn release(&mut self, blame: Blame, ending: &dyn fmt::Display, now: Instant) {
        self.connection = None;
        self.bulkhead = None;
        if let (Some(choice), Some(outcome)) = (self.choice.take(), blame.on_instance()) {
            choice.finish(outcome);
        }
        if let Some(permit) = self.breaker.take() {
            permit.finish_at(blame.on_service(), now);
        }
        for mut span in [self.attempt_span.take(), self.call_span.take()].into_iter().flatten() {
            if blame != Blame::Success {
                span.fail(ending);
            }
        }
    }
}

impl ResponseBody {
    pub(super) fn new(
        source: Incoming,
        status: CallStatus,
        instance: Arc<Instance>,
        history: History,
        caller: Caller,
    ) -> Self {
        let ended = source.is_end_stream();
        Self(Box::new(Receiving {
            source,
            ahead: VecDeque::new(),
            ended,
            status: if ended { status.at_end(None) } else { status },
            guards: Guards::default(),
            deadline: None,
            giving_up: None,
            measurement: None,
            instance,
            history,
            caller,
            unread_since: None,
        }))
    }

    /// The instance that answered.
    pub fn instance(&self) -> &Arc<Instance> {
        &self.0.instance
    }

    /// Whether the response's status is an error that the caller brought about. See [`CallError::is_callers_fault`].
    pub fn is_callers_fault(&self) -> bool {
        self.0.blame() == Blame::Caller
    }

    /// An error about this response, after any attempts that came before it.
    pub(crate) fn error(&self, kind: ErrorKind) -> CallError {
        self.0.error(kind)
    }
}

impl Receiving {
    /// What the status so far says about the callee.
    pub(super) fn blame(&self) -> Blame {
        self.caller.blame_status(self.status)
    }

    fn error(&self, kind: ErrorKind) -> CallError {
        let mut history = self.history.clone();
        history.note(&self.instance, true, &kind);
        history.callers_fault = match kind {
            ErrorKind::Status { .. } => self.blame(),
            _ => self.caller.blame_error(&kind),
        } == Blame::Caller;
        history.end_with(kind)
    }

    /// Reads until the body ends or `limit` bytes are waiting. Cancelling it loses nothing.
    pub(super) fn read_ahead(
        &mut self,
        limit: usize,
    ) -> impl Future<Output = Result<(), ErrorKind>> + Unpin {
        poll_fn(move |cx| {
            while self.bytes_ahead() < limit {
                let Some(frame) = ready!(self.poll_source(cx)) else { break };
                self.ahead.push_back(frame?);
            }
            Poll::Ready(Ok(()))
        })
    }

    /// The response is leaving the stack, so it has all its guards.
    pub(super) fn leave_stack(
        &mut self,
        span: Span,
        measurement: Measurement,
        earlier: Vec<Attempt>,
    ) {
        self.guards.call_span = span.is_recording().then(|| Box::new(span));
        self.history.attempts = earlier;
        self.measurement = Some(measurement);
        if self.ended {
            self.finish(None, Instant::now());
        }
    }

    /// Gives the response up for another attempt, or because it broke off before the caller saw it.
    pub(super) fn discard(mut self, call: &mut Call<'_>, blame: Blame, ending: &dyn fmt::Display) {
        if let Some(choice) = self.guards.choice.take() {
            call.note_failure(choice, blame, ending);
        }
        self.guards.release(blame, ending, Instant::now());
    }

    /// Ends the call, with its status unless there is an `error`.
    fn finish(&mut self, error: Option<&ErrorKind>, now: Instant) {
        self.giving_up = None;
        match error {
            Some(kind) => self.guards.release(self.caller.blame_error(kind), kind, now),
            None => self.guards.release(self.blame(), &self.status, now),
        }
        if let Some(mut measurement) = self.measurement.take() {
            measurement.finish(error.map_or_else(|| self.status.ending(), ErrorKind::ending), now);
        }
    }

    fn bytes_ahead(&self) -> usize {
        self.ahead.iter().filter_map(Frame::data_ref).map(Bytes::len).sum()
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Polled<ErrorKind> {
        if self.ended {
            return Poll::Ready(None);
        }
        let next = ready!(Pin::new(&mut self.source).poll_frame(cx));
        let frame = next.transpose().map_err(|error| ErrorKind::Interrupted(error.into()))?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.source.is_end_stream() {
            self.ended = true;
            self.status = self.status.at_end(frame.as_ref().and_then(Frame::trailers_ref));
        }
        Poll::Ready(frame.map(Ok))
    }

    fn poll_giving_up(&mut self, now: Instant, cx: &mut Context<'_>) -> Polled<ErrorKind> {
        let (Some(choice), deadline) = (&self.guards.choice, self.deadline) else {
            return Poll::Pending;
        };
        let giving_up = self.giving_up.get_or_insert_with(|| {
            let candidate = choice.candidate().clone();
            Mutex::new(Box::pin(
                async move { give_up(&candidate, Waiter::Stream, deadline, now).await },
            ))
        });
        giving_up.get_mut().as_mut().poll(cx).map(|kind| Some(Err(kind)))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = CallError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<CallError> {
        let body = &mut *self.0;
        if body.ended {
            return Poll::Ready(body.ahead.pop_front().map(Ok));
        }
        let now = Instant::now();
        if let Some(since) = body.unread_since.take() {
            body.caller.slow |= now - since >= STALL;
        }
        let next = match body.ahead.pop_front() {
            Some(frame) => Some(Ok(frame)),
            None => match body.poll_source(cx) {
                Poll::Ready(next) => next,
                Poll::Pending => ready!(body.poll_giving_up(now, cx)),
            },
        };
        let error = next.as_ref().and_then(|next| next.as_ref().err());
        body.ended |= error.is_some();
        body.unread_since = Some(now);
        if body.ended {
            body.finish(error, now);
        }
        Poll::Ready(next.map(|next| next.map_err(|kind| body.error(kind))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.ended && self.0.ahead.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        let ahead = self.0.bytes_ahead() as u64;
        match self.0.source.size_hint().exact() {
            Some(left) => SizeHint::with_exact(left + ahead),
            None => SizeHint::new(),
        }
    }
}

impl Drop for Receiving {
    fn drop(&mut self) {
        // An HTTP status counts even if the body goes unread. A gRPC call that is dropped before its status does not.
        if self.status != CallStatus::InTrailers && self.guards.choice.is_some() {
            self.finish(None, Instant::now());
        }
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody")
            .field("instance", &self.instance().id)
            .finish_non_exhaustive()
    }
}
