//! What a Redis lock costs its client, beside Redisson's `RLock`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use muster_harness::{
    Server,
    spring::Jvm,
    stores::{Redis, lock_worker},
    text_of,
};
use muster_sdk::locks::Locks;
use rustix::time::{ClockId, clock_gettime};
use tokio::{runtime::Runtime, task::spawn_blocking, time::sleep};

use crate::{
    plan::Plan,
    report::{Report, Target, quantile},
};

const REDISSON_LEASE: Duration = Duration::from_secs(30);

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let mut redis = Redis::start(&[]).await?;
    redis.process.keep_quiet();
    let mut java = lock_worker(Jvm::Default, "single", redis.addr, REDISSON_LEASE)?.start().await?;
    java.keep_quiet();
    let mut report = Report::new("Redis locks: the client's cost", &["Muster", "Redisson 4.8.0"]);

    for callers in [32, 1, 32, 1] {
        cycle_in_java(&java, callers, Duration::from_millis(plan.pick(25_000, 200))).await?;
    }
    let time = Duration::from_millis(plan.pick(1500, 500));
    for (callers, label) in [(1, "1 caller"), (32, "32 callers")] {
        let [mut cpu, mut rate, mut trips] = [(); 3].map(|()| [Vec::new(), Vec::new()]);
        for _ in 0..plan.rounds() {
            for contender in 0..2 {
                let reads = redis.reads()?;
                let (cycles, used) = match contender {
                    0 => in_application(&redis, move |locks| cycle(locks, callers, time)).await?,
                    _ => cycle_in_java(&java, callers, time).await?,
                };
                cpu[contender].push(used.as_secs_f64() * 1e6 / cycles);
                rate[contender].push(cycles / time.as_secs_f64());
                trips[contender]
                    .push(((redis.reads()? - reads) as f64 / cycles * 10.0).round() / 10.0);
            }
        }
        report
            .figure(&format!("Lock and release, {label}: CPU, µs"), cpu)
            .target(Target::Share(0.5));
        report.rate(&format!("Lock and release, {label}"), rate);
        if callers == 1 {
            report.figure("Lock and release: round trips", trips).target(Target::AtMost(2.0));
        }
    }

    let times = plan.pick(200, 20);
    let path = format!("/hand-over?recipe=RLock&name=java&times={times}");
    let ours =
        plan.sample(async || in_application(&redis, move |locks| hand_over(locks, times)).await);
    let theirs = plan.sample(async || Ok(text_of(java.post(&path)).await?.parse::<f64>()? / 1e6));
    report.figure("Hand-over to a waiter: median, ms", [ours.await?, theirs.await?]);
    reports.push(report);
    Ok(())
}

/// Runs `work` on the runtime that `#[tokio::main]` gives, whose threads cost more to wake than the
/// driver's one.
async fn in_application<T: Send + 'static, F: Future<Output = Result<T>>>(
    redis: &Redis,
    work: impl FnOnce(Locks) -> F + Send + 'static,
) -> Result<T> {
    let url = redis.url();
    spawn_blocking(move || {
        Runtime::new()?.block_on(async { work(Locks::redis(&url).await?).await })
    })
    .await?
}

/// Has each caller take and release a lock of its own. Returns how often in all, and the CPU time.
async fn cycle(locks: Locks, callers: usize, time: Duration) -> Result<(f64, Duration)> {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let (end, before) = (Instant::now() + time, cpu_time()?);
    let tasks = (0..callers).map(|caller| {
        let (locks, name) = (locks.clone(), format!("/rust/{caller}"));
        tokio::spawn(async move {
            let mut cycles = 0.0;
            while Instant::now() < end {
                locks.try_acquire(&name).await?.release().await?;
                cycles += 1.0;
            }
            anyhow::Ok(cycles)
        })
    });
    let cycles = try_join_all(tasks).await?.into_iter().sum::<Result<f64>>()?;
    Ok((cycles, cpu_time()? - before))
}

async fn cycle_in_java(java: &Server, callers: usize, time: Duration) -> Result<(f64, Duration)> {
    let path = format!("/cycle?recipe=RLock&threads={callers}&millis={}", time.as_millis());
    let before = java.cpu_time()?;
    let cycles = text_of(java.post(&path)).await?.parse()?;
    Ok((cycles, java.cpu_time()? - before))
}

/// The median time in milliseconds from the start of a release until a waiter has the lock.
async fn hand_over(locks: Locks, times: usize) -> Result<f64> {
    let mut millis = Vec::new();
    for _ in 0..times {
        let lock = locks.try_acquire("rust").await?;
        let waiter = tokio::spawn(locks.lock("rust").wait_forever().run(async { Instant::now() }));
        sleep(Duration::from_millis(10)).await;
        let released = Instant::now();
        lock.release().await?;
        let granted = waiter.await??.checked_duration_since(released);
        millis.push(granted.context("two held the lock")?.as_secs_f64() * 1e3);
    }
    Ok(quantile(&millis, 0.5))
}
