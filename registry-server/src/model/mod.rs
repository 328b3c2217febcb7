//! The values that the registry keeps, replicates and serves.

mod claim;
mod edits;
mod key;
mod listing;
mod quota;
mod record;
mod time;
pub(crate) mod wire;

pub(crate) use claim::{Caller, CallerKey, Claim, Fact, Lease, Tombstone};
pub(crate) use edits::{Edit, Edits};
pub(crate) use key::{
    InstanceKey, ServiceName, check_name, parse_service, parse_service_or_all, service_or_all,
};
pub(crate) use listing::{Listing, Status, StatusCounts};
pub(crate) use quota::Quota;
pub(crate) use record::{LeaseKind, Record, Registration};
pub(crate) use time::{Clock, NodeId, Now, Stamp, Tick};

/// Why a write was turned down. Nothing has changed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    /// The input is wrong. The text names the field.
    #[error("{0}")]
    Invalid(String),
    /// The instance is not listed.
    #[error("instance {0} is not registered")]
    NotFound(InstanceKey),
    /// One of the registry's limits is reached. The text names it.
    #[error("{0}")]
    Full(String),
    /// Other instances of the service are being refreshed, or this one is already.
    #[error("{0}")]
    OutOfTurn(String),
    /// This node cannot take the write now, though another may.
    #[error("{0}")]
    Unavailable(String),
}
