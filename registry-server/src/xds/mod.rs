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

use std::sync::Arc;

use futures_util::Stream;
use muster_proto::ServiceName;
use muster_server_kit::{Caller, Grant, GrpcMethods, GrpcReply, Handwritten, Server};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming, body::Body};

use self::{
    load::Loads, messages::Node, problems::Problems, session::Session, snapshot::Snapshots,
};
use crate::{
    edge::{Api, Edge},
    model::parse_service,
    streams::{self, Session as _},
};

/// A request repeats every name that its client follows.
const MAX_REQUEST_BYTES: usize = 256 * 1024;
const MAX_ZONE_BYTES: usize = 512;

pub(crate) struct XdsEdge;

impl Edge for XdsEdge {
    fn mount(&self, server: &mut Server, api: &Api) -> anyhow::Result<()> {
        let snapshots = Arc::new(Snapshots::new(api.clone(), Problems::new(server.journal())));
        let loads = Arc::new(Loads::new(server, snapshots.clone()));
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
        serve("/StreamAggregatedResources", request, &self.1, |caller, requests| {
            Session::new(self.0.clone(), caller, requests).into_replies()
        })
    }
}

struct LoadReporting(Arc<Loads>, CancellationToken);

impl GrpcMethods for LoadReporting {
    const NAME: &'static str = "envoy.service.load_stats.v3.LoadReportingService";

    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply {
        serve("/StreamLoadStats", request, &self.1, |caller, requests| {
            self.0.clone().follow(caller, requests)
        })
    }
}

/// Serves a service's one method, which streams both ways.
fn serve<In, Out, S>(
    method: &'static str,
    request: http::Request<Body>,
    stopping: &CancellationToken,
    answer: impl FnOnce(Caller, Streaming<In>) -> S,
) -> GrpcReply
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    S: Stream<Item = Result<Out, Status>> + Send + 'static,
{
    let is_served = request.uri().path().ends_with(method);
    streams::serve(request, MAX_REQUEST_BYTES, stopping, |caller, requests| {
        if !is_served {
            let refusal = "only the state-of-the-world stream that gRPC clients use is served";
            return Err(Status::unimplemented(refusal));
        }
        caller.require_any(Grant::Discover)?;
        Ok(answer(caller, requests))
    })
}

/// The service that a client belongs to. It goes by its user's name unless it could register under the one that it
/// gives, so that it cannot put calls or problems on another's service.
fn service_of(caller: &Caller, node: &Node) -> ServiceName {
    let claimed = parse_service(&node.cluster).ok().filter(|it| caller.may(Grant::Register, it));
    claimed.unwrap_or_else(|| ServiceName::new(caller.name()))
}

fn zone_of(node: &Node) -> Result<Arc<str>, Status> {
    if node.locality.zone.len() > MAX_ZONE_BYTES {
        let refusal = format!("the node's zone is longer than {MAX_ZONE_BYTES} bytes");
        return Err(Status::invalid_argument(refusal));
    }
    Ok(node.locality.zone.as_str().into())
}
