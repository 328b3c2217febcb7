use std::{pin::pin, time::Duration};

use http::HeaderName;
use tokio::time::Instant;

use super::{Call, Reply, Step};
use crate::{
    call::{Limit, Protocol, Timer, answer::Answer},
    context,
    telemetry::Span,
};

const PREVIOUS_ATTEMPTS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");
/// How far apart the two ends' timers for one deadline may fire.
const TIMER_SLACK: Duration = Duration::from_millis(3);

/// Gives one attempt its span and its time, and tells the instance of both.
#[derive(Debug)]
pub(in crate::call) struct Attempt<S> {
    pub(in crate::call) inner: S,
}

impl<S: Step> Step for Attempt<S> {
    async fn call(&self, call: &mut Call<'_>) -> Reply {
        let span = start_span(call);
        let deadline = call.deadline;
        if let Some(deadline) = deadline {
            context::write_timeout(&mut call.headers, deadline.at - call.now);
        }
        if call.protocol == Protocol::Grpc && !call.trail.attempts.is_empty() {
            call.headers.insert(PREVIOUS_ATTEMPTS, call.trail.attempts.len().into());
        }
        let own = Limit::if_set(call.policy.attempt_timeout, Timer::Attempt, call.now);
        let limit = Limit::sooner(deadline, own.filter(|_| !call.streaming));
        call.sent = false;

        let mut reply = Limit::bound(limit, pin!(self.inner.call(call))).await.flatten();

        // The instance was told the deadline, and may be the first to notice. The error should still name it.
        if reply.as_ref().is_ok_and(|response| response.body().answer.may_be_timeout())
            && let Some(deadline) = deadline.filter(|it| it.at - Instant::now() < TIMER_SLACK)
        {
            reply = Err(deadline.passed());
        }
        match (&mut reply, span) {
            (Ok(response), Some(mut span)) => {
                if let Answer::Http(status) = response.body().answer {
                    span.record("http.response.status_code", i64::from(status.as_u16()));
                }
                response.body_mut().holds.attempt_span = Some(span);
            }
            (Err(kind), Some(mut span)) => span.fail(kind),
            (_, None) => {}
        }
        reply
    }
}

/// Writes the trace's headers. Returns the span if it is being recorded.
fn start_span(call: &mut Call<'_>) -> Option<Box<Span>> {
    let mut span = call.span.as_ref()?.attempt();
    span.write_headers(&mut call.headers);
    if !span.is_recording() {
        return None;
    }
    span.record("muster.attempt", call.trail.attempts.len() as i64 + 1);
    match call.protocol {
        Protocol::Grpc => span.record("rpc.system", "grpc"),
        Protocol::Http => span.record("http.request.method", call.method.to_string()),
    }
    let instance = call.chosen().instance();
    span.record("muster.instance", instance.id.clone());
    span.record("server.address", instance.address.host().to_owned());
    span.record("server.port", i64::from(instance.address.port()));
    Some(Box::new(span))
}
