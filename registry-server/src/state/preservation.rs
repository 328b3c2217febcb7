//! Bounded self-preservation.
//!
//! When many instances lose their last lease together, the fault is more likely in this node's network than in all of
//! them. They are kept, as suspect, until one deadline, and then go whatever has happened.

use std::time::Duration;

use super::State;
use crate::model::Tick;

/// Judging means looking at every entry, so a verdict stands for a time in proportion. Lapses then cost the same however
/// large the registry is.
const VERDICT_LIFE_PER_ENTRY: Duration = Duration::from_micros(10);

#[derive(Debug, Default)]
pub(super) struct Preservation {
    /// The end of the latest episode.
    pub(super) until: Tick,
    mass_loss: bool,
    judged_until: Tick,
}

impl State {
    /// Until when to keep an instance that has just lost its last lease, if at all.
    pub(super) fn preserve_until(&mut self) -> Option<Tick> {
        let (now, hold) = (self.now.tick, self.rules.hold());
        if hold.is_zero() {
            return None;
        }
        if self.preservation.judged_until <= now {
            let life = VERDICT_LIFE_PER_ENTRY.saturating_mul(self.size());
            let (lost, held, kept) = self.count_losses();
            let rule = &self.rules.self_preservation;
            self.preservation.mass_loss =
                lost >= rule.min_instances && lost as f64 > rule.share * held as f64;
            self.preservation.judged_until = now + life.max(Duration::from_millis(1));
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
            let Some(hold) = &entry.hold else { continue };
            if hold.preserved && hold.deadline <= self.now.tick {
                // It is on its way out, and must not start another episode.
                continue;
            }
            let overdue =
                hold.preserved || hold.deadline.since(self.now.tick) < hold.span(&self.rules) / 2;
            held += 1;
            kept += usize::from(hold.preserved);
            lost += usize::from(overdue && !entry.is_confirmed_by_peer(&self.peers));
        }
        (lost, held, kept)
    }
}
