//! What the registry's gRPC services share, whether they serve applications, peers or event subscribers.

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use muster_net::cause::WithCauses;
use muster_proto::registry::Nodes;
use muster_server_kit::Caller;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response};

use crate::{model::Rejection, registry::NodeUrls, state::Rules};

pub(crate) type Reply<T> = Result<Response<T>, tonic::Status>;
pub(crate) type Replies<T> = BoxStream<'static, Result<T, tonic::Status>>;

/// Ends a stream with `UNAVAILABLE` when the server stops, which tells its client to move.
pub(crate) fn until_stopping<T: Send + 'static>(
    replies: impl Stream<Item = Result<T, tonic::Status>> + Send + 'static,
    stopping: &CancellationToken,
) -> Response<Replies<T>> {
    // A token of its own, or every reply would take one lock that all streams share.
    let stopping = stopping.child_token();
    let replies = replies.take_until(stopping.clone().cancelled_owned());
    let unavailable = stream::once(async {
        Err(tonic::Status::unavailable("this registry node is stopping; try another"))
    });
    Response::new(
        replies
            .chain(unavailable.filter(move |_| std::future::ready(stopping.is_cancelled())))
            .boxed(),
    )
}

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
