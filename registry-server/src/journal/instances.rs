//! Turns instances coming and going into journal entries, and folds floods of them.
//!
//! What happens to a service's instances in one moment is one entry. A service that keeps changing gets one a minute, and
//! what happens to many services at once is one entry too. While the whole fleet keeps changing, a moment is 10 seconds.

use std::collections::BTreeMap;

use muster_proto::journal::{Entry, EntryKind};

use crate::{
    model::{ServiceName, Status, wire},
    state::{Change, ChangeKind},
};

/// A service earns the right to an entry this often, in milliseconds, and may save up `BURST` of them.
const PACE: u64 = 60_000;
const BURST: u64 = 30;
/// The same for the whole fleet, which past its burst is told of only every `FLEET_PAUSE`.
const FLEET_PACE: u64 = 1000;
const FLEET_BURST: u64 = 50;
const FLEET_PAUSE: u64 = 10_000;
/// More services than this with the same news share an entry.
const MAX_APART: usize = 10;
const SERVICES_PER_ENTRY: usize = 256;
const MAX_NAMED: usize = 3;

/// The changes that are not in the journal yet.
#[derive(Debug, Default)]
pub(crate) struct InstanceNews {
    services: BTreeMap<ServiceName, ServiceNews>,
    /// How many changes came too fast to be read.
    missed: u64,
    /// When the fleet will have earned back the entries that it has had, and when it last had any.
    paid_at: u64,
    last_told: u64,
}

#[derive(Debug, Default)]
struct ServiceNews {
    /// By what happened, in words.
    tallies: BTreeMap<&'static str, Tally>,
    /// When the service will have earned back the entries that it has had.
    paid_at: u64,
}

#[derive(Debug, Default)]
struct Tally {
    count: usize,
    /// The first few.
    ids: Vec<String>,
    /// The time of the last.
    time: u64,
}

impl InstanceNews {
    /// Notes an instance's transition at `now`, in milliseconds since the Unix epoch.
    pub(crate) fn note(&mut self, Change { service, listing, kind }: &Change, now: u64) {
        let what = match (kind, listing.status()) {
            // The edit has an entry of its own, which says who made it.
            (ChangeKind::Edited, _) => return,
            (ChangeKind::Cancelled, _) => "deregistered",
            (ChangeKind::Lapsed, _) => "stopped answering",
            (_, Status::Up) => "came up",
            (_, Status::Down) => "went down",
            (_, Status::Starting) => "began to start",
            (_, Status::Draining) => "began to drain",
            (_, Status::OutOfService) => "went out of service",
            (_, Status::Unknown) => "reported an unknown status",
        };
        self.tally(service, &listing.id, what, now);
    }

    pub(crate) fn note_missed(&mut self, changes: u64) {
        self.missed += changes;
    }

    pub(super) fn tally(&mut self, service: &ServiceName, id: &str, what: &'static str, now: u64) {
        let tally =
            self.services.entry(service.clone()).or_default().tallies.entry(what).or_default();
        (tally.count, tally.time) = (tally.count + 1, now);
        if tally.ids.len() < MAX_NAMED {
            tally.ids.push(id.to_owned());
        }
    }

    /// Makes all that is being held back due.
    pub(crate) fn release(&mut self) {
        self.paid_at = 0;
        self.services.values_mut().for_each(|news| news.paid_at = 0);
    }

    /// The entries that are due.
    pub(crate) fn take_entries(&mut self, now: u64) -> Vec<Entry> {
        self.paid_at = self.paid_at.clamp(now, now + 2 * FLEET_BURST * FLEET_PACE);
        let is_flooded = self.paid_at > now + FLEET_BURST * FLEET_PACE;
        if is_flooded && now.abs_diff(self.last_told) < FLEET_PAUSE {
            return Vec::new();
        }
        let mut due: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.services.retain(|name, news| {
            // A clock that was set back must not silence a service.
            news.paid_at = news.paid_at.clamp(now, now + 2 * BURST * PACE);
            if news.paid_at <= now + BURST * PACE {
                for (what, tally) in std::mem::take(&mut news.tallies) {
                    news.paid_at += PACE;
                    due.entry(what).or_default().push((name.clone(), tally));
                }
            }
            news.paid_at > now
        });
        let entries = due.iter().flat_map(|(what, tallies)| {
            let together = if tallies.len() > MAX_APART { SERVICES_PER_ENTRY } else { 1 };
            tallies.chunks(together).map(|tallies| entry(what, tallies))
        });
        let missed = Some(std::mem::take(&mut self.missed)).filter(|missed| *missed > 0);
        let missed =
            missed.map(|count| format!("{count} more instances changed, too fast to be named"));
        let entries: Vec<_> =
            entries.chain(missed.map(|text| Entry::new(EntryKind::Instance, text))).collect();
        if !entries.is_empty() {
            // A shared entry costs what its parts would have, or a flood would seem to be over as soon as it was folded.
            self.paid_at += FLEET_PACE * due.values().map(Vec::len).sum::<usize>() as u64;
            self.last_told = now;
        }
        entries
    }
}

fn entry(what: &str, tallies: &[(ServiceName, Tally)]) -> Entry {
    let count: usize = tallies.iter().map(|(_, tally)| tally.count).sum();
    let (text, instance) = match tallies {
        [(service, Tally { ids, .. })] if count == 1 => {
            (format!("Instance {} of {service} {what}", ids[0]), ids[0].as_str())
        }
        [(service, Tally { ids, .. })] => {
            let more = if count > ids.len() { " and more" } else { "" };
            (format!("{count} instances of {service} {what}: {}{more}", ids.join(", ")), "")
        }
        _ => (format!("{count} instances of {} services {what}", tallies.len()), ""),
    };
    let time = tallies.iter().map(|(_, tally)| tally.time).max().and_then(wire::write_time);
    Entry { time, ..Entry::new(EntryKind::Instance, text) }
        .in_services(tallies.iter().map(|(service, _)| service))
        .at_instance(instance)
        .with("count", count)
}
