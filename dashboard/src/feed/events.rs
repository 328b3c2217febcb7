//! A feed of the latest events that the user may see. The registry stores none, so the dashboard keeps a bounded log.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use muster_net::Link;
use muster_properties::mask_event;
use muster_proto::events::{TailRequest, delivery::Delivery, events_client::EventsClient};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Feed, FeedResult, Publisher};
use crate::upstream::{Upstream, next_message, reply};

pub(crate) const MAX_ENTRIES: usize = 500;
/// How many paused views of one user keep their entries.
const MAX_PAUSES: usize = 4;
const PREVIEW_CHARS: usize = 160;
const MAX_SHOWN_BYTES: usize = 8 * 1024;

#[derive(Debug)]
pub(crate) struct Tail;

/// Newest first.
pub(crate) type Entries = VecDeque<Arc<Entry>>;

#[derive(Clone, Default)]
pub(crate) struct Log {
    pub(crate) entries: Entries,
    /// The number of the first entry that it ever had.
    first: u64,
    /// What paused pages show, by the number at which they paused. All copies of the log share it.
    pauses: Arc<Mutex<VecDeque<(u64, Entries)>>>,
}

impl Log {
    /// The entries up to the number `until`, as they were when they were first asked for. Later ones do not push them out.
    pub(crate) fn paused_at(&self, until: u64) -> Entries {
        let mut pauses = self.pauses.lock();
        let known = pauses.iter().position(|(number, _)| *number == until);
        let (_, entries) = known.and_then(|at| pauses.remove(at)).unwrap_or_else(|| {
            (until, self.entries.iter().filter(|entry| entry.number <= until).cloned().collect())
        });
        pauses.push_front((until, entries.clone()));
        pauses.truncate(MAX_PAUSES);
        entries
    }

    /// The number of the newest entry.
    pub(crate) fn newest(&self) -> u64 {
        self.entries.front().map_or(0, |entry| entry.number)
    }

    /// How many entries have come after the one with this number.
    pub(crate) fn count_after(&self, number: u64) -> u64 {
        self.newest().saturating_sub(number.max(self.first))
    }

    fn append(&mut self, content: Content) {
        let at = SystemTime::now();
        if self.entries.is_empty() {
            // So that a number in a link from before a restart names no other entry.
            self.first = at.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        }
        let number = self.first.max(self.newest() + 1);
        self.entries.push_front(Arc::new(Entry { number, at, content }));
        self.entries.truncate(MAX_ENTRIES);
    }
}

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
    /// The masked event as compact JSON, in lower case.
    pub(crate) search_text: String,
}

impl Event {
    fn read(bytes: &[u8]) -> serde_json::Result<Self> {
        let mut event: Value = serde_json::from_slice(bytes)?;
        // The data goes last, so that cutting a large event loses none of its attributes.
        if let Some(attributes) = event.as_object_mut() {
            for name in ["data", "data_base64"] {
                let data = attributes.shift_remove(name);
                attributes.extend(data.map(|data| (name.to_owned(), data)));
            }
        }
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
            search_text: cut(event.to_string()).to_lowercase(),
        })
    }
}

fn indented(event: &Value) -> String {
    cut(format!("{event:#}"))
}

fn cut(json: String) -> String {
    if json.len() <= MAX_SHOWN_BYTES {
        return json;
    }
    format!("{}…", &json[..json.floor_char_boundary(MAX_SHOWN_BYTES)])
}

impl Feed for Tail {
    type Value = Log;
    const UPSTREAM: Upstream = Upstream::Registry;
    /// Long enough to act on another page and come back for the result.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

    async fn follow(&self, link: Link, out: &Publisher<Log>) -> FeedResult {
        let request = TailRequest { observer: true, ..TailRequest::default() };
        let mut deliveries = reply(EventsClient::new(link).tail(request)).await?;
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
                    Content::Gap("the dashboard was not following them before this".into())
                }
                _ => continue,
            };
            out.update(|log| log.append(content));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paused_view_keeps_its_entries_through_a_flood() {
        let mut log = Log::default();
        log.append(Content::Gap("first".into()));
        let paused = log.newest();
        assert_eq!(log.paused_at(paused).len(), 1);
        (0..2 * MAX_ENTRIES).for_each(|_| log.append(Content::Gap("later".into())));
        assert_eq!(log.paused_at(paused).len(), 1);
        assert_eq!(log.count_after(paused), 2 * MAX_ENTRIES as u64);
    }

    #[test]
    fn a_large_event_keeps_its_attributes() -> serde_json::Result<()> {
        let event = serde_json::json!({ "data": "x".repeat(2 * MAX_SHOWN_BYTES), "type": "Sold" });
        let event = Event::read(event.to_string().as_bytes())?;
        assert!(event.json.contains("Sold") && event.search_text.contains(r#""type":"sold""#));
        Ok(())
    }
}
