//! Real processes, repositories, certificates and faulty links for tests and benchmarks.
//!
//! Everything here stays on loopback and cleans up when dropped. The crate depends on no Muster
//! crate, so that each of them can use it in its own tests.
//!
//! ```no_run
//! use anyhow::ensure;
//! use muster_harness::{Launch, eventually};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let mut registry = Launch::muster("muster-registry")?.start().await?;
//! registry.restart().await?;
//! eventually("the registry to list nothing", async || {
//!     let listing = registry.get_json("/eureka/apps").await?;
//!     ensure!(listing["applications"]["apps__hashcode"] == "", "{listing}");
//!     Ok(())
//! })
//! .await
//! # }
//! ```

mod browser;
mod database;
pub mod echo;
mod git;
mod http;
mod locate;
pub mod mirror;
mod port;
mod process;
mod proxy;
mod server;
mod signing;
pub mod spring;
pub mod stores;
mod tls;
mod vault;
mod wait;

pub use browser::Browser;
pub use database::{Database, Engine};
pub use git::{GitDaemon, GitRepo};
pub use http::{http, json_of, text_of};
pub use locate::{binary, installed};
pub use port::free_port;
pub use process::Process;
pub use proxy::Proxy;
pub use rustix::process::Signal;
pub use server::{Launch, Server};
pub use signing::SigningKey;
pub use tls::{Ca, Identity};
pub use vault::Vault;
pub use wait::{PATIENCE, eventually, eventually_within};
