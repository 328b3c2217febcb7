//! The SDK's stand-alone parts, used as an application would use them.

mod attributes;
mod breaker;
mod breaker_reports;
mod bulkhead;
mod context;
mod layers;
mod rate_limit;
mod retry;
mod shared;
mod spring_retry;

use std::time::Duration;

use muster_sdk::config::{Config, MemorySource};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A configuration, and the source through which a test replaces it.
async fn live_config(yaml: &str) -> (Config, MemorySource) {
    let source = MemorySource::new();
    let config = Config::builder().source(source.clone()).load().await.unwrap();
    source.set(yaml).await.unwrap();
    (config, source)
}

/// An error and its causes, as one line.
fn explained(error: impl Into<anyhow::Error>) -> String {
    format!("{:#}", error.into())
}
