//! The xDS edge, from which the gRPC clients of any language learn what to call for `xds:///NAME`.
//!
//! A client asks, on one aggregated stream, for a listener, then a cluster, and then its endpoints. All three have the
//! service's name. `session` follows one such stream, and `load` takes the clients' load reports.

mod endpoints;
mod load;
mod messages;
mod policy;
mod problems;
mod session;
mod snapshot;
#[cfg(test)]
mod tests;

use std::{future::ready, sync::Arc};

use futures_util::stream;
use muster_proto::{Codec, ServiceName};
use muster_server_kit::{
    Caller, Grant, GrpcMethods, GrpcReply, Handwritten, Replies, Server, until_stopping,
};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, Streaming, body::Body, server::Grpc};

use self::{
    load::Loads, messages::Node, problems::Problems, session::Session, snapshot::Snapshots,
};
use crate::{
    edge::{Api, Edge},
    model::parse_service,
    rpc::split,
};

/// A request repeats every name that its client follows.
const MAX_REQUEST_BYTES: usize = 256 * 1024;

pub(crate) struct XdsEdge;

impl Edge for XdsEdge {
    fn mount(&self, server: &mut Server, api: &Api) -> anyhow::Result<()> {
        let snapshots = Arc::new(Snapshots::new(api.clone(), Problems::new(server.journal())));
        let loads = Arc::new(Loads::new(server, api.clone()));
        server.spawn(loads.clone().keep_forwarding());
        server.grpc(Handwritten(Arc::new(Discovery(snapshots, server.stopping()))));
        server.grpc(Handwritten(Arc::new(LoadReporting(loads, server.stopping()))));
        Ok(())
    }
}

struct Discovery(Arc<Snapshots>, CancellationToken);

impl GrpcMethods for Discovery {
    const NAME: &'static str = "envoy.service.discovery.v3.AggregatedDiscoveryService";

    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply {
        let stopping = self.1.clone();
        serve("/StreamAggregatedResources", request, stopping, move |caller, requests| {
            let session = Session::new(self.0.clone(), caller, requests);
            Box::pin(stream::try_unfold(session, async |mut session| {
                Ok(session.next().await?.map(|response| (response, session)))
            }))
        })
    }
}

struct LoadReporting(Arc<Loads>, CancellationToken);

impl GrpcMethods for LoadReporting {
    const NAME: &'static str = "envoy.service.load_stats.v3.LoadReportingService";

    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply {
        let stopping = self.1.clone();
        serve("/StreamLoadStats", request, stopping, move |caller, requests| {
            self.0.clone().follow(caller, requests)
        })
    }
}

/// Serves a service's one method, which streams both ways.
fn serve<In: Message + Default + 'static, Out: Message + 'static>(
    method: &'static str,
    request: http::Request<Body>,
    stopping: CancellationToken,
    answer: impl Fn(Caller, Streaming<In>) -> Replies<Out> + Send + 'static,
) -> GrpcReply {
    Box::pin(async move {
        if !request.uri().path().ends_with(method) {
            let refusal = "only the state-of-the-world stream that gRPC clients use is served";
            return Ok(Status::unimplemented(refusal).into_http());
        }
        let open = tower::service_fn(move |request: Request<Streaming<In>>| {
            let (caller, requests) = split(request);
            let admitted = caller.require_any(Grant::Discover).map_err(Status::from);
            ready(admitted.map(|()| until_stopping(answer(caller, requests), &stopping)))
        });
        let mut grpc = Grpc::new(Codec::default()).max_decoding_message_size(MAX_REQUEST_BYTES);
        Ok(grpc.streaming(open, request).await)
    })
}

/// The service that a client belongs to. It goes by its user's name unless it could register under the one that it
/// gives, so that it cannot put calls or problems on another's service.
fn service_of(caller: &Caller, node: &Node) -> ServiceName {
    let claimed = parse_service(&node.cluster).ok().filter(|it| caller.may(Grant::Register, it));
    claimed.unwrap_or_else(|| ServiceName::new(caller.name()))
}
