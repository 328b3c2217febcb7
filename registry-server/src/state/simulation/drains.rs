//! Drains, which an operator starts by taking an instance out of traffic.
//!
//! Each node has one caller, which reads its updates late. A drain must not report success while a caller that it could
//! know of still has the instance as `UP`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::{World, node::Node};
use crate::{
    model::{InstanceKey, NodeId, Stamp},
    state::PeerStatus,
};

/// Shorter than the time for which a silent node's callers are remembered.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Drain {
    key: InstanceKey,
    node: NodeId,
    /// The nodes that it was hearing when it began, whose callers have had the instance as `UP` ever since.
    calling: BTreeSet<NodeId>,
    /// Gives whom it was still waiting for when it ended.
    outcome: AbortOnDropHandle<Vec<String>>,
}

impl Drain {
    pub(super) fn start(node: &Node, key: &InstanceKey, since: Stamp) -> Self {
        let calling = node.registry.with(|state| {
            let heard = state.peers().filter(|(_, peer)| peer.status == PeerStatus::Heard);
            heard.map(|(id, _)| id).chain([node.id]).collect()
        });
        let mut drain = node.cluster.drain(key.clone(), since, TIMEOUT);
        let outcome = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let progress = drain.next().await;
                if progress.finished {
                    return progress.waiting_for;
                }
            }
        }));
        Self { key: key.clone(), node: node.id, calling, outcome }
    }
}

impl World {
    pub(super) fn check_drains(&mut self) -> Result<()> {
        for mut drain in std::mem::take(&mut self.drains) {
            let node = |id: NodeId| self.nodes().map(|(_, node)| node).find(|node| node.id == id);
            drain.calling.retain(|id| node(*id).is_some_and(|it| it.readers.calls(&drain.key)));
            if node(drain.node).is_none() {
                continue;
            }
            let Some(waiting_for) = (&mut drain.outcome).now_or_never() else {
                self.drains.push(drain);
                continue;
            };
            let (Drain { key, calling, .. }, succeeded) = (drain, waiting_for?.is_empty());
            ensure!(!succeeded || calling.is_empty(), "{key} drained while {calling:?} called it");
            self.drains_succeeded += usize::from(succeeded);
        }
        Ok(())
    }
}
