//! `CircuitBreaker` and `Hystrix`, which put one of the SDK's breakers and a fallback around the rest of a route, and
//! the time limit that Hystrix gave Zuul's routes.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{body::Body, response::Response};
use futures_util::FutureExt;
use http::StatusCode;
use http_body::Body as _;
use muster_sdk::{
    breaker::{Breaker, BreakerBuilder, Failure, Outcome},
    call::UploadTimer,
};

use super::{Filter, Flow, Next, fallback_cause::Cause, kept_body::KeptBody};
use crate::{
    client::is_clients_fault,
    exchange::Exchange,
    refusal::{Refusal, Reply},
    resources::Resources,
    template::Template,
};

/// How long the rest of the route may take, retries included, until the response's head.
pub(crate) struct TimeLimit(pub(crate) Duration);

impl Filter for TimeLimit {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        let (limit, target) = (self.0, next.target);
        Ok(Flow::Await(Box::pin(async move {
            let reply = tokio::time::timeout(limit, next.run(exchange)).await;
            reply.unwrap_or_else(|_| {
                exchange.give_up_call(Outcome::Timeout);
                tracing::warn!(%target, ?limit, "no response came within Hystrix's time limit");
                Err(Refusal::Status(StatusCode::GATEWAY_TIMEOUT))
            })
        })))
    }
}

pub(crate) struct CircuitBreaker {
    pub(crate) name: Arc<str>,
    pub(crate) tuning: BreakerTuning,
    /// The backend's statuses that count as failures.
    pub(crate) statuses: Vec<StatusCode>,
    /// The path to route a failed request to.
    pub(crate) fallback: Option<Template>,
    /// Whether a failed call that gets no fallback is answered with an empty 200.
    pub(crate) resumes_without_error: bool,
    pub(crate) shared: OnceLock<Breaker>,
}

/// What Resilience4j's or Hystrix's keys say. The rest is the SDK's default.
#[derive(Clone, Copy, Default)]
pub(crate) struct BreakerTuning {
    pub(crate) time_limit: Option<Duration>,
    pub(crate) min_calls: Option<u32>,
    pub(crate) failure_percent: Option<u8>,
    pub(crate) open_for: Option<Duration>,
    pub(crate) trials: Option<u32>,
}

impl BreakerTuning {
    pub(crate) fn builder(&self, name: &str) -> BreakerBuilder {
        let builder = Breaker::builder(name).metered();
        let builder = self.min_calls.into_iter().fold(builder, BreakerBuilder::min_calls);
        let builder =
            self.failure_percent.into_iter().fold(builder, BreakerBuilder::failure_percent);
        let builder = self.open_for.into_iter().fold(builder, BreakerBuilder::open_for);
        self.trials.into_iter().fold(builder, BreakerBuilder::trials)
    }
}

impl Filter for CircuitBreaker {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        // A default filter is on the fallback's route too, where it would refuse the fallback.
        if exchange.tripped.contains(&self.name) {
            return Ok(Flow::Continue);
        }
        Ok(Flow::Await(Box::pin(self.guard(exchange, next).map(|reply| match reply {
            Err(Refusal::Call(_) | Refusal::Unavailable(_)) if self.resumes_without_error => {
                Ok(Response::default())
            }
            reply => reply,
        }))))
    }

    fn prepare(&self, resources: &Resources) {
        self.breaker(resources);
    }
}

impl CircuitBreaker {
    fn breaker(&self, resources: &Resources) -> &Breaker {
        self.shared.get_or_init(|| {
            let shared = resources.muster.breaker_with(self.tuning.builder(&self.name));
            shared.expect("the tuning was checked when it was read")
        })
    }

