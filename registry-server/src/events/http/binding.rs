//! CloudEvents' HTTP binding. In structured mode the body is the event; in binary mode it is the data.

use std::collections::BTreeMap;

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use muster_proto::events::{Envelope, InvalidEvent, MAX_EVENT_BYTES};
use muster_server_kit::{HttpError, read_body};
use percent_encoding::percent_decode;
use serde_json::value::{RawValue, to_raw_value};

use crate::events::invalid;

const STRUCTURED: &str = "application/cloudevents+json";

/// Above the limit on events, so that one a little too large is refused with its largest part named.
const MAX_BODY_BYTES: usize = 4 * MAX_EVENT_BYTES;

pub(super) async fn read(headers: &HeaderMap, body: Body) -> Result<Envelope, HttpError> {
    let content_type = headers.get(CONTENT_TYPE).map(|value| value.to_str()).transpose();
    let content_type = content_type
        .map_err(|_| invalid(InvalidEvent::attribute("datacontenttype", "must be ASCII")))?
        .filter(|content_type| !content_type.is_empty());
    let media = content_type.unwrap_or_default().split(';').next().unwrap_or_default();
    let media = media.trim().to_ascii_lowercase();
    let body = read_body(body, MAX_BODY_BYTES).await.map_err(|error| match error.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => HttpError::new(
            status,
            format!("the event, with its \"data\", is over the limit of {MAX_EVENT_BYTES} bytes"),
        ),
        _ => error,
    })?;
    if media == STRUCTURED {
        Envelope::parse(&body).map_err(invalid)
    } else if media.starts_with("application/cloudevents") {
        let fault = format!("send one event at a time, as {STRUCTURED} or in binary mode");
        Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, fault))
    } else if !headers.contains_key("ce-specversion") {
        Err(HttpError::bad_request(format!(
            "the event's \"specversion\" is missing: send the header ce-specversion, or the whole event as {STRUCTURED}"
        )))
    } else {
        read_binary(headers, content_type, &media, &body).map_err(invalid)
    }
}

fn read_binary(
    headers: &HeaderMap,
    content_type: Option<&str>,
    media: &str,
    body: &[u8],
) -> Result<Envelope, InvalidEvent> {
    let mut members = BTreeMap::new();
    for (header, value) in headers {
        let Some(name) = header.as_str().strip_prefix("ce-") else { continue };
        let refuse = |fault| InvalidEvent::attribute(name, fault);
        if matches!(name, "data" | "data_base64" | "datacontenttype") {
            return Err(refuse("cannot be a header: it is the body, or its Content-Type"));
        }
        let text = decode_header(value.as_bytes()).ok_or_else(|| refuse("is not UTF-8"))?;
        if members.insert(name.to_owned(), to_raw_value(&text)?).is_some() {
            return Err(refuse("is given twice"));
        }
    }
    if let Some(content_type) = content_type {
        members.insert("datacontenttype".into(), to_raw_value(content_type)?);
    }
    if !body.is_empty() {
        let (member, data) = read_data(media, body)?;
        members.insert(member.into(), data);
    }
    Envelope::new(members)
}

/// Unquotes, and then percent-decodes once.
fn decode_header(value: &[u8]) -> Option<String> {
    let mut unquoted = Vec::new();
    if let [b'"', quoted @ .., b'"'] = value {
        let mut bytes = quoted.iter().copied();
        while let Some(byte) = bytes.next() {
            unquoted.push(if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte });
        }
    } else {
        unquoted.extend(value);
    }
    percent_decode(&unquoted).decode_utf8().ok().map(Into::into)
}

/// The member of the JSON format that holds this body.
fn read_data(media: &str, body: &[u8]) -> Result<(&'static str, Box<RawValue>), InvalidEvent> {
    let json = || serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
    if media.ends_with("/json") || media.ends_with("+json") {
        let fault = |_| InvalidEvent::attribute("data", "is not the JSON that Content-Type says");
        return Ok(("data", json().map_err(fault)?));
    }
    // The JSON format takes data of no stated type for JSON.
    if media.is_empty()
        && let Ok(json) = json()
    {
        return Ok(("data", json));
    }
    let is_text = media.is_empty()
        || media.starts_with("text/")
        || ["/xml", "+xml", "/x-www-form-urlencoded"].iter().any(|end| media.ends_with(end));
    Ok(match str::from_utf8(body) {
        Ok(text) if is_text => ("data", to_raw_value(text)?),
        _ => ("data_base64", to_raw_value(&BASE64_STANDARD.encode(body))?),
    })
}
