//! Every change to an entry goes through `State::update`, so that watchers, peers, the disk and the timers all learn of
//! it. This module also lists the recent changes, from which Eureka's deltas are made.

use std::{collections::btree_map, time::Duration};

use super::{
    CHANGE_WINDOW, Origin, State,
    entry::{Context, Entry, Withdrawal},
    figures::EntryCounts,
};
use crate::model::{InstanceKey, Listing, ServiceName, Status, Tick};

/// What last happened to an instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    /// It appeared, or has a new record.
    Registered,
    /// An operator changed it.
    Edited,
    /// It was removed on request.
    Cancelled,
    /// Its last lease ran out.
    Lapsed,
}

impl ChangeKind {
    pub(crate) const ALL: [Self; 4] =
        [Self::Registered, Self::Edited, Self::Cancelled, Self::Lapsed];

    pub(crate) fn is_removal(self) -> bool {
        matches!(self, Self::Cancelled | Self::Lapsed)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Registered => "registered",
            Self::Edited => "edited",
            Self::Cancelled => "cancelled",
            Self::Lapsed => "lapsed",
        }
    }
}

/// One change of the merged view.
#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub(crate) service: ServiceName,
    /// After a removal, the last listing.
    pub(crate) listing: Listing,
    pub(crate) kind: ChangeKind,
}

/// A change as it happens.
#[derive(Debug, Clone)]
pub(crate) struct Event {
    pub(crate) change: Change,
    /// Set if this node has a lease on the instance, or had one until this change.
    pub(crate) lease_origin: Option<Origin>,
    /// The instance came, went, or has another status.
    pub(crate) is_transition: bool,
}

/// The latest change of each instance that has had one within [`CHANGE_WINDOW`].
#[derive(Debug)]
pub(crate) struct RecentChanges {
    /// By service, then id.
    pub(crate) changes: Vec<Change>,
    /// Applied to any view that the cluster served within the window, the changes give the present one.
    pub(crate) trusted: bool,
    /// The answer stays the same until then, unless the view changes.
    pub(crate) valid_until: Tick,
}

impl State {
    pub(crate) fn recent_changes(&self) -> RecentChanges {
        let since = self.now.tick - CHANGE_WINDOW;
        let trusted = self.changes_trusted_from <= self.now.tick;
        let mut valid_until = if trusted { Tick::NEVER } else { self.changes_trusted_from };
        let mut changes = Vec::new();
        for (name, service) in
            self.services.iter().filter(|(_, service)| service.changed_at > since)
        {
            for entry in service.entries.values().filter(|entry| entry.changed_at > since) {
                let Some(listing) = entry.latest.clone() else { continue };
                valid_until = valid_until.min(entry.changed_at + CHANGE_WINDOW);
                changes.push(Change { service: name.clone(), listing, kind: entry.change });
            }
        }
        RecentChanges { changes, trusted, valid_until }
    }

    /// The last listing of an instance that was removed less than `span` ago, and how it went.
    pub(crate) fn removal_within(
        &self,
        key: &InstanceKey,
        span: Duration,
    ) -> Option<(&Listing, ChangeKind)> {
        let entry = self.entry(key).filter(|entry| entry.change.is_removal())?;
        Some((entry.latest.as_ref()?, entry.change))
            .filter(|_| entry.changed_at + span > self.now.tick)
    }

