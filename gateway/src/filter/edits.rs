//! The filters that need no waiting and keep no state: they change a request or a response, or answer at once.

use std::{borrow::Cow, ops::Range};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{CONTENT_TYPE, HOST, LOCATION},
};
use http_body::Body as _;
use http_body_util::Limited;
use indexmap::IndexSet;
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;

use super::{Filter, Flow, Next, on_request, on_response};
use crate::{
    exchange::Exchange,
    path,
    pattern::Variable,
    refusal::Refusal,
    regex::{Regex, Replacement},
    template::Template,
};

/// A header's value, which may name variables.
pub(crate) enum HeaderText {
    Fixed(HeaderValue),
    Filled(Template),
}

impl HeaderText {
    pub(crate) fn new(template: Template) -> anyhow::Result<Self> {
        let fixed = HeaderValue::try_from(template.fill(&[], |_| "".into()).into_bytes())?;
        Ok(if template.is_literal() { Self::Fixed(fixed) } else { Self::Filled(template) })
    }

    /// A variable with a line break in it is refused.
    fn fill(&self, variables: &[Variable]) -> Result<HeaderValue, Refusal> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Filled(template) => {
                let text = template.fill(variables, |variable| variable.text.as_str().into());
                text.into_bytes().try_into().map_err(|_| Refusal::BAD_REQUEST)
            }
        }
    }
}

pub(crate) enum HeaderEdit {
    Add(HeaderName, HeaderText),
    /// Adds these lines unless the header has one that is not blank.
    AddIfMissing(HeaderName, Vec<HeaderText>),
    Set(HeaderName, HeaderText),
    Remove(HeaderName),
    Each(Vec<HeaderEdit>),
}

impl HeaderEdit {
    pub(crate) fn of_request(self) -> impl Filter {
        on_request(move |exchange| self.apply(&mut exchange.headers, &exchange.variables))
    }

    pub(crate) fn of_response(self) -> impl Filter {
        on_response(move |exchange, response| {
            self.apply(response.headers_mut(), &exchange.variables)
        })
    }

    fn apply(&self, headers: &mut HeaderMap, variables: &[Variable]) -> Result<(), Refusal> {
        let is_filled = |line: &HeaderValue| !line.as_bytes().trim_ascii().is_empty();
        match self {
            Self::AddIfMissing(name, _) if headers.get_all(name).iter().any(is_filled) => {}
            Self::AddIfMissing(name, lines) => {
                for line in lines {
                    headers.append(name, line.fill(variables)?);
                }
            }
            Self::Add(name, value) => _ = headers.append(name, value.fill(variables)?),
            Self::Each(edits) => edits.iter().try_for_each(|it| it.apply(headers, variables))?,
            Self::Set(name, value) => _ = headers.insert(name, value.fill(variables)?),
            Self::Remove(name) => _ = headers.remove(name),
        }
        Ok(())
    }
}

/// Sends this `Host`, or else the client's.
pub(crate) fn set_host(host: Option<HeaderText>) -> impl Filter {
    on_request(move |exchange| {
        if let Some(host) = &host {
            exchange.headers.insert(HOST, host.fill(&exchange.variables)?);
        }
        exchange.keeps_host = true;
        Ok(())
    })
}

/// Drops these segments of the path.
pub(crate) fn strip(segments: Range<usize>) -> impl Filter {
    on_request(move |exchange| {
        let path = exchange.path();
        let start = |nth| path.match_indices(['/']).nth(nth).map_or(path.len(), |(at, _)| at);
        exchange.target = match (&path[..start(segments.start)], &path[start(segments.end)..]) {
            ("", "") => exchange.with_path("/")?,
            ("", rest) => exchange.with_path(rest)?,
            (kept, rest) => exchange.with_path(&[kept, rest].concat())?,
        };
        Ok(())
    })
}

pub(crate) fn prefix(prefix: Template) -> impl Filter {
    on_request(move |exchange| {
        exchange.set_path(&(prefix.fill_path(&exchange.variables) + exchange.path()))
    })
}

pub(crate) fn rewrite(regex: Regex, replacement: Replacement) -> impl Filter {
    on_request(move |exchange| {
        let target = exchange.with_path(&replace(exchange.path(), &regex, &replacement)?)?;
        exchange.target = target;
        Ok(())
    })
}

