//! Serves the gRPC streams that every application keeps open, at the least cost for one that is idle.
//!
//! tonic's own reply body keeps a buffer as large as its largest message, which here is the first snapshot. This one keeps
//! none.

use std::{
    convert::Infallible,
    future::ready,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body::Frame;
use muster_proto::Codec;
use muster_server_kit::{Caller, GrpcReply, Replies, until_stopping};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming, body::Body, metadata::GRPC_CONTENT_TYPE};

/// Messages that are ready together are sent together, up to about this size.
const BATCH_BYTES: usize = 32 * 1024;
/// Before each message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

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
    let caller = Caller::in_extensions(request.extensions()).clone();
    let (decoder, limit) = (Codec::<Out, In>::default(), Some(max_request_bytes));
    let is_compressed = request.headers().get("grpc-encoding").is_some_and(|it| it != "identity");
    let replies = match is_compressed {
        true => Err(Status::unimplemented("this server takes no compressed messages")),
        false => open(caller, Streaming::new_request(decoder, request.into_body(), None, limit)),
    };
    let response = replies.map_or_else(Status::into_http, |replies| {
        let body = ReplyBody::Open(until_stopping(replies, stopping).into_inner());
        let mut response = http::Response::new(Body::new(body));
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        response
    });
    Box::pin(ready(Ok(response)))
}

enum ReplyBody<T> {
    Open(Replies<T>),
    /// With the status, until that has been sent.
    Ended(Option<Status>),
}

impl<T: Message> http_body::Body for ReplyBody<T> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let mut batch = Vec::new();
        while let Self::Open(replies) = &mut *self
            && batch.len() < BATCH_BYTES
            && let Poll::Ready(next) = replies.poll_next_unpin(context)
        {
            let appended = next.map(|reply| append(&reply?, &mut batch));
            if let Err(status) = appended.unwrap_or_else(|| Err(Status::ok(""))) {
                *self = Self::Ended(Some(status));
            }
        }
        match &mut *self {
            _ if !batch.is_empty() => Poll::Ready(Some(Ok(Frame::data(batch.into())))),
            Self::Open(_) => Poll::Pending,
            Self::Ended(status) => Poll::Ready(status.take().map(|status| {
                let mut trailers = HeaderMap::new();
                // The message is escaped, and the code is written first in any case.
                _ = status.add_header(&mut trailers);
                Ok(Frame::trailers(trailers))
            })),
        }
    }
}

fn append(message: &impl Message, batch: &mut Vec<u8>) -> Result<(), Status> {
    let length = message.encoded_len();
    let too_large = |_| Status::resource_exhausted("the reply is over gRPC's limit of 4 GiB");
    let prefix = u32::try_from(length).map_err(too_large)?;
    batch.reserve(PREFIX_BYTES + length);
    batch.put_u8(0);
    batch.put_u32(prefix);
    message.encode_raw(batch);
    Ok(())
}
