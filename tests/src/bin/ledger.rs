//! A service on the SDK that prints each call that it runs, so that a test can tell whether one ran twice.
//!
//! It takes its port as its argument, and everything else from the SDK's variables.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::{Router, routing::any};
use muster_harness::echo::{Echo, EchoReply, EchoRequest, EchoServer, Replies};
use muster_sdk::{Muster, config::Config, shutdown_signal};
use tonic::{Request, Response, Status, Streaming};

async fn run(call: String) -> String {
    println!("ran {call}");
    // Long enough that a shutdown always finds calls under way.
    tokio::time::sleep(Duration::from_millis(2)).await;
    call
}

struct Ledger;

#[tonic::async_trait]
impl Echo for Ledger {
    type RepeatStream = Replies;
    type ChatStream = Replies;

    async fn say(&self, request: Request<EchoRequest>) -> Result<Response<EchoReply>, Status> {
        Ok(EchoReply {
            text: run(request.into_inner().text).await,
            served_by: std::process::id().to_string(),
        }
        .into())
    }

    async fn repeat(&self, _: Request<EchoRequest>) -> Result<Response<Replies>, Status> {
        Err(Status::unimplemented("the ledger has only Say"))
    }

    async fn collect(
        &self,
        _: Request<Streaming<EchoRequest>>,
    ) -> Result<Response<EchoReply>, Status> {
        Err(Status::unimplemented("the ledger has only Say"))
    }

    async fn chat(&self, _: Request<Streaming<EchoRequest>>) -> Result<Response<Replies>, Status> {
        Err(Status::unimplemented("the ledger has only Say"))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let port: u16 = std::env::args().nth(1).context("give a port")?.parse()?;
    let muster = Muster::builder("ledger").config(Config::empty()).connect().await?;
    let server = muster.server(tokio::net::TcpListener::bind(("127.0.0.1", port)).await?);
    let drained = server
        .grpc(EchoServer::new(Ledger))
        .http(Router::new().route("/hello", any(run)))
        .run(shutdown_signal())
        .await?;
    println!("laggards {:?}", drained.laggards);
    Ok(())
}
