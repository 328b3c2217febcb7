//! The time of a call that succeeds at once, through one breaker that all threads share.

use std::{
    hint::black_box,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use muster_harness::installed;
use muster_sdk::breaker::Breaker;
use serde_json::Value;
use tokio::process::Command;

use crate::{plan::Plan, report::Report};

/// Calls between two looks at the clock.
const BATCH: u32 = 10_000;

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let time = Duration::from_millis(plan.pick(1000, 200));
    let breaker = Breaker::builder("bench").build()?;

    let mut report = Report::new("Circuit breaker", &["Muster", "Resilience4j"]);
    for (label, threads) in [("one thread", 1), ("two threads", 2)] {
        let ours = plan.sample(async || muster(&breaker, threads, time)).await?;
        let theirs = plan.sample(async || resilience4j(plan, threads, time).await).await?;
        report.figure(&format!("Call on {label}, ns"), [ours, theirs]);
    }
    reports.push(report);
    Ok(())
}

/// The mean over the threads of each one's time per call, as JMH reckons it.
fn muster(breaker: &Breaker, threads: u32, time: Duration) -> Result<f64> {
    let drive = || {
        let (began, mut calls) = (Instant::now(), 0);
        while began.elapsed() < time {
            let batch = async {
                for _ in 0..BATCH {
                    black_box(breaker.call(async { Ok::<_, ()>(black_box(7)) }).await.is_ok());
                }
            };
            batch.now_or_never();
            calls += u64::from(BATCH);
        }
        (began.elapsed().as_nanos() as f64 / calls as f64, calls)
    };
    let before = breaker.stats().total.success;
    let (nanos, calls): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let drivers: Vec<_> = (0..threads).map(|_| scope.spawn(drive)).collect();
        drivers.into_iter().map(|driver| driver.join().expect("a call does not panic")).unzip()
    });
    ensure!(
        breaker.stats().total.success - before == calls.iter().sum::<u64>(),
        "calls went uncounted"
    );
    Ok(nanos.iter().sum::<f64>() / f64::from(threads))
}

/// One fork of JMH, in average-time mode.
async fn resilience4j(plan: Plan, threads: u32, time: Duration) -> Result<f64> {
    let time = format!("{}ms", time.as_millis());
    let output = Command::new("java")
        .current_dir(installed("jmh/target")?)
        .args(["-cp", "classes:dependency/*", "org.openjdk.jmh.Main", "-bm", "avgt", "-tu", "ns"])
        .args(["-f", "1", "-wi", plan.pick("3", "1"), "-w", &time, "-i", "1", "-r", &time])
        .args([
            "-t",
            &threads.to_string(),
            "-foe",
            "true",
            "-v",
            "SILENT",
            "-rf",
            "json",
            "-rff",
            "result.json",
        ])
        .kill_on_drop(true)
        .output()
        .await?;
    ensure!(output.status.success(), "JMH failed: {}", String::from_utf8_lossy(&output.stderr));
    let results: Value =
        serde_json::from_slice(&std::fs::read(installed("jmh/target/result.json")?)?)?;
    results[0]["primaryMetric"]["score"].as_f64().context("JMH gave no score")
}