/// Routes match `/%61pi/x` and `/api;v/x` as `/api/x`, so those spellings must not get past an expression for `/api/`.
/// The path's own bytes are kept wherever they lead to the same result.
fn replace<'a>(path: &'a str, regex: &Regex, new: &Replacement) -> Result<Cow<'a, str>, Refusal> {
    let rewritten = regex.replace_all(path, new)?;
    if !path.bytes().any(|byte| matches!(byte, b'%' | b';')) {
        return Ok(rewritten);
    }
    let plain = path::encode_segments(&path::segments(path));
    Ok(match regex.replace_all(&plain, new)? {
        // Only a match makes a new string.
        Cow::Owned(other) if path::segments(&other) != path::segments(&rewritten) => other.into(),
        _ => rewritten,
    })
}

/// `pair` is `name=value`, with its text encoded.
pub(crate) fn add_parameter(pair: Template) -> impl Filter {
    on_request(move |exchange| {
        let pair = pair
            .fill(&exchange.variables, |it| utf8_percent_encode(&it.text, path::COMPONENT).into());
        let query = exchange.query().unwrap_or_default();
        let joint = if query.is_empty() || query.ends_with('&') { "" } else { "&" };
        exchange.set_query(&[query, joint, &pair].concat())
    })
}

/// Removes a parameter. If it was there and a new value is given, that goes last.
pub(crate) fn replace_parameter(name: String, value: Option<&str>) -> impl Filter + use<> {
    let encoded = |text| utf8_percent_encode(text, path::COMPONENT);
    let new_pair = value.map(|value| format!("{}={}", encoded(&name), encoded(value)));
    on_request(move |exchange| {
        let is_named =
            |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == name);
        let pairs = exchange.query().unwrap_or_default().split('&');
        let (named, mut kept): (Vec<_>, Vec<_>) = pairs.partition(is_named);
        kept.extend(new_pair.as_deref().filter(|_| !named.is_empty()));
        exchange.set_query(&kept.join("&"))
    })
}

pub(crate) fn limit_size(limit: u64) -> impl Filter {
    on_request(move |Exchange { body, .. }| {
        match body.size_hint().exact() {
            Some(size) if size > limit => {
                return Err(Refusal::Status(StatusCode::PAYLOAD_TOO_LARGE));
            }
            Some(_) => {}
            None => {
                let limit = limit.try_into().unwrap_or(usize::MAX);
                *body = Body::new(Limited::new(std::mem::take(body), limit));
            }
        }
        Ok(())
    })
}

/// Which of a header's lines stay.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) enum Keep {
    #[default]
    #[serde(rename = "RETAIN_FIRST")]
    First,
    #[serde(rename = "RETAIN_LAST")]
    Last,
    #[serde(rename = "RETAIN_UNIQUE")]
    Unique,
}

pub(crate) fn dedupe(names: Vec<HeaderName>, keep: Keep) -> impl Filter {
    on_response(move |_, response| {
        let headers = response.headers_mut();
        for name in &names {
            let lines = headers.get_all(name).into_iter().cloned();
            let kept: IndexSet<_> = match keep {
                Keep::First => lines.take(1).collect(),
                Keep::Last => lines.rev().take(1).collect(),
                Keep::Unique => lines.collect(),
            };
            headers.remove(name);
            kept.into_iter().for_each(|line| _ = headers.append(name, line));
        }
        Ok(())
    })
}

pub(crate) struct FixedReply {
    pub(crate) status: StatusCode,
    pub(crate) content_type: HeaderValue,
    pub(crate) body: Bytes,
}

impl Filter for FixedReply {
    fn request(&self, _: &mut Exchange, _: Next<'_>) -> Result<Flow<'_>, Refusal> {
        let mut response = Response::new(Body::from(self.body.clone()));
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONTENT_TYPE, self.content_type.clone());
        Ok(Flow::Respond(response))
    }
}

pub(crate) struct Redirect {
    pub(crate) status: StatusCode,
    pub(crate) url: String,
    /// Whether the request's query is added to the URL's own.
    pub(crate) keeps_query: bool,
}

impl Filter for Redirect {
    fn request(&self, exchange: &mut Exchange, _: Next<'_>) -> Result<Flow<'_>, Refusal> {
        let mut url = self.url.clone();
        if let Some(query) = exchange.query().filter(|query| self.keeps_query && !query.is_empty())
        {
            let end = url.find('#').unwrap_or(url.len());
            let joint = if url[..end].contains('?') { "&" } else { "?" };
            url.insert_str(end, &[joint, query].concat());
        }
        let location = HeaderValue::try_from(url).map_err(|_| Refusal::BAD_REQUEST)?;
        Ok(Flow::Respond((self.status, [(LOCATION, location)]).into_response()))
    }
}
