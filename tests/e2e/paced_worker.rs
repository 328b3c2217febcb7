//! The rate limiter's example, with its file edited while it runs.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use muster_harness::{Process, binary, eventually};

#[tokio::test]
async fn a_worker_follows_its_properties_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("worker.properties");
    let set_rate = |rate: &str| fs::write(&file, format!("muster.rate-limit.worker.rate={rate}\n"));
    set_rate("1/day")?;
    let mut command = Command::new(binary("examples/paced_worker")?);
    command.arg(&file);
    let worker = Process::spawn("paced_worker", command)?;
    worker.logged("job=1 rate=1/day").await?;

    set_rate("fast")?;
    worker.logged("such as 100/s").await?;
    ensure!(!worker.log().contains("job=2"), "a bad value must leave the last rate");

    set_rate("200/s")?;
    eventually("the waiting worker speeds up", async || {
        ensure!(worker.log().contains("job=20 rate=200/s"));
        Ok(())
    })
    .await
}
