//! Registering, renewing, cancelling and lapsing, with bounded self-preservation.
//!
//! When many instances lose their last lease together, the fault is more likely in this node's network than in all of
//! them. They are kept, as suspect, until one deadline, and then go whatever has happened.

use std::{sync::Arc, time::Duration};

use super::{State, entry::OwnLease, refresh::Write, rules::LATE_DOWN_WINDOW};
use crate::model::{
    InstanceKey, LeaseKind, Listing, Record, Registration, Rejection, Stamp, Status, Tick,
    Tombstone,
};

/// How a registration or renewal reached this node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// From the instance.
    Direct,
    /// Passed on by another kind of registry. That may be late or skip one, so the lease lasts twice as long.
    Relayed,
}

/// This node's own lease on an instance.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LeaseInfo {
    pub(crate) origin: Origin,
    /// In milliseconds since the Unix epoch.
    pub(crate) renewed_at: u64,
}

/// Counting losses looks at every entry, so a count is reused for a time in proportion. Lapses then cost the same however
/// large the registry is.
const RECOUNT_DELAY_PER_ENTRY: Duration = Duration::from_micros(10);

#[derive(Debug, Default)]
pub(super) struct Preservation {
    /// The end of the latest episode.
    pub(super) until: Tick,
    mass_loss: bool,
    next_count: Tick,
}

impl State {
    /// Registers an instance under a lease that renewals keep alive. `echo` is the last stamp that the client was given.
    pub(crate) fn register(
        &mut self,
        key: &InstanceKey,
        registration: Registration,
        lease: Duration,
        origin: Origin,
        echo: Option<Stamp>,
    ) -> Result<Stamp, Rejection> {
        if lease < Duration::from_millis(1) {
            return Err(Rejection::Invalid("lease must be at least a millisecond".into()));
        }
        if registration.status == Status::Down
            && let Some(cancel) = self.recent_cancel(key)
        {
            return Ok(cancel);
        }
        self.start_lease(key, registration, LeaseKind::Heartbeat, lease, origin, echo)
    }

    /// Registers an instance under a stream's lease. The stamp names that lease in the calls below.
    pub(crate) fn attach(
        &mut self,
        key: &InstanceKey,
        registration: Registration,
        echo: Option<Stamp>,
    ) -> Result<Stamp, Rejection> {
        self.start_lease(
            key,
            registration,
            LeaseKind::Stream,
            self.rules.orphan_span(),
            Origin::Direct,
            echo,
        )
    }

    /// Restarts a heartbeat lease, or gives `None` if the instance must register again.
    pub(crate) fn renew(&mut self, key: &InstanceKey, origin: Origin) -> Option<&Listing> {
        let Some(record) = self.listing(key).map(|listing| listing.record.clone()) else {
            self.note_return(key);
            return None;
        };
        if record.kind == LeaseKind::Heartbeat {
            // Rule 3: this starts a lease here even if the instance was known only through a peer.
            self.restart_lease(key, record, origin);
        }
        self.listing(key)
    }

    /// The same for a client that echoes its stamp. If this node has only an older record, the newer may have been lost
    /// with the node that took it, and the client must send it again.
    pub(crate) fn renew_since(&mut self, key: &InstanceKey, echo: Option<Stamp>) -> bool {
        self.listing(key).is_none_or(|listing| Some(listing.record.stamp) >= echo)
            && self.renew(key, Origin::Direct).is_some()
    }

    /// Restarts a stream's lease, or gives `false` if a later registration or a cancel has ended it.
    pub(crate) fn ping(&mut self, key: &InstanceKey, stamp: Stamp) -> bool {
        let Some(lease) = self.stream_lease(key, stamp) else { return false };
        self.restart_lease(key, lease.record.clone(), Origin::Direct);
        true
    }

