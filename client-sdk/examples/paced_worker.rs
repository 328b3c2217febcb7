//! A worker whose pace follows a `.properties` file. Edit the file while it runs.
//!
//! ```sh
//! cargo run -p muster-sdk --example paced_worker -- client-sdk/examples/paced_worker.properties
//! ```

use anyhow::Context;
use muster_sdk::{
    config::Config,
    rate_limit::{Rate, RateLimiter},
    telemetry::Telemetry,
};
use tracing_subscriber::util::SubscriberInitExt;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Telemetry::from_env("paced-worker")?.subscriber().init();
    let file = std::env::args_os().nth(1).context("usage: paced_worker FILE")?;
    let config = Config::builder().file(file).load().await?;
    // One a second holds for as long as the file names no rate.
    let pace =
        RateLimiter::builder("worker", Rate::per_second(1)).burst(1).config(&config).build()?;

    for job in 1_u64.. {
        pace.acquire().await?;
        tracing::info!(job, rate = %pace.rate(), "working");
    }
    Ok(())
}
