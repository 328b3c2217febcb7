//! An [`HttpClient`] as the last middleware of a `reqwest` client.

use http::Extensions;
use reqwest_middleware::{
    Error, Middleware, Next, Result,
    reqwest::{Body, Request, Response, ResponseBuilderExt},
};

use super::HttpClient;
use crate::call::CallOptions;

/// Takes each request for `http://NAME/`, where `NAME` is this client's service, and sends it through the whole call stack
/// on this client's connections. Other requests pass on.
///
/// The request's extensions may hold [`CallOptions`]. A failed call is an [`Error::Middleware`] that holds a
/// [`CallError`](crate::CallError).
#[tonic::async_trait]
impl Middleware for HttpClient {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        let url = request.url();
        let is_service =
            url.host_str().is_some_and(|it| it.eq_ignore_ascii_case(self.balancer().service()));
        if !is_service || url.scheme() != "http" || url.port().is_some() {
            return next.run(request, extensions).await;
        }
        let mut options = extensions.get::<CallOptions>().cloned().unwrap_or_default();
        options.timeout = options.timeout.or(request.timeout().copied());
        let head = http::Response::builder().url(url.clone());
        let response = self.forward(http::Request::try_from(request)?, options).await;
        let mut response = response.map_err(Error::middleware)?.map(Body::wrap);
        response.extensions_mut().extend(head.extensions_ref().cloned().unwrap_or_default());
        Ok(response.into())
    }
}
