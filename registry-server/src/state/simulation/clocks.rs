//! Wall clocks that are wrong, and what must be true in spite of them.
//!
//! Every machine's clock is some minutes fast. In some runs the first machine's is also years out, and jumps.

use std::{ops::Range, sync::atomic::Ordering};

use anyhow::{Result, ensure};

use super::{EPOCH, World};
use crate::model::InstanceKey;

/// In milliseconds, as are the others. It starts above zero, since a reading of a peer's clock can arrive late.
pub(super) const USUAL_SKEWS: Range<i64> = 60_000..600_000;
const DAY: i64 = 24 * 60 * 60 * 1000;
const WILD_SKEWS: [i64; 5] = [USUAL_SKEWS.start, DAY - 3_600_000, 30 * DAY, 365 * DAY, -3650 * DAY];

impl World {
    pub(super) fn set_wild_clock(&mut self) {
        if self.wild_clock {
            self.machines[0].skew.store(self.rng.choice(WILD_SKEWS).unwrap(), Ordering::Relaxed);
        }
    }

    /// No node with a good clock is moved by the wild one, whatever stamps it has seen.
    pub(super) fn check_clocks(&self) -> Result<()> {
        let key = InstanceKey::new("cart", "new")?;
        for (index, node) in self.nodes().filter(|(index, _)| *index > 0) {
            let stamp = node.registry.with(|state| state.mint(&key, None));
            let skew = stamp.wall().cast_signed() - (EPOCH + self.now()).cast_signed();
            ensure!((0..USUAL_SKEWS.end).contains(&skew), "node {index} is {skew} ms out");
        }
        Ok(())
    }
}
