//! Git: a bare clone of each remote, kept fresh, and the names that lead to its commits.

mod clone;
mod error;
mod handles;
mod labels;
mod mirror;
mod options;
mod remote;
mod snapshot;
mod throttle;
mod transport;

pub use options::configure_git;

pub(crate) use self::{
    handles::{Handles, Lease},
    labels::{DefaultLabel, Named, find_commit},
    mirror::{Freshness, Mirror, MirrorContext},
    options::seal_options,
    remote::Remote,
    snapshot::Snapshot,
};
