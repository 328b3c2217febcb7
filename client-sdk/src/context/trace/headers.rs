//! W3C Trace Context and B3 on the wire.
//!
//! Every call pays for this, so it works on the header bytes and not through OpenTelemetry's
//! propagators, which build a context and several strings each time. The tests compare the two.

use std::{
    num::{NonZeroU64, NonZeroU128},
    sync::Arc,
};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{SpanId, Trace, TraceId};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const B3: HeaderName = HeaderName::from_static("b3");
const B3_TRACE: HeaderName = HeaderName::from_static("x-b3-traceid");
const B3_SPAN: HeaderName = HeaderName::from_static("x-b3-spanid");
const B3_PARENT: HeaderName = HeaderName::from_static("x-b3-parentspanid");
const B3_FLAGS: HeaderName = HeaderName::from_static("x-b3-flags");
const B3_SAMPLED: HeaderName = HeaderName::from_static("x-b3-sampled");
/// The length that W3C asks every participant to pass on.
const MAX_TRACESTATE: usize = 512;

/// The formats to write. If either form of B3 is written, both are read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Formats {
    pub(crate) w3c: bool,
    pub(crate) baggage: bool,
    pub(crate) b3_single: bool,
    pub(crate) b3_multi: bool,
}

/// What a caller's headers say. B3 may give a decision without ids, or ids without a decision.
#[derive(Debug, Default)]
pub(crate) struct Caller {
    pub(crate) ids: Option<(TraceId, SpanId)>,
    pub(crate) sampled: Option<bool>,
    pub(crate) state: Option<Arc<HeaderValue>>,
}

impl Formats {
    /// Every Sleuth and Spring Boot reads one of these by default.
    pub(crate) const DEFAULT: Self =
        Self { w3c: true, baggage: true, b3_single: true, b3_multi: false };

    /// All that CloudEvents defines.
    pub(crate) const W3C: Self =
        Self { w3c: true, baggage: false, b3_single: false, b3_multi: false };

    /// The first format that is well-formed: W3C, single B3, multiple B3.
    pub(crate) fn read(self, headers: &HeaderMap) -> Caller {
        let w3c = self.w3c.then(|| read_w3c(headers)).flatten();
        let b3 = || read_b3_single(headers).or_else(|| read_b3_multi(headers));
        w3c.or_else(|| (self.b3_single || self.b3_multi).then(b3).flatten()).unwrap_or_default()
    }

    pub(crate) fn write(self, trace: &Trace, parent: Option<SpanId>, headers: &mut HeaderMap) {
        let id = hex::<32>(trace.id.0.get());
        let b3_id = &id[if trace.id.is_short() { 16 } else { 0 }..];
        let span = hex::<16>(trace.span.0.get().into());
        let sampled = trace.sampled.map(|sampled| if sampled { b"1" } else { b"0" });
        // Only B3 can leave the decision to the callee.
        if let Some(sampled) = sampled.filter(|_| self.w3c) {
            headers.insert(TRACEPARENT, unique(&[b"00-", &id, b"-", &span, b"-0", sampled]));
            if let Some(state) = &trace.state {
                headers.insert(TRACESTATE, HeaderValue::clone(state));
            }
        }
        if self.b3_single {
            let line = match sampled {
                Some(sampled) => unique(&[b3_id, b"-", &span, b"-", sampled]),
                None => unique(&[b3_id, b"-", &span]),
            };
            headers.insert(B3, line);
        }
        if self.b3_multi {
            headers.insert(B3_TRACE, unique(&[b3_id]));
            headers.insert(B3_SPAN, unique(&[&span]));
            if let Some(sampled) = trace.sampled {
                headers.insert(B3_SAMPLED, u16::from(sampled).into());
            }
            match parent {
                Some(parent) => {
                    headers.insert(B3_PARENT, unique(&[&hex::<16>(parent.0.get().into())]))
                }
                None => headers.remove(B3_PARENT),
            };
        }
    }
}

/// Whether a request has any of the headers that carry a trace's id.
pub(crate) fn has_trace(headers: &HeaderMap) -> bool {
    headers.contains_key(TRACEPARENT) || headers.contains_key(B3) || headers.contains_key(B3_TRACE)
}

