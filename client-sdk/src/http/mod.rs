//! Calling a service by name over HTTP.
//!
//! ```
//! # #[derive(serde::Serialize, serde::Deserialize)] struct Item;
//! # async fn example(muster: muster_sdk::Muster) -> Result<(), muster_sdk::CallError> {
//! let catalog = muster.http("catalog").client();
//!
//! let item: Item = catalog.get("/items/{id}").param("id", 7).send().await?.json().await?;
//! catalog.post("/items").json(&item).send().await?.success().await?;
//! # Ok(()) }
//! ```
//!
//! [`http_client`](crate::http_client) writes such calls from a trait.

#[cfg(feature = "reqwest")]
mod middleware;
mod request;
mod response;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
pub use http::{Method, StatusCode};
use muster_net::is_grpc;
use tower::BoxError;

pub use self::{request::RequestBuilder, response::Response};
use crate::{
    balance::Balancer,
    call::{CallError, CallOptions, Client, ClientBuilder, Protocol, ResponseBody, SendsRequests},
    discovery::Roster,
};

/// A balanced HTTP client of one service. It connects when first used, and clones are cheap.
///
/// It speaks HTTP/1.1, or HTTP/2 where TLS agrees on it. It follows no redirects and asks for no compression.
///
/// It is also a [`tower::Service`] that [forwards](Self::forward) requests, with the [`CallOptions`] in their
/// extensions. With the cargo feature `reqwest`, it is a middleware for `reqwest-middleware`.
#[derive(Clone, Debug)]
pub struct HttpClient(Arc<Client>);

impl HttpClient {
    /// Starts a client that needs no [`Muster`](crate::Muster), over a [`Roster::fixed`] for example.
    pub fn builder(service: &str, roster: Roster) -> ClientBuilder<Self> {
        ClientBuilder::alone(service, roster)
    }

    /// Its balancer, which can say which instances it is skipping.
    pub fn balancer(&self) -> &Balancer {
        &self.0.stack.balancer
    }

    /// Starts a request. `path` begins with `/`, and may have a query, and `{names}` for [`RequestBuilder::param`].
    pub fn request(&self, method: Method, path: impl Into<String>) -> RequestBuilder {
        RequestBuilder::new(self.0.clone(), method, path.into())
    }

    /// Sends any request to an instance, as a proxy needs: it streams bodies both ways, and passes upgrades and gRPC
    /// through.
    pub fn forward<B>(
        &self,
        request: http::Request<B>,
        mut options: CallOptions,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, CallError>>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        options.chose_grpc = is_grpc(request.headers());
        let protocol = if options.chose_grpc { Protocol::Grpc } else { Protocol::Http };
        Box::pin(self.0.clone().forward(protocol, request, options))
    }

    /// Starts a `GET`.
    pub fn get(&self, path: impl Into<String>) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    /// Starts a `POST`.
    pub fn post(&self, path: impl Into<String>) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    /// Starts a `PUT`.
    pub fn put(&self, path: impl Into<String>) -> RequestBuilder {
        self.request(Method::PUT, path)
    }

    /// Starts a `PATCH`.
    pub fn patch(&self, path: impl Into<String>) -> RequestBuilder {
        self.request(Method::PATCH, path)
    }

    /// Starts a `DELETE`.
    pub fn delete(&self, path: impl Into<String>) -> RequestBuilder {
        self.request(Method::DELETE, path)
    }
}

impl SendsRequests for HttpClient {}

impl ClientBuilder<HttpClient> {
    /// Speaks HTTP/2 to every instance, even without TLS. They must all understand it.
    pub fn http2(self) -> Self {
        self.set(|policy| policy.http2 = true)
    }

    /// The most bytes that [`Response::json`] and the other readers will read into memory. The default is 64 MiB.
    pub fn max_response_size(self, bytes: usize) -> Self {
        self.set(|policy| policy.max_response_size = bytes)
    }

    /// The client.
    ///
    /// # Panics
    /// If a setting given in code is out of its range, such as 0 attempts.
    #[track_caller]
    pub fn client(self) -> HttpClient {
        HttpClient(self.into_client(Protocol::Http))
    }
}

impl<B> tower::Service<http::Request<B>> for HttpClient
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    type Response = http::Response<ResponseBody>;
    type Error = CallError;
    type Future = BoxFuture<'static, Result<Self::Response, CallError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<B>) -> Self::Future {
        let options = request.extensions_mut().remove().unwrap_or_default();
        self.forward(request, options)
    }
}
