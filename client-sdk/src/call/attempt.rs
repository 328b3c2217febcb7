//! One attempt of a call: it chooses an instance, tells the instance of the trace and the time left, sends the request,
//! and tells the balancer how that went. Balancing is under the retries, so that each attempt goes to another instance.

use std::{pin::pin, time::Duration};

use http::HeaderName;
use tokio::time::Instant;

use super::{
    ErrorKind, Protocol, Timer,
    blame::Blame,
    connection::Exchange,
    layers,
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

/// `repeatable` says whether another attempt could follow this one even after it was sent.
pub(super) async fn send(
    call: &mut Call<'_>,
    deadline: Option<Deadline>,
    mut now: Instant,
    repeatable: bool,
) -> Reply {
    let (stack, plan) = (call.stack, call.plan);
    let mut choice = loop {
        match stack.balancer.choose_avoiding(plan.hash_key.as_deref(), &call.tried, now) {
            Err(none) if none.problem() == Some(&Problem::Pending) => {
                let settled = Deadline::bound(deadline, Box::pin(stack.balancer.settled()));
                // "The registry has not answered yet" says more than the name of the timeout would.
                settled.await.map_err(|_| ErrorKind::NoInstance(none))?;
                now = Instant::now();
            }
            chosen => break chosen.map_err(ErrorKind::NoInstance)?,
        }
    };
    if plan.streaming || call.body.bytes().is_none() {
        choice.untimed();
    }
    let span = start_span(call, choice.instance());
    if let Some(deadline) = deadline {
        context::write_timeout(&mut call.head.headers, deadline.at - now);
    }
    if plan.protocol == Protocol::Grpc && !call.history.attempts.is_empty() {
        call.head.headers.insert(PREVIOUS_ATTEMPTS, call.history.attempts.len().into());
    }

    call.caller.slow = false;
    let mut exchange = Exchange {
        plan,
        caller: &call.caller,
        tried: &call.tried,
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
    let reply = match &stack.attempt_layers {
        None => Deadline::bound(limit, pin!(connections.send(&mut exchange, head, body))).await,
        Some(next) => {
            let send = layers::around_attempt(next, connections, &mut exchange, head, body);
            Deadline::bound(limit, Box::pin(send)).await
        }
    };
    let Exchange { sent, in_layers, .. } = exchange;
    (call.sent, call.caller.slow) = (sent, in_layers);
    if in_layers {
        choice.untimed();
    }
    let mut reply = reply.unwrap_or_else(|passed| Err(passed.into()));

    // The instance was told the deadline, and may be the first to notice. The error should still name it.
    if reply.as_ref().is_ok_and(|response| response.body().0.status.may_be_timeout())
        && let Some(deadline) = deadline.filter(|it| it.at - Instant::now() < TIMER_SLACK)
    {
        reply = Err(deadline.into());
    }
    record(&mut reply, call, choice, span);
    reply
}

/// Writes the trace's headers. Returns the span if it is being recorded.
fn start_span(call: &mut Call<'_>, instance: &Instance) -> Option<Box<Span>> {
    let mut span = call.span.attempt();
    span.write_headers(&mut call.head.headers);
    if !span.is_recording() {
        return None;
    }
    span.record("muster.attempt", call.history.attempts.len() as i64 + 1);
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
