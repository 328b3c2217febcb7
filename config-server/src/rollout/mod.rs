//! The rule of rollouts. It has no I/O and no clock, so a simulation runs it as the `controller` does.
//!
//! A [`Track`](muster_proto::rollout::Track) says where one selector stands, and `track` has every way in which that can
//! change. While a commit is on trial, each server's `report` tells the others of its watchers, and each server's `judge`
//! decides from all reports, the registry's listings and the `comparison` of calls. There is no leader: servers that
//! decide alike write the same track, and otherwise its rank settles which stands.

mod comparison;
mod judge;
mod policy;
mod report;
#[cfg(test)]
mod simulation;
pub(crate) mod track;

pub(crate) use self::{
    judge::{Facts, Health, Judge},
    policy::{InvalidPolicy, Policy},
    report::{Reports, Seat, hash},
};
