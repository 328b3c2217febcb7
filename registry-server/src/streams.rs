//! Serves the gRPC streams that every application keeps open, at the least cost for one that is idle.

use std::future::ready;

use futures_util::{Stream, stream};
use muster_server_kit::{Caller, GrpcReply, stream_replies, stream_requests, until_stopping};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming, body::Body};

/// The server's side of one stream.
pub(crate) trait Session: Send + 'static {
    type Reply: Send;

    /// The next reply, or `None` when the stream is over.
    fn next(&mut self) -> impl Future<Output = Result<Option<Self::Reply>, Status>> + Send;

    fn into_replies(self) -> impl Stream<Item = Result<Self::Reply, Status>> + Send
    where
        Self: Sized,
    {
        // Boxed, or the stream and its future would have room for three copies.
        stream::try_unfold(Box::new(self), |mut session| async move {
            Ok(session.next().await?.map(|reply| (reply, session)))
        })
    }
}

/// Answers a call that streams both ways with what `open` gives, until the server stops.
pub(crate) fn serve<In, Out, S>(
    request: http::Request<Body>,
    max_request_bytes: usize,
    stopping: &CancellationToken,
    open: impl FnOnce(Caller, Streaming<In>) -> Result<S, Status>,
) -> GrpcReply
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    S: Stream<Item = Result<Out, Status>> + Send + 'static,
{
    let replies = stream_requests(request, max_request_bytes)
        .and_then(|request| open(Caller::of(&request).clone(), request.into_inner()))
        .map(|replies| until_stopping(replies, stopping).into_inner());
    Box::pin(ready(Ok(stream_replies(replies))))
}
