//! Decides which wall clock to trust, and mints stamps from it.
//!
//! Nodes tell each other the time. One whose clock is far from that of the majority uses theirs, and every node reports
//! the difference. Each clock is kept as its offset from this node's monotonic clock, so a reading stays good through a
//! partition.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use super::{SILENCE, State, entry::Entry, rules::PEER_MEMORY};
use crate::model::{Clock, InstanceKey, NodeId, Now, Stamp, Tick};

/// Clocks that differ by no more than this agree. A reading can be late by as long as a link may be quiet.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

/// A node that has been paused reads old messages for a moment, so a difference is reported once it has lasted this long.
const CONFIRMATION: Duration = Duration::from_secs(2);

const WARNING_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// A century. No node gave out a stamp that far ahead, and following it could leave no room for later ones.
const MAX_ECHO_LEAD_MILLIS: u64 = 100 * 365 * 24 * 60 * 60 * 1000;

/// How far one clock is ahead of another, in milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Skew(i64);

impl Skew {
    /// Of a wall clock from this node's monotonic one.
    fn of(wall: u64, tick: Tick) -> Self {
        Self(i64::try_from(wall).unwrap_or(i64::MAX).saturating_sub(tick.0))
    }

    fn less(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub(crate) fn size(self) -> Duration {
        Duration::from_millis(self.0.unsigned_abs())
    }

    fn is_large(self) -> bool {
        self.size() > CLOCK_TOLERANCE
    }
}

impl fmt::Display for Skew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = Duration::from_secs(self.size().as_secs());
        let direction = if self.0 > 0 { "ahead of" } else { "behind" };
        write!(f, "{} {direction}", humantime_serde::re::humantime::format_duration(size))
    }
}

/// The latest reading of one peer's clock.
#[derive(Debug)]
struct Reading {
    offset: Skew,
    taken: Tick,
    /// Since when it has disagreed with this node's clock.
    differs_since: Option<Tick>,
    reported: bool,
}

#[derive(Debug, Default)]
pub(super) struct Clocks {
    stamps: Clock,
    own: Skew,
    own_at_start: Skew,
    /// By URL, so that a node that restarts has one vote.
    peers: BTreeMap<Arc<str>, Reading>,
    /// The middle two of the other votes. With this node's own among them, the median lies between these.
    middle: Option<(Skew, Skew)>,
    /// The stamps of the snapshot's records that are not in the past. Writes must outrank them while the node starts.
    pub(super) restored: BTreeMap<InstanceKey, Stamp>,
    next_warning: Tick,
}

impl Clocks {
    pub(super) fn new(node: NodeId, now: Now) -> Self {
        let own = Skew::of(now.wall, now.tick);
        let stamps = Clock::new(node);
        Self { stamps, own, own_at_start: own, next_warning: now.tick, ..Self::default() }
    }

    pub(super) fn advance(&mut self, now: Now) {
        let own = Skew::of(now.wall, now.tick);
        let jump = own.less(std::mem::replace(&mut self.own, own));
        if jump.is_large() {
            tracing::warn!("this node's clock has jumped, and is {jump} where it was");
        }
    }

    /// Drops the votes of nodes that are long gone, and counts the rest.
    pub(super) fn count_votes(&mut self, now: Tick) {
        self.peers.retain(|_, reading| reading.taken + PEER_MEMORY > now);
        let mut votes: Vec<_> = self.peers.values().map(|reading| reading.offset).collect();
        if votes.len() % 2 == 1 {
            // A tie goes against the clock that has jumped.
            votes.push(self.own_at_start);
        }
        votes.sort_unstable();
        let half = votes.len() / 2;
        self.middle = (half > 0).then(|| (votes[half - 1], votes[half]));
    }
}

impl State {
    /// The time by this node's wall clock, unless that is outvoted. In milliseconds since the Unix epoch.
    pub(crate) fn agreed_time(&self) -> u64 {
        let Clocks { own, middle, .. } = self.clocks;
        let correction = middle.map(|(low, high)| own.clamp(low, high).less(own));
        let correction = correction.filter(|skew| skew.is_large()).map_or(0, |skew| skew.0);
        self.now.wall.saturating_add_signed(correction)
    }

    /// Takes a reading of the wall clock of the peer at `url`.
    pub(crate) fn note_clock(&mut self, url: &str, wall: u64) {
        let now = self.now.tick;
        let offset = Skew::of(wall, now);
        let skew = offset.less(self.clocks.own);
        let last = self.clocks.peers.remove(url);
        let was_reported = last.as_ref().is_some_and(|last| last.reported);
        let differs_since =
            skew.is_large().then(|| last.and_then(|last| last.differs_since).unwrap_or(now));
        let reported = differs_since.is_some_and(|since| since + CONFIRMATION <= now);
        if reported && !was_reported {
            tracing::warn!(peer = url, "a peer's clock is {skew} this node's");
        } else if was_reported && !reported {
            tracing::info!(peer = url, "a peer's clock agrees with this node's again");
        }
        self.clocks
            .peers
            .insert(url.into(), Reading { offset, taken: now, differs_since, reported });
        self.clocks.count_votes(now);
    }

    /// The linked peers whose clocks disagree with this node's, by URL.
    pub(crate) fn skewed_peers(&self) -> BTreeMap<Arc<str>, Skew> {
        let readings = self.clocks.peers.iter();
        readings
            .filter(|(_, reading)| reading.reported && reading.taken + SILENCE > self.now.tick)
            .map(|(url, reading)| (url.clone(), reading.offset.less(self.clocks.own)))
            .collect()
    }

    /// Reports a stamp from the future. A client, a file or a peer that tells no time may be its only sign of a bad clock.
    pub(super) fn note_stamp(&mut self, key: &InstanceKey, stamp: Stamp) {
        let lead = Skew::of(stamp.wall(), self.now.tick).less(self.clocks.own);
        if lead.0 > 0 && lead.is_large() && self.clocks.next_warning <= self.now.tick {
            self.clocks.next_warning = self.now.tick + WARNING_INTERVAL;
            tracing::warn!(instance = %key, "a stamp is {lead} this node's clock; some clock is or was wrong");
        }
    }

    /// A stamp that outranks `after`.
    pub(super) fn mint_after(&mut self, after: Option<Stamp>) -> Stamp {
        let wall = self.agreed_time();
        self.clocks.stamps.mint(wall, after)
    }

    /// A stamp that outranks what is known of an instance, and `echo`, the last one that any node gave its client.
    pub(super) fn mint(&mut self, key: &InstanceKey, echo: Option<Stamp>) -> Stamp {
        let echo = echo.filter(|echo| echo.wall() <= self.now.wall + MAX_ECHO_LEAD_MILLIS);
        echo.into_iter().for_each(|echo| self.note_stamp(key, echo));
        self.mint_after(self.latest_stamp(key).max(echo))
    }

    pub(super) fn mint_for_edit(&mut self, key: &InstanceKey) -> Stamp {
        let (wall, after) = (self.agreed_time(), self.latest_stamp(key));
        self.clocks.stamps.mint_in_time_order(wall, after)
    }

    fn latest_stamp(&self, key: &InstanceKey) -> Option<Stamp> {
        self.entry(key).and_then(Entry::latest_stamp).max(self.clocks.restored.get(key).copied())
    }
}
