//! The latest events that the user may see.

use std::{
    borrow::Cow,
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_properties::mask_secrets;
use muster_proto::events::{TailRequest, delivery::Delivery, events_client::EventsClient};
use muster_sdk::net::Link;
use serde_json::Value;

use super::{Ended, Feed, Outlet};
use crate::upstream::{Upstream, next_message, reply};

pub(crate) const MAX_ENTRIES: usize = 500;
const MAX_PATH_BYTES: usize = 256;
const PREVIEW_CHARS: usize = 160;
const MAX_SHOWN_BYTES: usize = 8 * 1024;

#[derive(Debug)]
pub(crate) struct Tail;

/// Newest first.
pub(crate) type Log = VecDeque<Arc<Entry>>;

pub(crate) struct Entry {
    /// Rises by one with each entry.
    pub(crate) number: u64,
    pub(crate) at: SystemTime,
    /// An event, or why some may have been missed here.
    pub(crate) content: Result<Event, String>,
}

pub(crate) struct Event {
    pub(crate) kind: String,
    pub(crate) subject: String,
    pub(crate) sender: String,
    pub(crate) target: String,
    /// The start of its data, on one line.
    pub(crate) preview: String,
    /// The whole event, indented, with its secrets masked.
    pub(crate) json: String,
}

impl Event {
    fn read(bytes: &[u8]) -> Result<Self, String> {
        let mut event: Value = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        mask_json("", &mut event);
        let text = |name: &str| event[name].as_str().unwrap_or_default().to_owned();
        let mut json = format!("{event:#}");
        if json.len() > MAX_SHOWN_BYTES {
            json = format!("{}…", &json[..json.floor_char_boundary(MAX_SHOWN_BYTES)]);
        }
        let data = event.get("data").map(Value::to_string).unwrap_or_default();
        let preview = data.chars().take(PREVIEW_CHARS).collect();
        let target = format!("{} {}", text("musterservice"), text("musterinstance"));
        let (kind, subject, sender) = (text("type"), text("subject"), text("mustersender"));
        Ok(Self { kind, subject, sender, target: target.trim().to_owned(), preview, json })
    }
}

/// `key` is the value's place in the document, written as in a property file.
fn mask_json(key: &str, value: &mut Value) {
    let text = match value {
        Value::Object(fields) => {
            return fields.iter_mut().for_each(|(name, it)| mask_json(&nested(key, name), it));
        }
        Value::Array(items) => {
            let key = format!("{key}[]");
            return items.iter_mut().for_each(|item| mask_json(&key, item));
        }
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Bool(_) | Value::Null => return,
    };
    if let Cow::Owned(masked) = mask_secrets(key, &text) {
        *value = masked.into();
    }
}

/// Only the end of a long path is kept, so that the work stays in proportion to the event's size.
fn nested(key: &str, name: &str) -> String {
    let mut path = format!("{key}.{name}");
    path.split_off(path.floor_char_boundary(path.len().saturating_sub(MAX_PATH_BYTES)))
}

fn append(log: &mut Log, content: Result<Event, String>) {
    let number = log.front().map_or(1, |entry| entry.number + 1);
    log.push_front(Arc::new(Entry { number, at: SystemTime::now(), content }));
    log.truncate(MAX_ENTRIES);
}

impl Feed for Tail {
    type Value = Log;
    const UPSTREAM: Upstream = Upstream::Registry;
    /// Long enough to act on another page and come back for the result.
    const LINGER: Duration = Duration::from_secs(15 * 60);

    async fn follow(&self, link: Link, out: &Outlet<Log>) -> Ended {
        let mut deliveries = reply(EventsClient::new(link).tail(TailRequest::default())).await?;
        let resumed = out.sender.borrow().value.is_some();
        loop {
            let content = match next_message(&mut deliveries).await?.delivery {
                Some(Delivery::Event(bytes)) => Some(Event::read(&bytes)),
                Some(Delivery::Gap(gap)) if gap.missed == 0 => Some(Err(gap.reason)),
                Some(Delivery::Gap(gap)) => {
                    Some(Err(format!("{} ({} missed)", gap.reason, gap.missed)))
                }
                Some(Delivery::Subscribed(_)) => {
                    resumed.then(|| Err("the dashboard lost its connection to the registry".into()))
                }
                _ => continue,
            };
            out.update(|log| content.into_iter().for_each(|content| append(log, content)));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn masks_secrets_of_any_type_and_depth() {
        let event = |hidden: Value| {
            json!({
                "password": hidden,
                "apiKeys": [hidden],
                "credentials": { "id": hidden },
                "token": { "lifetime": 60 },
            })
        };
        for secret in [json!("hush"), json!(1234)] {
            let mut shown = event(secret);
            mask_json("", &mut shown);
            assert_eq!(shown, event(json!("******")));
        }
    }
}
