//! What a route does to a request on its way in, in order, and to the response on its way out, in reverse.
//!
//! A filter is a plain call. Only one that must wait, or that wraps the rest of the route, returns a boxed future.

pub(crate) mod auth;
pub(crate) mod breaker;
pub(crate) mod cache;
pub(crate) mod compression;
pub(crate) mod destination;
pub(crate) mod edits;
pub(crate) mod fallback_cause;
pub(crate) mod header_edits;
pub(crate) mod json;
pub(crate) mod json_to_grpc;
mod kept_body;
pub(crate) mod rate_limit;

use std::any::Any;

use axum::response::Response;
use futures_util::future::BoxFuture;

use crate::{
    exchange::Exchange,
    refusal::{Refusal, Reply},
    resources::Resources,
    target::{Scope, Target},
};

/// A step of a route. For one that only changes the request or the response, see [`on_request`] and [`on_response`].
///
/// A filter is built again for each reload, and a gateway may build one for each of its threads. So state that must
/// outlast a reload belongs in a [`Cached`](crate::Cached), and state for the whole process in the filter's factory.
pub trait Filter: Any + Send + Sync {
    /// Changes, answers or refuses a request. `next` is the rest of the route.
    fn request<'a>(
        &'a self,
        _exchange: &'a mut Exchange,
        _next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        Ok(Flow::Continue)
    }

    /// Changes the response to a request that this filter has seen. It is not called for a [`Refusal`].
    fn response(&self, _exchange: &Exchange, _response: &mut Response) -> Result<(), Refusal> {
        Ok(())
    }

    /// Called when the filter's routes are accepted, though a request may come first. Get each
    /// [`Cached`](crate::Cached) here, while the previous routes still have it.
    fn prepare(&self, _resources: &Resources) {}

    /// Whether it decides who may pass. The routes for every service then never take its route's requests.
    fn is_guard(&self) -> bool {
        false
    }
}

/// What becomes of a request after a [`Filter`].
#[expect(missing_debug_implementations, reason = "a future has none")]
pub enum Flow<'a> {
    /// It goes on to the rest of the route.
    Continue,
    /// It gets this response.
    Respond(Response),
    /// It gets this future's reply, which may come from [`Next::run`].
    Await(BoxFuture<'a, Reply>),
}

/// The filters after the current one, and the route's target.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "filters have none")]
pub struct Next<'a> {
    pub(crate) filters: &'a [Box<dyn Filter>],
    pub(crate) target: &'a Target,
    pub(crate) scope: Scope<'a>,
}

impl<'a> Next<'a> {
    /// What the gateway keeps across reloads.
    pub fn resources(self) -> &'a Resources {
        self.scope.resources
    }

    /// Takes the request through the rest of the route.
    pub async fn run(self, exchange: &mut Exchange) -> Reply {
        let mut passed = 0;
        let mut response = loop {
            let Some(filter) = self.filters.get(passed) else {
                break self.target.answer(self.scope, exchange).await?;
            };
            passed += 1;
            match filter.request(exchange, Self { filters: &self.filters[passed..], ..self })? {
                Flow::Continue => {}
                Flow::Respond(response) => break response,
                Flow::Await(reply) => break reply.await?,
            }
        };
        for filter in self.filters[..passed].iter().rev() {
            filter.response(exchange, &mut response)?;
        }
        Ok(response)
    }
}

/// A filter that changes or refuses each request.
pub fn on_request(
    edit: impl Fn(&mut Exchange) -> Result<(), Refusal> + Send + Sync + 'static,
) -> impl Filter {
    struct OnRequest<F>(F);

    impl<F: Fn(&mut Exchange) -> Result<(), Refusal> + Send + Sync + 'static> Filter for OnRequest<F> {
        fn request(&self, exchange: &mut Exchange, _: Next<'_>) -> Result<Flow<'_>, Refusal> {
            self.0(exchange).map(|()| Flow::Continue)
        }
    }
    OnRequest(edit)
}

/// A filter that changes each response.
pub fn on_response(
    edit: impl Fn(&Exchange, &mut Response) -> Result<(), Refusal> + Send + Sync + 'static,
) -> impl Filter {
    struct OnResponse<F>(F);

    impl<F> Filter for OnResponse<F>
    where
        F: Fn(&Exchange, &mut Response) -> Result<(), Refusal> + Send + Sync + 'static,
    {
        fn response(&self, exchange: &Exchange, response: &mut Response) -> Result<(), Refusal> {
            self.0(exchange, response)
        }
    }
    OnResponse(edit)
}
