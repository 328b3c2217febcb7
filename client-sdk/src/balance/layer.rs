//! A balancer as a tower layer, for an HTTP client that is not the SDK's.

use http::{Request, Response};
use tower::{BoxError, Layer, Service};

use super::{Balancer, Outcome};
use crate::layered::{Around, Layered, Reply};

/// Balances an HTTP client of your own, by pointing each request's URI at the chosen instance.
///
/// Errors and 5xx statuses count against the instance. Nothing is retried: only
/// [`HttpClient`](crate::http::HttpClient) and [`Channel`](crate::grpc::Channel), which own their connections, can tell
/// that a request was never sent.
///
/// ```
/// # use muster_sdk::{balance::{BalanceLayer, Balancer}, discovery::Roster, net::Address};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let roster = Roster::fixed([Address::new("127.0.0.1", 8081, false)]);
/// let client = ServiceBuilder::new()
///     .layer(BalanceLayer::new(Balancer::builder("catalog", roster).build()?))
///     .service_fn(async |request: http::Request<()>| http::Response::builder().body(request.uri().to_string()));
///
/// let response = client.oneshot(http::Request::get("/items?page=2").body(())?).await?;
/// assert_eq!(response.body(), "http://127.0.0.1:8081/items?page=2");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct BalanceLayer(Balancer);

impl BalanceLayer {
    /// A layer whose services all share `balancer`.
    pub fn new(balancer: Balancer) -> Self {
        Self(balancer)
    }
}

impl<S> Layer<S> for BalanceLayer {
    type Service = BalanceService<S>;

    fn layer(&self, inner: S) -> BalanceService<S> {
        Layered { inner, layer: self.clone() }
    }
}

/// The service that [`BalanceLayer`] makes. It fails with [`NoInstance`](super::NoInstance) or the inner error.
pub type BalanceService<S> = Layered<S, BalanceLayer>;

impl<S, B, R> Around<S, Request<B>> for BalanceLayer
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Send + 'static,
{
    type Error = BoxError;

    fn around(&self, mut inner: S, mut request: Request<B>) -> Reply<S::Response> {
        let balancer = self.0.clone();
        Box::pin(async move {
            balancer.settled().await;
            let choice = balancer.choose()?;
            choice.address(&mut request)?;
            let result = inner.call(request).await.map_err(Into::into);
            let served = result.as_ref().is_ok_and(|response| !response.status().is_server_error());
            choice.finish(if served { Outcome::Success } else { Outcome::Failure });
            result
        })
    }
}
