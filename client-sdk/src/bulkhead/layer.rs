//! A bulkhead as a tower layer. Each request takes a slot with [`Bulkhead::acquire`].

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::{BoxError, Layer, Service};

use super::Bulkhead;
use crate::policies::take_ready;

/// Puts a service inside a [`Bulkhead`]. A slot is held until the service's future ends.
///
/// Its errors are boxed: the service's own, or a [`BulkheadFull`](super::BulkheadFull).
#[derive(Clone, Debug)]
pub struct BulkheadLayer(Bulkhead);

impl BulkheadLayer {
    /// Every service made by this layer shares `bulkhead`.
    pub fn new(bulkhead: Bulkhead) -> Self {
        Self(bulkhead)
    }
}

impl<S> Layer<S> for BulkheadLayer {
    type Service = BulkheadService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        BulkheadService { inner, bulkhead: self.0.clone() }
    }
}

/// The service that [`BulkheadLayer`] makes.
#[derive(Clone, Debug)]
pub struct BulkheadService<S> {
    inner: S,
    bulkhead: Bulkhead,
}

impl<S, Request> Service<Request> for BulkheadService<S>
where
    S: Service<Request, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
    Request: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (mut inner, bulkhead) = (take_ready(&mut self.inner), self.bulkhead.clone());
        Box::pin(async move {
            let _permit = bulkhead.acquire().await?;
            inner.call(request).await.map_err(Into::into)
        })
    }
}
