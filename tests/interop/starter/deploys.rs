//! Boot 3.5, Boot 4 and Rust applications call each other while instances and servers come and go.

use std::{
    collections::{HashSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use muster_harness::{
    Launch,
    spring::{App, Release},
    text_of,
};
use muster_tests::{Ledgers, Traffic, application, registry_cluster, urls_of};
use tokio::time::sleep;

use super::*;

/// Leaves the two cores enough time to start JVMs.
const PAUSE: Duration = Duration::from_millis(100);

/// Stops an instance with SIGTERM, checks that every caller let go of it, and returns its log.
async fn stop(mut shop: Server) -> Result<String> {
    shop.stop().await?;
    ensure!(!shop.log().contains("Stopping although"), "{}", shop.log_tail());
    shop.keep_quiet();
    Ok(shop.log())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_call_fails_through_replacements_commits_and_a_killed_node() -> Result<()> {
    let replacements = std::env::var("MUSTER_REPLACEMENTS").map_or(Ok(3), |it| it.parse())?;
    let repo = GitRepo::with_files([("shop.yml", "limits.max-items: 1")])?;
    let config = config_server(&repo)?.start().await?;
    let mut nodes = registry_cluster(3).await?;
    // The applications are told of the node that will be killed, and learn of the others from it.
    let (first, last, all) = (nodes[0].url(), nodes[2].url(), urls_of(&nodes));
    let start_shop = async |module, registry: &str| {
        let launch = app(module, "shop", registry)?.arg(import(&config.url()));
        // On a busy machine a drain may take long, and this test is of what it waits for.
        launch.arg("--muster.drain-timeout=50s").start().await
    };
    let mut ledgers = Ledgers::default();
    ledgers.start(&all).await?;
    let shops = tokio::try_join!(start_shop(BOOT3, &first), start_shop(BOOT4, &first))?;
    let mut shops = VecDeque::from(<[_; 2]>::from(shops));
    let mut fronts = Vec::new();
    for module in [BOOT3, BOOT4, REACTIVE4] {
        fronts.push((module, app(module, "front", &first)?.spawn()?));
    }

    let (mut traffic, failed, mut callers) = (Traffic::default(), Arc::new(AtomicUsize::new(0)), 1);
    let counted = |failed: &Arc<AtomicUsize>| {
        let failed = failed.clone();
        async move |outcome: Result<()>| {
            if let Err(error) = outcome {
                eprintln!("a call failed: {error:#}");
                failed.fetch_add(1, Relaxed);
            }
            sleep(PAUSE).await;
            Ok(())
        }
    };
    for (module, front) in &mut fronts {
        front.ready().await?;
        sees(front, "shop", &[shops[0].port(), shops[1].port()]).await?;
        let mut ways: Vec<_> = clients_of(module).iter().map(|client| (*client, "shop")).collect();
        ways.push((ways[0].0, "ledger"));
        let (url, failed) = (front.url(), failed.clone());
        callers += 1;
        traffic.add(move |number| {
            let (url, (client, service), count) =
                (url.clone(), ways[fastrand::usize(..ways.len())], counted(&failed));
            async move { count(call(&url, client, service, &number.to_string()).await).await }
        });
    }
    let (rust, tally) = (application("rust", &all).connect().await?, failed.clone());
    let client = rust.http("shop").client();
    traffic.add(move |number| {
        let (client, count) = (client.clone(), counted(&tally));
        async move {
            let request =
                client.post("/hello").header("content-type", "text/plain").body(number.to_string());
            let echoed = async {
                ensure!(request.send().await?.text().await? == number.to_string());
                Ok(())
            };
            count(echoed.await).await
        }
    });

    let mut logs = Vec::new();
    for round in 0..replacements {
        let commit =
            repo.commit_files([("shop.yml", format!("limits.max-items: {}", round + 2))])?;
        watchers(&config, "shop", 2, applied(&commit)).await?;
        let next = start_shop([BOOT3, BOOT4][round % 2], &last).await?;
        listed(&nodes[2], "shop", &next, Status::Up).await?;
        shops.push_back(next);
        logs.push(stop(shops.pop_front().context("no shop")?).await?);
        ledgers.start(&all).await?;
        ledgers.stop_oldest().await?;

        let commit = repo.commit_files([("shop.yml", format!("limits.max-items: -{round}"))])?;
        watchers(&config, "shop", 2, rejected(&commit)).await?;
        if round == replacements / 2 {
            nodes[0].kill()?;
        }
    }
    assert_eq!(failed.load(Relaxed), 0);

    // Each caller has one call under way at most.
    shops[0].kill()?;
    for (_, front) in &fronts {
        sees(front, "shop", &[shops[1].port()]).await?;
    }
    let made = traffic.finish().await?;
    ensure!(failed.load(Relaxed) <= callers, "{failed:?} of {made} calls failed");
    logs.extend(shops.iter().map(|shop| shop.log()));
    let mut ran = HashSet::new();
    for call in logs.iter().flat_map(|log| log.lines()).filter_map(|it| it.strip_prefix("ran ")) {
        ensure!(ran.insert(call), "the call {call} ran twice");
    }
    let answered = ran.len() + ledgers.calls_run()?;
    ensure!(made > 50 && answered + failed.load(Relaxed) >= made, "{answered} of {made} calls ran");
    println!("{made} calls through {replacements} replacements; {failed:?} failed, at the kill");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_waits_out_an_unchanged_caller_or_says_whom_it_left() -> Result<()> {
    let registry =
        Launch::muster("muster-registry")?.env("MUSTER_DRAIN_POLLING_WAIT", "10s").start().await?;
    let (old, mut hasty) = tokio::try_join!(
        app(BOOT4, "shop", &registry.url())?.start(),
        app(BOOT3, "shop", &registry.url())?.arg("--muster.drain-timeout=1s").start()
    )?;
    listed(&registry, "shop", &old, Status::Up).await?;
    listed(&registry, "shop", &hasty, Status::Up).await?;
    let caller = App::new(Release::Hoxton, "caller").registry(&registry.url()).eager().launch()?;
    let caller = caller
        .args(["--ribbon.ReadTimeout=30000", "--feign.client.config.default.read-timeout=30000"])
        .start()
        .await?;
    let (client, url) = (http(), format!("{}/call/shop", caller.url()));
    eventually("a first call", async || text_of(client.post(&url)).await).await?;

    let mut traffic = Traffic::default();
    traffic.add(move |number| {
        let request = client.post(&url).query(&[("body", number)]);
        async move {
            ensure!(text_of(request).await? == number.to_string());
            sleep(PAUSE).await;
            Ok(())
        }
    });
    stop(old).await?;
    // A caller that still held the old instance would fail one of its next few calls.
    sleep(PAUSE * 10).await;
    ensure!(traffic.finish().await? > 10);

    hasty.stop().await?;
    let warning = hasty.logged("Stopping although").await?;
    ensure!(warning.contains("poll") && warning.contains("muster.drain-timeout"), "{warning}");
    Ok(())
}
