//! The replies of a streaming gRPC call.

use futures_util::{Stream, StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status};

/// A stream of gRPC replies.
pub type Replies<T> = stream::BoxStream<'static, Result<T, Status>>;

/// Ends a stream with `UNAVAILABLE` when the server stops, which tells its client to move.
pub fn until_stopping<T: Send + 'static>(
    replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
    stopping: &CancellationToken,
) -> Response<Replies<T>> {
    // A token of its own, or every reply would take one lock that all streams share.
    let stopping = stopping.child_token();
    let replies = replies.take_until(stopping.clone().cancelled_owned());
    let last =
        stream::once(async { Err(Status::unavailable("this server is stopping; try another")) });
    let last = last.filter(move |_| std::future::ready(stopping.is_cancelled()));
    Response::new(replies.chain(last).boxed())
}
