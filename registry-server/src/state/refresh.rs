//! Carrying an instance through a Spring refresh.
//!
//! A refresh rebuilds the application's Eureka client, which reports `DOWN`, cancels, and registers again a moment later,
//! perhaps under a new id. The process serves requests all the while. So the writes that would take a marked instance out
//! of traffic are deferred, and an operator's edits follow an instance to its new id.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    ChangeKind, State,
    entry::{Entry, OwnLease},
    timers::Timers,
};
use crate::model::{
    Edits, InstanceKey, Listing, Record, Rejection, ServiceName, Stamp, Status, Tick, Tombstone,
};

/// How long an instance that is refreshing has to register again.
pub(crate) const REFRESH_WAIT: Duration = Duration::from_secs(5);

/// A client's write.
#[derive(Debug)]
pub(super) enum Write {
    Register(OwnLease),
    Cancel(Stamp),
}

impl Write {
    pub(super) fn apply(self, entry: &mut Entry) {
        match self {
            Self::Register(lease) => entry.lease = Some(lease),
            Self::Cancel(stamp) => entry.add_tombstone(Tombstone { stamp, cancelled: true }),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// It has its turn, and its writes are deferred.
    Marked,
    /// Its turn is over. Writes are still deferred, since Spring sends `DOWN` from another thread, which may be late.
    Ending,
    /// It has cancelled with no mark, as in a refresh that the config server did not start.
    Cancelled,
}

#[derive(Debug)]
struct Refresh {
    phase: Phase,
    until: Tick,
    /// Says where the instance is.
    record: Arc<Record>,
    /// A write that is waiting, and when it is due.
    deferred: Option<(Tick, Write)>,
    timer: Tick,
}

#[derive(Debug, Default)]
pub(super) struct Refreshes {
    all: BTreeMap<InstanceKey, Refresh>,
    pub(super) timers: Timers<InstanceKey>,
}

impl Refreshes {
    /// Follows a change of the view, whichever node it came from. `listing` is the last one after a removal.
    pub(super) fn note(
        &mut self,
        key: &InstanceKey,
        listing: &Listing,
        kind: ChangeKind,
        now: Tick,
    ) {
        if kind == ChangeKind::Cancelled && listing.edits.is_some() {
            let until = now + REFRESH_WAIT;
            match self.all.get_mut(key) {
                Some(refresh) => refresh.until = refresh.until.max(until),
                None => self.start(key, Phase::Cancelled, until, listing.record.clone()),
            }
        } else if kind == ChangeKind::Registered && listing.record.status == Status::Up {
            if let Some(refresh) = self.all.get_mut(key) {
                refresh.deferred = None;
            }
            // The instance is back under a new id, so its old one need wait no longer.
            let earlier: Vec<_> = self.at_address(key, &listing.record).cloned().collect();
            for key in earlier {
                let Some(refresh) = self.all.get_mut(&key) else { continue };
                if let Some((due, _)) = &mut refresh.deferred {
                    *due = now;
                    self.timers.set(&mut refresh.timer, now, || key);
                }
            }
        }
    }

    fn start(&mut self, key: &InstanceKey, phase: Phase, until: Tick, record: Arc<Record>) {
        let deferred = self.all.remove(key).and_then(|earlier| earlier.deferred);
        self.all
            .insert(key.clone(), Refresh { phase, until, record, deferred, timer: Tick::NEVER });
        self.set_timer(key);
    }

    fn set_timer(&mut self, key: &InstanceKey) {
        if let Some(refresh) = self.all.get_mut(key) {
            let due = refresh.deferred.as_ref().map_or(refresh.until, |(due, _)| *due);
            self.timers.set(&mut refresh.timer, due, || key.clone());
        }
    }

    fn of(&self, service: &ServiceName) -> impl Iterator<Item = (&InstanceKey, &Refresh)> {
        let from_first = self.all.range(InstanceKey::of(service, &"".into())..);
        from_first.take_while(move |(key, _)| key.service == *service)
    }

    /// The other refreshing instances of `key`'s service that have the address in `record`.
    fn at_address(&self, key: &InstanceKey, record: &Record) -> impl Iterator<Item = &InstanceKey> {
        self.of(&key.service)
            .filter(move |(other, refresh)| *other != key && refresh.record.has_address_of(record))
            .map(|(other, _)| other)
    }
}

impl State {
    /// Refuses if the instance is marked already, or `at_once` others of its service are. 0 allows any number.
    pub(crate) fn check_refresh_turn(
        &self,
        key: &InstanceKey,
        at_once: usize,
    ) -> Result<(), Rejection> {
        let marked = self.refreshes.of(&key.service).filter(|(_, it)| it.phase == Phase::Marked);
        for (count, (other, _)) in (1..).zip(marked) {
            if other == key || count == at_once {
                return Err(Rejection::OutOfTurn(other.clone()));
            }
        }
        Ok(())
    }

    pub(crate) fn mark_refresh(
        &mut self,
        key: &InstanceKey,
        duration: Duration,
    ) -> Result<(), Rejection> {
        let listing = self.listing(key).ok_or_else(|| Rejection::NotFound(key.clone()))?;
        let record = listing.record.clone();
        // Another refresh is coming, which is how a Hoxton application that stayed `DOWN` is brought back.
        if let Some((due, _)) = self.refreshes.all.get_mut(key).and_then(|it| it.deferred.as_mut())
        {
            *due = self.now.tick + REFRESH_WAIT;
        }
        self.refreshes.start(key, Phase::Marked, self.now.tick + duration, record);
        Ok(())
    }

    /// Ends an instance's turn. `false` means that a write of its is still deferred, and that the turn goes on.
    pub(crate) fn end_refresh(&mut self, key: &InstanceKey) -> bool {
        match self.refreshes.all.get_mut(key) {
            Some(refresh) if refresh.deferred.is_some() => return false,
            Some(refresh) if refresh.phase == Phase::Marked => {
                (refresh.phase, refresh.until) = (Phase::Ending, self.now.tick + REFRESH_WAIT);
                self.refreshes.set_timer(key);
            }
            _ => {}
        }
        true
    }

    /// Keeps a write that would take a marked instance out of traffic, and gives back any other.
    pub(super) fn defer(&mut self, key: &InstanceKey, write: Write) -> Option<Write> {
        let is_up = |record: &Record| record.status == Status::Up;
        let withdraws = self.refreshes.all.contains_key(key)
            && !self.leaving
            && self.listing(key).is_some_and(|listing| is_up(&listing.record))
            && !matches!(&write, Write::Register(lease) if is_up(&lease.record));
        let marked =
            self.refreshes.all.get_mut(key).filter(|it| withdraws && it.phase != Phase::Cancelled);
        let Some(refresh) = marked else { return Some(write) };
        refresh.deferred = Some(match (refresh.deferred.take(), write) {
            // A late `DOWN` does not undo a cancel.
            (Some(cancel @ (_, Write::Cancel(_))), Write::Register(lease))
                if lease.record.status == Status::Down =>
            {
                cancel
            }
            (Some((due, _)), write) => (due, write),
            (None, write) => (self.now.tick + REFRESH_WAIT, write),
        });
        self.refreshes.set_timer(key);
        None
    }

    /// The edits that a new id takes over from an instance that was refreshing at the same address.
    pub(super) fn inherited_edits(&self, key: &InstanceKey, record: &Record) -> Option<Arc<Edits>> {
        if record.is_native() || self.listing(key).is_some() {
            return None;
        }
        self.refreshes.at_address(key, record).find_map(|earlier| self.edits(earlier))
    }

    pub(super) fn expire_refreshes(&mut self) {
        let now = self.now.tick;
        while let Some((due, key)) = self.refreshes.timers.pop_due(now) {
            let Some(refresh) = self.refreshes.all.get_mut(&key).filter(|it| it.timer == due)
            else {
                continue;
            };
            refresh.timer = Tick::NEVER;
            let write = refresh.deferred.take_if(|(due, _)| *due <= now);
            if refresh.deferred.is_none() && refresh.until <= now {
                self.refreshes.all.remove(&key);
            }
            self.refreshes.set_timer(&key);
            if let Some((_, write)) = write {
                self.update(&key, |entry| write.apply(entry));
            }
        }
    }

    /// Applies every deferred write now.
    pub(super) fn abandon_refreshes(&mut self) {
        for (key, refresh) in std::mem::take(&mut self.refreshes).all {
            if let Some((_, write)) = refresh.deferred {
                self.update(&key, |entry| write.apply(entry));
            }
        }
    }
}
