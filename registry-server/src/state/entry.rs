//! All that a node knows about one instance, and the merge that turns it into a listing.
//!
//! The numbered rules are those of `docs/replication.md`.

use std::{sync::Arc, time::Duration};

use super::{CHANGE_WINDOW, ChangeKind, Origin, Rules, peers::Peers};
use crate::model::{
    Claim, Edits, InstanceKey, Lease, LeaseKind, Listing, NodeId, Now, Record, Stamp, Tick,
    Tombstone,
};

/// How often to look again at a tombstone that is old enough to go, but still needed.
const TOMBSTONE_REVIEW: Duration = Duration::from_secs(60);

/// What a merge depends on, apart from the entry.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) now: Now,
    pub(super) rules: &'a Rules,
    pub(super) peers: &'a Peers,
    /// This node has peers, or has had.
    pub(super) clustered: bool,
}

/// This node's own lease.
#[derive(Debug)]
pub(super) struct OwnLease {
    pub(super) record: Arc<Record>,
    pub(super) deadline: Tick,
    pub(super) origin: Origin,
    /// Read from a snapshot and not renewed since. It may be long dead, so peers are not told of it.
    pub(super) restored: bool,
    /// It ran out in a mass loss, and `deadline` is now the end of self-preservation.
    pub(super) preserved: bool,
}

impl OwnLease {
    pub(super) fn new(record: Arc<Record>, origin: Origin, now: Tick, rules: &Rules) -> Self {
        let mut lease = Self { record, deadline: now, origin, restored: false, preserved: false };
        lease.deadline = now + lease.span(rules);
        lease
    }

    /// How long one renewal lasts.
    pub(super) fn span(&self, rules: &Rules) -> Duration {
        match (self.record.kind, self.origin) {
            (LeaseKind::Stream, _) => rules.stream_span(),
            (LeaseKind::Heartbeat, Origin::Direct) => self.record.lease(),
            (LeaseKind::Heartbeat, Origin::Relayed) => 2 * self.record.lease(),
        }
    }

    pub(super) fn is_confirmed(&self) -> bool {
        !self.restored && !self.preserved
    }
}

/// What remains of a peer's claim once its tombstone and edits have been adopted.
#[derive(Debug)]
struct PeerClaim {
    node: NodeId,
    lease: Option<Lease>,
    has_tombstone: bool,
    has_edits: bool,
}

impl PeerClaim {
    /// Rule 5: a silent node's claim stands for a bounded time.
    fn deadline(&self, context: Context<'_>) -> Tick {
        let lease = self.lease.as_ref().map_or(Duration::ZERO, |lease| lease.record.lease());
        context.peers.trusted_until(self.node, lease, context.rules)
    }
}

#[derive(Debug)]
struct KeptTombstone {
    tombstone: Tombstone,
    /// When this node learnt of it, or `NEVER` until the entry is next pruned. Its stamp says nothing of its age.
    since: Tick,
    /// As for [`Entry::edits_retired`].
    retired: bool,
}

/// When an instance last stopped being `UP`, or else when its entry was made.
#[derive(Debug, Clone, Copy)]
pub(super) struct Withdrawal {
    /// The version of the view in which it did, or else 0.
    pub(super) version: u64,
    pub(super) at: Tick,
}

/// There is one for each instance, and a byte more would put it in the allocator's next size class.
const _: () = assert!(size_of::<Entry>() <= 128);

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) lease: Option<OwnLease>,
    claims: Box<[PeerClaim]>,
    /// Boxed, since few entries have one.
    tombstone: Option<Box<KeptTombstone>>,
    pub(super) edits: Option<Arc<Edits>>,
    /// The instance has been away so long that this node no longer publishes its edits. It keeps them while any peer
    /// still does, or it would adopt them afresh.
    edits_retired: bool,
    /// The listing, or after a removal the last one, for as long as that is a recent change.
    pub(super) latest: Option<Listing>,
    pub(super) change: ChangeKind,
    /// When `change` happened, or else when the entry was made.
    pub(super) changed_at: Tick,
    /// `None` while the instance is `UP`.
    pub(super) withdrawal: Option<Box<Withdrawal>>,
    /// The earliest timer set for this entry.
    pub(super) timer: Tick,
}

impl Entry {
    pub(super) fn new(now: Tick) -> Self {
        Self {
            lease: None,
            claims: Box::default(),
            tombstone: None,
            edits: None,
            edits_retired: false,
            latest: None,
            change: ChangeKind::Lapsed,
            changed_at: now,
            withdrawal: Some(Box::new(Withdrawal { version: 0, at: now })),
            timer: Tick::NEVER,
        }
    }

