//! The rounds of a rolling upgrade.

use std::time::Duration;

use crate::{
    member::{Kind, Member},
    schedule::{Break, Fault, Round},
};

/// Edits, commits and calls go on for this long after each step, before the views are compared.
const SETTLE: Duration = Duration::from_secs(2);
/// Long enough for the nodes to take each other for silent.
const OUTAGE: Duration = Duration::from_secs(3);

/// Replaces every server, one at a time. Most applications stay on the old SDK throughout.
pub(crate) fn rounds() -> impl Iterator<Item = Round> {
    let [first, second, third] = [0, 1, 2].map(|index| Member { kind: Kind::Registry, index });
    // These two try the new SDK on the old servers, and on the old applications in both directions.
    let early_adopters = Kind::APPS.map(|kind| Fault::Upgrade(Member { kind, index: 1 }));
    let registry = [
        Fault::Upgrade(first),
        // Old and new nodes both take edits, and have to merge them.
        Fault::Partition(Break::Cut, first, vec![second, third]),
        Fault::Upgrade(second),
        // An old node has only new ones to copy.
        Fault::Kill(third),
        Fault::Upgrade(third),
    ];
    let others = Member::all_of(&[Kind::Config, Kind::Aggregator, Kind::Dashboard, Kind::Gateway]);
    early_adopters.into_iter().chain(registry).chain(others.map(Fault::Upgrade)).map(|fault| {
        let hold = if matches!(fault, Fault::Upgrade(_)) { Duration::ZERO } else { OUTAGE };
        Round { faults: vec![fault.clone()], hold, heals: vec![fault], stagger: SETTLE }
    })
}
