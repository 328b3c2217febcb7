//! The other tests prove nothing unless the faults that they inject are real.

use std::{process::Command, time::Duration};

use anyhow::Result;
use axum::{Router, routing::get};
use muster_harness::{Launch, Process, Proxy, http, text_of};
use tokio::{net::TcpListener, time::timeout};

#[tokio::test]
async fn a_proxy_passes_nothing_while_cut_or_hung() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let proxy = Proxy::to(listener.local_addr()?).await?;
    tokio::spawn(axum::serve(listener, Router::new().route("/", get("well"))).into_future());
    let client = http();
    assert_eq!(text_of(client.get(proxy.url())).await?, "well");

    proxy.hang();
    let mut held = Box::pin(text_of(client.get(proxy.url())));
    assert!(timeout(Duration::from_millis(200), &mut held).await.is_err());
    proxy.heal();
    assert_eq!(held.await?, "well");

    proxy.cut();
    assert!(text_of(client.get(proxy.url())).await.is_err());
    proxy.heal();
    assert_eq!(text_of(client.get(proxy.url())).await?, "well");
    Ok(())
}

#[tokio::test]
async fn a_respawned_process_is_a_new_one_with_the_same_log() -> Result<()> {
    let mut command = Command::new("sh");
    command.args(["-c", "echo started as $$; exec sleep 600"]);
    let mut process = Process::spawn("sleeper", command)?;
    let first = process.logged(&format!("started as {}", process.pid())).await?;
    process.respawn()?;
    let second = process.logged(&format!("started as {}", process.pid())).await?;
    assert_ne!(first, second);
    assert!(process.log().contains(&first));
    assert!(!process.stop().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_server_that_exits_fails_its_start_with_its_log() {
    let launch = Launch::program("quitter", "sh").args(["-c", "echo no such flag; exit 2"]);
    let error = launch.start().await.unwrap_err();
    assert!(error.to_string().contains("no such flag"), "{error}");
}
