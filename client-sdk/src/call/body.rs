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
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep};

use super::{
    Attempt, CallError, Caller, ErrorKind, Limit, Trail,
    answer::Answer,
    blame::{Blame, STALL},
    connection::Lease,
    state::Call,
};
use crate::{balance::Choice, breaker, bulkhead, discovery::Instance, telemetry::Span};

type Next<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

/// The body of a service's response.
///
/// The call lasts until this ends or is dropped. Until then it holds its place in the bulkhead and is under its
/// deadline, and only then is it judged.
pub struct ResponseBody(Box<Flight>);

/// A response under way. It is boxed, since each layer would otherwise copy it on the way out.
pub(super) struct Flight {
    source: Incoming,
    /// Frames that were read before the caller asked.
    ahead: VecDeque<Frame<Bytes>>,
    ended: bool,
    pub(super) answer: Answer,
    pub(super) holds: Holds,
    pub(super) deadline: Option<Limit>,
    /// Made only if the body keeps its reader waiting.
    timer: Option<Pin<Box<Sleep>>>,
    instance: Arc<Instance>,
    trail: Trail,
    caller: Caller,
    /// When the reader got its last frame, until it asks for the next.
    unread_since: Option<Instant>,
}

/// What the layers leave with a response on its way out, in the order in which it is let go.
#[derive(Debug, Default)]
pub(super) struct Holds {
    pub(super) connection: Option<Lease>,
    pub(super) attempt_span: Option<Box<Span>>,
    pub(super) choice: Option<Choice>,
    pub(super) slot: Option<bulkhead::Permit>,
    pub(super) permit: Option<breaker::Permit>,
    pub(super) call_span: Option<Box<Span>>,
}

impl Holds {
    fn release(&mut self, blame: Blame, ending: &dyn fmt::Display) {
        self.connection = None;
        self.slot = None;
        if let (Some(choice), Some(outcome)) = (self.choice.take(), blame.on_instance()) {
            choice.finish(outcome);
        }
        if let Some(permit) = self.permit.take() {
            permit.finish(blame.on_service());
        }
        for mut span in [self.attempt_span.take(), self.call_span.take()].into_iter().flatten() {
            if blame != Blame::Success {
                span.fail(ending);
            }
        }
    }
}

impl ResponseBody {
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

impl Flight {
    pub(super) fn new(source: Incoming, answer: Answer, call: &mut Call<'_>) -> Box<Self> {
        let ended = source.is_end_stream();
        Box::new(Self {
            source,
            ahead: VecDeque::new(),
            ended,
            answer: if ended { answer.at_end(None) } else { answer },
            holds: Holds::default(),
            deadline: None,
            timer: None,
            instance: call.chosen().instance().clone(),
            trail: Trail::new(&call.trail.service),
            caller: call.caller.clone(),
            unread_since: None,
        })
    }

    /// What the answer so far says about the callee.
    pub(super) fn blame(&self) -> Blame {
        self.caller.blame_answer(self.answer)
    }

    fn error(&self, kind: ErrorKind) -> CallError {
        let mut trail = self.trail.clone();
        trail.note(&self.instance, true, &kind);
        trail.callers_fault = match kind {
            ErrorKind::Status { .. } => self.blame(),
            _ => self.caller.blame_error(&kind),
        } == Blame::Caller;
        trail.end_with(kind)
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

    /// The response is leaving the stack, so every layer has added its hold.
    pub(super) fn hand_over(mut self: Box<Self>, earlier: Vec<Attempt>) -> ResponseBody {
        self.trail.attempts = earlier;
        self.release_if_ended();
        ResponseBody(self)
    }

    /// Gives the response up for another attempt, or because it broke off before the caller saw it.
    pub(super) fn discard(mut self, call: &mut Call<'_>, blame: Blame, ending: &dyn fmt::Display) {
        if let Some(choice) = self.holds.choice.take() {
            call.note_failure(choice, blame, ending);
        }
        self.holds.release(blame, ending);
    }

    fn release_if_ended(&mut self) {
        if self.ended {
            self.holds.release(self.blame(), &self.answer);
        }
    }

    fn bytes_ahead(&self) -> usize {
        self.ahead.iter().filter_map(Frame::data_ref).map(Bytes::len).sum()
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Next<ErrorKind> {
        if self.ended {
            return Poll::Ready(None);
        }
        let next = ready!(Pin::new(&mut self.source).poll_frame(cx));
        let frame = next.transpose().map_err(|error| ErrorKind::Interrupted(error.into()))?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.source.is_end_stream() {
            self.ended = true;
            self.answer = self.answer.at_end(frame.as_ref().and_then(Frame::trailers_ref));
        }
        Poll::Ready(frame.map(Ok))
    }

    fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Next<ErrorKind> {
        let Some(deadline) = self.deadline else { return Poll::Pending };
        let timer =
            self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline.at)));
        timer.as_mut().poll(cx).map(|()| Some(Err(deadline.passed())))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = CallError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next<CallError> {
        let flight = &mut *self.0;
        if let Some(since) = flight.unread_since.take() {
            flight.caller.slow_reader |= since.elapsed() >= STALL;
        }
        if let Some(frame) = flight.ahead.pop_front() {
            flight.unread_since = (!flight.ended).then(Instant::now);
            return Poll::Ready(Some(Ok(frame)));
        }
        let next = match flight.poll_source(cx) {
            Poll::Ready(next) => next,
            Poll::Pending => ready!(flight.poll_deadline(cx)),
        };
        flight.unread_since = (!flight.ended).then(Instant::now);
        if let Some(Err(kind)) = &next {
            flight.ended = true;
            flight.holds.release(flight.caller.blame_error(kind), kind);
        }
        flight.release_if_ended();
        Poll::Ready(next.map(|next| next.map_err(|kind| flight.error(kind))))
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

impl Drop for Flight {
    fn drop(&mut self) {
        // An HTTP status is a verdict though the body goes unread. A gRPC call that is left before its status has none.
        if self.answer != Answer::InTrailers {
            self.holds.release(self.blame(), &self.answer);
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
