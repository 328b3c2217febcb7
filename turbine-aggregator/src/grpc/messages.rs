//! Cuts a gRPC request's body into messages. Unlike tonic's reader it keeps no buffer between them, which for a large
//! fleet's reports would take as much memory as their figures. The server kit limits the messages that are arriving.

use axum::body::{Body, BodyDataStream};
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use tonic::{Code, Status};

/// Before each message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;
const MAX_BYTES: usize = 4 << 20;

pub(super) struct Messages {
    chunks: BodyDataStream,
    /// The rest of the last chunk.
    unread: Bytes,
}

impl Messages {
    pub(super) fn new(body: Body) -> Self {
        Self { chunks: body.into_data_stream(), unread: Bytes::new() }
    }

    /// `None` once the client has ended or cancelled its stream. A call that is dropped loses part of a message.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        let Some(mut prefix) = self.take(PREFIX_BYTES).await? else { return Ok(None) };
        match (prefix.get_u8(), prefix.get_u32() as usize) {
            (0, length @ ..=MAX_BYTES) => self.take(length).await,
            (0, length) => Err(Status::out_of_range(format!(
                "a message has {length} bytes, and the limit is {MAX_BYTES}"
            ))),
            _ => Err(Status::unimplemented("this server takes no compressed messages")),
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

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    #[tokio::test]
    async fn the_cuts_between_chunks_make_no_difference() {
        let sent = [&b"first"[..], b"", &[7; 300]];
        let framed = |it: &&[u8]| [&[0], &(it.len() as u32).to_be_bytes()[..], it].concat();
        let body = Bytes::from_iter(sent.iter().flat_map(framed));
        for size in 1..=body.len() {
            let chunks = body.chunks(size).map(|it| Ok::<_, Infallible>(body.slice_ref(it)));
            let chunks = Body::from_stream(futures_util::stream::iter(Vec::from_iter(chunks)));
            let mut messages = Messages::new(chunks);
            for expected in sent.map(Some).into_iter().chain([None]) {
                assert_eq!(messages.next().await.unwrap().as_deref(), expected);
            }
        }
    }
}
