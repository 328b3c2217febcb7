//! One Redis server, with and without replicas.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use muster_harness::{Ca, PATIENCE, Signal, eventually, free_port, stores::Redis};
use muster_net::ClientTls;
use muster_sdk::locks::{LockError, Locks, Loss};
use tokio::time::{Instant, sleep};

use super::{LONG_LEASE, SHORT_LEASE, Store, java, loss_of, promises};

#[tokio::test]
async fn a_single_server_shares_locks_with_redisson() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    java::shares_locks(&Store::Redis(redis.url()), "single", redis.addr).await
}

#[tokio::test]
async fn a_single_server_keeps_every_promise() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    promises::hold_in(&Store::Redis(redis.url())).await?;
    promises::hold_through_faults(redis.addr, |addr| Store::Redis(format!("redis://{addr}"))).await
}

#[tokio::test]
async fn a_lock_and_its_release_take_two_round_trips_and_a_waiter_does_not_poll() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    let locks = Locks::redis(&redis.url()).await?;
    let before = redis.reads()?;
    for cart in 0..200 {
        locks.lock(format!("cart:{cart}")).run(async {}).await?;
    }
    // Asking for the count makes a few reads of its own.
    let reads = redis.reads()? - before;
    ensure!((400..410).contains(&reads), "{reads} reads");
    ensure!(redis.cli("DBSIZE")? == "0", "a lock without a token left keys behind");

    let _held = locks.lock("busy").lease(LONG_LEASE).acquire().await?;
    let _first_waiter = locks.lock("busy").candidate()?;
    redis.reports("PUBSUB CHANNELS", "redisson_lock__channel:{busy}").await?;
    let before = redis.reads()?;
    sleep(Duration::from_millis(1600)).await;
    let reads = redis.reads()? - before;
    ensure!(reads < 5, "{reads} reads");
    Ok(())
}

#[tokio::test]
async fn no_lock_is_granted_or_kept_unless_a_replica_has_it() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    let locks = Locks::redis(&redis.url()).await?;
    locks.try_acquire("alone").await?.release().await?;
    ensure!(!redis.cli("INFO commandstats")?.contains("cmdstat_wait"), "it waited for nobody");

    // The replica joins after the client has seen that there are none.
    let mut replica = redis.start_replica().await?;
    replica.process.signal(Signal::STOP)?;
    let started = Instant::now();
    for outcome in join_all((0..100).map(|n| locks.try_acquire(format!("job:{n}")))).await {
        let error = outcome.expect_err("no replica has it").to_string();
        ensure!(error.contains("none of its replicas confirmed"), "{error}");
    }
    locks.idle().await;
    ensure!(started.elapsed() < PATIENCE, "each caller waited for the replica in turn");
    ensure!(redis.cli("KEYS job:*")?.is_empty(), "a refused grant was left behind");
    let hasty = Locks::redis(&format!("{}?replica_wait_ms=0", redis.url())).await?;
    hasty.try_acquire("hasty").await?.release().await?;

    replica.process.signal(Signal::CONT)?;
    let lock = locks.lock("job").lease(SHORT_LEASE).wait(PATIENCE).acquire().await?;
    ensure!(replica.cli("EXISTS job")? == "1");
    replica.process.signal(Signal::STOP)?;
    ensure!(loss_of(&lock).await? == Loss::Unconfirmed);

    replica.process.kill()?;
    redis.reports("INFO replication", "connected_slaves:0").await?;
    Ok(locks.try_acquire("alone again").await?.release().await?)
}

#[tokio::test]
async fn a_restart_loses_the_lock_and_tokens_still_rise() -> Result<()> {
    let mut redis = Redis::start(&[]).await?;
    let locks = Locks::redis(&redis.url()).await?;
    let lock = locks.lock("job").lease(3 * SHORT_LEASE).acquire().await?;
    redis.process.respawn()?;
    let next = locks.acquire("job", PATIENCE).await?;
    ensure!(next.token() > lock.token());
    ensure!(loss_of(&lock).await? == Loss::Removed);
    drop(lock);
    Ok(next.release().await?)
}

#[tokio::test]
async fn no_token_repeats_after_a_restart_from_an_older_snapshot() -> Result<()> {
    let mut redis = Redis::start(&[]).await?;
    let locks = Locks::redis(&redis.url()).await?;
    let next_token = async || {
        let lock = locks.acquire("job", PATIENCE).await?;
        let token = lock.token().get();
        lock.release().await.map(|()| token)
    };
    let saved = next_token().await?;
    redis.cli("SAVE")?;
    let unsaved = next_token().await?;
    redis.process.respawn()?;
    redis.reports("GET redisson_lock_token:{job}", &saved.to_string()).await?;
    let after_the_restart = next_token().await?;
    ensure!(after_the_restart > unsaved, "{after_the_restart} came after {unsaved}");

    // A counter that is ahead of the clock, as it is once that has been set back, still counts up.
    let ahead = 2 * unsaved;
    redis.cli(&format!("SET redisson_lock_token:{{job}} {ahead}"))?;
    ensure!(next_token().await? == ahead + 1);
    Ok(())
}

#[tokio::test]
async fn other_data_under_a_locks_name_is_left_alone() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    let locks = Locks::redis(&redis.url()).await?;
    redis.cli("SET text precious")?;
    redis.cli("HSET hash field precious")?;
    let error = locks.lock("text").wait_forever().acquire().await.expect_err("it is a string");
    ensure!(error.to_string().contains("WRONGTYPE"), "{error}");
    let outcome = locks.acquire("hash", Duration::from_millis(100)).await;
    ensure!(matches!(outcome, Err(LockError::Held { .. })), "{outcome:?}");
    locks.idle().await;
    ensure!([redis.cli("GET text")?, redis.cli("HGET hash field")?] == ["precious"; 2]);
    ensure!(redis.cli("PTTL hash")? == "-1");
    Ok(())
}

