//! Git: a bare clone of each remote that is kept up to date, repositories on this machine, and their commits' files.
//!
//! No other module names libgit2.

mod clone;
mod commit;
mod error;
mod fetched;
mod footprint;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod kept;
mod labels;
mod local;
mod mirror;
mod options;
mod remote;
mod repository;
mod seed;
mod settings;
mod submodule;
mod throttle;
mod transport;

pub use options::configure_git;
pub use seed::{commit_file, seed_repository};

pub(crate) use self::{
    commit::{CommitTree, MAX_SUBMODULES},
    footprint::Footprint,
    kept::Kept,
    labels::{DefaultLabel, Named},
    local::{Local, Located, OnDisk},
    mirror::{Mirror, MirrorContext},
    options::seal_options,
    remote::Remote,
    repository::{CommitId, Handle},
    settings::repositories,
    submodule::Submodules,
};