    /// Applies `change` to an instance's entry, merges it again, and passes on whatever came of that: to watchers, to
    /// peers, to the disk and to the timers.
    pub(super) fn update(&mut self, key: &InstanceKey, change: impl FnOnce(&mut Entry)) {
        let now = self.now.tick;
        let context = Context {
            now: self.now,
            rules: &self.rules,
            peers: &self.peers,
            clustered: self.outbox.open,
        };
        // The stored names are used from here on, so that all copies of a name share one allocation.
        let slot = self.services.entry(key.service.clone());
        let name = slot.key().clone();
        let service = slot.or_default();
        let slot = service.entries.entry(key.id.clone());
        let key = InstanceKey::of(&name, slot.key());
        let entry = match slot {
            btree_map::Entry::Occupied(entry) => entry.into_mut(),
            btree_map::Entry::Vacant(entry) => {
                self.entries += 1;
                entry.insert(Box::new(Entry::new(now)))
            }
        };
        let (claim_before, counts_before) = (entry.claim(), EntryCounts::of(entry));
        let edits_before = entry.edits.clone();
        let origin_before = entry.lease.as_ref().map(|lease| lease.origin);

        change(entry);
        let listing = entry.merge(&key, context);

        if listing.as_ref() != entry.listing() {
            let (from, to) =
                (entry.listing().map(Listing::status), listing.as_ref().map(Listing::status));
            self.version += 1;
            self.counts.shift(from, to);
            service.counts.shift(from, to);
            service.version = self.version;
            if to == Some(Status::Up) {
                entry.withdrawal = None;
            } else if from == Some(Status::Up) {
                entry.withdrawal = Some(Box::new(Withdrawal { version: self.version, at: now }));
            }
            let [had, has] = [entry.listing(), listing.as_ref()].map(|listing| {
                listing.map(|it| self.rules.aliases(&name, &it.record)).unwrap_or_default()
            });
            self.aliases.shift(&key, &had, &has, self.version);
            for alias in had.iter().chain(&has) {
                self.watchers.mark(alias, &key, &mut self.effects.wakers);
            }
            let kind = classify(entry, listing.as_ref());
            entry.latest = listing.or(entry.latest.take());
            if let (Some(kind), Some(listing)) = (kind, entry.latest.clone()) {
                (entry.change, entry.changed_at, service.changed_at) = (kind, now, now);
                self.change_counts[kind as usize] += 1;
                self.refreshes.note(&key, &listing, kind, now);
                let lease_origin = entry.lease.as_ref().map(|lease| lease.origin).or(origin_before);
                self.effects.events.push(Event {
                    change: Change { service: name, listing, kind },
                    lease_origin,
                    is_transition: from != to,
                });
                self.effects.snapshot_stale = true;
            }
            self.watchers.mark(&key.service, &key, &mut self.effects.wakers);
            self.effects.drains_moved = true;
        }

        let due = entry.prune(context);
        self.timers.set(&mut entry.timer, due, || key.clone());
        self.entry_counts.shift(counts_before, EntryCounts::of(entry));
        let claim = entry.claim();
        if entry.edits != edits_before {
            self.unsaved_edits.insert(key.clone());
            self.effects.edits_unsaved = true;
        }
        if claim != claim_before {
            self.effects.snapshot_stale |= claim.tombstone != claim_before.tombstone;
            self.effects.drains_moved = true;
            self.outbox.note_instance(&key);
        }
        if entry.is_empty() {
            self.entries -= 1;
            service.entries.remove(&key.id);
            if service.entries.is_empty() {
                self.services.remove(&key.service);
            }
        }
    }
}

/// `None` if only `suspect` differs. Watchers are told of that, but when a node falls silent it must not put every
/// instance that the node held among the recent changes.
fn classify(entry: &Entry, new: Option<&Listing>) -> Option<ChangeKind> {
    match (entry.listing(), new) {
        (Some(old), Some(new)) if old.record.stamp == new.record.stamp => {
            (old.edits != new.edits).then_some(ChangeKind::Edited)
        }
        (_, Some(_)) => Some(ChangeKind::Registered),
        (old, None) => {
            let stamp = old?.record.stamp;
            let cancelled = entry
                .tombstone()
                .is_some_and(|tombstone| tombstone.cancelled && tombstone.stamp >= stamp);
            Some(if cancelled { ChangeKind::Cancelled } else { ChangeKind::Lapsed })
        }
    }
}