    pub(super) fn listing(&self) -> Option<&Listing> {
        self.latest.as_ref().filter(|_| !self.change.is_removal())
    }

    pub(super) fn tombstone(&self) -> Option<Tombstone> {
        self.tombstone.as_ref().map(|kept| kept.tombstone)
    }

    /// Zero if there is no tombstone.
    pub(super) fn tombstone_age(&self, now: Tick) -> Duration {
        self.tombstone.as_ref().map_or(Duration::ZERO, |kept| now.since(kept.since))
    }

    pub(super) fn has_claim_from(&self, node: NodeId) -> bool {
        self.claims.iter().any(|claim| claim.node == node)
    }

    pub(super) fn lease_of(&self, node: NodeId) -> Option<&Lease> {
        self.claims.iter().find(|claim| claim.node == node)?.lease.as_ref()
    }

    /// The latest write of any kind that this node has seen for the instance.
    pub(super) fn latest_stamp(&self) -> Option<Stamp> {
        let record = self.latest.as_ref().map(|listing| listing.record.stamp);
        record
            .max(self.tombstone().map(|tombstone| tombstone.stamp))
            .max(self.edits.as_ref().map(|edits| edits.stamp()))
    }

    /// What this node publishes. Rules 6 and 7: that includes the tombstone and the edits, whoever made them.
    pub(super) fn claim(&self) -> Claim {
        let lease = self.lease.as_ref().filter(|lease| !lease.restored);
        Claim {
            lease: lease
                .map(|lease| Lease { record: lease.record.clone(), suspect: lease.preserved }),
            tombstone: self
                .tombstone
                .as_ref()
                .filter(|kept| !kept.retired)
                .map(|kept| kept.tombstone),
            edits: self.edits.clone().filter(|_| !self.edits_retired),
        }
    }

    /// Replaces what `node` said before.
    pub(super) fn take_claim(&mut self, node: NodeId, claim: Claim) {
        let Claim { mut lease, tombstone, edits } = claim;
        if let Some(tombstone) = tombstone {
            self.add_tombstone(tombstone);
        }
        if let Some(edits) = &edits {
            self.adopt(edits);
        }
        // A stamp names one record, so every node's copy can share it.
        if let (Some(lease), Some(listing)) = (&mut lease, &self.latest)
            && lease.record.stamp == listing.record.stamp
        {
            lease.record = listing.record.clone();
        }
        self.retain_claims(|claim| claim.node != node);
        let (has_tombstone, has_edits) = (tombstone.is_some(), edits.is_some());
        if lease.is_some() || has_tombstone || has_edits {
            let claim = PeerClaim { node, lease, has_tombstone, has_edits };
            self.claims = std::mem::take(&mut self.claims).into_iter().chain([claim]).collect();
        }
    }

    pub(super) fn add_tombstone(&mut self, tombstone: Tombstone) {
        self.add_tombstone_since(tombstone, Tick::NEVER);
    }

    pub(super) fn add_tombstone_since(&mut self, tombstone: Tombstone, since: Tick) {
        if Some(tombstone) > self.tombstone() {
            self.tombstone = Some(Box::new(KeptTombstone { tombstone, since, retired: false }));
        }
    }

    /// Rule 7: the last writer of each field wins.
    pub(super) fn adopt(&mut self, edits: &Edits) {
        let merged = self.edits.as_ref().map_or_else(|| edits.clone(), |own| own.merged(edits));
        if self.edits.as_deref() != Some(&merged) {
            self.edits = Some(Arc::new(merged));
        }
    }

    /// Whether a peer that is being heard has a valid lease on the instance.
    pub(super) fn is_confirmed_by_peer(&self, peers: &Peers) -> bool {
        self.claims.iter().any(|claim| {
            let stands = |lease: &Lease| !lease.suspect && self.stands(&lease.record);
            claim.lease.as_ref().is_some_and(stands) && peers.is_heard(claim.node)
        })
    }

