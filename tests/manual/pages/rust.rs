//! Compiling this module is the test of the manual's Rust code, which `build.rs` gathers. Here are the imports that
//! fragments leave out, and stand-ins for the reader's own types.
#![allow(
    unused,
    unreachable_pub,
    clippy::all,
    reason = "the code is never run, and shows values that it does not use"
)]

use std::time::Duration;

use futures_util::StreamExt;
use muster_harness::echo::EchoClient as StockClient;
use muster_sdk::{
    CallError, Muster, breaker,
    breaker::{Breaker, Failure},
    config::{Config, Live},
    http_client, lock,
    locks::{FencingToken, Locks},
    retry,
    retry::Retry,
    telemetry::Telemetry,
};
use serde::{Deserialize, Serialize};
use tonic::Status;
use tracing_subscriber::util::SubscriberInitExt;

include!(concat!(env!("OUT_DIR"), "/shown.rs"));

#[derive(Clone, Deserialize, Serialize)]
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

async fn charge(order: Order) -> Result<Receipt, Status> {
    Ok(Receipt::new())
}

async fn save(order: &Order, token: FencingToken) -> anyhow::Result<()> {
    Ok(())
}

async fn schedule(token: FencingToken) {}

async fn send_reminders(token: FencingToken) -> anyhow::Result<()> {
    Ok(())
}
