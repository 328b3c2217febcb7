//! A breaker as a tower layer. It sends each request through [`Breaker::call`].

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::{BoxError, Layer, Service};

use super::{AnyError, Breaker, Failure, Judge, When};
use crate::policies::take_ready;

/// Puts a service behind a [`Breaker`].
///
/// Its errors are boxed: the service's own, or a [`BreakerOpen`](super::BreakerOpen),
/// [`BulkheadFull`](crate::bulkhead::BulkheadFull) or
/// [`DeadlineExceeded`](crate::context::DeadlineExceeded).
#[derive(Clone, Debug)]
pub struct BreakerLayer<J = AnyError> {
    breaker: Breaker,
    judge: J,
}

impl BreakerLayer {
    /// Counts every error as a failure.
    pub fn new(breaker: Breaker) -> Self {
        Self { breaker, judge: AnyError }
    }

    /// Counts only the errors for which `counts` is true.
    pub fn when<E, P: Fn(&E) -> bool>(self, counts: P) -> BreakerLayer<When<P>> {
        self.judge(When(counts))
    }

    /// Lets `judge` say how each result counts, for instance by its HTTP status.
    pub fn judge<J>(self, judge: J) -> BreakerLayer<J> {
        BreakerLayer { breaker: self.breaker, judge }
    }
}

impl<S, J: Clone> Layer<S> for BreakerLayer<J> {
    type Service = BreakerService<S, J>;

    fn layer(&self, inner: S) -> Self::Service {
        BreakerService { inner, layer: self.clone() }
    }
}

/// The service that [`BreakerLayer`] makes.
#[derive(Clone, Debug)]
pub struct BreakerService<S, J = AnyError> {
    inner: S,
    layer: BreakerLayer<J>,
}

impl<S, J, Request> Service<Request> for BreakerService<S, J>
where
    S: Service<Request, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
    J: Judge<S::Response, S::Error> + Clone + Send + 'static,
    Request: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (mut inner, layer) = (take_ready(&mut self.inner), self.layer.clone());
        Box::pin(async move {
            let call = async move { inner.call(request).await };
            layer.breaker.judge(layer.judge).call(call).await.map_err(|failure| match failure {
                Failure::Open(open) => open.into(),
                Failure::Full(full) => full.into(),
                Failure::TimedOut(late) => late.into(),
                Failure::Error(error) => error.into(),
            })
        })
    }
}
