//! Compiling this module is the test of the manual's Rust code, which `build.rs` gathers. Here are stand-ins for
//! the reader's own types.
#![allow(
    unused,
    unreachable_pub,
    clippy::all,
    reason = "the code is never run, and shows values that it does not use"
)]

use muster_harness::echo::{DESCRIPTOR, EchoClient as StockClient};

/// What the fragments of a released manual left out. Today's have their own `use` lines.
mod released {
    pub use std::time::Duration;

    pub use futures_util::StreamExt;
    pub use muster_sdk::{
        CallError, Muster, breaker,
        breaker::{Breaker, Failure},
        config::{Config, Live},
        http_client, lock,
        locks::{FencingToken, Locks},
        retry,
        retry::Retry,
        telemetry::Telemetry,
    };
    pub use serde::{Deserialize, Serialize};
    pub use tonic::Status;
    pub use tracing_subscriber::util::SubscriberInitExt;
}

include!(concat!(env!("OUT_DIR"), "/shown.rs"));

#[derive(Clone, serde::Deserialize, serde::Serialize)]
struct Order {
    cart: u64,
}

type Item = String;
type Price = u64;
type Receipt = String;

#[derive(Debug)]
struct RankError;

impl RankError {
    fn is_transient(&self) -> bool {
        true
    }
}

impl std::fmt::Display for RankError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ranking failed")
    }
}

impl std::error::Error for RankError {}

mod ranker {
    pub async fn top(user: &str) -> Result<Vec<super::Item>, super::RankError> {
        Ok(Vec::new())
    }
}

async fn charge(order: Order) -> Result<Receipt, tonic::Status> {
    Ok(Receipt::new())
}

async fn save(order: &Order, token: released::FencingToken) -> anyhow::Result<()> {
    Ok(())
}

async fn schedule(token: released::FencingToken) {}

async fn send_reminders(token: released::FencingToken) -> anyhow::Result<()> {
    Ok(())
}
