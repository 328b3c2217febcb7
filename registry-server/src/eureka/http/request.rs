//! Reads the headers, query and body of an Eureka request, allowing for the differences between client libraries.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use flate2::bufread::GzDecoder;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, StatusCode, Uri};
use muster_server_kit::HttpError;

use crate::eureka::refusal::Refusal;
use crate::eureka::wire::{Format, Status};
use crate::state::Origin;

/// Gives a request the meaning that it has in a peer's batch.
const REPLICATION: HeaderName = HeaderName::from_static("x-netflix-discovery-replication");

pub(super) fn origin(headers: &HeaderMap) -> Origin {
    if headers.get(REPLICATION).is_some_and(|value| value == "true") {
        Origin::Relayed
    } else {
        Origin::Direct
    }
}

/// XML unless JSON is mentioned: Python's client and Prometheus send no `Accept`, and read only XML.
pub(super) fn reply_format(headers: &HeaderMap) -> Format {
    if offers(headers, ACCEPT).any(|offer| offer.contains("json")) {
        Format::Json
    } else {
        Format::Xml
    }
}

pub(super) fn accepts_gzip(headers: &HeaderMap) -> bool {
    offers(headers, ACCEPT_ENCODING).any(|offer| offer.eq_ignore_ascii_case("gzip"))
}

/// The items of a list header, without their parameters, and without those that `q=0` refuses.
fn offers(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let items = headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    items
        .filter(|item| parameter(item, "q").is_none_or(|q| q.parse() != Ok(0.0)))
        .map(without_parameters)
}

fn without_parameters(item: &str) -> &str {
    item.split(';').next().unwrap_or_default().trim()
}

fn parameter<'a>(item: &'a str, name: &str) -> Option<&'a str> {
    let mut parameters = item.split(';').skip(1).filter_map(|parameter| parameter.split_once('='));
    let (_, value) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    Some(value.trim().trim_matches('"'))
}

/// Undoes the compression that Eureka 1.x can be set to apply to its batches.
pub(super) fn inflate(headers: &HeaderMap, body: Bytes, limit: usize) -> Result<Bytes, Refusal> {
    if !offers(headers, CONTENT_ENCODING).any(|coding| coding.eq_ignore_ascii_case("gzip")) {
        return Ok(body);
    }
    let mut inflated = Vec::new();
    match GzDecoder::new(&*body).take(limit as u64 + 1).read_to_end(&mut inflated) {
        Ok(length) if length <= limit => Ok(inflated.into()),
        Ok(_) => Err(HttpError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body inflates past {limit} bytes"),
        )
        .into()),
        Err(error) => Err(Refusal::Invalid(format!("the body is not gzip: {error}"))),
    }
}

/// Decodes a body as its `Content-Type` says.
pub(super) fn body_text<'a>(
    headers: &HeaderMap,
    body: &'a [u8],
) -> Result<(Cow<'a, str>, Format), Refusal> {
    let content_type =
        headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_named = |format: &Format| {
        format.media_type().eq_ignore_ascii_case(without_parameters(content_type))
    };
    let format =
        [Format::Json, Format::Xml].into_iter().find(is_named).ok_or(Refusal::UnsupportedType)?;
    let charset = parameter(content_type, "charset")
        .map_or(Some(UTF_8), |label| Encoding::for_label(label.as_bytes()));
    match charset.ok_or(Refusal::UnsupportedType)?.decode(body) {
        (text, _, false) => Ok((text, format)),
        (_, charset, true) => Err(Refusal::Invalid(format!(
            "the body is not {}: name its charset in Content-Type",
            charset.name()
        ))),
    }
}

/// A request's query. Of a repeated key, the first value counts.
#[derive(Clone, Copy)]
pub(super) struct Query<'a>(form_urlencoded::Parse<'a>);

impl<'a> Query<'a> {
    pub(super) fn of(uri: &'a Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()))
    }

    pub(super) fn last_dirty(self) -> Result<Option<u64>, Refusal> {
        let invalid = |_| Refusal::Invalid("lastDirtyTimestamp must be a whole number".into());
        self.get("lastDirtyTimestamp").map(|text| text.parse().map_err(invalid)).transpose()
    }

    pub(super) fn status_value(self) -> Result<Option<Status>, Refusal> {
        let invalid = |problem| Refusal::Invalid(format!("value {problem}"));
        self.get("value").map(|text| Status::from_eureka(&text).map_err(invalid)).transpose()
    }

    pub(super) fn entries(self) -> BTreeMap<String, String> {
        let mut entries = BTreeMap::new();
        for (key, value) in self.0.into_owned() {
            entries.entry(key).or_insert(value);
        }
        entries
    }

    fn get(mut self, name: &str) -> Option<Cow<'a, str>> {
        self.0
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
            .filter(|value| !value.is_empty())
    }
}