fn read_w3c(headers: &HeaderMap) -> Option<Caller> {
    let mut lines = headers.get_all(TRACEPARENT).iter();
    // W3C counts a repeated header as malformed.
    let line = lines.next().filter(|_| lines.next().is_none())?;
    let mut parts = line.as_bytes().split(|byte| *byte == b'-');
    let version = unhex(parts.next()?, 2)?;
    let id = TraceId(NonZeroU128::new(unhex(parts.next()?, 32)?)?);
    let span = span_id(parts.next()?)?;
    let flags = unhex(parts.next()?, 2)?;
    // Later versions may add fields.
    if version == 0xff || (version == 0 && parts.next().is_some()) {
        return None;
    }
    Some(Caller {
        ids: Some((id, span)),
        sampled: Some(flags & 1 == 1),
        state: read_state(headers),
    })
}

fn read_state(headers: &HeaderMap) -> Option<Arc<HeaderValue>> {
    let lines: Vec<_> = headers.get_all(TRACESTATE).iter().map(HeaderValue::as_bytes).collect();
    let state = Some(lines.join(&b',')).filter(|state| (1..=MAX_TRACESTATE).contains(&state.len()));
    HeaderValue::try_from(state?).ok().map(Arc::new)
}

fn read_b3_single(headers: &HeaderMap) -> Option<Caller> {
    let mut parts = headers.get(B3)?.as_bytes().split(|byte| *byte == b'-');
    let (ids, decision) = match (parts.next()?, parts.next()) {
        (decision, None) => (None, Some(decision)),
        (id, Some(span)) => (Some((b3_trace_id(id)?, span_id(span)?)), parts.next()),
    };
    let sampled = match decision {
        Some(decision) => Some(b3_decision(decision)?),
        None => None,
    };
    Some(Caller { ids, sampled, state: None })
}

fn read_b3_multi(headers: &HeaderMap) -> Option<Caller> {
    let line = |name: HeaderName| headers.get(name).map(HeaderValue::as_bytes);
    let ids = match line(B3_TRACE) {
        Some(id) => Some((b3_trace_id(id)?, span_id(line(B3_SPAN)?)?)),
        None => None,
    };
    let debug = matches!(line(B3_FLAGS), Some(b"1"));
    let sampled = if debug { Some(true) } else { line(B3_SAMPLED).and_then(b3_decision) };
    Some(Caller { ids, sampled, state: None })
}

fn b3_decision(text: &[u8]) -> Option<bool> {
    match text {
        b"1" | b"d" | b"true" => Some(true),
        b"0" | b"false" => Some(false),
        _ => None,
    }
}

fn b3_trace_id(text: &[u8]) -> Option<TraceId> {
    NonZeroU128::new(unhex(text, 32).or_else(|| unhex(text, 16))?).map(TraceId)
}

fn span_id(text: &[u8]) -> Option<SpanId> {
    NonZeroU64::new(unhex(text, 16)? as u64).map(SpanId)
}

/// Both formats allow only lower case.
fn unhex(text: &[u8], digits: usize) -> Option<u128> {
    let append = |value: u128, byte: &u8| match byte {
        b'0'..=b'9' => Some(value << 4 | u128::from(byte - b'0')),
        b'a'..=b'f' => Some(value << 4 | u128::from(byte - b'a' + 10)),
        _ => None,
    };
    (text.len() == digits).then(|| text.iter().try_fold(0, append))?
}

fn hex<const DIGITS: usize>(value: u128) -> [u8; DIGITS] {
    let bytes = &value.to_be_bytes()[16 - DIGITS / 2..];
    std::array::from_fn(|at| {
        let digit = if at % 2 == 0 { bytes[at / 2] >> 4 } else { bytes[at / 2] & 0xf };
        b"0123456789abcdef"[usize::from(digit)]
    })
}

/// A value that never repeats. Marking it sensitive keeps it out of HTTP/2's header table, from
/// which it would evict those that do.
fn unique(parts: &[&[u8]]) -> HeaderValue {
    let mut value = HeaderValue::try_from(parts.concat()).expect("hex digits and dashes are valid");
    value.set_sensitive(true);
    value
}
