//! An instance as callers see it: its newest record, with an operator's edits on top. Every edge serves these.

use std::{collections::BTreeMap, sync::Arc};

pub use muster_proto::eureka::Status;

use super::{Edits, InstanceKey, Record, ServiceName};

/// How many listed instances have each status in effect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StatusCounts([usize; Status::ALL.len()]);

impl StatusCounts {
    pub(crate) fn of(&self, status: Status) -> usize {
        self.0[status as usize]
    }

    pub(crate) fn total(&self) -> usize {
        self.0.iter().sum()
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }

    /// Moves one instance from one status to another, where `None` is unlisted.
    pub(crate) fn shift(&mut self, from: Option<Status>, to: Option<Status>) {
        if let Some(from) = from {
            self.0[from as usize] -= 1;
        }
        if let Some(to) = to {
            self.0[to as usize] += 1;
        }
    }
}

/// A listed instance. It is cheap to clone, so readers copy listings under the lock and encode them outside it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listing {
    /// Unique within its service.
    pub id: Arc<str>,
    /// What the instance reported.
    pub record: Arc<Record>,
    pub(crate) edits: Option<Arc<Edits>>,
    /// No node can confirm the lease, and the instance is being kept for a bounded time.
    pub(crate) suspect: bool,
    /// Only an authenticated caller can have made the record, so clients may send the instance their credentials.
    pub(crate) vouched: bool,
    /// It is vouched for, and no caller without credentials can register or edit any instance of its service.
    pub(crate) restricted: bool,
}

impl Listing {
    /// The instance as it is listed under a virtual address. Grants on that name say nothing of who can edit it.
    pub(crate) fn aliased(&self, service: &ServiceName) -> Self {
        let id = InstanceKey::of(service, &self.id).to_string().into();
        Self { id, vouched: false, restricted: false, ..self.clone() }
    }

    /// The status in effect. No override puts traffic on an instance that says it cannot take any.
    pub fn status(&self) -> Status {
        match (self.record.status, self.status_override()) {
            (_, Some(Status::Draining)) => Status::Draining,
            (Status::Up | Status::OutOfService, Some(status)) => status,
            (reported, _) => reported,
        }
    }

    /// Whether it is up, with a weight above 0.
    pub fn takes_calls(&self) -> bool {
        self.status() == Status::Up && self.weight() != Some(0)
    }

    /// About how many bytes it takes, with its edits.
    pub(crate) fn size(&self) -> usize {
        self.id.len() + self.record.size() + self.edits.as_ref().map_or(0, |edits| edits.size())
    }

    pub(crate) fn status_override(&self) -> Option<Status> {
        self.edits.as_ref()?.status()
    }

    /// The weight in effect.
    pub fn weight(&self) -> Option<u32> {
        self.edits.as_ref().and_then(|edits| edits.weight()).or(self.record.weight)
    }

    /// The zone in effect. Spring keeps the zone and version in the metadata, so an edit of those keys changes them too.
    pub fn zone(&self) -> &str {
        self.edited("zone").unwrap_or(self.record.zone())
    }

    pub(crate) fn version(&self) -> &str {
        self.edited("version").unwrap_or(self.record.version())
    }

    fn edited(&self, wanted: &str) -> Option<&str> {
        self.edits.as_ref()?.metadata().find(|(key, _)| *key == wanted).map(|(_, value)| value)
    }

    /// The metadata in effect.
    pub fn metadata(&self) -> BTreeMap<&str, &str> {
        self.record.metadata().chain(self.edits.iter().flat_map(|edits| edits.metadata())).collect()
    }
}
