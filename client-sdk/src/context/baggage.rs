//! W3C baggage. It is kept as its header, since most services only pass it on.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const HEADER: HeaderName = HeaderName::from_static("baggage");
const MAX_ENTRIES: usize = 64;
const MAX_BYTES: usize = 8192;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Default)]
pub(crate) struct Baggage(Option<Arc<HeaderValue>>);

impl Baggage {
    /// Keeps the well-formed entries, as far as the limits allow.
    pub(crate) fn read(headers: &HeaderMap) -> Self {
        let lines = headers.get_all(HEADER).into_iter().filter_map(|line| line.to_str().ok());
        let mut bytes = 0;
        let entries = lines.flat_map(entries).take(MAX_ENTRIES).take_while(|entry| {
            bytes += entry.len() + 1;
            bytes <= MAX_BYTES + 1
        });
        Self::join(&entries.collect::<Vec<_>>())
    }

    pub(crate) fn write(&self, headers: &mut HeaderMap) {
        if let Some(value) = &self.0 {
            headers.insert(HEADER, HeaderValue::clone(value));
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<String> {
        let (_, value) =
            self.entries().filter(|entry| has_key(entry, key)).last()?.split_once('=')?;
        let value = value.split_once(';').map_or(value, |(value, _properties)| value);
        Some(percent_decode_str(value.trim()).decode_utf8_lossy().into_owned())
    }

    pub(super) fn set(&mut self, key: &str, value: &str) {
        let added = format!(
            "{}={}",
            utf8_percent_encode(key, ESCAPED),
            utf8_percent_encode(value, ESCAPED)
        );
        let entries: Vec<_> =
            self.entries().filter(|entry| !has_key(entry, key)).chain([&*added]).collect();
        let bytes = entries.iter().map(|entry| entry.len() + 1).sum::<usize>() - 1;
        if entries.len() > MAX_ENTRIES || bytes > MAX_BYTES {
            tracing::warn!(
                key,
                "baggage entry left out: over {MAX_ENTRIES} entries or {MAX_BYTES} bytes"
            );
        } else {
            *self = Self::join(&entries);
        }
    }

    fn entries(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|value| value.to_str().ok()).flat_map(entries)
    }

    fn join(entries: &[&str]) -> Self {
        if entries.is_empty() {
            return Self(None);
        }
        Self(HeaderValue::try_from(entries.join(",")).ok().map(Arc::new))
    }
}

fn entries(line: &str) -> impl Iterator<Item = &str> {
    line.split(',').map(str::trim).filter(|entry| entry.find('=').is_some_and(|at| at > 0))
}

fn has_key(entry: &str, key: &str) -> bool {
    entry.split_once('=').is_some_and(|(name, _)| percent_decode_str(name.trim()).eq(key.bytes()))
}
