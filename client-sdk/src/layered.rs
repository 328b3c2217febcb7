//! The one service behind the SDK's tower layers. Each layer says only what it does around a call.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::Service;

/// What a layer does around each call of the service `S`.
pub trait Around<S: Service<Request>, Request> {
    type Error;

    /// `inner` is ready for one call.
    fn around(&self, inner: S, request: Request) -> Reply<S::Response, Self::Error>;
}

pub(crate) type Reply<T, E = tower::BoxError> = BoxFuture<'static, Result<T, E>>;

/// The service `S` behind the layer `L`.
#[derive(Clone, Debug)]
pub struct Layered<S, L> {
    pub(crate) inner: S,
    pub(crate) layer: L,
}

impl<S, L, Request> Service<Request> for Layered<S, L>
where
    S: Service<Request> + Clone,
    L: Around<S, Request>,
    S::Error: Into<L::Error>,
{
    type Response = S::Response;
    type Error = L::Error;
    type Future = Reply<S::Response, L::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), L::Error>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.layer.around(take_ready(&mut self.inner), request)
    }
}

/// Takes the service that `poll_ready` readied, so that a future can call it later.
pub(crate) fn take_ready<S: Clone>(service: &mut S) -> S {
    let unready = service.clone();
    std::mem::replace(service, unready)
}
