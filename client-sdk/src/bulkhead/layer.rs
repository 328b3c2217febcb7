//! A bulkhead as a tower layer. Each request takes a slot with [`Bulkhead::acquire`].

use tower::{BoxError, Layer, Service};

use super::Bulkhead;
use crate::layered::{Around, Layered, Reply};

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
        Layered { inner, layer: self.clone() }
    }
}

/// The service that [`BulkheadLayer`] makes.
pub type BulkheadService<S> = Layered<S, BulkheadLayer>;

impl<S, Request> Around<S, Request> for BulkheadLayer
where
    S: Service<Request, Future: Send, Error: Into<BoxError>> + Send + 'static,
    Request: Send + 'static,
{
    type Error = BoxError;

    fn around(&self, mut inner: S, request: Request) -> Reply<S::Response> {
        let bulkhead = self.0.clone();
        Box::pin(async move {
            let _permit = bulkhead.acquire().await?;
            inner.call(request).await.map_err(Into::into)
        })
    }
}