    /// Registers a stream's instance again as draining, and gives the lease's new stamp. `None` if the lease has ended.
    pub(crate) fn start_draining(&mut self, key: &InstanceKey, stamp: Stamp) -> Option<Stamp> {
        let mut record = Record::clone(&self.stream_lease(key, stamp)?.record);
        let stamp = self.mint(key, None);
        (record.stamp, record.status) = (stamp, Status::Draining);
        let lease = OwnLease::new(Arc::new(record), Origin::Direct, self.now.tick, &self.rules);
        self.update(key, |entry| entry.lease = Some(lease));
        Some(stamp)
    }

    /// Leaves the instance of a broken stream a short grace in which to attach again.
    pub(crate) fn disconnect(&mut self, key: &InstanceKey, stamp: Stamp) {
        let lease = self.entry(key).and_then(|entry| entry.lease.as_ref());
        if lease.is_some_and(|lease| lease.record.stamp == stamp && lease.is_confirmed()) {
            let grace_ends = self.now.tick + self.rules.leases.grace;
            let shorten = |lease: &mut OwnLease| lease.deadline = lease.deadline.min(grace_ends);
            self.update(key, |entry| entry.lease.iter_mut().for_each(shorten));
        }
    }

    /// Cancels a stream's own registration. A successor that has already taken over the id is left alone.
    pub(crate) fn detach(&mut self, key: &InstanceKey, stamp: Stamp) {
        self.update(key, |entry| entry.add_tombstone(Tombstone { stamp, cancelled: true }));
    }

    /// Removes an instance, and says whether it was listed. Rule 2: an unknown one still gets a tombstone, since its
    /// lease may be on the way from a peer.
    pub(crate) fn cancel(
        &mut self,
        key: &InstanceKey,
        echo: Option<Stamp>,
    ) -> Result<bool, Rejection> {
        self.check_room_for(key)?;
        let was_listed = self.listing(key).is_some();
        let stamp = self.mint(key, echo);
        if let Some(write) = self.defer(key, Write::Cancel(stamp)) {
            self.update(key, |entry| write.apply(entry));
        }
        Ok(was_listed)
    }

    /// This node's own lease on an instance, if it has been renewed here and has not run out.
    pub(crate) fn lease_info(&self, key: &InstanceKey) -> Option<LeaseInfo> {
        let lease = self.entry(key)?.lease.as_ref().filter(|lease| lease.is_confirmed())?;
        Some(LeaseInfo {
            origin: lease.origin,
            renewed_at: self.now.wall_at(lease.deadline - lease.span(&self.rules)),
        })
    }

    pub(super) fn on_timer(&mut self, key: &InstanceKey, due: Tick) {
        let now = self.now.tick;
        let Some(entry) = self.entry(key).filter(|entry| entry.timer == due) else { return };
        let lapsed = entry.lease.as_ref().filter(|lease| lease.deadline <= now);
        let is_last_lease = lapsed
            .is_some_and(|lease| !lease.preserved && !entry.is_confirmed_by_peer(&self.peers));
        let preserve_until = if is_last_lease { self.preserve_until() } else { None };
        self.update(key, |entry| {
            entry.timer = Tick::NEVER;
            let Some(lease) = entry.lease.take_if(|lease| lease.deadline <= now) else { return };
            if let Some(deadline) = preserve_until {
                entry.lease = Some(OwnLease { deadline, preserved: true, ..lease });
            } else if lease.record.kind == LeaseKind::Stream && !lease.restored {
                // Rule 4. A restored stream is exempt, as it may be alive on a node that this one cannot hear.
                entry.add_tombstone(Tombstone { stamp: lease.record.stamp, cancelled: false });
            }
        });
    }

