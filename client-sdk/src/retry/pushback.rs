//! Reads what a server said about retrying, from `Retry-After` or `grpc-retry-pushback-ms`.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, header::RETRY_AFTER};
use tonic::Status;

use crate::status::GRPC_PUSHBACK;

/// What a server said about retrying. It never adds attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushback {
    /// Pause for this long in place of the backoff, which then starts over.
    After(Duration),
    /// Do not retry.
    Stop,
}

impl Pushback {
    /// Reads `grpc-retry-pushback-ms`, where anything but a whole number means stop, or else
    /// `Retry-After`, in seconds or as a date.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        if let Some(value) = headers.get(GRPC_PUSHBACK) {
            let millis = value.to_str().ok().and_then(|text| text.parse().ok());
            return Some(
                millis.map_or(Self::Stop, |millis| Self::After(Duration::from_millis(millis))),
            );
        }
        let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
        Some(Self::After(match text.parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        }))
    }

    /// Reads a gRPC error's metadata, for [`Retry::pushback`](super::Retry::pushback).
    pub fn from_status(status: &Status) -> Option<Self> {
        Self::from_headers(status.metadata().as_ref())
    }
}
