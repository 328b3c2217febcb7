//! One application's subscriptions. They share one stream from the registry, so the inbox works out what to ask for,
//! hands each event to the subscriptions that want it, and tracks which changes the registry has confirmed.

use std::sync::Arc;

use bytes::Bytes;
use muster_proto::{
    ServiceName,
    events::{Gap, Interest, Mailbox, type_matches, types_within_limits},
};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::watch;

use super::Events;

const PATH_SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

#[derive(Debug)]
pub(crate) struct Inbox {
    pub(super) service: ServiceName,
    state: Mutex<State>,
    /// Rises when the interest changes. While it is 0 the application opens no stream.
    version: watch::Sender<u64>,
    progress: watch::Sender<Progress>,
}

#[derive(Debug, Default)]
struct State {
    slots: Vec<(String, Arc<Mailbox>)>,
    instances: Vec<String>,
    closed: bool,
}

#[derive(Debug, Default)]
struct Progress {
    /// The latest version that has been in force.
    confirmed: u64,
    /// Set from when every node has failed until one answers.
    failure: Option<StreamFailure>,
}

/// Why there is no stream.
#[derive(Debug)]
pub(super) enum StreamFailure {
    Unreachable(String),
    Refused,
}

impl Inbox {
    pub(super) fn new(service: &str) -> Self {
        Self {
            service: ServiceName::new(service),
            state: Mutex::default(),
            version: watch::Sender::default(),
            progress: watch::Sender::default(),
        }
    }

    /// The default `source` of the application's events.
    pub(super) fn source(&self) -> String {
        let state = self.state.lock();
        let segments =
            [&*self.service].into_iter().chain(state.instances.first().map(String::as_str));
        segments.map(|segment| format!("/{}", utf8_percent_encode(segment, PATH_SEGMENT))).collect()
    }

    pub(super) fn open(self: &Arc<Self>, event_type: &str) -> Slot {
        let slot = self.open_passive(event_type);
        self.changed();
        slot
    }

    /// Opens a slot that receives events only if something else makes the application open a stream.
    pub(super) fn open_passive(self: &Arc<Self>, event_type: &str) -> Slot {
        let (mailbox, mut state) = (Arc::new(Mailbox::default()), self.state.lock());
        if state.closed {
            mailbox.close();
        }
        state.slots.push((event_type.to_owned(), mailbox.clone()));
        Slot { inbox: self.clone(), mailbox }
    }

    fn changed(&self) {
        self.version.send_modify(|version| *version += 1);
    }

    pub(super) fn versions(&self) -> watch::Receiver<u64> {
        self.version.subscribe()
    }

    /// `None` until the application first subscribes or registers, and again once it has closed.
    pub(crate) fn interest(&self) -> Option<Interest> {
        if *self.version.borrow() == 0 {
            return None;
        }
        let state = self.state.lock();
        let mut types: Vec<_> = state.slots.iter().map(|(wanted, _)| wanted.clone()).collect();
        types.sort_unstable();
        types.dedup();
        // Each event is matched again here, so asking for too much is only wasteful.
        if !types_within_limits(&types) {
            types = vec!["*".into()];
        }
        let (service, instances) = (self.service.to_string(), state.instances.clone());
        (!state.closed).then_some(Interest { types, service, instances })
    }

    /// Says whether any subscription wanted the event.
    pub(crate) fn deliver(&self, event_type: &str, json: &Bytes) -> bool {
        let state = self.state.lock();
        let wanting = state.slots.iter().filter(|(wanted, _)| type_matches(wanted, event_type));
        wanting.map(|(_, mailbox)| _ = mailbox.push(json)).count() > 0
    }

    pub(super) fn deliver_gap(&self, gap: &Gap) {
        self.state.lock().slots.iter().for_each(|(_, mailbox)| mailbox.push_gap(gap.clone()));
    }

    pub(crate) fn confirm(&self, version: u64) {
        self.progress.send_modify(|progress| {
            *progress = Progress { confirmed: version.max(progress.confirmed), failure: None };
        });
    }

    pub(super) fn report(&self, failure: StreamFailure) {
        self.progress.send_modify(|progress| progress.failure = Some(failure));
    }

    /// Waits until the present interest is in force, or cannot be for now.
    pub(super) async fn settled(&self) {
        self.in_force_unless(|_| true).await;
    }

    async fn in_force_unless(&self, mut give_up: impl FnMut(&StreamFailure) -> bool) {
        let (version, mut progress) = (*self.version.borrow(), self.progress.subscribe());
        let over = |progress: &Progress| {
            progress.confirmed >= version || progress.failure.as_ref().is_some_and(&mut give_up)
        };
        // `self` holds the sender, so the channel never closes.
        _ = progress.wait_for(over).await;
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.slots.iter().for_each(|(_, mailbox)| mailbox.close());
        drop(state);
        self.confirm(u64::MAX);
    }
}

/// One subscription's place in an inbox.
#[derive(Debug)]
pub(super) struct Slot {
    inbox: Arc<Inbox>,
    pub(super) mailbox: Arc<Mailbox>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.inbox.state.lock().slots.retain(|(_, other)| !Arc::ptr_eq(other, &self.mailbox));
        self.inbox.changed();
    }
}

/// Keeps an application receiving what is sent to one of its instances.
#[derive(Debug)]
pub(crate) struct Presence {
    events: Events,
    instance: String,
}

impl Presence {
    pub(super) fn new(events: Events, instance: &str) -> Self {
        let presence = Self { events, instance: instance.to_owned() };
        presence.change(|instances| instances.push(instance.to_owned()));
        presence
    }

    /// Waits until the instance's events arrive, or the registry refuses to send any. Meanwhile `unreachable` is told
    /// why no node answers.
    pub(crate) async fn in_force(&self, mut unreachable: impl FnMut(&str)) {
        let give_up = |failure: &StreamFailure| match failure {
            StreamFailure::Unreachable(reason) => {
                unreachable(reason);
                false
            }
            StreamFailure::Refused => true,
        };
        self.events.0.inbox.in_force_unless(give_up).await;
    }

    fn change(&self, change: impl FnOnce(&mut Vec<String>)) {
        let inbox = &self.events.0.inbox;
        let mut state = inbox.state.lock();
        change(&mut state.instances);
        let has_subscriptions = !state.slots.is_empty();
        drop(state);
        if has_subscriptions {
            inbox.changed();
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.change(|instances| {
            if let Some(at) = instances.iter().position(|other| *other == self.instance) {
                instances.remove(at);
            }
        });
    }
}
