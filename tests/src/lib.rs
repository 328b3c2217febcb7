//! What the end-to-end and interop tests share.

mod ledgers;
mod registries;
mod shops;
mod traffic;

pub use ledgers::Ledgers;
pub use registries::{application, registry_cluster, urls_of};
pub use shops::{Failures, Shops};
pub use traffic::Traffic;
