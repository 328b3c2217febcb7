//! The call stack from the trace down to the deadline, in the order in which a call passes through it.
//!
//! The steps are plain functions that borrow the call, and not tower services, so the whole stack is one future that
//! allocates nothing between them. Each step applies the same rule as the public layer of its name, and then leaves its
//! permit with the response's body, because a call lasts until that ends.

use std::{fmt::Display, sync::Arc};

use http::Response;
use tokio::time::Instant;

use super::{
    CallError, CallOptions, Caller, ErrorKind, Head, History, Next, Policy, Protocol, RequestBody,
    ResponseBody, Timer, blame::Blame, connection::Connections, hedge::Threshold, plan::Plan,
    retry,
};
use crate::{
    balance::{Balancer, Candidate, Choice},
    breaker::Breaker,
    bulkhead::Bulkhead,
    config::Live,
    context::Deadline,
    meter::Meter,
    metrics::{Ending, Recorder, Resend, ServiceMetrics},
    route::ByRoute,
    telemetry::Span,
};

pub(super) type Reply = Result<Response<ResponseBody>, ErrorKind>;

/// Everything between a client and the network, for one service.
#[derive(Debug)]
pub(crate) struct Stack {
    pub(crate) policy: Live<Policy>,
    pub(crate) balancer: Balancer,
    pub(super) breaker: Option<Breaker>,
    /// Whether each method has its own breaker, unless a setting says.
    pub(super) breaker_per_method: bool,
    /// Counts the calls for the aggregator, if no breaker does.
    pub(super) meter: Option<Meter>,
    pub(super) bulkhead: Option<Bulkhead>,
    pub(super) recorders: Option<Arc<ServiceMetrics>>,
    pub(super) thresholds: ByRoute<Threshold>,
    pub(super) attempt_layers: Option<Next>,
    pub(super) connections: Connections,
}

/// One call, and what its attempts have found so far.
pub(super) struct Call<'a> {
    pub(super) stack: &'a Stack,
    pub(super) plan: &'a Plan,
    pub(super) head: Head,
    pub(super) body: &'a RequestBody,
    pub(super) span: &'a Span,
    recorder: Option<&'a Recorder>,
    pub(super) earlier_attempts: u32,
    pub(super) caller: Caller,
    pub(super) history: History,
    /// The instances that the next attempt should avoid.
    pub(super) tried: Vec<Candidate>,
    /// Whether the instance may have received the latest attempt's request.
    pub(super) sent: bool,
}

/// One call's entry in the metrics. If it is dropped unfinished, the call was cancelled.
#[derive(Debug)]
pub(super) struct Measurement {
    recorder: Option<Arc<Recorder>>,
    began: Instant,
}

impl Measurement {
    pub(super) fn finish(&mut self, ending: Ending, now: Instant) {
        if let Some(recorder) = self.recorder.take() {
            recorder.record(ending, now - self.began);
        }
    }
}

impl Drop for Measurement {
    fn drop(&mut self) {
        if self.recorder.is_some() {
            self.finish(Ending::CANCELLED, Instant::now());
        }
    }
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
        let (mut span, began) = (self.start_span(&plan, &head), Instant::now());
        let recorder = self.recorders.as_ref().map(|recorders| recorders.of(plan.route(&head)));
        let mut measurement = Measurement { recorder, began };
        let mut call = Call {
            stack: self,
            plan: &plan,
            span: &span,
            recorder: measurement.recorder.as_deref(),
            earlier_attempts: 0,
            head,
            body,
            caller: Caller { upload: body.timer(), chose_grpc, ..Caller::default() },
            history: History::new(self.balancer.service()),
            tried: Vec::new(),
            sent: false,
        };
        let reply = call.through_breaker(began).await;
        let Call { mut history, caller, .. } = call;
        match reply {
            Ok(mut response) => {
                response.body_mut().0.leave_stack(span, measurement, history.attempts);
                Ok(response)
            }
            Err(kind) => {
                span.fail(&kind);
                measurement.finish(kind.ending(), Instant::now());
                history.callers_fault = caller.blame_error(&kind) == Blame::Caller;
                Err(history.end_with(kind))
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
    async fn through_breaker(&mut self, now: Instant) -> Reply {
        let permit = self.breaker().map(|breaker| breaker.into_permit(now));
        let permit = permit.transpose().map_err(ErrorKind::BreakerOpen)?;
        let metered = self.stack.meter.as_ref().map(Meter::begin);
        let mut reply = self.through_bulkhead(now).await;
        if let Some(metered) = metered {
            let blame = match &reply {
                Ok(response) => response.body().0.blame(),
                Err(kind) => self.caller.blame_error(kind),
            };
            metered.finish(blame.on_service());
        }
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

    fn breaker(&self) -> Option<Breaker> {
        let (Self { stack, plan, .. }, service) = (self, self.stack.breaker.as_ref()?);
        let per_method = plan.policy.breaker_per_method.unwrap_or(stack.breaker_per_method);
        let route = per_method.then(|| plan.route(&self.head)).filter(|it| !it.path.is_empty());
        route.and_then(|route| service.of_method(route)).or_else(|| Some(service.clone()))
    }

    /// The bulkhead is under the breaker, which takes a full one as a sign that the service is not keeping up.
    async fn through_bulkhead(&mut self, mut now: Instant) -> Reply {
        let mut slot = None;
        if let Some(bulkhead) = &self.stack.bulkhead {
            let bulkhead = if self.plan.streaming { bulkhead.for_streams() } else { bulkhead };
            slot = bulkhead.try_acquire().ok();
            if slot.is_none() {
                slot = Some(Box::pin(bulkhead.acquire()).await.map_err(ErrorKind::BulkheadFull)?);
                now = Instant::now();
            }
        }
        let mut response = self.within_deadline(now).await?;
        response.body_mut().0.guards.bulkhead = slot;
        Ok(response)
    }

    /// One deadline covers all attempts, the pauses between them and the response's body. Each wait below keeps to it
    /// by itself, so that the error can say what the call was waiting for.
    async fn within_deadline(&mut self, now: Instant) -> Reply {
        let plan = self.plan;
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
        let body = &mut response.body_mut().0;
        body.deadline = deadline;
        body.guards.balancer = plan.streaming.then(|| self.stack.balancer.clone());
        Ok(response)
    }

    /// The same call, for an attempt that runs beside one at `busy`.
    pub(super) fn beside(&self, busy: &Candidate) -> Self {
        Self {
            head: self.head.clone(),
            earlier_attempts: self.earlier_attempts + 1,
            caller: self.caller.clone(),
            history: History::new(self.stack.balancer.service()),
            tried: self.tried.iter().chain([busy]).cloned().collect(),
            sent: false,
            ..*self
        }
    }

    pub(super) fn count(&self, resend: Resend) {
        self.recorder.inspect(|recorder| recorder.count(resend));
    }

    /// Gives up an attempt's reply for another's.
    pub(super) fn discard(&mut self, reply: Reply) {
        if let Ok(response) = reply {
            let body = response.into_body().0;
            let (status, blame) = (body.status, body.blame());
            body.discard(self, blame, &status);
        }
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
