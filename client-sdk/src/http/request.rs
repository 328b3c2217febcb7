//! Builds an HTTP request. Values are encoded so that they cannot change the path's meaning, and the first error is
//! returned when the request is sent.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Method,
    header::{AUTHORIZATION, CONTENT_TYPE},
    uri::PathAndQuery,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use tower::BoxError;

use super::Response;
use crate::{
    CallError,
    boilerplate::partial_debug,
    call::{CallOptions, Client, Head, Protocol, Replay},
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A request that is being put together. An error in it is returned when it is sent.
#[must_use = "a request does nothing until it is sent"]
pub struct RequestBuilder {
    client: Arc<Client>,
    method: Method,
    path: String,
    headers: HeaderMap,
    body: Replay,
    options: CallOptions,
    error: Option<BoxError>,
}

impl RequestBuilder {
    pub(super) fn new(client: Arc<Client>, method: Method, path: String) -> Self {
        let (headers, options, body) =
            (HeaderMap::new(), CallOptions::default(), Replay::whole(Bytes::new()));
        Self { client, method, path, headers, body, options, error: None }
    }

    /// Puts `value` in place of `{name}` in the path, encoded so that it stays one segment. The values that would still
    /// lead elsewhere are refused: the empty one, `.` and `..`.
    pub fn param(self, name: &str, value: impl fmt::Display) -> Self {
        self.edit(|request| {
            let (placeholder, value) = (format!("{{{name}}}"), value.to_string());
            if !request.path.contains(&placeholder) {
                return Err(format!("the path has no {placeholder}").into());
            } else if matches!(&*value, "" | "." | "..") {
                return Err(format!("{placeholder} cannot be {value:?}").into());
            }
            let encoded = utf8_percent_encode(&value, RESERVED).to_string();
            let filled = request.path.replace(&placeholder, &encoded);
            let template = std::mem::replace(&mut request.path, filled);
            request.options.route.get_or_insert(template.into());
            Ok(())
        })
    }

    /// Names the request in metrics and breakers, by a path with no values in it. A request with a
    /// [`param`](Self::param) is named by its path already. Any other is not, since its path may hold ids or secrets.
    pub fn route(self, template: impl Into<Cow<'static, str>>) -> Self {
        Self { options: self.options.route(template), ..self }
    }

    /// Adds to the query the fields of a struct or map, or a slice of pairs. A field that is `None` is left out.
    pub fn query(self, fields: &(impl Serialize + ?Sized)) -> Self {
        self.edit(|request| {
            let query = serde_urlencoded::to_string(fields)?;
            if !query.is_empty() {
                request.path.push(if request.path.contains('?') { '&' } else { '?' });
                request.path.push_str(&query);
            }
            Ok(())
        })
    }

    /// Adds a header.
    pub fn header(
        self,
        name: impl TryInto<HeaderName, Error: Into<http::Error>>,
        value: impl TryInto<HeaderValue, Error: Into<http::Error>>,
    ) -> Self {
        self.edit(|request| {
            let name = name.try_into().map_err(Into::<http::Error>::into)?;
            let mut value = value
                .try_into()
                .map_err(|_| format!("the value of {name} is not valid in a header"))?;
            if name == AUTHORIZATION {
                value.set_sensitive(true);
            }
            request.headers.try_append(name, value)?;
            Ok(())
        })
    }

    /// Sends `value` as JSON.
    pub fn json(self, value: &(impl Serialize + ?Sized)) -> Self {
        self.typed_body("application/json", serde_json::to_vec(value))
    }

    /// Sends the fields of a struct or map as a form.
    pub fn form(self, fields: &(impl Serialize + ?Sized)) -> Self {
        self.typed_body("application/x-www-form-urlencoded", serde_urlencoded::to_string(fields))
    }

    /// Sends these bytes.
    pub fn body(mut self, bytes: impl Into<Bytes>) -> Self {
        self.body = Replay::whole(bytes.into());
        self
    }

    /// Sends a body as it is produced. It can go to another instance only while it fits the client's `replay-buffer`.
    pub fn stream<B>(self, body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.edit(|request| {
            request.body = Replay::new(Box::pin(body), request.client.replay_buffer())?;
            Ok(())
        })
    }

    /// Running this request twice is harmless, so it may be retried after it was sent, as a `GET` is.
    pub fn idempotent(self) -> Self {
        Self { options: self.options.idempotent(true), ..self }
    }

    /// This request must not run twice, whatever its method.
    pub fn at_most_once(self) -> Self {
        Self { options: self.options.idempotent(false), ..self }
    }

    /// The response may be long-lived, as server-sent events are, so the client's timeouts do not apply.
    pub fn streaming(self) -> Self {
        Self { options: self.options.streaming(), ..self }
    }

    /// Replaces the client's timeout. An inherited deadline that comes sooner still applies.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { options: self.options.timeout(timeout), ..self }
    }

    /// The key for [consistent hashing](crate::balance::Rule::ConsistentHash) and for a canary split.
    pub fn hash_key(self, key: impl AsRef<[u8]>) -> Self {
        Self { options: self.options.hash_key(key), ..self }
    }

    /// Makes the call. Any status is a response: [`Response::success`] and the readers check it.
    pub fn send(self) -> impl Future<Output = Result<Response, CallError>> + Send + Unpin {
        let Self { client, method, path, headers, body, options, error } = self;
        let path = error.map_or_else(|| parse_path(path), Err);
        // Boxed, or every future that awaits a call would be as large as the whole stack.
        Box::pin(async move {
            let path = path.map_err(|error| client.invalid(error))?;
            let head = Head { method, path, headers, extensions: Extensions::new() };
            let response = client.send(Protocol::Http, head, options, body).await?;
            Ok(Response::new(response, client.stack.policy.with(|policy| policy.max_response_size)))
        })
    }

    fn typed_body(
        self,
        media_type: &'static str,
        bytes: Result<impl Into<Bytes>, impl Into<BoxError>>,
    ) -> Self {
        self.edit(|request| {
            request.body = Replay::whole(bytes.map_err(Into::into)?.into());
            request.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media_type));
            Ok(())
        })
    }

    fn edit(mut self, edit: impl FnOnce(&mut Self) -> Result<(), BoxError>) -> Self {
        if self.error.is_none() {
            self.error = edit(&mut self).err();
        }
        self
    }
}

/// The errors do not quote the path, which may hold a secret.
fn parse_path(text: String) -> Result<PathAndQuery, BoxError> {
    if !text.starts_with('/') {
        return Err("the path must begin with `/`, since the balancer supplies the host".into());
    } else if text.contains('#') {
        return Err(
            "a `#` in the path would cut it short; pass the value with `param` or `query`".into()
        );
    }
    let path = PathAndQuery::try_from(text)?;
    if path.path().contains('{') {
        return Err("the path has a `{name}` that no `param` filled in".into());
    }
    Ok(path)
}

partial_debug!(RequestBuilder, method = self.method);
