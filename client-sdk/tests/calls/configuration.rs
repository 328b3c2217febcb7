//! Policies follow configuration while the client runs.

use std::collections::HashSet;

use muster_harness::echo::{EchoClient, EchoRequest};
use muster_sdk::http::HttpClient;
use tokio::time::Instant;

use crate::world::*;

async fn ports_used(client: &HttpClient) -> HashSet<u16> {
    let mut ports = HashSet::new();
    for _ in 0..100 {
        let response = client.get("/").header("x-user", "ada").send().await.unwrap();
        ports.insert(response.instance().address.port());
    }
    ports
}

#[tokio::test(start_paused = true)]
async fn the_name_overrides_the_default_section_which_overrides_the_code() {
    let world = World::new().await;
    let _backend = world.serve(hanging());
    let client = world.http().timeout(SECOND).client();
    for (yaml, seconds) in [
        ("muster.client.other.timeout: 9s", 1),
        ("muster.client.default.timeout: 2s", 2),
        ("muster.client: {default.timeout: 2s, stock.timeout: 3000}", 3),
        ("unrelated: 1", 1),
    ] {
        world.config.set(yaml).await.unwrap();
        let began = Instant::now();
        client.post("/").send().await.unwrap_err();
        assert_eq!(began.elapsed(), SECOND * seconds, "{yaml}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_rule_and_the_addresses_change_live() {
    let world = World::new().await;
    let unlisted = "127.0.0.1:9".parse().unwrap();
    let _backends =
        [world.serve(mirror()), world.serve(mirror()), world.serve_at(unlisted, mirror())];
    let client = world.http().client();
    assert_eq!(ports_used(&client).await, [1].into());
    world.config.set("muster.client.stock.rule: round-robin").await.unwrap();
    assert_eq!(ports_used(&client).await, [1, 2].into());
    world
        .config
        .set("muster.client.stock: {rule: consistent-hash, hash-header: X-User}")
        .await
        .unwrap();
    assert_eq!(ports_used(&client).await.len(), 1);
    world
        .config
        .set("muster.client.stock: {rule: RANDOM, addresses: '127.0.0.1:9, 127.0.0.1:2'}")
        .await
        .unwrap();
    assert_eq!(ports_used(&client).await, [2, 9].into());
}

#[tokio::test(start_paused = true)]
async fn a_canary_is_rolled_out_live() {
    let world = World::new().await;
    let _backends = [world.serve(mirror()), world.serve(mirror())];
    let mut instances: Vec<_> =
        world.roster.view().instances().iter().map(|it| (**it).clone()).collect();
    instances[1].version = "1.10".into();
    instances[1].metadata.insert("build.Track".into(), "beta".into());
    world.roster.replace(instances);
    let client = world.http().client();
    for (yaml, ports) in [
        ("{canary.version: 1.10, canary-percent: 50}", [1, 2].as_slice()),
        ("{canary.version: 1.10, canary-percent: 100}", &[2]),
        ("{subset.metadata.build.Track: beta}", &[2]),
    ] {
        world.config.set(&format!("muster.client.stock: {yaml}")).await.unwrap();
        assert_eq!(ports_used(&client).await, ports.iter().copied().collect(), "{yaml}");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_are_set_up_from_configuration_alone() {
    let world = World::new().await;
    let backend = world.serve(echo("one"));
    let mut client = EchoClient::new(world.grpc().channel());
    let yaml = "
        muster.client.stock:
          idempotent: [Say]
          attempts: 5
          backoff: {delay: 100ms, random: false}
          retry-codes: RESOURCE_EXHAUSTED, aborted
          budget.min-per-second: 1
          replay-buffer: 2MB";
    world.config.set(yaml).await.unwrap();
    let began = Instant::now();
    let request =
        EchoRequest { fail_with: tonic::Code::ResourceExhausted.into(), ..EchoRequest::default() };
    client.say(request).await.unwrap_err();
    assert_eq!((backend.requests(), began.elapsed()), (5, MS * (100 + 200 + 400 + 800)));
}

#[tokio::test(start_paused = true)]
async fn a_bad_value_is_rejected_by_its_key() {
    let world = World::new().await;
    let _backend = world.serve(mirror());
    let client = world.http().client();
    for setting in [
        "attempts: 0",
        "timeout: soon",
        "rule: fastest",
        "addresses: ftp://x",
        "retry-codes: BROKEN",
        "retry-statuses: 200",
        "budget.ratio: -1",
        "canary-percent: 5",
        "hash-header: a b",
        "subset.verison: 2",
    ] {
        let rejection = world
            .config
            .set(&format!("muster.client.stock.{setting}"))
            .await
            .unwrap_err()
            .to_string();
        assert!(rejection.contains(setting.split([':', '.']).next().unwrap()), "{rejection}");
        assert!(rejection.contains("stock"), "{rejection}");
    }
    assert_eq!(ports_used(&client).await, [1].into());
}

#[tokio::test]
#[should_panic = "cannot build client `stock`: attempts must be at least 1"]
async fn a_bad_value_in_code_panics_when_the_client_is_built() {
    World::new().await.http().attempts(0).client();
}

#[tokio::test(start_paused = true)]
async fn the_default_section_never_widens_what_the_code_calls_idempotent() {
    let world = World::new().await;
    let backend = world.serve(answering(503));
    let builder = || world.http().breaker(None).balance(|b| b.eject_after(0));
    let (declared, silent) = (builder().idempotent(["PUT"]).client(), builder().client());
    for (yaml, request, attempts) in [
        ("default.idempotent: '*'", declared.post("/"), 1),
        ("default.idempotent: '*'", declared.put("/"), 3),
        ("default.idempotent: '*'", silent.post("/"), 3),
        ("default.idempotent: DELETE", declared.put("/"), 1),
        ("default.idempotent: DELETE, stock.idempotent: POST", declared.post("/"), 3),
    ] {
        world.config.set(&format!("muster.client: {{{yaml}}}")).await.unwrap();
        let before = backend.requests();
        request.send().await.unwrap();
        assert_eq!(backend.requests() - before, attempts, "{yaml}");
    }
}
