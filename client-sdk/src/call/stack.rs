//! The call stack from the trace down to the deadline, in the order in which a call passes through it.
//!
//! The steps are plain functions that borrow the call, and not tower services, so the whole stack is one future that
//! allocates nothing between them. Each step applies the same rule as the public layer of its name, and then leaves its
//! permit with the response's body, because a call lasts until that ends.

use std::fmt::Display;

use http::Response;
use tokio::time::Instant;

use super::{
    CallError, CallOptions, Caller, ErrorKind, Head, History, Next, Policy, Protocol, RequestBody,
    ResponseBody, Timer, blame::Blame, connection::Connections, plan::Plan, retry,
};
use crate::{
    balance::{Balancer, Candidate, Choice},
    breaker::Breaker,
    bulkhead::Bulkhead,
    config::Live,
    context::Deadline,
    telemetry::Span,
};

pub(super) type Reply = Result<Response<ResponseBody>, ErrorKind>;

/// Everything between a client and the network, for one service.
#[derive(Debug)]
pub(crate) struct Stack {
    pub(crate) policy: Live<Policy>,
    pub(crate) balancer: Balancer,
    pub(super) breaker: Option<Breaker>,
    pub(super) bulkhead: Option<Bulkhead>,
    pub(super) attempt_layers: Option<Next>,
    pub(super) connections: Connections,
}

/// One call, and what its attempts have found so far.
pub(super) struct Call<'a> {
    pub(super) stack: &'a Stack,
    pub(super) plan: &'a Plan,
    pub(super) head: Head,
    pub(super) body: &'a RequestBody,
    pub(super) span: Span,
    pub(super) caller: Caller,
    pub(super) history: History,
    /// The instances that the next attempt should avoid.
    pub(super) tried: Vec<Candidate>,
    /// Whether the instance may have received the latest attempt's request.
    pub(super) sent: bool,
}

impl Stack {
    /// The span is outermost, so that a call that is refused shows in its trace too.
    pub(super) async fn send(
        &self,
        protocol: Protocol,
        head: Head,
        options: CallOptions,
        body: &RequestBody,
    ) -> Result<Response<ResponseBody>, CallError> {
        let chose_grpc = options.chose_grpc;
        let plan = Plan::new(self.policy.get(), protocol, &head, options);
        let mut call = Call {
            stack: self,
            plan: &plan,
            span: self.start_span(&plan, &head),
            head,
            body,
            caller: Caller { upload: body.timer(), chose_grpc, ..Caller::default() },
            history: History::new(self.balancer.service()),
            tried: Vec::new(),
            sent: false,
        };
        match call.through_breaker().await {
            Ok(mut response) => {
                response.body_mut().0.leave_stack(call.span, call.history.attempts);
                Ok(response)
            }
            Err(kind) => {
                call.span.fail(&kind);
                call.history.callers_fault = call.caller.blame_error(&kind) == Blame::Caller;
                Err(call.history.end_with(kind))
            }
        }
    }

    /// The error of a call that made no attempt.
    pub(super) fn error(&self, kind: ErrorKind) -> CallError {
        History::new(self.balancer.service()).end_with(kind)
    }

    fn start_span(&self, plan: &Plan, head: &Head) -> Span {
        let service = self.balancer.service();
        // An HTTP path may hold ids and secrets, so it is not part of the name.
        let mut span = Span::call(&plan.context, || match plan.protocol {
            Protocol::Grpc => head.path.path().trim_start_matches('/').to_owned(),
            Protocol::Http => format!("{} {service}", head.method),
        });
        if span.is_recording() {
            span.record("peer.service", service.to_string());
        }
        span
    }
}

impl Call<'_> {
    /// The breaker is above the retries, so that it counts calls and not attempts: one bad instance cannot open it.
    async fn through_breaker(&mut self) -> Reply {
        let permit = self.stack.breaker.as_ref().map(Breaker::try_acquire);
        let permit = permit.transpose().map_err(ErrorKind::BreakerOpen)?;
        let mut reply = self.through_bulkhead().await;
        let Some(mut permit) = permit else { return reply };
        let streaming = self.plan.streaming;
        match reply.as_mut().map(|response| &mut response.body_mut().0) {
            Err(kind) => permit.finish(self.caller.blame_error(kind).on_service()),
            // A stream may never end, and the breaker would wait for its trial for ever.
            Ok(body) if permit.is_trial() && (streaming || body.deadline.is_none()) => {
                permit.finish(body.blame().on_service());
            }
            Ok(body) => {
                if streaming {
                    permit.stop_clock();
                }
                body.guards.breaker = Some(permit);
            }
        }
        reply
    }

    /// The bulkhead is under the breaker, which takes a full one as a sign that the service is not keeping up.
    async fn through_bulkhead(&mut self) -> Reply {
        let slot = match &self.stack.bulkhead {
            Some(bulkhead) => Some(bulkhead.acquire().await.map_err(ErrorKind::BulkheadFull)?),
            None => None,
        };
        let mut response = self.within_deadline().await?;
        response.body_mut().0.guards.bulkhead = slot;
        Ok(response)
    }

    /// One deadline covers all attempts, the pauses between them and the response's body. Each wait below keeps to it
    /// by itself, so that the error can say what the call was waiting for.
    async fn within_deadline(&mut self) -> Reply {
        let (plan, now) = (self.plan, Instant::now());
        let own = match plan.timeout {
            Some(timeout) => Deadline::after(timeout, Timer::Request, now),
            None if plan.streaming => None,
            None => Deadline::if_set(plan.policy.timeout, Timer::Client, now),
        };
        let attempt = Deadline::if_set(plan.policy.attempt_timeout, Timer::Attempt, now);
        self.caller.short_deadline =
            Deadline::is_cut_short(Deadline::sooner(own, attempt), &plan.context, now);
        let deadline = Deadline::start(own, &plan.context, now)?;
        let mut response = retry::send(self, deadline, now).await?;
        response.body_mut().0.deadline = deadline;
        Ok(response)
    }

    /// Records a failed attempt, for the error, the next attempt and the balancer.
    pub(super) fn note_failure(&mut self, choice: Choice, blame: Blame, ending: impl Display) {
        self.history.note(choice.instance(), self.sent, ending);
        self.tried.push(choice.candidate().clone());
        if let Some(outcome) = blame.on_instance() {
            choice.finish(outcome);
        }
    }
}
