//! What the registry's gRPC services share, whether they serve applications, peers or event subscribers.

use muster_net::cause::WithCauses;
use muster_proto::registry::Nodes;
use muster_server_kit::Caller;
use tonic::{Request, Response};

use crate::{model::Rejection, registry::NodeUrls, state::Rules};

pub(crate) type Reply<T> = Result<Response<T>, tonic::Status>;

pub(crate) fn split<T>(request: Request<T>) -> (Caller, T) {
    (Caller::of(&request).clone(), request.into_inner())
}

pub(crate) fn write_nodes(rules: &Rules, urls: &NodeUrls) -> Nodes {
    Nodes { urls: urls.iter().map(ToString::to_string).collect(), vouched: rules.peers_are_users() }
}

impl From<Rejection> for tonic::Status {
    fn from(rejection: Rejection) -> Self {
        let code = match rejection {
            Rejection::Denied(denied) => return denied.into(),
            Rejection::Invalid(_) => tonic::Code::InvalidArgument,
            Rejection::NotFound(_) => tonic::Code::NotFound,
            Rejection::Full(_) => tonic::Code::ResourceExhausted,
            Rejection::OutOfTurn(_) => tonic::Code::Aborted,
            Rejection::Starting | Rejection::NotSaved(_) => tonic::Code::Unavailable,
        };
        Self::new(code, WithCauses(&rejection).to_string())
    }
}
