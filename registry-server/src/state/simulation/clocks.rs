//! Wall clocks that are wrong, and what must hold in spite of them.

use anyhow::{Result, ensure};

use super::{World, node::EPOCH, rules};
use crate::model::InstanceKey;

/// In milliseconds, as are the others.
pub(super) const MAX_USUAL_SKEW: i64 = 600_000;
const DAY: i64 = 24 * 60 * 60 * 1000;
const WILD_SKEWS: [i64; 5] = [0, DAY - 3_600_000, 30 * DAY, 365 * DAY, -3650 * DAY];

impl World {
    pub(super) fn set_wild_clock(&mut self) {
        if self.wild_clock {
            self.machines[0].skew = WILD_SKEWS[self.rng.usize(..WILD_SKEWS.len())];
        }
    }

    pub(super) fn tell_time(&mut self) {
        let count = if self.tell_time { self.machines.len() } else { 0 };
        for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
            let sender = &self.machines[from];
            let (runs, wall) = (sender.node.is_some(), sender.clock(self.now).wall);
            if let Some(node) = &mut self.machines[to].node
                && runs
                && self.network.is_open(from, to)
            {
                node.state.note_clock(&format!("http://node-{from}"), wall);
            }
        }
    }

    /// No node with a good clock is moved by the wild one, whatever stamps it has seen.
    pub(super) fn check_clocks(&mut self) -> Result<()> {
        let key = InstanceKey::new("cart", "new").unwrap();
        for machine in &mut self.machines[1..] {
            let Some(node) = &mut machine.node else { continue };
            let skew =
                node.state.mint(&key, None).wall().cast_signed() - (EPOCH + self.now).cast_signed();
            ensure!(
                (0..=MAX_USUAL_SKEW).contains(&skew),
                "node {} is {skew} ms out",
                machine.index
            );
        }
        Ok(())
    }

    /// Every tombstone goes in its time, whatever its stamp.
    pub(super) fn outlast_tombstones(&mut self) -> Result<()> {
        let end = self.now + u64::try_from(rules().tombstone_life().as_millis())?;
        while self.now < end {
            self.step(false)?;
        }
        for node in self.machines.iter().filter_map(|machine| machine.node.as_ref()) {
            let kept = node.state.keys_where(|entry| entry.tombstone().is_some());
            ensure!(kept.is_empty(), "the tombstones of {kept:?} have outlasted their time");
        }
        Ok(())
    }
}
