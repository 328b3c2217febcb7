//! The values that the registry keeps, replicates and serves. Every other module builds on them, and they do no I/O.

mod claim;
mod edits;
mod key;
mod listing;
mod quota;
mod record;
mod time;
pub(crate) mod wire;

use std::{error::Error, sync::Arc};

pub(crate) use claim::{Caller, CallerKey, Claim, Fact, Lease, Tombstone};
pub(crate) use edits::{Edit, Edits};
pub use key::{InstanceKey, parse_service};
pub(crate) use key::{check_name, parse_service_or_all, service_or_all, stable_hash};
pub(crate) use listing::StatusCounts;
pub use listing::{Listing, Status};
pub(crate) use muster_proto::ServiceName;
use muster_server_kit::Denied;
pub(crate) use quota::Quota;
pub use record::Record;
pub(crate) use record::{LeaseKind, Registration};
pub(crate) use time::{Clock, NodeId, Now, Stamp, Tick};

/// Why a request was refused. Nothing has changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// The input is wrong. The text names the field.
    #[error("{0}")]
    Invalid(String),
    /// The instance is not listed.
    #[error("instance {0} is not registered")]
    NotFound(InstanceKey),
    /// One of the registry's limits is reached. The text names it.
    #[error("{0}")]
    Full(String),
    /// The named instance of the service is being refreshed, so the one that was asked for must wait.
    #[error("{0} is being refreshed")]
    OutOfTurn(InstanceKey),
    /// The caller lacks a grant.
    #[error(transparent)]
    Denied(#[from] Denied),
    /// This node does not have the whole registry yet.
    #[error("this registry node is starting; try another")]
    Starting,
    /// An edit could not be written to this node's disk, though another node may take it.
    #[error("the edit was not made")]
    NotSaved(#[source] Arc<dyn Error + Send + Sync>),
}
