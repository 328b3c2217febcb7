//! The filters that change a request.

use std::{borrow::Cow, ops::Range};

use axum::body::Body;
use http::{StatusCode, header::HOST};
use http_body::Body as _;
use http_body_util::Limited;
use percent_encoding::utf8_percent_encode;
use regex_lite::Regex;

use super::{HeaderEdit, Text};
use crate::{
    proxy::{Exchange, Refusal, path},
    table::Template,
};

pub(crate) enum RequestEdit {
    Header(HeaderEdit),
    /// Drops these segments of the path.
    Strip(Range<usize>),
    Prefix(Template),
    SetPath(Template),
    /// The replacement is in the syntax of the `Regex`.
    Rewrite(Regex, String),
    /// `name=value`, with its text encoded.
    AddParameter(Template),
    RemoveParameter(String),
    /// Sends this `Host`, or else the client's.
    Host(Option<Text>),
    MaxSize(u64),
}

impl RequestEdit {
    pub(super) fn apply(&self, exchange: &mut Exchange) -> Result<(), Refusal> {
        let (path, query) = (exchange.path(), exchange.query().unwrap_or_default());
        let variables = &exchange.variables;
        exchange.target = match self {
            Self::Strip(parts) => {
                let start =
                    |part| path.match_indices(['/']).nth(part).map_or(path.len(), |(at, _)| at);
                match (&path[..start(parts.start)], &path[start(parts.end)..]) {
                    ("", "") => exchange.with_path("/")?,
                    ("", rest) => exchange.with_path(rest)?,
                    (kept, rest) => exchange.with_path(&[kept, rest].concat())?,
                }
            }
            Self::Prefix(prefix) => exchange.with_path(&(prefix.fill_path(variables) + path))?,
            Self::SetPath(new) => exchange.with_path(&new.fill_path(variables))?,
            Self::Rewrite(regex, new) => exchange.with_path(&rewrite(path, regex, new))?,
            Self::AddParameter(pair) => {
                let pair = pair
                    .fill(variables, |it| utf8_percent_encode(&it.text, path::COMPONENT).into());
                let joint = if query.is_empty() || query.ends_with('&') { "" } else { "&" };
                exchange.with_query(&[query, joint, &pair].concat())?
            }
            Self::RemoveParameter(name) => {
                let is_named = |pair: &str| {
                    form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == *name)
                };
                let kept: Vec<_> = query.split('&').filter(|pair| !is_named(pair)).collect();
                exchange.with_query(&kept.join("&"))?
            }
            Self::Header(edit) => return edit.apply(&mut exchange.headers, variables),
            Self::Host(host) => {
                if let Some(host) = host {
                    exchange.headers.insert(HOST, host.fill(variables)?);
                }
                exchange.keeps_host = true;
                return Ok(());
            }
            Self::MaxSize(limit) => return limit_size(&mut exchange.body, *limit),
        };
        Ok(())
    }
}

/// Routes match `/%61pi/x` and `/api;v/x` as `/api/x`, so those spellings must not get past an expression for `/api/`.
/// The path's own bytes are kept wherever they lead to the same result.
fn rewrite<'a>(path: &'a str, regex: &Regex, new: &str) -> Cow<'a, str> {
    let rewritten = regex.replace_all(path, new);
    if !path.bytes().any(|byte| matches!(byte, b'%' | b';')) {
        return rewritten;
    }
    let plain = path::encode_segments(&path::segments(path));
    match regex.replace_all(&plain, new) {
        // Only a match makes a new string.
        Cow::Owned(other) if path::segments(&other) != path::segments(&rewritten) => other.into(),
        _ => rewritten,
    }
}

fn limit_size(body: &mut Body, limit: u64) -> Result<(), Refusal> {
    match body.size_hint().exact() {
        Some(size) if size > limit => return Err(Refusal::Status(StatusCode::PAYLOAD_TOO_LARGE)),
        Some(_) => {}
        None => {
            let limit = limit.try_into().unwrap_or(usize::MAX);
            *body = Body::new(Limited::new(std::mem::take(body), limit));
        }
    }
    Ok(())
}