#[tokio::test]
async fn a_user_without_dangerous_commands_still_waits_for_replicas() -> Result<()> {
    let redis = Redis::start(&["user ann on >secret ~* &* +@all -@dangerous"]).await?;
    let url = format!("redis://ann:secret@{}", redis.addr);
    let locks = Locks::redis(&url).await?;
    locks.try_acquire("alone").await?.release().await?;

    let mut replica = redis.start_replica().await?;
    // It shows itself once it has confirmed an earlier write.
    eventually("the replica to be waited for", async || {
        replica.process.signal(Signal::STOP)?;
        let refused = locks.try_acquire("job").await.err();
        replica.process.signal(Signal::CONT)?;
        ensure!(
            refused.is_some_and(|it| it.to_string().contains("none of its replicas confirmed"))
        );
        Ok(())
    })
    .await?;
    let _lock = Locks::redis(&url).await?.acquire("replicated", PATIENCE).await?;
    ensure!(replica.cli("EXISTS replicated")? == "1");
    Ok(())
}

#[tokio::test]
async fn a_refused_wait_is_explained_with_the_way_out_and_its_risk() -> Result<()> {
    for setting in ["rename-command WAIT \"\"", "user default on nopass ~* &* +@all -wait"] {
        let redis = Redis::start(&[setting]).await?;
        let _replica = redis.start_replica().await?;
        let locks = Locks::redis(&redis.url()).await?;
        let error = locks.acquire("job", PATIENCE).await.expect_err(setting).to_string();
        ensure!(error.contains("`replica_wait_ms=0`") && error.contains("two holders"), "{error}");
        let hasty = Locks::redis(&format!("{}?replica_wait_ms=0", redis.url())).await?;
        hasty.acquire("job", PATIENCE).await?.release().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_announces_addresses_is_checked_by_the_name_in_the_url() -> Result<()> {
    let (ca, port) = (Ca::new()?, free_port()?);
    let server = ca.issue("redis", &["localhost"])?;
    let redis = Redis::start(&[
        &format!("tls-port {port}\ntls-cluster yes\ntls-auth-clients no"),
        &format!("tls-cert-file {}", server.cert_path.display()),
        &format!("tls-key-file {}", server.key_path.display()),
        &format!("tls-ca-cert-file {}", ca.cert_path().display()),
        &format!(
            "cluster-enabled yes\ncluster-port {}\ncluster-announce-ip 127.0.0.1",
            free_port()?
        ),
    ])
    .await?;
    redis.cli("CLUSTER ADDSLOTSRANGE 0 16383")?;
    redis.reports("CLUSTER INFO", "cluster_state:ok").await?;
    let tls = ClientTls::new(Some(ca.cert_path()), None)?;
    let connect =
        async |host| Locks::redis_with_tls(&format!("rediss://{host}:{port}"), tls.clone()).await;
    connect("localhost").await?.acquire("job", PATIENCE).await?.release().await?;
    ensure!(
        connect("127.0.0.1").await.is_err_and(|it| it.to_string().contains("not valid for name"))
    );
    Ok(())
}

#[tokio::test]
async fn logs_in_over_tls_with_the_least_rights_and_explains_each_refusal() -> Result<()> {
    let (ca, port) = (Ca::new()?, free_port()?);
    let (server, client) = (ca.server()?, ca.client("orders")?);
    let _redis = Redis::start(&[
        &format!("tls-port {port}"),
        &format!("tls-cert-file {}", server.cert_path.display()),
        &format!("tls-key-file {}", server.key_path.display()),
        &format!("tls-ca-cert-file {}", ca.cert_path().display()),
        "user default off",
        "user ann on >hunter/2 ~job ~redisson_lock_token:* resetchannels &redisson_lock__channel:* \
         +eval +exists +hexists +hset +pexpire +pttl +del +set +incr +time +publish +subscribe \
         +unsubscribe +ping +info +wait +select",
    ])
    .await?;
    let tls = ClientTls::new(Some(ca.cert_path()), Some((&client.cert_path, &client.key_path)))?;
    let connect = async |login: &str| {
        Locks::redis_with_tls(&format!("rediss://{login}127.0.0.1:{port}/3"), tls.clone()).await
    };
    let locks = connect("ann:hunter%2F2@").await?;
    let work = || sleep(Duration::from_millis(50));
    try_join_all((0..3).map(|_| locks.lock("job").wait(PATIENCE).run(work()))).await?;
    locks.try_acquire("job").await?.release().await?;

    let refusals = [
        (
            locks.acquire("other", PATIENCE).await.map(drop).map_err(|it| it.to_string()),
            "permissions",
        ),
        (connect("ann:hunter3@").await.map(drop).map_err(|it| it.to_string()), "WRONGPASS"),
        (connect("").await.map(drop).map_err(|it| it.to_string()), "Authentication required"),
    ];
    for (outcome, cause) in refusals {
        let error = outcome.expect_err(cause);
        ensure!(error.contains(cause) && !error.contains("hunter"), "{error}");
    }
    let untrusting = Locks::redis(&format!("rediss://127.0.0.1:{port}")).await;
    ensure!(untrusting.is_err_and(|error| error.to_string().contains("certificate")));
    Ok(())
}