    /// Brings this node's own lease into line with what is known, and gives the listing that results.
    pub(super) fn merge(&mut self, key: &InstanceKey, context: Context<'_>) -> Option<Listing> {
        self.retain_claims(|claim| claim.deadline(context) > context.now.tick);
        if let (Some(edits), Some(Tombstone { stamp, cancelled: true })) =
            (&self.edits, self.tombstone())
            && let Some(edits) = edits.after_cancel(stamp)
        {
            self.edits = Some(Arc::new(edits));
        }

        // Rule 2: a node drops its lease once a tombstone covers it. One that is only superseded is left to run out, or
        // a third node could hear of its end before it hears of its successor, and drop a running instance.
        let confirmed_by_peer = self.is_confirmed_by_peer(context.peers);
        let stands = self.lease.as_ref().is_some_and(|lease| self.stands(&lease.record));
        let needless = |lease: &OwnLease| lease.restored && (confirmed_by_peer || !stands);
        if self.lease.as_ref().is_some_and(|lease| self.covers(&lease.record) || needless(lease)) {
            self.lease = None;
        }
        // Rule 1: the newest record that no cancel covers wins. Rule 2: this node's lease takes that record.
        let record = self
            .records()
            .filter(|record| !self.covers(record))
            .max_by_key(|record| record.stamp)?
            .clone();
        let mut suspect = !confirmed_by_peer;
        if let Some(lease) = &mut self.lease {
            if stands {
                lease.record = record.clone();
                suspect &= !lease.is_confirmed();
            }
            if lease.preserved && confirmed_by_peer {
                lease.deadline = lease.deadline.min(context.now.tick + context.rules.leases.grace);
            }
        }
        let vouched = record.by_user && context.rules.peers_are_users();
        let restricted = vouched && context.rules.restricts(&key.service);
        let (id, edits) = (key.id.clone(), self.edits.clone());
        Some(Listing { id, record, edits, suspect, vouched, restricted })
    }

    /// Drops what is no longer needed, and says when to look again.
    pub(super) fn prune(&mut self, context: Context<'_>) -> Tick {
        let claims = self.claims.iter().map(|claim| claim.deadline(context)).min();
        let lease = self.lease.as_ref().map(|lease| lease.deadline);
        let deadlines = [
            self.prune_tombstone(context),
            self.prune_edits(context),
            self.prune_removal(context),
            claims,
            lease,
        ];
        deadlines.into_iter().flatten().min().unwrap_or(Tick::NEVER)
    }

    /// Rule 6: a tombstone stays for as long as a lease that it covers could come back.
    fn prune_tombstone(&mut self, context: Context<'_>) -> Option<Tick> {
        let life = if context.clustered { context.rules.tombstone_life() } else { CHANGE_WINDOW };
        let now = context.now.tick;
        let kept = self.tombstone.as_mut()?;
        kept.since = kept.since.min(now);
        let end = kept.since + life;
        let needed = end > now
            || !context.peers.all_in_touch()
            || self.records().any(|record| self.covers(record));
        self.tombstone.as_mut()?.retired = !needed;
        if needed {
            return Some(if end > now { end } else { now + TOMBSTONE_REVIEW });
        }
        if !self.claims.iter().any(|claim| claim.has_tombstone) {
            self.tombstone = None;
        }
        None
    }

    /// Rule 7: edits go only after the instance's long absence.
    fn prune_edits(&mut self, context: Context<'_>) -> Option<Tick> {
        let absent = self.edits.is_some() && self.listing().is_none();
        let end = absent.then(|| self.changed_at + context.rules.leases.edit_retention);
        self.edits_retired = end.is_some_and(|end| end <= context.now.tick);
        if self.edits_retired && !self.claims.iter().any(|claim| claim.has_edits) {
            self.edits = None;
        }
        end.filter(|_| !self.edits_retired)
    }

    fn prune_removal(&mut self, context: Context<'_>) -> Option<Tick> {
        if self.latest.is_none() || !self.change.is_removal() {
            return None;
        }
        let end = self.changed_at + CHANGE_WINDOW;
        if end <= context.now.tick {
            self.latest = None;
        }
        self.latest.is_some().then_some(end)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lease.is_none()
            && self.claims.is_empty()
            && self.tombstone.is_none()
            && self.edits.is_none()
            && self.latest.is_none()
    }

    /// The record of every lease, covered or not.
    fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        let claimed =
            self.claims.iter().filter_map(|claim| claim.lease.as_ref()).map(|lease| &lease.record);
        self.lease.iter().map(|lease| &lease.record).chain(claimed)
    }

    fn covers(&self, record: &Record) -> bool {
        self.tombstone().is_some_and(|tombstone| record.stamp <= tombstone.stamp)
    }

    /// Whether a lease on `record` is still valid. Rule 4: several nodes may have heartbeat leases at once, but a
    /// stream is one process, which supersedes earlier leases and is superseded by later ones.
    pub(super) fn stands(&self, record: &Record) -> bool {
        let supersedes = |other: &Arc<Record>| {
            other.stamp > record.stamp
                && (other.kind == LeaseKind::Stream || record.kind == LeaseKind::Stream)
        };
        !self.covers(record) && !self.records().any(supersedes)
    }

    fn retain_claims(&mut self, keep: impl Fn(&PeerClaim) -> bool) {
        if !self.claims.iter().all(&keep) {
            self.claims = std::mem::take(&mut self.claims).into_iter().filter(keep).collect();
        }
    }
}
