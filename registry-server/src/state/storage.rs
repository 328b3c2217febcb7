//! What the state gives to the disk and takes back after a restart: a snapshot of the instances, and operators' edits.
//! An edit is made in two steps, so that the driver can write it between them.

use std::{
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
    time::Duration,
};

use super::{Origin, State, entry::OwnLease};
use crate::model::{Edit, Edits, InstanceKey, Listing, Record, Rejection, ServiceName, Tombstone};

/// The whole view, apart from the edits, which are saved one by one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) instances: Vec<SavedInstance>,
    /// The services that callers were polling, where `None` is all of them.
    pub(crate) polled: Vec<Option<ServiceName>>,
}

#[derive(Debug, Clone)]
pub(crate) struct SavedInstance {
    pub(crate) key: InstanceKey,
    /// `None` if it was not listed.
    pub(crate) record: Option<Arc<Record>>,
    pub(crate) tombstone: Option<Tombstone>,
    pub(crate) tombstone_age: Duration,
    /// For an absent instance, this dates its edits' end.
    pub(crate) unchanged_for: Duration,
    /// Set for a lease that was itself restored, so that each restart does not start it afresh.
    pub(crate) expires_at: Option<u64>,
}

impl State {
    #[cfg(test)]
    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot { instances: self.saved_after(None).collect(), polled: self.polled_services() }
    }

    /// A snapshot's instances in order, from the one after `last`. Each stands alone, so they may be read in parts.
    pub(crate) fn saved_after<'a>(
        &'a self,
        last: Option<&'a InstanceKey>,
    ) -> impl Iterator<Item = SavedInstance> {
        let first_service = last.map_or(Unbounded, |last| Included(&*last.service));
        let services = self.services.range::<str, _>((first_service, Unbounded));
        let entries = services.flat_map(move |(name, service)| {
            let last = last.filter(|last| last.service == *name);
            let first_id = last.map_or(Unbounded, |last| Excluded(&*last.id));
            let entries = service.entries.range::<str, _>((first_id, Unbounded));
            entries.map(move |(id, entry)| (name, id, entry))
        });
        entries.filter_map(|(service, id, entry)| {
            let (record, tombstone) =
                (entry.listing().map(|listing| listing.record.clone()), entry.tombstone());
            let restored = entry.lease.as_ref().filter(|lease| lease.restored);
            (record.is_some() || tombstone.is_some() || entry.edits.is_some()).then(|| {
                SavedInstance {
                    key: InstanceKey::of(service, id),
                    record,
                    tombstone,
                    tombstone_age: entry.tombstone_age(self.now.tick),
                    unchanged_for: self.now.tick.since(entry.changed_at),
                    expires_at: restored.map(|lease| self.now.wall_at(lease.deadline)),
                }
            })
        })
    }

    /// Whether the view lists anything that peers have not been told of.
    pub(crate) fn has_restored_leases(&self) -> bool {
        self.entries().any(|(.., entry)| entry.lease.as_ref().is_some_and(|lease| lease.restored))
    }

    /// Restores what stays true however old a snapshot is: its tombstones, and how long instances have been away. The time
    /// that the node was down is added to neither age, since only the wall clock could tell it.
    pub(crate) fn restore_removals(&mut self, snapshot: &Snapshot) {
        for saved in &snapshot.instances {
            let stamp = saved.record.as_ref().map(|record| record.stamp);
            if let Some(stamp) = stamp.filter(|stamp| stamp.wall() >= self.now.wall) {
                self.note_stamp(&saved.key, stamp);
                self.clocks.restored.insert(saved.key.clone(), stamp);
            }
            if saved.record.is_some() && saved.tombstone.is_none() {
                continue;
            }
            let absent_since = saved.record.is_none().then(|| self.now.tick - saved.unchanged_for);
            let removed_at = self.now.tick - saved.tombstone_age;
            self.update(&saved.key, |entry| {
                if let Some(tombstone) = saved.tombstone {
                    entry.add_tombstone_since(tombstone, removed_at);
                }
                if let (Some(absent_since), None) = (absent_since, &entry.latest) {
                    entry.changed_at = absent_since;
                }
            });
        }
    }

    /// Lists a snapshot's instances for what is left of their leases, when no peer has anything better. `age` is how long
    /// ago the snapshot was last known to be true.
    pub(crate) fn restore_leases(&mut self, snapshot: Snapshot, age: Duration) {
        for SavedInstance { key, record, expires_at, .. } in snapshot.instances {
            let Some(record) = record else { continue };
            let left = match expires_at {
                Some(expires_at) => Duration::from_millis(expires_at.saturating_sub(self.now.wall))
                    .min(record.lease()),
                None => record.lease().saturating_sub(age),
            };
            if left.is_zero() {
                self.note_unrestored();
                continue;
            }
            let deadline = self.now.tick + left;
            let lease = OwnLease::new(record, Origin::Direct, self.now.tick, &self.rules);
            let restored = OwnLease { deadline, restored: true, ..lease };
            // An instance that has been heard of since the start has a better record than this.
            if self.entry(&key).is_none_or(|entry| entry.latest.is_none()) {
                self.update(&key, |entry| entry.lease = Some(restored));
            }
        }
        if age < self.rules.drain.polling_wait {
            snapshot.polled.iter().for_each(|service| self.note_poll(service.as_ref()));
        }
    }

    /// The instance's edits as they would be after this one. Nothing changes yet.
    pub(crate) fn prepare_edit(
        &mut self,
        key: &InstanceKey,
        edit: Edit,
    ) -> Result<Edits, Rejection> {
        let listing = self.listing(key).ok_or_else(|| Rejection::NotFound(key.clone()))?;
        let edits = listing.edits.clone().unwrap_or_default();
        edits.with(edit, self.mint_for_edit(key))
    }

    /// Applies edits that are on disk, and gives the listing if there is one.
    pub(crate) fn apply_saved_edits(
        &mut self,
        key: &InstanceKey,
        edits: &Edits,
    ) -> Option<Listing> {
        self.note_stamp(key, edits.stamp());
        self.update(key, |entry| entry.adopt(edits));
        if self.edits(key).as_deref() == Some(edits) {
            self.unsaved_edits.remove(key);
        }
        self.listing(key).cloned()
    }

    /// Takes the next instance whose edits differ from those on disk, with `None` if they have gone.
    pub(crate) fn next_unsaved_edits(&mut self) -> Option<(InstanceKey, Option<Arc<Edits>>)> {
        let key = self.unsaved_edits.pop_first()?;
        let edits = self.edits(&key);
        Some((key, edits))
    }

    /// Puts back what [`State::next_unsaved_edits`] gave, since it could not be written.
    pub(crate) fn edits_not_saved(&mut self, key: InstanceKey) {
        self.unsaved_edits.insert(key);
    }

    pub(super) fn edits(&self, key: &InstanceKey) -> Option<Arc<Edits>> {
        self.entry(key)?.edits.clone()
    }
}