    fn start_lease(
        &mut self,
        key: &InstanceKey,
        registration: Registration,
        kind: LeaseKind,
        lease: Duration,
        origin: Origin,
        echo: Option<Stamp>,
    ) -> Result<Stamp, Rejection> {
        self.check_room_for(key)?;
        if echo.is_some() {
            self.note_return(key);
        }
        let now = self.agreed_time();
        let up_since = match self.listing(key).map(|listing| listing.record.up_since) {
            None | Some(0) if registration.status == Status::Up => now,
            // A time in the future would have balancers warm the instance up until then.
            earlier => earlier.unwrap_or(0).min(now),
        };
        let stamp = self.mint(key, echo);
        let record = Arc::new(Record::new(registration, stamp, kind, lease, up_since)?);
        let inherited = self.inherited_edits(key, &record);
        let write = Write::Register(OwnLease::new(record, origin, self.now.tick, &self.rules));
        // A stream's stamp names its lease from now on, so that cannot wait.
        let write = if kind == LeaseKind::Stream { Some(write) } else { self.defer(key, write) };
        if let Some(write) = write {
            self.update(key, |entry| {
                inherited.iter().for_each(|edits| entry.adopt(edits));
                write.apply(entry);
            });
        }
        Ok(stamp)
    }

    fn restart_lease(&mut self, key: &InstanceKey, record: Arc<Record>, origin: Origin) {
        let renewed = OwnLease::new(record, origin, self.now.tick, &self.rules);
        match self.entry_mut(key).and_then(|entry| entry.lease.as_mut()) {
            // The usual case changes nothing that anyone else can see.
            Some(lease)
                if lease.is_confirmed()
                    && lease.record.stamp == renewed.record.stamp
                    && lease.deadline <= renewed.deadline =>
            {
                *lease = renewed
            }
            _ => self.update(key, |entry| entry.lease = Some(renewed)),
        }
    }

    fn stream_lease(&self, key: &InstanceKey, stamp: Stamp) -> Option<&OwnLease> {
        let entry = self.entry(key)?;
        entry
            .lease
            .as_ref()
            .filter(|lease| lease.record.stamp == stamp && entry.stands(&lease.record))
    }

    /// The stamp of the cancel, if the instance was cancelled just now and has not come back.
    fn recent_cancel(&self, key: &InstanceKey) -> Option<Stamp> {
        let entry = self.entry(key).filter(|entry| entry.listing().is_none())?;
        let stamp = entry.tombstone().filter(|tombstone| tombstone.cancelled)?.stamp;
        (entry.tombstone_age(self.now.tick) < LATE_DOWN_WINDOW).then_some(stamp)
    }

    /// Until when to keep an instance that has just lost its last lease, if at all.
    fn preserve_until(&mut self) -> Option<Tick> {
        let (now, hold) = (self.now.tick, self.rules.hold());
        if hold.is_zero() {
            return None;
        }
        if self.preservation.next_count <= now {
            let life = RECOUNT_DELAY_PER_ENTRY.saturating_mul(self.size());
            let (lost, held, kept) = self.count_losses();
            let rule = &self.rules.self_preservation;
            self.preservation.mass_loss =
                lost >= rule.min_instances && lost as f64 > rule.share * held as f64;
            self.preservation.next_count = now + life.max(Duration::from_millis(1));
            if self.preservation.mass_loss && (kept == 0 || self.preservation.until <= now) {
                self.preservation.until = now + hold;
                tracing::warn!(
                    lost,
                    held,
                    ?hold,
                    "many leases are running out together; keeping them as suspect"
                );
            }
        }
        (self.preservation.mass_loss && self.preservation.until > now)
            .then_some(self.preservation.until)
    }

    /// How many of this node's leases are lost, how many it holds, and how many it is already keeping.
    ///
    /// Leases that went quiet together run out over a whole renewal interval. Counting those that are more than half
    /// gone shows a mass loss at its first lapse, before anything has been removed.
    fn count_losses(&self) -> (usize, usize, usize) {
        let (mut lost, mut held, mut kept) = (0, 0, 0);
        for (.., entry) in self.entries() {
            let Some(lease) = &entry.lease else { continue };
            if lease.preserved && lease.deadline <= self.now.tick {
                // It is on its way out, and must not start another episode.
                continue;
            }
            let overdue = lease.preserved
                || lease.deadline.since(self.now.tick) < lease.span(&self.rules) / 2;
            held += 1;
            kept += usize::from(lease.preserved);
            lost += usize::from(overdue && !entry.is_confirmed_by_peer(&self.peers));
        }
        (lost, held, kept)
    }
}
