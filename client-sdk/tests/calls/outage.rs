//! Three real processes under load, one of which is killed, comes back slow, and heals.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{
    Launch, Server, binary,
    echo::{EchoClient, EchoRequest},
    eventually,
};
use muster_net::Address;
use muster_sdk::{
    balance::{Balancer, Reason},
    discovery::Roster,
    grpc::Channel,
    http::HttpClient,
};

use crate::world::MS;

/// Who served each call so far.
#[derive(Default)]
struct Tally(RefCell<Vec<String>>);

impl Tally {
    /// The percentage of the next 600 calls that `c` serves.
    async fn share_of_c(&self) -> usize {
        self.0.borrow_mut().clear();
        while self.0.borrow().len() < 600 {
            tokio::time::sleep(MS).await;
        }
        self.0.borrow()[..600].iter().filter(|name| *name == "c").count() / 6
    }

    async fn until_c_has_its_share(&self) -> Result<()> {
        eventually("c to get its share of calls", async || {
            let share = self.share_of_c().await;
            ensure!(share >= 20, "it has {share} %");
            Ok(())
        })
        .await
    }
}

async fn backend(name: &str, delay_ms: u32, port: u16) -> Result<Server> {
    let launch =
        Launch::program(name, binary("examples/slow_backend")?).port(port).ready_path("/name");
    launch.args([name, "127.0.0.1:{port}", &delay_ms.to_string()]).start().await
}

async fn fleet() -> Result<([Server; 3], Roster)> {
    let port = muster_harness::free_port;
    let servers = tokio::try_join!(
        backend("a", 5, port()?),
        backend("b", 5, port()?),
        backend("c", 5, port()?)
    )?;
    let servers: [Server; 3] = servers.into();
    let roster = Roster::fixed(servers.iter().map(|server| Address::from(server.addr())));
    Ok((servers, roster))
}

/// Any call that fails ends the test.
async fn survive(
    mut c: Server,
    balancer: &Balancer,
    call: impl AsyncFn() -> Result<String>,
) -> Result<()> {
    let tally = Tally::default();
    let caller = async |_| -> Result<()> {
        loop {
            let served_by = call().await?;
            tally.0.borrow_mut().push(served_by);
        }
    };
    let address = Address::from(c.addr());
    let skipped_as = async |what, expected: fn(&Reason) -> bool| {
        let check = async || {
            let skipped = balancer.skipped();
            ensure!(
                skipped.iter().any(|it| it.instance.address == address && expected(&it.reason)),
                "{skipped:?}"
            );
            Ok(())
        };
        eventually(what, check).await
    };
    let story = async {
        tally.until_c_has_its_share().await?;
        c.kill()?;
        skipped_as("c to be ejected", |reason| matches!(reason, Reason::Unreachable { .. }))
            .await?;

        let c = backend("c", 200, c.port()).await?;
        skipped_as("c to be found slow", |reason| matches!(reason, Reason::Slow { .. })).await?;
        let share = tally.share_of_c().await;
        ensure!(share < 10, "the slow backend has {share} % of the calls");

        c.post("/delay/5").send().await?.error_for_status()?;
        tally.until_c_has_its_share().await
    };
    tokio::select! {
        failure = try_join_all((0..16).map(caller)) => failure.map(drop),
        end = story => end,
    }
}

#[tokio::test]
async fn no_grpc_call_fails() -> Result<()> {
    let ([_a, _b, c], roster) = fleet().await?;
    let channel = Channel::builder("stock", roster).idempotent(["Say"]).channel();
    let client = EchoClient::new(channel.clone());
    let call =
        async || Ok(client.clone().say(EchoRequest::new("hi")).await?.into_inner().served_by);
    survive(c, channel.balancer(), call).await
}

#[tokio::test]
async fn no_http_call_fails() -> Result<()> {
    let ([_a, _b, c], roster) = fleet().await?;
    let client = HttpClient::builder("stock", roster).client();
    survive(c, client.balancer(), async || Ok(client.get("/name").send().await?.text().await?))
        .await
}
