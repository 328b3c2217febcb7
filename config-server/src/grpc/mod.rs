//! The gRPC edge, `muster.config.v1`: `Config` for applications that use the SDK, and `ConfigInsight` for operators.

mod convert;
mod insight;
mod rollouts;
mod watch;

use std::sync::Arc;

use muster_proto::config::{
    GetRequest, SOURCE_OUTAGE, config_insight_server::ConfigInsightServer, config_server,
};
use muster_proto::rollout::rollouts_server::RolloutsServer;
use muster_server_kit::{
    Caller, Encoded, GrpcMethods, GrpcReply, Handwritten, Server, grpc_unary, no_such_method,
    stream_replies, stream_requests,
};
use tonic::{Request, Response, Status, body::Body, metadata::MetadataValue};

use self::{insight::Insight, rollouts::RolloutService};
use crate::{controller::Controller, error::ReadError, refresh::Refresher, service::Service};

/// Requests hold only names, and a watcher's reason for a rejection.
const MAX_REQUEST: usize = 1 << 20;

pub(crate) fn serve(
    server: &mut Server,
    service: &Arc<Service>,
    refresher: Option<Arc<Refresher>>,
    controller: Option<Arc<Controller>>,
) {
    let rollouts =
        RolloutService { service: Arc::clone(service), controller, refresher: refresher.clone() };
    server.grpc(RolloutsServer::new(rollouts).max_decoding_message_size(MAX_REQUEST));
    server.grpc(Handwritten(Arc::clone(service)));
    server.grpc(
        ConfigInsightServer::new(Insight(Arc::clone(service), refresher))
            .max_decoding_message_size(MAX_REQUEST),
    );
}

/// The `Config` service. The generated one would build and encode the same environment anew for every caller.
impl GrpcMethods for Service {
    const NAME: &'static str = config_server::SERVICE_NAME;

    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply {
        match request.uri().path().rsplit('/').next() {
            Some("Get") => grpc_unary(request, MAX_REQUEST, move |it| get(self.clone(), it)),
            Some("Watch") => Box::pin(async move {
                let open =
                    async { watch::open(self, stream_requests(request, MAX_REQUEST)?).await };
                Ok(stream_replies(open.await))
            }),
            _ => no_such_method(),
        }
    }
}

async fn get(
    service: Arc<Service>,
    request: Request<GetRequest>,
) -> Result<Response<Encoded>, Status> {
    let (metadata, extensions, request) = request.into_parts();
    let selector = service.with_token(convert::selector(request.selector)?, metadata.as_ref())?;
    let environment = service.read::<Status>(Caller::in_extensions(&extensions), &selector).await?;
    Ok(Response::new(convert::reply(&environment)))
}

impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        let message = error.with_causes();
        match error {
            ReadError::Invalid(_) => Self::invalid_argument(message),
            ReadError::NotFound(_) => Self::not_found(message),
            ReadError::Refused(_) => Self::permission_denied(message),
            ReadError::Broken(_) => Self::failed_precondition(message),
            ReadError::Unavailable(_) => {
                let mut status = Self::unavailable(message);
                status.metadata_mut().insert(SOURCE_OUTAGE, MetadataValue::from_static("true"));
                status
            }
        }
    }
}
