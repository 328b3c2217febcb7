//! A retry as a tower layer. It sends a clone of the request for each attempt of [`Retry::run`].

use std::{
    fmt,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tower::{Layer, Service, ServiceExt};

use super::{Pushback, Retry};
use crate::policies::take_ready;

/// Sends a request again when the service fails with a retryable error. The last error is returned.
///
/// The layer cannot know which requests are safe to repeat, so the predicate is required.
pub struct RetryLayer<P, E> {
    retry: Retry,
    retryable: P,
    pushback: fn(&E) -> Option<Pushback>,
}

impl<P: Fn(&E) -> bool, E> RetryLayer<P, E> {
    /// Retries the errors for which `retryable` is true.
    pub fn new(retry: Retry, retryable: P) -> Self {
        Self { retry, retryable, pushback: |_| None }
    }

    /// See [`Retry::pushback`].
    #[must_use]
    pub fn pushback(mut self, read: fn(&E) -> Option<Pushback>) -> Self {
        self.pushback = read;
        self
    }
}

impl<S, P: Clone, E> Layer<S> for RetryLayer<P, E> {
    type Service = RetryService<S, P, E>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryService { inner, layer: self.clone() }
    }
}

/// The service that [`RetryLayer`] makes.
pub struct RetryService<S, P, E> {
    inner: S,
    layer: RetryLayer<P, E>,
}

impl<S, P, E, Request> Service<Request> for RetryService<S, P, E>
where
    S: Service<Request, Error = E, Response: Send, Future: Send> + Clone + Send + 'static,
    P: Fn(&E) -> bool + Clone + Send + Sync + 'static,
    E: fmt::Debug + Send + 'static,
    Request: Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = E;
    type Future = BoxFuture<'static, Result<S::Response, E>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), E>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let RetryLayer { retry, retryable, pushback } = self.layer.clone();
        let mut next = take_ready(&mut self.inner);
        let attempt = move || take_ready(&mut next).oneshot(request.clone());
        Box::pin(async move { retry.when(retryable).pushback(pushback).run(attempt).await })
    }
}

impl<P: Clone, E> Clone for RetryLayer<P, E> {
    fn clone(&self) -> Self {
        Self {
            retry: self.retry.clone(),
            retryable: self.retryable.clone(),
            pushback: self.pushback,
        }
    }
}

impl<S: Clone, P: Clone, E> Clone for RetryService<S, P, E> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<P, E> fmt::Debug for RetryLayer<P, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryLayer").field("retry", &self.retry).finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, P, E> fmt::Debug for RetryService<S, P, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryService")
            .field("inner", &self.inner)
            .field("layer", &self.layer)
            .finish()
    }
}
