//! Muster's configuration server: versioned configuration from git, a folder, Vault or SQL, over gRPC and the Spring
//! Cloud Config API.
//!
//! ```no_run
//! # async fn serve() -> anyhow::Result<()> {
//! let mut settings = muster_config::Settings::default();
//! settings.own.git.uri = "https://git.example.com/config.git".into();
//! muster_config::configure_git(&settings)?;
//! let server = muster_config::start(settings).await?;
//! server.run_until(std::future::pending()).await
//! # }
//! ```
//!
//! A request names a `Selector`. The `Catalog` asks each [`Source`](source::Source) for that selector's properties, and
//! caches the resulting `Environment`, which the `http` and `grpc` edges only encode. Git repositories and
//! folders are in `store`, and Vault and SQL in `backend`. The `ledger` says when an earlier commit than the head is
//! served, and the `controller` moves that on by the rule of `rollout`.

mod access;
mod backend;
mod bootstrap;
mod cache;
mod catalog;
mod check;
mod cipher;
mod controller;
mod environment;
mod error;
mod faults;
mod files;
mod git;
mod grpc;
mod history;
mod http;
mod ledger;
mod loader;
mod metrics;
mod monitor;
mod refresh;
mod rollout;
mod saved;
mod selector;
mod service;
mod settings;
pub mod source;
mod start;
mod status;
mod store;
mod tree;
mod trust;
mod unmatched;
mod view;
mod watch;

pub use check::{Checked, check};
pub use environment::EDITED;
pub use error::Fault;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use git::fuzzing;
pub use git::{commit_file, configure_git, seed_repository};
pub use settings::{
    ConfigSettings, EncryptSettings, Flags, FolderSettings, GitSettings, HttpSettings,
    KeyStoreSettings, RefreshSettings, RsaAlgorithm, RsaSettings, Settings, SourceSettings,
    SqlSettings, SshSettings, VaultLogin, VaultSettings,
};
pub use start::{start, start_with};
pub use view::{to_json, to_yaml};
