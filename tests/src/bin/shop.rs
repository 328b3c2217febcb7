//! A service on the SDK whose configuration can make it fail, for tests of rollouts.
//!
//! It takes its port as its argument, which is also in its id, and everything else from the SDK's variables.

use anyhow::{Context, Result};
use axum::{Router, http::StatusCode, routing::get};
use muster_sdk::{Muster, config::Live, shutdown_signal};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    greeting: String,
    /// The share of calls that fail.
    failing: f64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let port: u16 = std::env::args().nth(1).context("give a port")?.parse()?;
    let muster = Muster::builder("shop").instance_id(format!("shop-{port}")).connect().await?;
    let settings: Live<Settings> = muster.config().bind("shop")?;
    settings.on_change(|settings| println!("greets with {}", settings.greeting));
    let shown = settings.clone();
    let buy = async move || match fastrand::f64() < settings.get().failing {
        true => StatusCode::INTERNAL_SERVER_ERROR,
        false => StatusCode::OK,
    };
    let routes = Router::new()
        .route("/greeting", get(async move || shown.get().greeting.clone()))
        .route("/buy", get(buy));
    let server = muster.server(tokio::net::TcpListener::bind(("127.0.0.1", port)).await?);
    server.http(routes).run(shutdown_signal()).await?;
    Ok(())
}
