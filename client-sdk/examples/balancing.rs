//! Calls `slow_backend`s over gRPC for a minute, with no registry, and prints each second who served the calls and who
//! is being skipped. Kill one, or slow it down, and watch.
//!
//! ```text
//! cargo run -p muster-sdk --example balancing -- 127.0.0.1:7001 127.0.0.1:7002 127.0.0.1:7003
//! curl -X POST 127.0.0.1:7003/delay/200
//! ```

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::{discovery::Roster, grpc::Channel, net::Address};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let addresses: Vec<Address> =
        std::env::args().skip(1).map(|text| text.parse()).collect::<Result<_, _>>()?;
    anyhow::ensure!(!addresses.is_empty(), "usage: balancing ADDRESS...");

    // With a registry, this is `muster.grpc("echo")`.
    let channel = Channel::builder("echo", Roster::fixed(addresses)).idempotent(["Say"]).channel();
    let mut echo = EchoClient::new(channel.clone());

    for _ in 0..60 {
        let (second, mut served) = (Instant::now(), BTreeMap::<String, u32>::new());
        while second.elapsed() < Duration::from_secs(1) {
            match echo.say(EchoRequest::new("hello")).await {
                Ok(reply) => *served.entry(reply.into_inner().served_by).or_default() += 1,
                Err(status) => {
                    println!("{}", status.message());
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
        println!("{served:?}");
        for skipped in channel.balancer().skipped() {
            println!("  skipping {}: {}", skipped.instance.address, skipped.reason);
        }
    }
    Ok(())
}
