//! This server's copy of the holds and tracks that the registry keeps, which say what commit each read is served.
//!
//! A record gives way only to one of higher rank. So a registry that has lost its data, or a node that is behind, takes
//! nothing back: it is sent the record again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_proto::{
    config as proto,
    rollout::{Hold, LedgerContent, LedgerRecord, Pin, RolloutState, Track, ledger_content::Kind},
};
use parking_lot::RwLock;
use prost::Message;
use tokio::sync::{SetOnce, watch};

use crate::{rollout::track, selector::Selector};

pub(crate) const MAX_TRACKS: usize = 5000;
/// A track that no instance has watched for this long is forgotten.
const TRACK_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const REPORT_LIFE: Duration = Duration::from_secs(60);

/// How things stand with the registry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Contact {
    /// There are no holds or rollouts, for this reason.
    Unsupported(&'static str),
    /// The copy may be out of date, for this reason.
    Lost(String),
    Current,
}

#[derive(Debug)]
pub(crate) struct Ledger {
    state: RwLock<State>,
    /// Set once the registry has had its chance to answer.
    pub(crate) opened: SetOnce<()>,
    pub(crate) changed: watch::Sender<()>,
}

#[derive(Debug)]
struct State {
    contact: Contact,
    /// Whether every record has ever been read, in this run or an earlier one.
    has_read: bool,
    records: BTreeMap<String, LedgerRecord>,
    /// The keys of those that the registry may lack.
    unsent: BTreeSet<String>,
    /// By application, and then by key. They are the records' content.
    holds: HashMap<String, Arc<Hold>>,
    tracks: HashMap<String, BTreeMap<String, Arc<Track>>>,
}

/// What the ledger has to say about one selector.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    holds: Vec<Arc<Hold>>,
    /// Its own, if it is guarded.
    pub(crate) track: Option<Arc<Track>>,
    /// If it has none, those of its application's other profiles and labels, the most cautious first.
    pub(crate) siblings: Vec<Arc<Track>>,
    /// Why nothing is known, if the records have never been read.
    pub(crate) unread: Option<String>,
}

impl Plan {
    pub(crate) fn has_pins(&self) -> bool {
        self.held().next().is_some() || self.track.is_some() || !self.siblings.is_empty()
    }

    /// The pins of operators' holds, of which the first that fits counts.
    pub(crate) fn held(&self) -> impl Iterator<Item = &Pin> + Clone {
        self.holds.iter().flat_map(|hold| &hold.pins)
    }
}

/// No name may hold `#`.
pub(crate) fn track_key(selector: &proto::Selector) -> String {
    let proto::Selector { application, profiles, label } = selector;
    format!("track#{application}#{}#{label}", profiles.join(","))
}

pub(crate) fn selector_of(track: &Track) -> proto::Selector {
    track.selector.clone().unwrap_or_default()
}

/// Gives `content` its key, rank and expiry.
pub(crate) fn record(content: Kind) -> LedgerRecord {
    let micros = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64
    };
    let (key, rank, expires) = match &content {
        // A release is kept for ever too, or a server that was switched off would bring the hold back.
        Kind::Hold(hold) => (format!("hold#{}", hold.application), micros(time(hold.since)), None),
        Kind::Track(track) => {
            let expires = (track::state(track) != RolloutState::TakenBack)
                .then(|| time(track.watched) + TRACK_LIFE);
            (track_key(&selector_of(track)), track::rank(track), expires)
        }
        Kind::Report(report) => {
            let (track, now) =
                (track_key(&report.selector.clone().unwrap_or_default()), SystemTime::now());
            (format!("{track}#{:x}", report.server), micros(now), Some(now + REPORT_LIFE))
        }
    };
    let content = LedgerContent { kind: Some(content) }.encode_to_vec().into();
    LedgerRecord { key, rank, expires: expires.map(Into::into), content }
}

pub(crate) fn content(record: &LedgerRecord) -> Option<Kind> {
    LedgerContent::decode(record.content.clone()).ok()?.kind
}

pub(crate) fn time(stamp: Option<impl TryInto<SystemTime>>) -> SystemTime {
    stamp.and_then(|stamp| stamp.try_into().ok()).unwrap_or(SystemTime::UNIX_EPOCH)
}

impl Default for Ledger {
    fn default() -> Self {
        let state = State {
            contact: Contact::Unsupported("the config server has no --registry to keep them in"),
            has_read: false,
            records: BTreeMap::new(),
            unsent: BTreeSet::new(),
            holds: HashMap::new(),
            tracks: HashMap::new(),
        };
        Self { state: RwLock::new(state), opened: SetOnce::new(), changed: watch::Sender::new(()) }
    }
}

impl Ledger {
    /// This is on the path of every read. For an application with no hold and no track it allocates nothing.
    pub(crate) fn plan(&self, selector: &Selector) -> Plan {
        let state = self.state.read();
        if let (false, Contact::Lost(reason)) = (state.has_read, &state.contact) {
            return Plan { unread: Some(reason.clone()), ..Plan::default() };
        }
        let holds = selector.applications().filter_map(|name| state.holds.get(name));
        let mut plan = Plan { holds: holds.cloned().collect(), ..Plan::default() };
        plan.holds.reverse();
        let all = state.tracks.get(selector.application()).into_iter().flat_map(BTreeMap::values);
        let guarded = all.filter(|track| track.guarded);
        let is_own = |it: &proto::Selector| {
            it.profiles.iter().eq(selector.profiles())
                && it.label == selector.label().unwrap_or_default()
        };
        plan.track = guarded.clone().find(|it| it.selector.as_ref().is_some_and(is_own)).cloned();
        if plan.track.is_none() {
            plan.siblings = guarded.cloned().collect();
            plan.siblings.sort_by_key(|it| {
                (track::state(it) != RolloutState::TakenBack, track::trial(it).is_none())
            });
        }
        plan
    }

