//! The rules of CloudEvents 1.0, checked on its JSON format. The SDK checks an event before it sends it, and the
//! registry checks what any client sends, so both give the same errors.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::Serialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::{CONFIG_CHANGED_TYPE, REFRESH_TYPE, SENDER, Target};

/// The most that an event may take as JSON. CloudEvents asks for 64 KiB.
pub const MAX_EVENT_BYTES: usize = 256 << 10;

const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];
const OPTIONAL: [&str; 4] = ["datacontenttype", "dataschema", "subject", "time"];
const DATA: &str = "data";
const DATA_BASE64: &str = "data_base64";

/// Why an event is refused.
#[derive(Debug, thiserror::Error)]
pub enum InvalidEvent {
    /// It is no JSON object.
    #[error("the event is not a JSON object: {0}")]
    Malformed(#[from] serde_json::Error),
    /// One of its members breaks a rule.
    #[error("the event's {name:?} {fault}")]
    Attribute {
        /// The member.
        name: String,
        /// The rule.
        fault: &'static str,
    },
    /// It is over [`MAX_EVENT_BYTES`].
    #[error(
        "the event takes {bytes} bytes as JSON and the limit is {MAX_EVENT_BYTES}; its largest part is {largest:?}"
    )]
    TooLarge {
        /// Its size.
        bytes: usize,
        /// The member that takes the most.
        largest: String,
    },
}

impl InvalidEvent {
    /// The member called `name` breaks a rule.
    pub fn attribute(name: &str, fault: &'static str) -> Self {
        Self::Attribute { name: shorten(name), fault }
    }
}

/// A valid event, whose data is kept as its publisher wrote it.
#[derive(Clone, Debug)]
pub struct Envelope(BTreeMap<String, Box<RawValue>>);

impl Envelope {
    /// Reads the JSON format.
    pub fn parse(json: &[u8]) -> Result<Self, InvalidEvent> {
        Self::new(serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))?)
    }

    /// Checks an event that was made in this process.
    pub fn of(event: &impl Serialize) -> Result<Self, InvalidEvent> {
        let json = serde_json::to_vec(event);
        Self::parse(&json.map_err(|_| InvalidEvent::attribute(DATA, "cannot be written as JSON"))?)
    }

    /// Checks the members of the JSON format.
    pub fn new(mut members: BTreeMap<String, Box<RawValue>>) -> Result<Self, InvalidEvent> {
        // Each member has two quotes, a colon, and a comma or brace after it.
        let sizes =
            || members.iter().map(|(name, value)| (name.len() + value.get().len() + 4, name));
        let bytes = 1 + sizes().map(|(size, _)| size).sum::<usize>();
        if let Some((_, largest)) = sizes().max().filter(|_| bytes > MAX_EVENT_BYTES) {
            return Err(InvalidEvent::TooLarge { bytes, largest: shorten(largest) });
        }
        // Null unsets an attribute, but as data it is a value.
        let is_binary = members.get(DATA_BASE64).is_some_and(|data| data.get() != "null");
        members.retain(|name, value| value.get() != "null" || (name == DATA && !is_binary));
        if is_binary && members.contains_key(DATA) {
            let fault = "cannot be given along with \"data\"";
            return Err(InvalidEvent::attribute(DATA_BASE64, fault));
        }
        if let Some(name) = REQUIRED.iter().find(|name| !members.contains_key(**name)) {
            return Err(InvalidEvent::attribute(name, "is missing"));
        }
        for (name, value) in members.iter().filter(|(name, _)| *name != DATA) {
            check(name, value).map_err(|fault| InvalidEvent::attribute(name, fault))?;
        }
        Ok(Self(members))
    }

    /// An attribute, if it is a string.
    pub fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// The attribute `id`.
    pub fn id(&self) -> String {
        self.text("id").unwrap_or_default()
    }

    /// The attribute `type`.
    pub fn event_type(&self) -> String {
        self.text("type").unwrap_or_default()
    }

    /// Sets the sender and the target, replacing any that the publisher gave. Fails if only the registry may send its type.
    pub fn stamp(&mut self, sender: &str, target: &Target) -> Result<(), InvalidEvent> {
        let event_type = self.event_type();
        if event_type.starts_with("muster.")
            && ![REFRESH_TYPE, CONFIG_CHANGED_TYPE].contains(&&*event_type)
        {
            let fault = "starts with \"muster.\", which is reserved";
            return Err(InvalidEvent::attribute("type", fault));
        }
        for (name, text) in [
            (SENDER, sender),
            ("musterservice", target.service.as_str()),
            ("musterinstance", target.instance.as_str()),
        ] {
            self.0.remove(name);
            if !text.is_empty() {
                self.0.insert(name.into(), to_raw_value(text)?);
            }
        }
        Ok(())
    }

    /// The JSON format, on one line.
    pub fn encode(&self) -> Bytes {
        let mut json = serde_json::to_vec(&self.0).expect("names and JSON values always serialise");
        // Inside a string a line break is escaped, so any that is bare is mere spacing.
        json.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        json.into()
    }
}

