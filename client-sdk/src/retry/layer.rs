//! A retry as a tower layer. It sends a clone of the request for each attempt of [`Retry::run`].

use std::fmt;

use tower::{Layer, Service, ServiceExt};

use super::{Pushback, Retry};
use crate::{
    boilerplate::partial_debug,
    layered::{Around, Layered, Reply, take_ready},
};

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
        Layered { inner, layer: self.clone() }
    }
}

/// The service that [`RetryLayer`] makes.
pub type RetryService<S, P, E> = Layered<S, RetryLayer<P, E>>;

impl<S, P, E, Request> Around<S, Request> for RetryLayer<P, E>
where
    S: Service<Request, Error = E, Response: Send, Future: Send> + Clone + Send + 'static,
    P: Fn(&E) -> bool + Clone + Send + Sync + 'static,
    E: fmt::Debug + Send + 'static,
    Request: Clone + Send + 'static,
{
    type Error = E;

    fn around(&self, mut inner: S, request: Request) -> Reply<S::Response, E> {
        let RetryLayer { retry, retryable, pushback } = self.clone();
        let attempt = move || take_ready(&mut inner).oneshot(request.clone());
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

partial_debug!(RetryLayer<P, E>, retry = self.retry);
