//! A backend to try a balancer on. It tells its name, over gRPC and at `GET /name`, after a delay that
//! `POST /delay/MILLISECONDS` changes.
//!
//! ```text
//! cargo run -p muster-sdk --example slow_backend -- a 127.0.0.1:7001 5
//! ```

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::bail;
use axum::{
    extract::{Path, Request},
    middleware::map_request,
    routing::{get, post},
    serve::ListenerExt,
};
use muster_harness::echo::Echoer;
use tokio::net::TcpListener;

static DELAY_MS: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Ok([name, address, delay_ms]) =
        <[String; 3]>::try_from(std::env::args().skip(1).collect::<Vec<_>>())
    else {
        bail!("usage: slow_backend NAME ADDRESS MILLISECONDS");
    };
    DELAY_MS.store(delay_ms.parse()?, Relaxed);

    let routes = tonic::service::Routes::new(Echoer::new(&name).server())
        .into_axum_router()
        .route("/name", get(name))
        .layer(map_request(async |request: Request| {
            tokio::time::sleep(Duration::from_millis(DELAY_MS.load(Relaxed))).await;
            request
        }))
        .route("/delay/{ms}", post(async |Path(ms)| DELAY_MS.store(ms, Relaxed)));
    let listener =
        TcpListener::bind(address).await?.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, routes).await?)
}
