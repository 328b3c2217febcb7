//! Locks and leader election across processes, in Redis, ZooKeeper, memory or a [`Backend`] of
//! your own. Applications reach this crate as `muster_sdk::locks`.
//!
//! ```
//! use std::time::Duration;
//!
//! use muster_locks::{LockError, Locks};
//!
//! # async fn save(_: muster_locks::FencingToken) {}
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), LockError> {
//! let locks = Locks::in_memory(); // or Locks::redis(url).await?, Locks::zookeeper(hosts).await?
//! let lock = locks.acquire("cart:7", Duration::from_secs(2)).await?;
//! assert!(matches!(locks.try_acquire("cart:7").await, Err(LockError::Held { .. })));
//! lock.while_held(save(lock.token())).await?; // drops the work if the lock is lost
//! lock.release().await?; // optional: a dropped lock is released in the background
//! # Ok(())
//! # }
//! ```
//!
//! A lock belongs to its [`Lock`] value, and not to a task or thread, so it is not reentrant.

mod acquisition;
mod backend;
mod by_name;
mod call_name;
mod election;
mod error;
mod handle;
mod lease;
mod lock;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod request;
mod sorted_sets;
#[cfg(feature = "zookeeper")]
mod zookeeper;

pub use backend::{Backend, BackendError, Claim, FencingToken, Grant, Terms};
pub use call_name::{argument_json, call_name};
pub use election::Candidate;
pub use error::{LockError, Loss};
pub use lock::Lock;
#[cfg(feature = "redis")]
pub use redis::RedisClient;
pub use request::{LockRequest, Locks};
