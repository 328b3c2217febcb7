//! A feed of the latest events that the user may see. The registry stores none, so the dashboard keeps a bounded log.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_net::Link;
use muster_properties::mask_event;
use muster_proto::events::{TailRequest, delivery::Delivery, events_client::EventsClient};
use serde_json::Value;

use super::{Feed, FeedResult, Publisher};
use crate::upstream::{Upstream, next_message, reply};

pub(crate) const MAX_ENTRIES: usize = 500;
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
    pub(crate) content: Content,
}

pub(crate) enum Content {
    Event(Event),
    /// Events may have been missed here, for this reason.
    Gap(String),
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
    /// The same in clear, if it has secrets.
    pub(crate) revealed: Option<String>,
}

impl Event {
    fn read(bytes: &[u8]) -> serde_json::Result<Self> {
        let mut event: Value = serde_json::from_slice(bytes)?;
        let clear = indented(&event);
        let revealed = mask_event(&mut event).then_some(clear);
        let text = |name: &str| event[name].as_str().unwrap_or_default().to_owned();
        let data = event.get("data").map(Value::to_string).unwrap_or_default();
        Ok(Self {
            kind: text("type"),
            subject: text("subject"),
            sender: text("mustersender"),
            target: format!("{} {}", text("musterservice"), text("musterinstance")).trim().into(),
            preview: data.chars().take(PREVIEW_CHARS).collect(),
            json: indented(&event),
            revealed,
        })
    }
}

fn indented(event: &Value) -> String {
    let json = format!("{event:#}");
    if json.len() <= MAX_SHOWN_BYTES {
        return json;
    }
    format!("{}…", &json[..json.floor_char_boundary(MAX_SHOWN_BYTES)])
}

fn append(log: &mut Log, content: Content) {
    let number = log.front().map_or(1, |entry| entry.number + 1);
    log.push_front(Arc::new(Entry { number, at: SystemTime::now(), content }));
    log.truncate(MAX_ENTRIES);
}

impl Feed for Tail {
    type Value = Log;
    const UPSTREAM: Upstream = Upstream::Registry;
    /// Long enough to act on another page and come back for the result.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

    async fn follow(&self, link: Link, out: &Publisher<Log>) -> FeedResult {
        let mut deliveries = reply(EventsClient::new(link).tail(TailRequest::default())).await?;
        let resumed = out.sender.borrow().value.is_some();
        loop {
            let content = match next_message(&mut deliveries).await?.delivery {
                Some(Delivery::Event(bytes)) => Event::read(&bytes)
                    .map_or_else(|error| Content::Gap(error.to_string()), Content::Event),
                Some(Delivery::Gap(gap)) if gap.missed == 0 => Content::Gap(gap.reason),
                Some(Delivery::Gap(gap)) => {
                    Content::Gap(format!("{} ({} missed)", gap.reason, gap.missed))
                }
                Some(Delivery::Subscribed(_)) if resumed => {
                    Content::Gap("the dashboard lost its connection to the registry".into())
                }
                Some(Delivery::Subscribed(_)) => {
                    // An empty log tells the page that the feed is connected.
                    out.update(|_| {});
                    continue;
                }
                _ => continue,
            };
            out.update(|log| append(log, content));
        }
    }
}
