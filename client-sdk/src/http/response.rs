//! Reads an HTTP response as JSON, text or bytes, with a check of its status and a limit on its size.

use std::{any::type_name, fmt, sync::Arc};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tower::BoxError;

use crate::{
    CallError,
    call::{ErrorKind, ResponseBody},
    discovery::Instance,
};

/// A service's response. The call lasts until its body is read or it is dropped.
pub struct Response {
    inner: http::Response<ResponseBody>,
    max_size: usize,
}

impl Response {
    pub(super) fn new(inner: http::Response<ResponseBody>, max_size: usize) -> Self {
        Self { inner, max_size }
    }

    /// The status.
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        self.inner.headers()
    }

    /// The instance that answered.
    pub fn instance(&self) -> &Arc<Instance> {
        self.inner.body().instance()
    }

    /// This response if its status is 2xx, or else an [`ErrorKind::Status`] that holds its body.
    pub async fn success(mut self) -> Result<Self, CallError> {
        self.check_status().await?;
        Ok(self)
    }

    /// The body as JSON. Any status but 2xx is an error.
    pub async fn json<T: DeserializeOwned>(mut self) -> Result<T, CallError> {
        self.check_status().await?;
        let bytes = self.read().await?;
        // A response with no content is a good `()` or `None`.
        let json: &[u8] = if bytes.is_empty() { b"null" } else { &bytes };
        serde_json::from_slice(json).map_err(|error| {
            // serde quotes the value that it did not expect, which may be a secret.
            let message = error.to_string();
            let expected =
                message.rsplit_once(", expected ").map(|(_, what)| format!("expected {what}"));
            self.invalid(format!(
                "not the JSON of a {}: {}",
                type_name::<T>(),
                expected.unwrap_or(message)
            ))
        })
    }

    /// The body as UTF-8 text. Any status but 2xx is an error.
    pub async fn text(mut self) -> Result<String, CallError> {
        self.check_status().await?;
        String::from_utf8(self.read().await?.into()).map_err(|error| self.invalid(error))
    }

    /// The body. Any status but 2xx is an error.
    pub async fn bytes(mut self) -> Result<Bytes, CallError> {
        self.check_status().await?;
        self.read().await
    }

    /// The next piece of the body, whatever the status, or `None` at its end. Cancelling it loses nothing.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, CallError> {
        let frame = self.inner.body_mut().frame().await.transpose()?;
        // Only trailers are not data, and they come last.
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }

    /// The response in the `http` crate's terms, to pass on or to upgrade.
    pub fn into_inner(self) -> http::Response<ResponseBody> {
        self.inner
    }

    async fn check_status(&mut self) -> Result<(), CallError> {
        let status = self.status();
        if status.is_success() {
            return Ok(());
        }
        // The status is reported even if the body cannot be read.
        let body = self.read().await.unwrap_or_default();
        Err(self.inner.body().error(ErrorKind::Status { status, body }))
    }

    async fn read(&mut self) -> Result<Bytes, CallError> {
        let mut whole = BytesMut::new();
        while let Some(chunk) = self.chunk().await? {
            let announced = self.inner.body().size_hint().lower();
            if announced.saturating_add((whole.len() + chunk.len()) as u64) > self.max_size as u64 {
                let limit = self.max_size;
                return Err(self.invalid(format!(
                    "the body is over the `max-response-size` of {limit} bytes"
                )));
            }
            if whole.is_empty() && self.inner.body().is_end_stream() {
                return Ok(chunk);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.freeze())
    }

    fn invalid(&self, problem: impl Into<BoxError>) -> CallError {
        self.inner.body().error(ErrorKind::InvalidResponse(problem.into()))
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut response = f.debug_struct("Response");
        response
            .field("status", &self.status())
            .field("instance", &self.instance().id)
            .finish_non_exhaustive()
    }
}
