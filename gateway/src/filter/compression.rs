//! `server.compression`: gzip for the responses of some media types, as a stream.

use std::{
    io::Write,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use flate2::write::GzEncoder;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{
        ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, ETAG,
        TRAILER, USER_AGENT, VARY,
    },
};
use http_body::{Body as _, Frame};
use muster_net::is_grpc;
use tokio::sync::{Semaphore, SemaphorePermit};
use wildmatch::WildMatch;

use super::{Filter, Flow, Next};
use crate::{
    exchange::Exchange,
    headers::{list_items, media_type},
    refusal::Refusal,
    regex::{Budget, Regex},
};

/// An encoder takes about 400 KiB for as long as its client reads. Further responses go as they are.
static ENCODERS: Semaphore = Semaphore::const_new(256);

pub(crate) struct Compression {
    pub(crate) media_types: Vec<WildMatch>,
    pub(crate) min_size: u64,
    pub(crate) excluded_agents: Vec<Regex>,
}

impl Filter for Arc<Compression> {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        if exchange.method == Method::HEAD || !self.suits_client(&exchange.headers) {
            return Ok(Flow::Continue);
        }
        Ok(Flow::Await(Box::pin(async move {
            let response = next.run(exchange).await?;
            Ok(match self.suits(&response).then(|| ENCODERS.try_acquire()) {
                Some(Ok(permit)) => compress(response, permit),
                _ => response,
            })
        })))
    }
}

impl Compression {
    fn suits_client(&self, headers: &HeaderMap) -> bool {
        let takes_gzip = list_items(headers, &ACCEPT_ENCODING).any(|item| {
            let (coding, quality) = item.split_once(';').unwrap_or((item, ""));
            let quality = quality.split_once('=').and_then(|(_, number)| number.parse().ok());
            coding.trim().eq_ignore_ascii_case("gzip") && quality != Some(0.0)
        });
        let agent = headers.get(USER_AGENT).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let budget = Budget::default();
        takes_gzip && !self.excluded_agents.iter().any(|it| it.matches(agent, &budget))
    }

    fn suits(&self, response: &Response) -> bool {
        let (headers, body) = (response.headers(), response.body());
        let length = headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        let is_listed = |kind: String| self.media_types.iter().any(|it| it.matches(&kind));
        media_type(headers).is_some_and(is_listed)
            && !body.is_end_stream()
            && length.or(body.size_hint().exact()).is_none_or(|length| length >= self.min_size)
            && response.status() != StatusCode::PARTIAL_CONTENT
            && !headers.contains_key(CONTENT_ENCODING)
            // Trailers would be lost.
            && !(headers.contains_key(TRAILER) || is_grpc(headers))
            && !list_items(headers, &CACHE_CONTROL)
                .any(|it| it.eq_ignore_ascii_case("no-transform"))
    }
}

fn compress(mut response: Response, permit: SemaphorePermit<'static>) -> Response {
    let headers = response.headers_mut();
    headers.remove(CONTENT_LENGTH);
    headers.remove(ACCEPT_RANGES);
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    headers.append(VARY, ACCEPT_ENCODING.into());
    // A strong tag promises the very same bytes.
    if let Some(tag) = headers.get_mut(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\"")) {
        *tag = [b"W/", tag.as_bytes()].concat().try_into().expect("its parts were valid");
    }
    let encoder = Some(GzEncoder::new(Vec::new(), flate2::Compression::new(3)));
    response.map(|plain| Body::new(Gzipped { plain, encoder, _permit: permit }))
}

struct Gzipped {
    plain: Body,
    /// `None` once the body has ended.
    encoder: Option<GzEncoder<Vec<u8>>>,
    _permit: SemaphorePermit<'static>,
}

impl http_body::Body for Gzipped {
    type Data = Bytes;
    type Error = tower::BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { plain, encoder, .. } = &mut *self;
        let Some(open) = encoder else { return Poll::Ready(None) };
        let frame = std::task::ready!(Pin::new(plain).poll_frame(context)).transpose()?;
        let bytes = match frame.and_then(|frame| frame.into_data().ok()) {
            // Each piece is flushed, so that an event in a stream does not wait for the next.
            Some(piece) => {
                open.write_all(&piece).and_then(|()| open.flush())?;
                std::mem::take(open.get_mut())
            }
            None => encoder.take().expect("it was open").finish()?,
        };
        Poll::Ready(Some(Ok(Frame::data(bytes.into()))))
    }
}
