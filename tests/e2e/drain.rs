//! Deploys that fail no call.

use anyhow::{Result, ensure};
use muster_harness::{
    Launch, Proxy, Signal,
    echo::{EchoClient, EchoRequest},
    free_port,
};
use muster_net::{Dialer, Link};
use muster_proto::registry::{DrainRequest, InstanceKey, registry_client::RegistryClient};
use muster_sdk::{Muster, discovery::Status};
use muster_tests::{Ledgers, Traffic, application, registry_cluster, urls_of};

/// Non-idempotent calls over gRPC and HTTP, with no second attempt.
fn call_the_ledger(traffic: &mut Traffic, caller: &Muster) {
    let grpc = EchoClient::new(caller.grpc("ledger").attempts(1).channel());
    let http = caller.http("ledger").attempts(1).client();
    for _ in 0..2 {
        let (grpc, http) = (grpc.clone(), http.clone());
        traffic.add(move |number| {
            let mut grpc = grpc.clone();
            async move { Ok(grpc.say(EchoRequest::new(number.to_string())).await.map(drop)?) }
        });
        traffic.add(move |number| {
            let request = http.post("/hello").body(number.to_string());
            async move {
                let reply = request.send().await?.text().await?;
                ensure!(reply == number.to_string(), "the reply was {reply:?}");
                Ok(())
            }
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn thirty_replacements_under_load_fail_no_call_though_a_registry_node_is_killed() -> Result<()>
{
    let mut nodes = registry_cluster(3).await?;
    // Each is told of one node first, so that callers and instances are spread over all three.
    let starting_at = |first: usize| urls_of(nodes.iter().cycle().skip(first).take(3));
    let registries = [0, 1, 2].map(starting_at);
    let (mut ledgers, mut traffic) = (Ledgers::default(), Traffic::default());
    for registry in &registries {
        ledgers.start(registry).await?;
    }
    for registry in &registries {
        let caller = application("caller", registry).connect().await?;
        caller.discover("ledger").wait_for(|view| view.members().len() == 3).await;
        call_the_ledger(&mut traffic, &caller);
    }

    for (replacement, registry) in registries.iter().cycle().take(30).enumerate() {
        ledgers.start(registry).await?;
        if replacement == 12 {
            nodes[0].kill()?;
        }
        ledgers.stop_oldest().await?;
    }

    let made = traffic.finish().await?;
    assert!(made > 300, "only {made} calls were made");
    assert_eq!(ledgers.calls_run()?, made);
    Ok(())
}

#[tokio::test]
async fn a_drain_names_the_caller_that_it_waits_for_and_a_second_signal_ends_it() -> Result<()> {
    let registry = &registry_cluster(1).await?[0];
    let mut ledgers = Ledgers::default();
    let ledger = ledgers.start(&registry.url()).await?;
    let roster = application("dawdler", &registry.url()).connect().await?.discover("ledger");
    let _unsent_call = roster.settled().await.members()[0].pick();

    ledger.signal(Signal::TERM)?;
    ledger.logged("dawdler").await?;
    assert_eq!(
        roster.wait_for(|view| view.members().is_empty()).await.instances()[0].status,
        Status::Draining
    );
    assert_eq!(ledger.get("/actuator/health/readiness").send().await?.status(), 503);
    assert_eq!(ledger.post("/hello").body("late").send().await?.text().await?, "late");

    ledger.signal(Signal::INT)?;
    ensure!(ledger.exited().await?.success());
    roster.wait_for(|view| view.instances().is_empty()).await;
    Ok(())
}

#[tokio::test]
async fn a_drain_waits_for_a_caller_that_is_cut_off_but_not_for_one_that_has_closed() -> Result<()>
{
    let port = free_port()?;
    let link = Proxy::to(([127, 0, 0, 1], port).into()).await?;
    // It advertises the proxy, or the caller would learn the way around it.
    let registry = Launch::muster("muster-registry")?
        .port(port)
        .args(["--advertise", &link.url()])
        .start()
        .await?;
    let lease = application("stock", &registry.url())
        .connect()
        .await?
        .register("127.0.0.1:1".parse()?)
        .await?;
    let cut_off = application("cut-off", &link.url()).connect().await?;
    let closed = application("closed", &registry.url()).connect().await?;
    for caller in [&cut_off, &closed] {
        caller.discover("stock").settled().await;
    }
    link.cut();
    closed.close().await;

    let laggards = lease.drain(std::time::Duration::from_secs(2)).await.laggards;
    assert!(laggards.len() == 1 && laggards[0].contains("cut-off"), "{laggards:?}");
    Ok(())
}

#[tokio::test]
async fn an_operator_drains_an_instance_that_keeps_running() -> Result<()> {
    let registry = &registry_cluster(1).await?[0];
    let lease = application("stock", &registry.url())
        .connect()
        .await?
        .register("127.0.0.1:1".parse()?)
        .await?;
    let roster = application("orders", &registry.url()).connect().await?.discover("stock");
    let unsent_call = roster.settled().await.members()[0].pick();

    let key = InstanceKey { service: "stock".into(), id: lease.id() };
    let mut operator = RegistryClient::new(Link::new(registry.url().parse()?, Dialer::default()));
    let mut reports =
        operator.drain(DrainRequest { key: Some(key), timeout: None }).await?.into_inner();
    let first = reports.message().await?.unwrap();
    assert!(!first.finished && first.waiting_for[0].contains("orders"), "{first:?}");
    drop(unsent_call);
    let last = reports.message().await?.unwrap();
    assert!(last.finished && last.waiting_for.is_empty(), "{last:?}");
    assert!(roster.view().members().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_instance_can_stop_while_the_registry_is_down() -> Result<()> {
    let registry = &mut registry_cluster(1).await?[0];
    let mut ledgers = Ledgers::default();
    let ledger = ledgers.start(&registry.url()).await?;
    registry.kill()?;
    ensure!(ledger.stop().await?.success());
    ledger.logged(r#"laggards ["the registry: cannot reach"#).await.map(drop)
}
