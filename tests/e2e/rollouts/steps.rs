//! Commits that go out in steps, and those that are taken back.

use std::time::Instant;

use muster_harness::Launch;
use muster_proto::rollout::{Rollout, RolloutState as State};

use super::*;

/// No step ends by itself.
const PATIENT: &str = "muster.rollout: { steps: [1, 50%, 100%], wait: 1h }";

fn is(state: State, commit: &str) -> impl Fn(&Rollout) -> bool {
    move |rollout| rollout.state() == state && rollout.to[0].id() == commit
}

async fn guarded(policy: &str, servers: usize, instances: usize) -> Result<Shops> {
    let shops = Shops::start(policy, servers, instances).await?;
    shops.rollout("the application to be guarded", |it| it.state() == State::Done).await?;
    Ok(shops)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_commit_that_makes_calls_fail_reaches_one_of_20_and_is_taken_back() -> Result<()> {
    let mut shops = guarded(PATIENT, 2, 20).await?;
    let (_aggregator, traffic, failures) = shops.load().await?;
    let (began, commit) = (Instant::now(), shops.commit("bad", "shop.failing: 1")?);
    let rollout = shops.rollout("it to be taken back", is(State::TakenBack, &commit)).await?;
    shops.greeting("first", 20).await?;
    println!("taken back {:?} after the commit: {}", began.elapsed(), rollout.reason);
    println!("{} calls, of which failed {:?}", traffic.finish().await?, failures.lock());

    let canary = [rollout.canaries[0].instance.clone()];
    assert_eq!(shops.ever_had("bad"), canary);
    assert_eq!(Vec::from_iter(failures.lock().keys().cloned()), canary);
    let cause = problem(&shops, "rollout_taken_back").await?;
    for told in [&commit[..10], "by Test", "its canaries failed"] {
        ensure!(cause.contains(told), "{cause}");
    }
    says(&shops, "config rollout shop --wait", 1, "shop/default: taken back").await?;

    // Neither a new instance, nor a profile that nobody watches, nor a commit of another key brings it back.
    shops.repo.commit_files([("application.yml", format!("{PATIENT}\nother: 1"))])?;
    says(&shops, "config rollout shop --wait", 1, "taken back").await?;
    shops.add_instances(1).await?;
    shops.greeting("first", 21).await?;
    serves(&shops.servers[1], "/shop/eu", "first").await
}

#[tokio::test]
async fn a_harmless_commit_passes_each_step_and_says_what_was_not_judged() -> Result<()> {
    let shops = guarded("muster.rollout: { steps: [1, 50%], wait: 1s }", 2, 4).await?;
    let commit = shops.commit("second", "")?;
    says(&shops, "config rollout shop --wait", 0, "no aggregator gave figures").await?;
    shops.greeting("second", 4).await?;
    shops.rollout("it to be done", is(State::Done, &commit)).await?;
    journalled(&shops, "is at step 2 of 3 (50%)", "").await?;

    // The command does not report success for a commit that never set out.
    shops.commit("[", "")?;
    says(&shops, "config rollout shop --wait", 65, "shop.yml").await?;
    shops.commit("third", "muster.rollout.wait: 5")?;
    says(&shops, "config rollout shop --wait", 1, "`muster.rollout.wait` must be from 1s").await?;
    assert_eq!(shops.ever_had("third"), [""; 0]);
    says(
        &shops,
        &format!("config check {}", shops.repo.path().display()),
        1,
        "shop.yml: `muster.rollout.wait`",
    )
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_commit_cannot_turn_off_its_own_check() -> Result<()> {
    let shops = guarded(PATIENT, 2, 3).await?;
    shops.repo.write("application.yml", "")?;
    shops.commit("bad", "shop.failing: often")?;
    says(&shops, "config rollout shop --wait", 1, "rejected it: ").await?;
    shops.greeting("first", 3).await?;

    // The mended commit is tried in turn. Only after it has passed is there no policy.
    let commit = shops.commit("mended", "")?;
    shops.rollout("the mended commit", is(State::Rolling, &commit)).await?;
    shops.greeting("mended", 1).await?;
    says(&shops, "config rollout shop --finish", 0, "anonymous finished it").await?;
    shops.greeting("mended", 3).await?;
    shops.commit("unchecked", "")?;
    shops.greeting("unchecked", 3).await.map(drop)
}

#[tokio::test]
async fn a_rollout_keeps_its_place_through_restarts_newer_commits_and_a_force_push() -> Result<()> {
    let mut shops = guarded(PATIENT, 2, 4).await?;
    let second = shops.commit("second", "")?;
    let canary = shops.greeting("second", 1).await?;
    says(&shops, "config rollout shop", 75, "at step 1 of 3").await?;
    // The instances name no label, and a filter that picks nothing is no success.
    says(&shops, "config rollout shop --label main", 75, "at step 1 of 3").await?;
    says(&shops, "config rollout shop --profile prod", 66, "shop/default: rolling").await?;
    says(&shops, "config rollout shpo", 0, "a file of `shpo`'s own").await?;
    says(&shops, "config rollout shop --pause --label main", 0, "anonymous paused it").await?;
    journalled(&shops, "is paused", "anonymous").await?;
    serves(&shops.servers[0], "/shop/default", "first").await?;

    shops.registry.restart().await?;
    for server in &mut shops.servers {
        server.restart().await?;
    }
    shops
        .rollout("all to be back", |it| is(State::Paused, &second)(it) && it.instances == 4)
        .await?;
    assert_eq!(shops.greeting("second", 1).await?, canary);

    shops.commit("third", "")?;
    shops.greeting("third", 1).await?;
    says(&shops, "config rollout shop --resume", 0, "rolling").await?;
    shops.add_instances(1).await?;
    shops.greeting("first", 4).await?;

    shops.repo.git(&["reset", "--hard", "HEAD~2"])?;
    shops.greeting("first", 5).await?;
    says(&shops, "config rollout shop --wait", 0, "withdrawn").await?;
    says(&shops, "config rollout shop --pause", 66, "no rollout to pause").await?;
    assert_eq!((shops.ever_had("second").len(), shops.ever_had("third").len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_canary_that_is_stopped_is_replaced_and_one_that_crashes_fails_the_commit() -> Result<()>
{
    let mut shops = guarded(PATIENT, 1, 3).await?;
    let commit = shops.commit("second", "")?;
    let canary = shops.greeting("second", 1).await?[0];
    shops.instances.remove(canary).stop().await?;
    let canary = shops.greeting("second", 1).await?[0];
    shops.rollout("the step's wait", |rollout| rollout.wait_left.is_some()).await?;

    shops.instances[canary].restart().await?;
    let rollout = shops.rollout("it to be taken back", is(State::TakenBack, &commit)).await?;
    ensure!(rollout.reason.contains("after it got the commit"), "{}", rollout.reason);
    shops.greeting("first", 2).await.map(drop)
}

#[tokio::test]
async fn a_server_that_has_never_read_the_registry_serves_only_what_has_no_policy() -> Result<()> {
    let mut shops = Shops::start("", 1, 0).await?;
    shops.commit("first", PATIENT)?;
    serves(&shops.servers[0], "/shop/default", "first").await?;
    says(&shops, "config rollout shop --wait", 0, "not possible").await?;

    shops.registry.kill()?;
    let server = shops.config_server()?.ready_path("/other/default").start().await?;
    let refusal = server.get("/shop/default").send().await?;
    assert_eq!(refusal.status(), 503);
    ensure!(refusal.text().await?.contains("has a rollout policy"));
    shops.registry.restart().await?;
    serves(&server, "/shop/default", "first").await
}

#[tokio::test]
async fn with_no_registry_or_an_old_one_commits_go_out_at_once() -> Result<()> {
    let mut shops = Shops::start(PATIENT, 0, 0).await?;
    let launch =
        || anyhow::Ok(Launch::muster("muster-config")?.args(["--git-uri", &shops.repo.uri()]));
    let alone = launch()?.start().await?;
    // Like a registry from before rollouts, it does not know their calls.
    let beside_old = launch()?.args(["--registry", &alone.url()]);
    let beside_old = beside_old.ready_path("/shop/default").start().await?;
    shops.commit("second", "")?;
    for (server, reason) in [(beside_old, "too old"), (alone, "no --registry")] {
        serves(&server, "/shop/default", "second").await?;
        shops.servers = vec![server];
        says(&shops, "config rollout shop", 0, reason).await?;
        says(&shops, "config rollback shop", 70, reason).await?;
    }
    Ok(())
}
