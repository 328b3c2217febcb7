//! `muster up` with an empty data folder and nothing to do.

use std::time::{Duration, Instant};

use anyhow::Result;
use muster_harness::{Launch, binary};
use tokio::time::sleep;

use crate::{
    plan::{Plan, millis_since},
    report::{MUSTER, Report, Target},
    servers::{mebibytes, thread_time},
};

/// For the servers to find each other, which is not rest.
const SETTLING: Duration = Duration::from_millis(500);

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let (mut millis, mut memory, mut cpu) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..plan.rounds() {
        let launch = Launch::program("muster up", binary("muster")?);
        let started = Instant::now();
        let mut up = launch.args(["up", "--any-ports", "--data-dir", "{dir}"]).spawn()?;
        up.logged("Ready.").await?;
        millis.push(millis_since(started));
        up.keep_quiet();

        sleep(SETTLING).await;
        let (started, before) = (Instant::now(), thread_time(&up, "")?);
        sleep(Duration::from_secs(plan.pick(3, 1))).await;
        let used = thread_time(&up, "")?.saturating_sub(before);
        cpu.push(used.div_duration_f64(started.elapsed()) * 100.0);
        memory.push(mebibytes(&up)?);
    }
    let report = reports.push_mut(Report::new("`muster up` at rest", &[MUSTER]));
    report.figure("Start to ready, ms", [millis]).target(Target::AtMost(100.0));
    report.figure("Memory, MiB", [memory]).target(Target::AtMost(30.0));
    report.figure("CPU, % of a core", [cpu]).target(Target::AtMost(1.0));
    Ok(())
}
