//! A breaker as a tower layer. It sends each request through [`Breaker::call`].

use tower::{BoxError, Layer, Service};

use super::{AnyError, Breaker, Failure, Judge, When};
use crate::layered::{Around, Layered, Reply};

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
        Layered { inner, layer: self.clone() }
    }
}

/// The service that [`BreakerLayer`] makes.
pub type BreakerService<S, J = AnyError> = Layered<S, BreakerLayer<J>>;

impl<S, J, Request> Around<S, Request> for BreakerLayer<J>
where
    S: Service<Request, Future: Send, Error: Into<BoxError>> + Send + 'static,
    J: Judge<S::Response, S::Error> + Clone + Send + 'static,
    Request: Send + 'static,
{
    type Error = BoxError;

    fn around(&self, mut inner: S, request: Request) -> Reply<S::Response> {
        let layer = self.clone();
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
