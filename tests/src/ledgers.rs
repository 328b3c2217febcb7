use std::collections::{HashSet, VecDeque};

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Server, binary};

/// The processes of the `ledger` service, present and past.
#[derive(Debug, Default)]
pub struct Ledgers {
    running: VecDeque<Server>,
    past_logs: Vec<String>,
}

impl Ledgers {
    /// Starts an instance, and waits until it has registered with `registry`.
    pub async fn start(&mut self, registry: &str) -> Result<&mut Server> {
        let launch = Launch::program("ledger", binary("ledger")?).arg("{port}");
        let instance = launch.env("MUSTER_REGISTRY_URL", registry).start().await?;
        instance.logged("registered").await?;
        Ok(self.running.push_back_mut(instance))
    }

    /// Sends SIGTERM to the oldest instance, and checks that it drained cleanly. Returns its log.
    pub async fn stop_oldest(&mut self) -> Result<&str> {
        let mut oldest = self.running.pop_front().context("no instance is running")?;
        oldest.signal(muster_harness::Signal::TERM)?;
        // A drain that waits for a polling caller takes longer than the harness usually waits.
        let patience = std::time::Duration::from_secs(120);
        let status = muster_harness::eventually_within(patience, "a drain", async || {
            oldest.status()?.context("it is running")
        })
        .await?;
        ensure!(
            status.success() && oldest.log().contains("laggards []"),
            "not a clean drain:\n{}",
            oldest.log_tail()
        );
        oldest.keep_quiet();
        Ok(self.past_logs.push_mut(oldest.log()))
    }

    /// How many calls the instances have run. It is an error if one ran twice.
    pub fn calls_run(&self) -> Result<usize> {
        let logs: Vec<_> = self.running.iter().map(|instance| instance.log()).collect();
        let mut seen = HashSet::new();
        for call in logs
            .iter()
            .chain(&self.past_logs)
            .flat_map(|log| log.lines())
            .filter_map(|line| line.strip_prefix("ran "))
        {
            ensure!(seen.insert(call), "the call {call} ran twice");
        }
        Ok(seen.len())
    }
}
