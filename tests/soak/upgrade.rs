//! The rounds of a rolling upgrade, and of going back.

use std::time::Duration;

use crate::{
    member::{Kind, Member},
    schedule::{Act, Break, Fault, Round},
};

/// Edits, commits and calls go on for this long after each step, before the views are compared.
const SETTLE: Duration = Duration::from_secs(2);
/// Long enough for the nodes to take each other for silent.
const OUTAGE: Duration = Duration::from_secs(3);

/// Brings in the least that rollouts need: one registry node and one config server.
pub(crate) fn first_rounds() -> impl Iterator<Item = Round> {
    // These two try the new SDK on the old servers, and on the old applications in both directions.
    let early_adopters = Kind::APPS.map(|kind| Member { kind, index: 1 });
    let servers = [Kind::Registry, Kind::Config].map(Kind::elder);
    early_adopters.into_iter().chain(servers).map(|it| round((Fault::Upgrade(it), None)))
}

/// Replaces every other server, one at a time. Most applications stay on the old SDK throughout.
pub(crate) fn later_rounds() -> impl Iterator<Item = Round> {
    let [first, second, third] = [0, 1, 2].map(|index| Member { kind: Kind::Registry, index });
    let while_mixed = [
        // Old and new nodes both take edits, and have to merge them.
        (Fault::Partition(Break::Cut, first, vec![second, third]), Some(Act::Harmless)),
        (Fault::Kill(first), Some(Act::Rejected)),
        (Fault::Upgrade(second), Some(Act::Canary)),
        // An old node has only new ones to copy.
        (Fault::Kill(third), Some(Act::Hold)),
        (Fault::Upgrade(third), None),
    ];
    let others = Member::all_of(&[Kind::Config, Kind::Aggregator, Kind::Dashboard, Kind::Gateway]);
    let others = others.skip(1).map(Fault::Upgrade);
    // The hold and the journal are then only in files that the running servers do not know.
    let back = Member::all_of(&[Kind::Config, Kind::Registry]).map(Fault::Downgrade);
    let forward = Member::all_of(&[Kind::Registry, Kind::Config]).map(Fault::Upgrade);
    let last = (Fault::Stop(Kind::Config.elder()), Some(Act::Release));
    let while_held = others.chain(back).chain(forward).map(|fault| (fault, None));
    while_mixed.into_iter().chain(while_held).chain([last]).map(round)
}

fn round((fault, act): (Fault, Option<Act>)) -> Round {
    let is_outage = matches!(fault, Fault::Partition(..) | Fault::Kill(_));
    let hold = if is_outage { OUTAGE } else { Duration::ZERO };
    Round { faults: vec![fault.clone()], hold, heals: vec![fault], stagger: SETTLE, act }
}
