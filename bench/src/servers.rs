//! Starting the contenders on equal terms: default settings, and logs at `WARN`.

use std::time::Instant;

use anyhow::Result;
use muster_harness::{Launch, Server};

/// Starts one of Muster's servers.
pub(crate) async fn muster(launch: Launch) -> Result<Server> {
    start(launch.env("RUST_LOG", "warn")).await
}

/// Starts a Spring server. Unlike by default, it keeps a connection for more than 100 requests.
pub(crate) async fn spring(launch: Launch) -> Result<Server> {
    start(launch.args(["--logging.level.root=warn", "--server.tomcat.max-keep-alive-requests=-1"]))
        .await
}

async fn start(launch: Launch) -> Result<Server> {
    let mut server = launch.spawn()?;
    server.keep_quiet();
    server.ready().await?;
    Ok(server)
}

/// How many milliseconds a server takes to be ready.
pub(crate) async fn start_millis(starting: impl Future<Output = Result<Server>>) -> Result<f64> {
    let started = Instant::now();
    let _running = starting.await?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// Each server's resident memory in MiB, as one sample.
pub(crate) fn memory<const N: usize>(servers: [&Server; N]) -> Result<Vec<Vec<f64>>> {
    servers.iter().map(|server| Ok(vec![server.rss()? as f64 / f64::from(1 << 20)])).collect()
}
