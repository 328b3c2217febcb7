//! The least that a service does: it registers and serves.

use muster_sdk::{Muster, shutdown_signal};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let muster = Muster::builder("minimal").connect().await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    muster.server(listener).run(shutdown_signal()).await?;
    muster.close().await;
    Ok(())
}
