//! The ways in which a call to another node fails. Operators read these in the list of nodes and in the log, next to the
//! peer's URL, so each message calls the peer "it".

use std::{str::FromStr, time::Duration};

use muster_net::{ServerUrl, cause::WithCauses};
use tokio::time::timeout;
use tonic::{Code, Response, Status, Streaming};

use crate::model::Rejection;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    #[error("it advertises a bad URL")]
    BadUrl(#[source] <ServerUrl as FromStr>::Err),
    #[error("it advertises a URL without TLS; name it in `peers` to allow that")]
    NoTls,
    #[error("it did not answer within {0:?}")]
    NoAnswer(Duration),
    #[error("it refused this node: {}", .0.message())]
    Refused(Status),
    #[error("it is not a Muster registry")]
    NotARegistry,
    #[error("{}", .0.message())]
    Failed(Status),
    #[error("it has sent nothing for {0:?}")]
    Silent(Duration),
    #[error("the link broke: {}", .0.message())]
    Broken(Status),
    #[error("it closed the link")]
    Closed,
    #[error("it sent {0}")]
    OutOfOrder(&'static str),
    #[error("its gossip cannot be read")]
    Unreadable(#[source] anyhow::Error),
    #[error(transparent)]
    Invalid(#[from] Rejection),
    #[error("gossip has stopped")]
    Stopped,
}

/// The message and its causes, on one line.
impl From<PeerError> for String {
    fn from(error: PeerError) -> Self {
        WithCauses(&error).to_string()
    }
}

/// Waits at most `limit` for the answer to a call.
pub(crate) async fn answer<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, PeerError> {
    let reply = timeout(limit, call).await.map_err(|_| PeerError::NoAnswer(limit))?;
    reply.map(Response::into_inner).map_err(|status| match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => PeerError::Refused(status),
        Code::Unimplemented => PeerError::NotARegistry,
        _ => PeerError::Failed(status),
    })
}

/// Waits at most `limit` for a stream's next message, or its end.
pub(crate) async fn next_message<T>(
    limit: Duration,
    stream: &mut Streaming<T>,
) -> Result<Option<T>, PeerError> {
    let message = timeout(limit, stream.message()).await.map_err(|_| PeerError::Silent(limit))?;
    message.map_err(PeerError::Broken)
}