fn check(name: &str, value: &RawValue) -> Result<(), &'static str> {
    let is_name = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    if name != DATA_BASE64 && (name.is_empty() || !name.bytes().all(is_name)) {
        return Err("is no attribute name, which has only the characters a-z and 0-9");
    }
    let is_extension =
        !(REQUIRED.contains(&name) || OPTIONAL.contains(&name) || name == DATA_BASE64);
    let text = match serde_json::from_str(value.get()) {
        Ok(Value::String(text)) => text,
        _ if !is_extension => return Err("must be a string"),
        Ok(Value::Bool(_)) => return Ok(()),
        Ok(value) if value.as_i64().is_some_and(|whole| i32::try_from(whole).is_ok()) => {
            return Ok(());
        }
        _ => return Err("must be a string, a boolean or a 32-bit integer"),
    };
    let (is_valid, rule) = match name {
        _ if text.contains(char::is_control) => (false, "must not contain control characters"),
        DATA_BASE64 => (BASE64_STANDARD.decode(&text).is_ok(), "must be Base64"),
        _ if is_extension => return Ok(()),
        _ if text.is_empty() => (false, "must not be empty"),
        "specversion" => (text == "1.0", "must be \"1.0\""),
        "source" => (is_uri_reference(&text), "must be a URI reference, such as /orders"),
        "dataschema" => (is_uri_reference(&text) && has_scheme(&text), "must be an absolute URI"),
        "datacontenttype" => (text.contains('/'), "must be a media type, such as text/plain"),
        "time" => (is_rfc_3339(&text), "must be an RFC 3339 time, such as 2030-01-31T09:00:00Z"),
        _ => return Ok(()),
    };
    if is_valid { Ok(()) } else { Err(rule) }
}

/// Checks the characters and escapes of RFC 3986.
fn is_uri_reference(text: &str) -> bool {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"<>\\^`{|}".contains(&byte))
        && text.split('%').skip(1).all(is_escape)
}

fn has_scheme(uri: &str) -> bool {
    uri.split_once(':').is_some_and(|(scheme, _)| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    })
}

/// `jiff` checks the values, but it also takes ISO 8601's other shapes, which consumers need not.
fn is_rfc_3339(text: &str) -> bool {
    let shaped = match text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b't', _, _, b':', _, _, b':', rest @ ..] => {
            matches!(rest, [.., b'Z' | b'z'] | [.., b'+' | b'-', _, _, b':', _, _])
        }
        _ => false,
    };
    shaped && !text.contains(',') && text.parse::<jiff::Timestamp>().is_ok()
}

fn shorten(name: &str) -> String {
    name[..name.floor_char_boundary(64)].to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn with(name: &str, value: Value) -> Result<Envelope, InvalidEvent> {
        let mut event = json!({"specversion": "1.0", "id": "1", "source": "/s", "type": "t"});
        event[name] = value;
        Envelope::parse(event.to_string().as_bytes())
    }

    #[test]
    fn each_fault_names_its_attribute() {
        for (name, value) in [
            ("specversion", json!("0.3")),
            ("specversion", json!(1.0)),
            ("id", json!(null)),
            ("id", json!(7)),
            ("type", json!("")),
            ("type", json!("a\nb")),
            ("source", json!("my service")),
            ("source", json!("/100%")),
            ("subject", json!("")),
            ("dataschema", json!("/relative")),
            ("datacontenttype", json!("json")),
            ("time", json!("2030-01-31 09:00:00Z")),
            ("time", json!("2030-02-30T09:00:00Z")),
            ("time", json!("2030-01-31T09:00:00")),
            ("data_base64", json!("%%")),
            ("myExtension", json!("x")),
            ("sequence", json!(1_u64 << 31)),
            ("ratio", json!(0.5)),
            ("nested", json!({})),
            ("data", json!("x".repeat(MAX_EVENT_BYTES))),
            ("subject", json!("x".repeat(MAX_EVENT_BYTES))),
        ] {
            let refusal = with(name, value).expect_err(name).to_string();
            assert!(refusal.contains(&format!("{name:?}")), "{refusal}");
        }
    }

    #[test]
    fn takes_all_that_the_specification_allows() {
        for (name, value) in [
            ("source", json!("urn:uuid:6e8bc430-9c3a-11d9-9669-0800200c9a66")),
            ("source", json!("https://example.com/a%20b?c=d#e")),
            ("subject", json!(null)),
            ("time", json!("1965-01-31t09:00:00.123456789-05:30")),
            ("note", json!("")),
            ("count", json!(i32::MIN)),
            ("urgent", json!(true)),
            ("data_base64", json!("")),
        ] {
            with(name, value).unwrap();
        }
    }

    #[test]
    fn the_limit_is_exact() {
        let room = MAX_EVENT_BYTES - with("data", json!("")).unwrap().encode().len();
        assert_eq!(with("data", json!("x".repeat(room))).unwrap().encode().len(), MAX_EVENT_BYTES);
        assert!(with("data", json!("x".repeat(room + 1))).is_err());
    }

    #[test]
    fn data_keeps_its_digits_and_a_claimed_sender_is_replaced() {
        let json = "\u{feff}{\"specversion\":\"1.0\",\"id\":\"1\",\"source\":\"/s\",\"type\":\"t\",\r\n\
            \"mustersender\":\"admin\",\"musterservice\":\"bank\",\"data\":[\r\n1.10,123456789012345678901234]}";
        let mut event = Envelope::parse(json.as_bytes()).unwrap();
        event.stamp("ann", &Target::default()).unwrap();
        assert_eq!(
            event.encode(),
            r#"{"data":[1.10,123456789012345678901234],"id":"1","mustersender":"ann","source":"/s","specversion":"1.0","type":"t"}"#
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_travels_unchanged_on_one_line(text in any::<Vec<char>>()) {
            let data = json!({"text": String::from_iter(text)});
            let json = with("data", data.clone()).unwrap().encode();
            prop_assert!(!json.contains(&b'\n'));
            prop_assert_eq!(&serde_json::from_slice::<Value>(&json).unwrap()["data"], &data);
        }
    }
}
