//! Muster's configuration server: versioned configuration from git or a folder, over gRPC and the Spring Cloud
//! Config API.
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
//! caches the resulting `Environment`, which the `http` and `grpc` edges only encode. The built-in sources, git
//! repositories and folders, are in `store`.

mod access;
mod bootstrap;
mod cache;
mod catalog;
mod check;
mod cipher;
mod environment;
mod error;
mod faults;
mod files;
mod git;
mod grpc;
mod history;
mod http;
mod loader;
mod metrics;
mod monitor;
mod refresh;
mod saved;
mod selector;
mod service;
mod settings;
pub mod source;
mod start;
mod status;
mod store;
mod tree;
mod unmatched;
mod view;
mod watch;

pub use check::{Checked, check};
pub use error::Fault;
pub use git::{configure_git, seed_repository};
pub use settings::{
    ConfigSettings, EncryptSettings, Flags, FolderSettings, GitSettings, HttpSettings,
    KeyStoreSettings, RefreshSettings, RsaAlgorithm, RsaSettings, Settings, SourceSettings,
    SshSettings,
};
pub use start::{start, start_with};
pub use view::{to_json, to_yaml};