    async fn guard(&self, exchange: &mut Exchange, next: Next<'_>) -> Reply {
        let breaker = self.breaker(next.resources()).judge(|reply: &Reply| self.judge(reply));
        let Some(fallback) = &self.fallback else {
            let reply = breaker.call(self.attempt(exchange, next)).await;
            return reply.map_err(|failure| refuse(failure, next, exchange));
        };
        // The fallback gets the request as it is here.
        let uri = exchange.with_path(&fallback.fill_path(&exchange.variables))?;
        let (headers, kept) = (exchange.headers.clone(), &KeptBody::new(&mut exchange.body));
        // The attempt is over before the fallback begins, but the compiler cannot see that.
        let exchange = &tokio::sync::Mutex::new(exchange);
        let attempt = async { self.attempt(*exchange.lock().await, next).await };
        let fall_back = |failure| async move {
            let cause = Cause::of(&failure, &self.name, &self.statuses);
            let mut exchange = exchange.lock().await;
            let refusal = refuse(failure, next, &exchange);
            exchange.extensions.insert(cause);
            let body = kept.again();
            let is_lost = body.is_none();
            exchange.body = body.unwrap_or_else(KeptBody::lost);
            (exchange.target, exchange.headers) = (uri, headers);
            exchange.tripped.push(self.name.clone());
            match next.scope.router.forward(next.resources(), &mut exchange).await {
                // The fallback was a controller in the Spring application, and a 404 would hide the failure.
                Err(Refusal::NoRoute) => Err(refusal),
                Err(_) if is_lost => Err(refusal),
                reply => reply,
            }
        };
        breaker.call_or(attempt, fall_back).await
    }

    async fn attempt(&self, exchange: &mut Exchange, next: Next<'_>) -> Reply {
        let upload = self.tuning.time_limit.filter(|_| !exchange.body.is_end_stream()).map(|_| {
            let timer = UploadTimer::default();
            exchange.body = Body::new(timer.time(std::mem::take(&mut exchange.body)));
            timer
        });
        let reply = next.run(exchange);
        // Not the breaker's own timeout, which would become a deadline for the response's body too.
        let reply = match self.tuning.time_limit {
            Some(limit) => tokio::time::timeout(limit, reply).await.map_err(|_| limit),
            None => Ok(reply.await),
        };
        let reply = reply.unwrap_or_else(|limit| {
            let (outcome, refusal) = match upload.is_some_and(|it| it.explains_timeout(limit)) {
                true => (Outcome::Ignored, Refusal::SlowUpload),
                false => (Outcome::Timeout, Refusal::Status(StatusCode::GATEWAY_TIMEOUT)),
            };
            exchange.give_up_call(outcome);
            Err(refusal)
        });
        let falls_back = self.fallback.is_some() && !is_clients_fault(&reply);
        match reply? {
            response if falls_back && self.statuses.contains(&response.status()) => {
                Err(Refusal::Status(response.status()))
            }
            response => Ok(response),
        }
    }

    fn judge(&self, reply: &Reply) -> Outcome {
        // A client that is slow, or sets itself a short deadline, must not open the breaker for everyone.
        if is_clients_fault(reply) {
            return Outcome::Ignored;
        }
        match reply.as_ref().map(|response| response.status()).map_err(Refusal::status) {
            Ok(status) | Err(status) if self.statuses.contains(&status) => Outcome::Failure,
            Ok(_) => Outcome::Success,
            Err(StatusCode::GATEWAY_TIMEOUT) => Outcome::Timeout,
            Err(status) if status.is_server_error() => Outcome::Failure,
            Err(_) => Outcome::Ignored,
        }
    }
}

fn refuse(failure: Failure<Refusal>, next: Next<'_>, exchange: &Exchange) -> Refusal {
    if matches!(failure, Failure::Open(_)) {
        next.target.count_short_circuit(next.resources(), exchange);
    }
    match failure {
        Failure::Error(refusal) => refusal,
        Failure::TimedOut(_) => Refusal::Status(StatusCode::GATEWAY_TIMEOUT),
        Failure::Open(_) | Failure::Full(_) => Refusal::Status(StatusCode::SERVICE_UNAVAILABLE),
    }
}
