//! The two halves of a gRPC stream that very many clients keep open, for [`GrpcMethods`](crate::GrpcMethods).
//!
//! tonic's own reply body keeps a buffer as large as its largest message, which is usually a first snapshot. This one keeps
//! none.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use axum::body::BodyDataStream;
use bytes::{Buf, BufMut, Bytes};
use futures_util::StreamExt;
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body::Frame;
use muster_proto::Codec;
use prost::Message;
use tonic::{Code, Request, Status, Streaming, body::Body, metadata::GRPC_CONTENT_TYPE};

use crate::Replies;

/// Messages that are ready together are sent together, up to about this size.
const BATCH_BYTES: usize = 32 * 1024;
/// Before each message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

/// Reads a call's body as messages of up to `max_bytes` each.
pub fn stream_requests<T: Message + Default + 'static>(
    request: http::Request<Body>,
    max_bytes: usize,
) -> Result<Request<Streaming<T>>, Status> {
    if request.headers().get("grpc-encoding").is_some_and(|it| it != "identity") {
        return Err(compression_refused());
    }
    let decode =
        |body| Streaming::new_request(Codec::<(), T>::default(), body, None, Some(max_bytes));
    Ok(Request::from_http(request.map(decode)))
}

/// Cuts a call's body into messages, and leaves them encoded. Unlike [`stream_requests`] it keeps no buffer between
/// them, which matters where many clients send large ones.
#[derive(Debug)]
pub struct RawRequests {
    chunks: BodyDataStream,
    /// The rest of the last chunk.
    unread: Bytes,
    max_bytes: usize,
}

impl RawRequests {
    /// Reads `body` as messages of up to `max_bytes` each.
    pub fn new(body: Body, max_bytes: usize) -> Self {
        Self {
            chunks: axum::body::Body::new(body).into_data_stream(),
            unread: Bytes::new(),
            max_bytes,
        }
    }

    /// `None` once the client has ended or cancelled its stream. A call that is dropped loses part of a message.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        let Some(mut prefix) = self.take(PREFIX_BYTES).await? else { return Ok(None) };
        match (prefix.get_u8(), prefix.get_u32() as usize) {
            (0, length) if length <= self.max_bytes => self.take(length).await,
            (0, length) => Err(Status::out_of_range(format!(
                "a message has {length} bytes, and the limit is {}",
                self.max_bytes
            ))),
            _ => Err(compression_refused()),
        }
    }

    async fn take(&mut self, length: usize) -> Result<Option<Bytes>, Status> {
        let mut gathered = Vec::new();
        while gathered.len() + self.unread.len() < length {
            gathered.extend_from_slice(&std::mem::take(&mut self.unread));
            let chunk = self.chunks.next().await.transpose();
            self.unread = match chunk.map_err(|error| Status::from_error(error.into_inner())) {
                Ok(Some(chunk)) => chunk,
                Err(failure) if failure.code() != Code::Cancelled => return Err(failure),
                _ => return Ok(None),
            };
        }
        let rest = self.unread.split_to(length - gathered.len());
        if gathered.is_empty() {
            return Ok(Some(rest));
        }
        gathered.extend_from_slice(&rest);
        Ok(Some(gathered.into()))
    }
}

fn compression_refused() -> Status {
    Status::unimplemented("this server takes no compressed messages")
}

/// Answers a call with a stream of messages, or with the status that refuses it.
pub fn stream_replies<T: Message + 'static>(
    replies: Result<Replies<T>, Status>,
) -> http::Response<Body> {
    replies.map_or_else(Status::into_http, |replies| {
        let mut response = http::Response::new(Body::new(ReplyBody::Open(replies)));
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        response
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_cuts_between_chunks_make_no_difference() {
        let sent = [&b"first"[..], b"", &[7; 300]];
        let framed = |it: &&[u8]| [&[0], &(it.len() as u32).to_be_bytes()[..], it].concat();
        let body = Bytes::from_iter(sent.iter().flat_map(framed));
        for size in 1..=body.len() {
            let chunks = body.chunks(size).map(|it| Ok::<_, Infallible>(body.slice_ref(it)));
            let chunks =
                axum::body::Body::from_stream(futures_util::stream::iter(Vec::from_iter(chunks)));
            let mut messages = RawRequests::new(Body::new(chunks), 300);
            for expected in sent.map(Some).into_iter().chain([None]) {
                assert_eq!(messages.next().await.unwrap().as_deref(), expected);
            }
        }
    }
}
