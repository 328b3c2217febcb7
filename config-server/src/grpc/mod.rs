//! The gRPC services of `muster.config.v1`.

mod convert;
mod encoded;
mod insight;
mod watch;

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use muster_proto::config::{GetRequest, config_insight_server::ConfigInsightServer, config_server};
use muster_server_kit::{Caller, Server};
use tonic::{
    Request, Response, Status,
    body::Body,
    server::{Grpc, NamedService},
};
use tonic_prost::ProstCodec;
use tower::service_fn;

use self::{encoded::Encoded, insight::Insight};
use crate::{error::ReadError, service::Service};

/// Requests hold only names, and a watcher's reason for a rejection.
const MAX_REQUEST: usize = 1 << 20;

pub(crate) fn serve(server: &mut Server, service: &Arc<Service>) {
    server.grpc(ConfigService(Arc::clone(service)));
    server.grpc(
        ConfigInsightServer::new(Insight(Arc::clone(service)))
            .max_decoding_message_size(MAX_REQUEST),
    );
}

/// The `Config` service. The generated one would build and encode the same environment anew for every caller.
#[derive(Clone)]
struct ConfigService(Arc<Service>);

impl NamedService for ConfigService {
    const NAME: &str = config_server::SERVICE_NAME;
}

impl tower::Service<http::Request<Body>> for ConfigService {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        fn grpc<T: prost::Message + Default + 'static>() -> Grpc<ProstCodec<Encoded, T>> {
            Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_REQUEST)
        }
        let service = Arc::clone(&self.0);
        match request.uri().path().rsplit('/').next() {
            Some("Get") => Box::pin(async move {
                Ok(grpc().unary(service_fn(|request| get(&service, request)), request).await)
            }),
            Some("Watch") => Box::pin(async move {
                let open = service_fn(move |request| watch::open(Arc::clone(&service), request));
                Ok(grpc().streaming(open, request).await)
            }),
            _ => Box::pin(async { Ok(Status::unimplemented("no such method").into_http()) }),
        }
    }
}

async fn get(service: &Service, request: Request<GetRequest>) -> Result<Response<Encoded>, Status> {
    let (_, extensions, request) = request.into_parts();
    let selector = convert::selector(request.selector)?;
    let environment = service.read::<Status>(Caller::in_extensions(&extensions), &selector).await?;
    Ok(Response::new(Encoded::environment(&environment)))
}

impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        let message = error.to_string();
        match error {
            ReadError::Invalid(_) => Self::invalid_argument(message),
            ReadError::NotFound(_) => Self::not_found(message),
            ReadError::Broken(_) => Self::failed_precondition(message),
            ReadError::Unavailable(_) => Self::unavailable(message),
        }
    }
}
