//! The one place where the call stack is put together.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, ServiceBuilder};

use super::{
    CallError, CallOptions, ErrorKind, Head, Parts, Policy, Protocol, Replay, ResponseBody, Trail,
    blame::Blame,
    connection::{Connections, expects_continue},
    layers::{Attempt, Balance, Break, Confine, Deadline, Retry, Step, Trace},
    state::Call,
};
use crate::{balance::Balancer, breaker::Breaker, bulkhead::Bulkhead, config::Live};

type Layers = Trace<Break<Confine<Deadline<Retry<Balance<Attempt<Connections>>>>>>>;

/// Everything between a client and the network, for one service.
#[derive(Debug)]
pub(crate) struct Stack {
    layers: Layers,
    pub(crate) policy: Live<Policy>,
    pub(crate) balancer: Balancer,
}

impl Stack {
    pub(super) fn assemble(
        Parts { policy, balancer, dialer }: Parts,
        breaker: Option<Breaker>,
        bulkhead: Option<Bulkhead>,
    ) -> Arc<Self> {
        let share = policy.with(|it| it.connections.of(&balancer.service().to_lowercase()));
        let may_wait = bulkhead.is_some();
        let layers = ServiceBuilder::new()
            // Outermost, so that a call that is turned away shows in its trace too.
            .layer_fn(|inner| Trace { inner })
            // Above the retries, so that it judges calls and not attempts: one bad instance cannot open it.
            .layer_fn(|inner| Break { inner, breaker: breaker.clone() })
            // Under the breaker, which takes a full bulkhead as a sign that the service is not keeping up.
            .layer_fn(|inner| Confine { inner, bulkhead: bulkhead.clone() })
            // One deadline for all attempts and the waits between them.
            .layer_fn(|inner| Deadline { inner })
            .layer_fn(|inner| Retry { inner, balancer: balancer.clone() })
            // Under the retries, so that each attempt goes to another instance and counts for or against that one.
            .layer_fn(|inner| Balance { inner, balancer: balancer.clone() })
            .layer_fn(|inner| Attempt { inner })
            .service(Connections { dialer, balancer: balancer.clone(), share, may_wait });
        Arc::new(Self { layers, policy, balancer })
    }

    /// Sends a request with any body.
    pub(crate) fn forward<B>(
        self: Arc<Self>,
        protocol: Protocol,
        request: Request<B>,
        options: CallOptions,
    ) -> impl Future<Output = Result<Response<ResponseBody>, CallError>> + Send + use<B>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (head, body) = request.into_parts();
        let head = Head::from(head);
        async move {
            let body = if expects_continue(&head.headers) && !body.is_end_stream() {
                // The first read would tell a proxy's client to send it.
                Replay::unread(body, self.policy.with(|policy| policy.replay_buffer))
            } else {
                self.replay(body).map_err(|error| self.invalid(error))?
            };
            self.send(protocol, head, options, body).await
        }
    }

    pub(crate) async fn send(
        &self,
        protocol: Protocol,
        head: Head,
        options: CallOptions,
        body: Replay,
    ) -> Result<Response<ResponseBody>, CallError> {
        let policy = self.policy.get();
        let trail = Trail::new(self.balancer.service());
        let mut call = Call::new(&policy, trail, protocol, head, options, body);
        match self.layers.call(&mut call).await {
            Ok(response) => Ok(response.map(|flight| flight.hand_over(call.trail.attempts))),
            Err(kind) => {
                call.trail.callers_fault = call.caller.blame_error(&kind) == Blame::Caller;
                Err(call.trail.end_with(kind))
            }
        }
    }

    pub(crate) fn replay<B>(&self, body: B) -> Result<Replay, BoxError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        Replay::new(body, self.policy.with(|policy| policy.replay_buffer))
    }

    pub(crate) fn invalid(&self, problem: BoxError) -> CallError {
        Trail::new(self.balancer.service()).end_with(ErrorKind::InvalidRequest(problem))
    }
}
