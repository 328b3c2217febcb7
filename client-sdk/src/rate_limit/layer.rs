//! A rate limiter as a tower layer, with one limit for all requests or one for each key.

use std::hash::Hash;

use tower::{BoxError, Layer, Service};

use super::RateLimiter;
use crate::layered::{Around, Layered, Reply};

/// Takes a permit for each request, or refuses it at once.
///
/// Its errors are boxed: the service's own, or a [`RateLimited`](super::RateLimited).
#[derive(Clone, Debug)]
pub struct RateLimitLayer<K = (), F = NoKey> {
    limiter: RateLimiter<K>,
    key: F,
    wait: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct NoKey;

pub trait KeyOf<Request, K> {
    fn key_of(&self, request: &Request) -> K;
}

impl<Request> KeyOf<Request, ()> for NoKey {
    fn key_of(&self, _: &Request) {}
}

impl<Request, K, F: Fn(&Request) -> K> KeyOf<Request, K> for F {
    fn key_of(&self, request: &Request) -> K {
        self(request)
    }
}

impl RateLimitLayer {
    /// One limit for all requests.
    pub fn new(limiter: RateLimiter) -> Self {
        Self { limiter, key: NoKey, wait: false }
    }
}

impl<K, F> RateLimitLayer<K, F> {
    /// A limit for each value that `key` finds in a request.
    pub fn keyed<Request>(limiter: RateLimiter<K>, key: F) -> Self
    where
        F: Fn(&Request) -> K,
    {
        Self { limiter, key, wait: false }
    }

    /// Waits for the permit, as [`RateLimiter::acquire`] does.
    #[must_use]
    pub fn waiting(mut self) -> Self {
        self.wait = true;
        self
    }
}

impl<S, K: Clone, F: Clone> Layer<S> for RateLimitLayer<K, F> {
    type Service = RateLimitService<S, K, F>;

    fn layer(&self, inner: S) -> Self::Service {
        Layered { inner, layer: self.clone() }
    }
}

/// The service that [`RateLimitLayer`] makes.
pub type RateLimitService<S, K = (), F = NoKey> = Layered<S, RateLimitLayer<K, F>>;

impl<S, K, F, Request> Around<S, Request> for RateLimitLayer<K, F>
where
    S: Service<Request, Future: Send, Error: Into<BoxError>> + Send + 'static,
    K: Hash + Eq + Clone + Send + Sync + 'static,
    F: KeyOf<Request, K>,
    Request: Send + 'static,
{
    type Error = BoxError;

    fn around(&self, mut inner: S, request: Request) -> Reply<S::Response> {
        let (limiter, wait, key) = (self.limiter.clone(), self.wait, self.key.key_of(&request));
        Box::pin(async move {
            if wait { limiter.acquire_for(&key).await } else { limiter.try_acquire_for(&key) }?;
            inner.call(request).await.map_err(Into::into)
        })
    }
}
