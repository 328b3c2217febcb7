//! The filters that copy, measure or rewrite headers.

use std::{borrow::Cow, fmt::Write};

use axum::response::{IntoResponse, Response};
use http::{HeaderName, HeaderValue, StatusCode, header::HOST};
use serde::Deserialize;

use super::{Filter, Flow, Next, on_request, on_response};
use crate::{
    exchange::Exchange,
    refusal::Refusal,
    regex::{Budget, Regex, Replacement},
};

/// For a header of the backend's that cannot be rewritten. It must not pass as it is.
const BAD_GATEWAY: Refusal = Refusal::Status(StatusCode::BAD_GATEWAY);

pub(crate) fn copy(from: HeaderName, to: HeaderName) -> impl Filter {
    on_request(move |Exchange { headers, .. }| {
        for line in headers.get_all(&from).iter().cloned().collect::<Vec<_>>() {
            headers.append(&to, line);
        }
        Ok(())
    })
}

/// Gives a response each of these that it lacks.
pub(crate) fn add_missing(headers: Vec<(HeaderName, HeaderValue)>) -> impl Filter {
    on_response(move |_, response| {
        for (name, value) in &headers {
            response.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        Ok(())
    })
}

pub(crate) fn rewrite(name: HeaderName, regex: Regex, replacement: Replacement) -> impl Filter {
    on_response(move |_, response| {
        for (_, line) in response.headers_mut().iter_mut().filter(|(own, _)| **own == name) {
            let text = String::from_utf8_lossy(line.as_bytes());
            if let Cow::Owned(new) = regex.replace_all(&text, &replacement).or(Err(BAD_GATEWAY))? {
                *line = new.try_into().or(Err(BAD_GATEWAY))?;
            }
        }
        Ok(())
    })
}

/// Limits each of a request's headers: its name and all of its lines.
pub(crate) struct HeaderSize {
    pub(crate) limit: u64,
    /// The response's header that says which were too large.
    pub(crate) error_header: HeaderName,
}

impl Filter for HeaderSize {
    fn request(&self, exchange: &mut Exchange, _: Next<'_>) -> Result<Flow<'_>, Refusal> {
        let (limit, mut faults) = (self.limit, String::new());
        for name in exchange.headers.keys() {
            let lines = exchange.headers.get_all(name).into_iter();
            let size = name.as_str().len() + lines.map(HeaderValue::len).sum::<usize>();
            if size as u64 > limit {
                _ = write!(faults, " Request Header/s size for '{name}' is {size}B.");
            }
        }
        if faults.is_empty() {
            return Ok(Flow::Continue);
        }
        let message =
            format!("Request Header/s size is larger than permissible limit ({limit}B).{faults}");
        let header = [(self.error_header.clone(), message)];
        Ok(Flow::Respond((StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, header).into_response()))
    }
}

/// When a first segment such as `/v2` is dropped from a location.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum StripVersion {
    NeverStrip,
    /// Unless the request's path has one.
    #[default]
    AsInRequest,
    AlwaysStrip,
}

/// Replaces the backend's host in a URL that it answers with.
pub(crate) struct RewriteLocation {
    pub(crate) header: HeaderName,
    /// By default the request's.
    pub(crate) host: Option<HeaderValue>,
    pub(crate) protocols: Regex,
    pub(crate) strip_version: StripVersion,
}

impl Filter for RewriteLocation {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        let Some(host) = self.host.as_ref().or(exchange.headers.get(HOST)).cloned() else {
            return Ok(Flow::Continue);
        };
        let strips = match self.strip_version {
            StripVersion::NeverStrip => false,
            StripVersion::AsInRequest => after_version(exchange.path()).is_none(),
            StripVersion::AlwaysStrip => true,
        };
        Ok(Flow::Await(Box::pin(async move {
            let mut response = next.run(exchange).await?;
            if let Some(location) = self.rewritten(&response, &host, strips) {
                response.headers_mut().insert(&self.header, location);
            }
            Ok(response)
        })))
    }
}

impl RewriteLocation {
    fn rewritten(
        &self,
        response: &Response,
        host: &HeaderValue,
        strips: bool,
    ) -> Option<HeaderValue> {
        let location = str::from_utf8(response.headers().get(&self.header)?.as_bytes()).ok()?;
        let (protocol, rest) = location.split_once("://")?;
        let path = &rest[rest.find('/')?..];
        let path = after_version(path).filter(|_| strips).unwrap_or(path);
        let parts = [protocol.as_bytes(), b"://", host.as_bytes(), path.as_bytes()];
        self.protocols
            .matches(protocol, &Budget::default())
            .then(|| parts.concat().try_into().ok())?
    }
}

/// What follows a first segment such as `/v2`.
fn after_version(path: &str) -> Option<&str> {
    let number =
        path.strip_prefix("/v").filter(|it| it.starts_with(|c: char| c.is_ascii_digit()))?;
    Some(number.trim_start_matches(|c: char| c.is_ascii_digit())).filter(|it| it.starts_with('/'))
}
