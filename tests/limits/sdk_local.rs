//! The SDK's limits that need no server.

use std::{future::ready, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use futures_util::future::join_all;
use muster_sdk::{
    bulkhead::{BlockingPool, Bulkhead},
    config::Config,
    context::Context,
    locks::Locks,
    rate_limit::{Rate, RateLimiter},
    retry::{Backoff, Retry},
};
use serde::Deserialize;
use tokio::sync::RwLock;

use crate::trial::Sides;

const DAY_MS: usize = 24 * 60 * 60 * 1000;

application_limits! {
    bulkhead: nothing(), 1024, "full" => async |_, calls| {
        let bulkhead = Bulkhead::builder("stock").build()?;
        (0..calls).map(|_| bulkhead.try_acquire()).collect::<Result<Vec<_>, _>>()?;
        Ok(())
    };
    blocking_pool: nothing(), 10 + 100, "full" => async |_, jobs| {
        let (pool, gate) = (BlockingPool::builder("reports").build()?, Arc::new(RwLock::new(())));
        let closed = gate.write().await;
        let jobs = (0..jobs).map(|_| gate.clone()).map(|gate| pool.run(move || drop(gate.blocking_read())));
        let open_once_all_have_asked = async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            drop(closed);
        };
        let (outcomes, ()) = tokio::join!(join_all(jobs), open_once_all_have_asked);
        Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
    };
    rate_limiter_keys: nothing(), 1_000_000, "max-keys" => async |_, keys| {
        let limiter = RateLimiter::builder("users", Rate::per_day(1)).build_keyed()?;
        Ok((0..keys).try_for_each(|key| limiter.try_acquire_for(&key))?)
    };
    stateful_retry_keys: nothing(), 4096, "forgotten" => async |_, keys| {
        let retry = Retry::builder("orders").attempts(1).backoff(Backoff::none()).build()?.stateful();
        for key in 0..keys {
            _ = retry.run(key, || ready(Err::<(), _>("it failed"))).await;
        }
        let first_is_spent = retry.run(0, || ready(Ok(()))).await.is_err();
        ensure!(first_is_spent, "the first key is forgotten");
        Ok(())
    };
    lock_name: nothing(), 4096, "4096" => async |_, bytes| {
        Ok(Locks::in_memory().try_acquire("n".repeat(bytes)).await.map(drop)?)
    };
    longest_lease: nothing(), 30 * DAY_MS, "30 days" => async |_, millis| lease(millis).await;
    baggage_entries: nothing(), 64, "left out" => async |_, entries| {
        let add = |context: Context, key: usize| context.with_baggage(&key.to_string(), "v");
        (0..entries).fold(Context::current(), add).baggage(&(entries - 1).to_string()).context("it is left out")?;
        Ok(())
    };
    baggage_bytes: nothing(), 8192, "left out" => async |_, bytes| {
        let context = Context::current().with_baggage("k", &"v".repeat(bytes - "k=".len()));
        context.baggage("k").context("it is left out").map(drop)
    };
    keys_bound_to_one_type: nothing(), 128, "128" => async |_, depth| {
        #[derive(Deserialize, PartialEq)]
        struct Nest {
            a: Option<Box<Nest>>,
            end: Option<u8>,
        }
        let yaml = format!("nest{}.end: 1", ".a".repeat(depth - 1));
        Config::builder().defaults(&yaml).load().await?.get::<Nest>("nest")?.context("no value").map(drop)
    };
    shortest_lease: nothing(), Sides { within: 100, past: 99 }, "100ms" => async |_, millis| {
        // The everyday size of a trial is a hundredth of its limit.
        lease(if millis == 1 { 10_000 } else { millis }).await
    };
}

pub(crate) async fn nothing() -> Result<()> {
    Ok(())
}

async fn lease(millis: usize) -> Result<()> {
    let lease = Duration::from_millis(millis.try_into()?);
    Ok(Locks::in_memory().lock("cart").lease(lease).acquire().await.map(drop)?)
}
