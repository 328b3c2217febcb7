//! What a node publishes to its peers. Each node's view is a merge of these.

use std::sync::Arc;

use super::{Edits, InstanceKey, Record, ServiceName, Stamp};

/// What one node publishes about one instance or caller. It replaces what that node published about it before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fact {
    Instance(InstanceKey, Claim),
    /// `None` once the caller has gone.
    Caller(CallerKey, Option<Caller>),
}

/// What one node says about one instance.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) lease: Option<Lease>,
    pub(crate) tombstone: Option<Tombstone>,
    pub(crate) edits: Option<Arc<Edits>>,
}

/// A lease as its node publishes it. It has no deadline, which is why renewals need no replication.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Lease {
    pub(crate) record: Arc<Record>,
    /// It has run out, and its node is keeping it for a bounded time.
    pub(crate) suspect: bool,
}

/// Covers every lease whose stamp is no later than its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tombstone {
    pub(crate) stamp: Stamp,
    /// Left by a cancel, rather than by a stream's lapse.
    pub(crate) cancelled: bool,
}

/// One caller's interest in one service.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallerKey {
    /// `None` is every service.
    pub(crate) service: Option<ServiceName>,
    pub(crate) id: Arc<str>,
}

/// Someone whom a drain must wait for. Nodes publish these so that a silent node's callers are not forgotten.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Caller {
    /// When it came to this node. The latest arrival says where it is now.
    pub(crate) stamp: Stamp,
    pub(crate) name: Arc<str>,
    /// It stands for all the callers that poll this node, none of which can acknowledge.
    pub(crate) polls: bool,
}
