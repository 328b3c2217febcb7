//! Machines, and the nodes that start, stop and crash on them.
//!
//! A machine's disk is kept in memory, so that the simulation decides which writes a crash loses.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use anyhow::Result;
use muster_proto::cluster::Identity;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    EPOCH, Millis, World,
    checks::{Beacon, Knowledge, Readers},
    network::url_of,
    rules,
};
use crate::{
    cluster::Cluster,
    disk::Disk,
    model::{Edits, InstanceKey, NodeId},
    registry::Registry,
    state::Snapshot,
};

#[derive(Default)]
pub(super) struct Machine {
    /// How far its wall clock is ahead, in milliseconds.
    pub(super) skew: Arc<AtomicI64>,
    pub(super) files: Files,
    /// `None` from the moment that it crashes or begins to stop.
    pub(super) node: Option<Node>,
    process: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
pub(super) struct Files {
    pub(super) edits: BTreeMap<InstanceKey, Edits>,
    /// With the wall clock's reading when it was taken.
    snapshot: (Snapshot, u64),
    /// What the files ought to contain.
    pub(super) knows: Knowledge,
}

pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) registry: Registry,
    pub(super) cluster: Arc<Cluster>,
    /// What a perfect registry would know in its place.
    pub(super) knows: Knowledge,
    /// The clients that have registered or renewed here, each with the session in which it last did.
    pub(super) sessions: BTreeMap<usize, u64>,
    /// Each peer's latest beacon.
    pub(super) beacons: BTreeMap<NodeId, Beacon>,
    /// When those were last looked at, if the node was serving then.
    pub(super) observed_at: Option<Millis>,
    pub(super) readers: Readers,
}

impl World {
    /// Does nothing while the machine's last node is running or stopping.
    pub(super) async fn start(&mut self, index: usize) -> Result<()> {
        let (count, machine) = (self.machines.len(), &mut self.machines[index]);
        if machine.process.as_ref().is_some_and(|process| !process.is_finished()) {
            return Ok(());
        }
        let (id, url) = (NodeId(self.rng.u64(..)), url_of(index).to_string());
        let (began, skew) = (self.began, machine.skew.clone());
        let wall_clock = move || {
            let true_time = EPOCH + began.elapsed().as_millis() as u64;
            true_time.saturating_add_signed(skew.load(Ordering::Relaxed))
        };
        let (unused_disk, _) = Disk::open(self.folder.path())?;
        let registry =
            Registry::new(id, &url, rules(), unused_disk, Default::default(), wall_clock);
        let readers = registry.with(|state| {
            machine.files.edits.iter().for_each(|(key, it)| _ = state.apply_saved_edits(key, it));
            Readers::new(state, id)
        });

        let peers: Vec<_> = (0..if self.one_seed_node { 1 } else { count }).map(url_of).collect();
        let unplugged = CancellationToken::new();
        let ports = self.network.attach(index, count, &mut self.rng, &unplugged);
        let (identity, saved) = (Identity { id: id.0, url }, machine.files.snapshot.clone());
        let (cluster, run) = Cluster::in_memory(identity, &registry, &peers, ports, saved).await?;
        let plug = unplugged.drop_guard();
        machine.process = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            run.await;
            drop(plug);
        })));
        let (knows, (sessions, beacons, observed_at)) =
            (machine.files.knows.clone(), Default::default());
        machine.node =
            Some(Node { id, registry, cluster, knows, sessions, beacons, observed_at, readers });
        Ok(())
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.machines.iter().enumerate().filter_map(|(index, it)| Some((index, it.node.as_ref()?)))
    }
}

impl Machine {
    pub(super) fn crash(&mut self) {
        (self.node, self.process) = (None, None);
    }

    pub(super) fn stop(&mut self) {
        self.save();
        self.node.take().inspect(|node| node.cluster.stop());
    }

    /// A node that is still joining leaves its files as they are.
    pub(super) fn save(&mut self) {
        let (Some(node), files) = (&self.node, &mut self.files) else { return };
        node.registry.with(|state| {
            if !state.is_serving() {
                return;
            }
            while let Some((key, edits)) = state.next_unsaved_edits() {
                match edits {
                    Some(edits) => files.edits.insert(key, Edits::clone(&edits)),
                    None => files.edits.remove(&key),
                };
            }
            files.snapshot = (state.snapshot(), state.now().wall);
            files.knows = node.knows.clone();
        });
    }
}
