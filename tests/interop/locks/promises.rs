//! What must hold in every store.

use std::{net::SocketAddr, pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{future::try_join_all, poll};
use muster_harness::{PATIENCE, Proxy};
use muster_sdk::locks::{Locks, Loss};
use tokio::{
    task::yield_now,
    time::{sleep, timeout},
};

use super::{LONG_LEASE, SHORT_LEASE, Store, assert_held, loss_of};

/// The checks that need no faulty link.
pub(super) async fn hold_in(store: &Store) -> Result<()> {
    let (locks, rival) = (store.connect().await?, store.connect().await?);
    any_name_is_a_lock_of_its_own(&locks, &rival).await.context("names")?;
    a_cancelled_acquire_leaves_nothing(&locks, &rival).await.context("cancellation")?;
    many_waiters_all_get_a_turn([&locks, &rival]).await.context("many waiters")
}

/// The checks that reach the one server at `server` through a proxy, which `store` names.
pub(super) async fn hold_through_faults(
    server: SocketAddr,
    store: impl Fn(SocketAddr) -> Store,
) -> Result<()> {
    let rival = store(server).connect().await?;
    let proxied = async || {
        let proxy = Proxy::to(server).await?;
        anyhow::Ok((store(proxy.addr()).connect().await?, proxy))
    };
    tokio::try_join!(
        async { a_cut_off_holder_is_told_first(proxied().await?, Proxy::cut, "cut", &rival).await },
        async {
            a_cut_off_holder_is_told_first(proxied().await?, Proxy::hang, "hung", &rival).await
        },
        async { a_short_outage_loses_nothing(proxied().await?, &rival).await },
        async { a_late_grant_is_released(proxied().await?, &rival).await },
        a_fixed_lease_ends(&rival),
    )
    .map(drop)
}

async fn any_name_is_a_lock_of_its_own(locks: &Locks, rival: &Locks) -> Result<()> {
    let (long, deep) = ("x".repeat(4096), "d/".repeat(100) + "d");
    #[rustfmt::skip]
    let names = [
        "a", "A", "a/b", "a/0", "a/locks", "a/leases", "a/lock-0000000000", "a/_c_-lock-0", "a/", "a//b",
        "", "/", " ", ".", "..", "../a", "*", "%00", "\0", "a\r\nFLUSHALL\r\n", "'); --", "größe", "🔒",
        "{", "}", "{}", "{a}", "a}b", "a{b", "{}{a}", "redisson_lock_token:{a}", "{muster_lock:7d}",
        "zookeeper", "muster-escaped/x", &long, &deep,
    ];
    let mut held = Vec::new();
    for name in names {
        held.push(locks.lock(name).lease(LONG_LEASE).acquire().await?);
        assert_held(rival, name).await?;
    }
    for lock in held {
        let (name, token) = (lock.name().to_owned(), lock.token());
        lock.release().await?;
        let next = rival.try_acquire(&name).await?;
        ensure!(next.token() > token, "{next:?} came after {token}");
        next.release().await?;
    }
    Ok(())
}

/// Drops an acquire after each number of the runtime's turns, until one has been granted.
async fn a_cancelled_acquire_leaves_nothing(locks: &Locks, rival: &Locks) -> Result<()> {
    for contended in [false, true] {
        let (mut turns, mut granted) = (0, false);
        while !granted {
            let mut blocker = Some(rival.try_acquire("cancelled").await?);
            if !contended {
                blocker.take().context("it was just taken")?.release().await?;
            }
            {
                let request = locks.lock("cancelled").lease(LONG_LEASE).wait_forever();
                let mut acquire = pin!(request.acquire());
                for turn in 0..turns {
                    granted = poll!(&mut acquire).map(|lock| lock.map(drop))?.is_ready();
                    if granted {
                        break;
                    }
                    blocker.take_if(|_| turn == turns / 2);
                    yield_now().await;
                }
            }
            drop(blocker);
            timeout(PATIENCE, locks.idle()).await.context("a cancelled acquire lives on")?;
            turns += 1 + turns / 16;
        }
    }
    Ok(rival.try_acquire("cancelled").await?.release().await?)
}

async fn many_waiters_all_get_a_turn(clients: [&Locks; 2]) -> Result<()> {
    let tokens = std::sync::Mutex::new(Vec::new());
    try_join_all(clients.iter().cycle().take(100).map(async |locks| {
        let lock = locks.lock("crowd").lease(LONG_LEASE).wait(PATIENCE).acquire().await?;
        yield_now().await;
        tokens.lock().unwrap().push(lock.token());
        lock.release().await
    }))
    .await?;
    ensure!(tokens.lock().unwrap().is_sorted_by(|a, b| a < b), "{tokens:?}");
    Ok(())
}

async fn a_cut_off_holder_is_told_first(
    (locks, proxy): (Locks, Proxy),
    fault: fn(&Proxy),
    name: &str,
    rival: &Locks,
) -> Result<()> {
    let lock = locks.lock(name).lease(SHORT_LEASE).wait(PATIENCE).acquire().await?;
    fault(&proxy);
    let next = async {
        let next = rival.acquire(name, PATIENCE).await?;
        ensure!(lock.check().is_err(), "two hold the {name} lock");
        Ok(next)
    };
    let (next, loss) = tokio::try_join!(next, loss_of(&lock))?;
    ensure!(loss == Loss::Unconfirmed && next.token() > lock.token(), "{loss}, {lock:?}, {next:?}");

    // Its late renewals and its release must leave the new holder alone.
    proxy.heal();
    drop(lock);
    timeout(PATIENCE, locks.idle()).await?;
    next.release().await?;
    Ok(locks.lock(name).lease(SHORT_LEASE).wait(PATIENCE).acquire().await?.release().await?)
}

async fn a_short_outage_loses_nothing((locks, proxy): (Locks, Proxy), rival: &Locks) -> Result<()> {
    let lease = 2 * SHORT_LEASE;
    let lock = locks.lock("outage").lease(lease).acquire().await?;
    let awaited = rival.lock("awaited").lease(LONG_LEASE).acquire().await?;
    let waiter = async { Ok(locks.acquire("awaited", 2 * lease).await?) };
    let outage = async {
        sleep(Duration::from_millis(200)).await;
        proxy.cut();
        awaited.release().await?;
        proxy.heal();
        sleep(lease).await;
        assert_held(rival, "outage").await
    };
    tokio::try_join!(waiter, outage)?.0.release().await?;
    Ok(lock.release().await?)
}

async fn a_late_grant_is_released((locks, proxy): (Locks, Proxy), rival: &Locks) -> Result<()> {
    let request = locks.lock("late").lease(LONG_LEASE);
    request.clone().acquire().await?.release().await?;
    proxy.hang();
    ensure!(timeout(Duration::from_millis(200), request.acquire()).await.is_err());
    proxy.heal();
    timeout(PATIENCE, locks.idle()).await?;
    Ok(rival.try_acquire("late").await?.release().await?)
}

async fn a_fixed_lease_ends(locks: &Locks) -> Result<()> {
    let lock = locks.lock("fixed").fixed_lease(SHORT_LEASE).wait(PATIENCE).acquire().await?;
    let next = locks.acquire("fixed", PATIENCE).await?;
    ensure!(lock.check().is_err(), "two hold the fixed lock");
    Ok(next.release().await?)
}
