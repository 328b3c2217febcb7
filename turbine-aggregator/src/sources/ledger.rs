//! What one instance's calls add up to: those of the present step of history, and its running totals.

use std::{collections::HashMap, sync::Arc, time::Duration};

use muster_proto::turbine::{Attempts, InstanceTotals, SourceKind, SourceState, Total};

use super::Source;
use crate::{
    reading::{Batch, Interval, MAX_COMMANDS, Reading, Share, is_name},
    step::{STEP, Step},
};

/// Rates over this time equal counts, so a [`Step`] can gather calls whose time is not yet known.
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Ledger {
    epoch: u64,
    served: Sum,
    made: Sum,
    called: Total,
    commands: HashMap<Arc<str>, Gathered>,
    gathered_served: Option<Gathered>,
}

/// It has fractions, since some calls are known only as rates.
#[derive(Debug, Default)]
struct Sum {
    calls: f64,
    failures: f64,
}

/// The intervals of one command since the last step.
#[derive(Debug, Default)]
struct Gathered {
    calls: Step,
    length: Duration,
    /// How many steps have passed since the last interval came.
    steps_old: u32,
    /// The command's window was idle. Nothing is then sent until there is a call.
    was_idle: bool,
    /// The step began in such a silence, so its intervals cover only its end.
    began_idle: bool,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self {
            epoch: fastrand::u64(..),
            served: Sum::default(),
            made: Sum::default(),
            called: Total::default(),
            commands: HashMap::new(),
            gathered_served: None,
        }
    }

    /// The totals go on.
    pub(super) fn restart(&mut self) {
        (self.commands, self.gathered_served) = (HashMap::new(), None);
    }

    /// Takes the intervals out of `batch`. Those of a report go into the totals at once.
    pub(super) fn take_intervals(&mut self, batch: &mut Batch, kind: SourceKind) {
        for (name, reading) in &mut batch.commands {
            let Some(interval) = reading.interval.take() else { continue };
            if kind == SourceKind::Sdk && !reading.counted_elsewhere {
                self.made.add(interval.counts.total());
            }
            if let Some(gathered) = self.commands.get_mut(&**name) {
                gathered.add(&interval, reading);
            } else if is_name(name) && self.commands.len() < MAX_COMMANDS {
                self.commands.entry((**name).into()).or_default().add(&interval, reading);
            }
        }
        if let Some(reading) = &mut batch.served
            && let Some(interval) = reading.interval.take()
        {
            self.served.add(interval.counts.total());
            self.gathered_served.get_or_insert_default().add(&interval, reading);
        }
    }

    pub(super) fn add_attempts(&mut self, &Attempts { calls, failures, .. }: &Attempts) {
        self.called += Total { calls: calls.into(), failures: failures.min(calls).into() };
    }

    /// Adds the step of a command that is heard from to `sum`, and begins the next. `share` is its part in the calls made.
    pub(super) fn end_step(&mut self, source: &Source, name: &str, share: Share, sum: &mut Step) {
        let Some(reading) = source.commands.get(name) else { return };
        let (gathered, before) = (self.commands.get_mut(name), (sum.calls, sum.failures));
        let is_in_totals = source.kind == SourceKind::Sdk && gathered.is_some();
        end_step(gathered, reading, sum);
        if !is_in_totals && share == Share::All {
            self.made.calls += (sum.calls - before.0) * STEP.as_secs_f64();
            self.made.failures += (sum.failures - before.1) * STEP.as_secs_f64();
        }
    }

    pub(super) fn end_served_step(&mut self, source: &Source, sum: &mut Step) {
        if let Some(reading) = source.served() {
            end_step(self.gathered_served.as_mut(), reading, sum);
        }
    }

    pub(super) fn totals(&self, id: &str, state: SourceState) -> InstanceTotals {
        InstanceTotals {
            instance_id: id.to_owned(),
            epoch: self.epoch,
            state: state.into(),
            served: Some(self.served.total()),
            made: Some(self.made.total()),
            called: Some(self.called),
        }
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let each = self.commands.iter().map(|(name, it)| name.len() + it.calls.bytes());
        self.commands.capacity() * size_of::<(Arc<str>, Gathered)>() + each.sum::<usize>()
    }
}

fn end_step(gathered: Option<&mut Gathered>, reading: &Reading, sum: &mut Step) {
    match gathered {
        // Its window is all that is known.
        None => {
            sum.add_counts(&reading.counts, reading.window);
            reading.timing.iter().for_each(|timing| sum.add_timing(timing, timing.window));
        }
        Some(gathered) => {
            gathered.steps_old = gathered.steps_old.saturating_add(1);
            match gathered.steps_old {
                // A poll that comes about once a step misses one now and then, and its last interval stands in.
                1 | 2 if !gathered.length.is_zero() => {
                    let Gathered { calls, length, began_idle, .. } = &*gathered;
                    let length = if *began_idle { STEP.max(*length) } else { *length };
                    sum.add_rates(calls, Share::All, 1.0 / length.as_secs_f64());
                }
                3.. if gathered.was_idle => {}
                _ => return,
            }
        }
    }
    sum.instances += 1;
    sum.open += u32::from(reading.is_open());
}

impl Gathered {
    fn add(&mut self, interval: &Interval, reading: &Reading) {
        if std::mem::take(&mut self.steps_old) > 0 {
            self.calls.clear();
            (self.length, self.began_idle) = (Duration::ZERO, self.was_idle);
        }
        self.calls.add_counts(&interval.counts, SECOND);
        interval.timing.iter().for_each(|timing| self.calls.add_timing(timing, SECOND));
        self.length += interval.length;
        self.was_idle = reading.counts == Default::default();
    }
}

impl Sum {
    fn add(&mut self, Total { calls, failures }: Total) {
        self.calls += calls as f64;
        self.failures += failures as f64;
    }

    fn total(&self) -> Total {
        Total { calls: self.calls as u64, failures: self.failures as u64 }
    }
}
