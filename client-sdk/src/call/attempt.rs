//! One attempt of a call: it chooses an instance, tells the instance of the trace and the time left, sends the request,
//! and tells the balancer how that went. Balancing is under the retries, so that each attempt goes to another instance.

use std::{pin::pin, task::Poll, time::Duration};

use futures_util::future::{Either, select};
use http::HeaderName;
use tokio::time::Instant;

use super::{
    ErrorKind, Protocol, Timer,
    blame::Blame,
    connection::Exchange,
    layers,
    liveness::{Waiter, give_up},
    stack::{Call, Reply},
    status::CallStatus,
};
use crate::{
    balance::{Choice, Outcome},
    context::{self, Deadline},
    discovery::{Instance, Problem},
    telemetry::Span,
};

const PREVIOUS_ATTEMPTS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");
/// How far apart the two ends' timers for one deadline may fire.
const TIMER_SLACK: Duration = Duration::from_millis(3);

/// A response that could be retried is buffered until it is complete, so that an instance that dies halfway through
/// fails no call. These limits let a large or slow one through.
const BUFFER_BYTES: usize = 256 << 10;
const BUFFER_TIME: Duration = Duration::from_millis(250);

/// It moves `now` on if it has to wait for the registry's first answer.
pub(super) async fn choose(
    call: &Call<'_>,
    deadline: Option<Deadline>,
    now: &mut Instant,
) -> Result<Choice, ErrorKind> {
    let (balancer, plan) = (&call.stack.balancer, call.plan);
    loop {
        match balancer.choose_for(plan.streaming, plan.hash_key.as_deref(), &call.tried, *now) {
            Err(none) if none.problem() == Some(&Problem::Pending) => {
                let settled = Deadline::bound(deadline, Box::pin(balancer.settled()));
                // "The registry has not answered yet" says more than the name of the timeout would.
                settled.await.map_err(|_| ErrorKind::NoInstance(none))?;
                *now = Instant::now();
            }
            chosen => return chosen.map_err(ErrorKind::NoInstance),
        }
    }
}

/// `repeatable` says whether another attempt could follow this one even after it was sent.
pub(super) async fn send(
    call: &mut Call<'_>,
    mut choice: Choice,
    deadline: Option<Deadline>,
    now: Instant,
    repeatable: bool,
) -> Reply {
    let (stack, plan, is_whole) = (call.stack, call.plan, call.body.bytes().is_some());
    if !is_whole {
        choice.untimed();
    }
    let span = start_span(call, choice.instance());
    if let Some(deadline) = deadline {
        context::write_timeout(&mut call.head.headers, deadline.at - now);
    }
    if plan.protocol == Protocol::Grpc && call.earlier_attempts > 0 {
        call.head.headers.insert(PREVIOUS_ATTEMPTS, call.earlier_attempts.into());
    }

    call.caller.slow = false;
    let candidate = choice.candidate().clone();
    let mut exchange = Exchange {
        plan,
        caller: &call.caller,
        tried: &call.tried,
        candidate: &candidate,
        choice: &mut choice,
        deadline,
        now,
        repeatable,
        sent: false,
        in_layers: false,
    };
    let own = Deadline::if_set(plan.policy.attempt_timeout, Timer::Attempt, now);
    let limit = Deadline::sooner(deadline, own.filter(|_| !plan.streaming));
    let (head, body, connections) = (&call.head, call.body, &stack.connections);
    let waiter = match (repeatable && is_whole, plan.streaming) {
        (true, _) => Waiter::Movable,
        (false, false) => Waiter::Bound,
        (false, true) => Waiter::Stream,
    };
    let mut reply = {
        let send = pin!(match &stack.attempt_layers {
            None => Either::Left(connections.send(&mut exchange, head, body)),
            Some(next) => Either::Right(Box::pin(layers::around_attempt(
                next,
                connections,
                &mut exchange,
                head,
                body
            ))),
        });
        match select(send, pin!(give_up(&candidate, waiter, limit, now))).await {
            Either::Left((reply, _)) => reply,
            Either::Right((kind, _)) => Err(kind),
        }
    };
    let Exchange { sent, in_layers, .. } = exchange;
    (call.sent, call.caller.slow) = (sent, in_layers);
    if in_layers {
        choice.untimed();
    }

    // The instance was told the deadline, and may be the first to notice. The error should still name it.
    if reply.as_ref().is_ok_and(|response| response.body().0.status.may_be_timeout())
        && let Some(deadline) = deadline.filter(|it| it.at - Instant::now() < TIMER_SLACK)
    {
        reply = Err(deadline.into());
    }
    record(&mut reply, call, choice, span);
    if repeatable && !plan.streaming {
        buffer(&mut reply, call, deadline).await;
    }
    reply
}

/// Writes the trace's headers. Returns the span if it is being recorded.
fn start_span(call: &mut Call<'_>, instance: &Instance) -> Option<Box<Span>> {
    let mut span = call.span.attempt();
    span.write_headers(&mut call.head.headers);
    if !span.is_recording() {
        return None;
    }
    span.record("muster.attempt", i64::from(call.earlier_attempts) + 1);
    match call.plan.protocol {
        Protocol::Grpc => span.record("rpc.system", "grpc"),
        Protocol::Http => span.record("http.request.method", call.head.method.to_string()),
    }
    span.record("muster.instance", instance.id.clone());
    span.record("server.address", instance.address.host().to_owned());
    span.record("server.port", i64::from(instance.address.port()));
    Some(Box::new(span))
}

/// Ends the choice and the span of a failed attempt. Those of a response stay with its body.
fn record(reply: &mut Reply, call: &mut Call<'_>, mut choice: Choice, mut span: Option<Box<Span>>) {
    match reply.as_mut().map(|response| &mut response.body_mut().0) {
        Ok(body) => {
            if let (Some(span), CallStatus::Http(status)) = (&mut span, body.status) {
                span.record("http.response.status_code", i64::from(status.as_u16()));
            }
            let failed = body.blame() == Blame::Failure;
            choice.answered(if failed { Outcome::Failure } else { Outcome::Success });
            (body.guards.choice, body.guards.attempt_span) = (Some(choice), span);
        }
        Err(kind) => {
            if let Some(span) = &mut span {
                span.fail(&*kind);
            }
            call.note_failure(choice, call.caller.blame_error(kind), kind);
        }
    }
}

/// Turns a response whose body soon breaks off into a failed attempt.
async fn buffer(reply: &mut Reply, call: &mut Call<'_>, deadline: Option<Deadline>) {
    let Ok(response) = reply else { return };
    let mut rest = response.body_mut().0.read_ahead(BUFFER_BYTES);
    let read = match futures_util::poll!(&mut rest) {
        Poll::Ready(read) => read,
        Poll::Pending => {
            let until = Instant::now() + BUFFER_TIME;
            let until = deadline.map_or(until, |deadline| deadline.at.min(until));
            tokio::time::timeout_at(until, &mut rest).await.unwrap_or(Ok(()))
        }
    };
    drop(rest);
    if let Err(kind) = read {
        let (ending, blame) = (kind.to_string(), call.caller.blame_error(&kind));
        if let Ok(response) = std::mem::replace(reply, Err(kind)) {
            response.into_body().0.discard(call, blame, &ending);
        }
    }
}