    pub(crate) fn track(&self, selector: &proto::Selector) -> Option<Arc<Track>> {
        self.state.read().tracks.get(&selector.application)?.get(&track_key(selector)).cloned()
    }

    pub(crate) fn tracks(&self) -> Vec<Arc<Track>> {
        self.state.read().tracks.values().flat_map(BTreeMap::values).cloned().collect()
    }

    /// It has no pins if it was released.
    pub(crate) fn hold(&self, application: &str) -> Option<Arc<Hold>> {
        self.state.read().holds.get(application).cloned()
    }

    /// Those that are in force.
    pub(crate) fn holds(&self) -> Vec<Arc<Hold>> {
        self.state.read().holds.values().filter(|hold| !hold.pins.is_empty()).cloned().collect()
    }

    /// How long to let changes gather before going through every record again. One commit changes many tracks, and with a
    /// fixed time the cost of that would grow with the square of their number.
    pub(crate) fn gathering_time(&self) -> Duration {
        let tracks = self.state.read().records.len().min(MAX_TRACKS) as u32;
        Duration::from_millis(20) + Duration::from_micros(100) * tracks
    }

    pub(crate) fn contact(&self) -> Contact {
        self.state.read().contact.clone()
    }

    pub(crate) fn has_read(&self) -> bool {
        self.state.read().has_read
    }

    pub(crate) fn set_contact(&self, contact: Contact) {
        let earlier = std::mem::replace(&mut self.state.write().contact, contact.clone());
        if earlier != contact {
            self.changed.send_replace(());
        }
    }

    /// Begins to guard a selector at once, unless it is guarded already or there is no room.
    pub(crate) fn enrol(&self, selector: proto::Selector, settled: Vec<Pin>) {
        let earlier = self.track(&selector);
        let is_full =
            || self.state.read().tracks.values().map(BTreeMap::len).sum::<usize>() >= MAX_TRACKS;
        if earlier.as_ref().map_or_else(is_full, |track| track.guarded) {
            return;
        }
        let track = track::enrol(earlier.as_deref(), settled, SystemTime::now());
        self.write(Track { selector: Some(selector), ..track });
    }

    /// Applies a track here at once, and has it sent to the registry later.
    pub(crate) fn write(&self, track: Track) {
        let record = record(Kind::Track(track));
        let state = &mut *self.state.write();
        if state.records.get(&record.key).is_none_or(|known| known.rank < record.rank) {
            state.unsent.insert(record.key.clone());
            state.insert(record);
            self.changed.send_replace(());
        }
    }

    /// Takes in a hold or track that the registry has.
    pub(crate) fn take(&self, record: LedgerRecord) {
        let state = &mut *self.state.write();
        let known = state.records.get(&record.key);
        let has_changed = if known.is_some_and(|known| known.rank > record.rank) {
            state.unsent.insert(record.key)
        } else {
            state.unsent.remove(&record.key);
            known != Some(&record) && state.insert(record)
        };
        if has_changed {
            self.changed.send_replace(());
        }
    }

    /// Notes that all records have been read, and that these are the keys of those that the registry has.
    pub(crate) fn caught_up(&self, keys: &HashSet<String>) {
        let state = &mut *self.state.write();
        state.unsent.extend(state.records.keys().filter(|key| !keys.contains(*key)).cloned());
        state.has_read = true;
        self.changed.send_replace(());
    }

    pub(crate) fn unsent(&self) -> Vec<LedgerRecord> {
        let state = self.state.read();
        state.unsent.iter().filter_map(|key| state.records.get(key)).cloned().collect()
    }

    /// Every record, once all have been read.
    pub(crate) fn records(&self) -> Option<Vec<LedgerRecord>> {
        let state = self.state.read();
        state.has_read.then(|| state.records.values().cloned().collect())
    }

    /// Forgets a track that has expired.
    pub(crate) fn expire(&self, track: &Track) {
        let (selector, state) = (selector_of(track), &mut *self.state.write());
        let key = track_key(&selector);
        let expires = state.records.get(&key).and_then(|record| record.expires);
        if expires.is_some() && time(expires) < SystemTime::now() {
            state.records.remove(&key);
            state.unsent.remove(&key);
            state.tracks.entry(selector.application).or_default().remove(&key);
            state.tracks.retain(|_, tracks| !tracks.is_empty());
            self.changed.send_replace(());
        }
    }
}

impl State {
    /// Says whether it is a hold or a track.
    fn insert(&mut self, record: LedgerRecord) -> bool {
        match content(&record) {
            Some(Kind::Hold(hold)) => {
                drop(self.holds.insert(hold.application.clone(), hold.into()))
            }
            Some(Kind::Track(track)) => {
                let tracks = self.tracks.entry(selector_of(&track).application).or_default();
                tracks.insert(record.key.clone(), track.into());
            }
            _ => return false,
        }
        self.records.insert(record.key.clone(), record);
        true
    }
}
