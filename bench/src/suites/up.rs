//! `muster up` with an empty data folder and nothing to do, and `muster run` beside a program that is listed there.

use std::time::{Duration, Instant};

use anyhow::Result;
use muster_harness::{Launch, Server, binary, free_port};
use tokio::time::sleep;

use crate::{
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Target},
    servers::{mebibytes, thread_time},
};

/// For the servers to find each other, which is not rest.
const SETTLING: Duration = Duration::from_millis(500);
/// The rest is pages of the program's file, which all its processes share.
const ANONYMOUS: &str = "Of that, its own, MiB";

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let (mut millis, mut memory, mut cpu) = (Vec::new(), Vec::new(), Vec::new());
    let (mut anonymous, mut run_memory, mut run_anonymous) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..plan.rounds() {
        let launch = Launch::program("muster up", binary("muster")?);
        let config_port = free_port()?.to_string();
        let started = Instant::now();
        let launch = launch.args(["up", "--any-ports", "--data-dir", "{dir}"]);
        let mut up =
            launch.args(["--registry-port", "{port}", "--config-port", &config_port]).spawn()?;
        up.logged("Ready.").await?;
        millis.push(millis_since(started));
        up.keep_quiet();

        sleep(SETTLING).await;
        let (started, before) = (Instant::now(), thread_time(&up, "")?);
        sleep(Duration::from_secs(plan.pick(3, 1))).await;
        let used = thread_time(&up, "")?.saturating_sub(before);
        cpu.push(used.div_duration_f64(started.elapsed()) * 100.0);
        memory.push(mebibytes(&up)?);
        anonymous.push(anonymous_mebibytes(&up)?);
        let run = resting_run(&up, &config_port).await?;
        run_memory.push(mebibytes(&run)?);
        run_anonymous.push(anonymous_mebibytes(&run)?);
    }
    let report = reports.push_mut(Report::new("`muster up` at rest", &[MUSTER]));
    report.figure("Start to ready, ms", [millis]).target(Target::AtMost(100.0));
    report.figure("Memory, MiB", [memory]).target(Target::AtMost(40.0));
    report.figure(ANONYMOUS, [anonymous]);
    report.figure("CPU, % of a core", [cpu]).target(Target::AtMost(1.0));
    let report = reports.push_mut(Report::new("`muster run` at rest", &[MUSTER]));
    report.figure("Memory, MiB", [run_memory]).target(Target::AtMost(10.0));
    report.figure(ANONYMOUS, [run_anonymous]);
    Ok(())
}

/// A `muster run` that checks its program over HTTP, keeps it listed and follows its configuration.
async fn resting_run(up: &Server, config_port: &str) -> Result<Server> {
    let mut run = Launch::program("muster run", binary("muster")?)
        .args(["run", "orders", "--config-file", "{dir}/orders.json", "--registry", &up.url()])
        .args(["--config-url", &format!("http://127.0.0.1:{config_port}")])
        .args(["--health", &format!("{}/actuator/health", up.url()), "--", "sleep", "600"])
        .spawn()?;
    run.logged("the health check passes").await?;
    run.keep_quiet();
    sleep(SETTLING).await;
    Ok(run)
}

fn anonymous_mebibytes(server: &Server) -> Result<f64> {
    Ok(server.own_memory()? as f64 / f64::from(1 << 20))
}
