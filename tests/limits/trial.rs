//! One limit's trial, under caps on memory and time.

use std::{fs, ops::Deref, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use muster_harness::{Launch, PATIENCE, Server, eventually};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::time::timeout;

use crate::MIB;

/// The most resident memory that a server may ever have had.
const MAX_RESIDENT: usize = 512 * MIB;
/// Stops a runaway before it harms the machine. It also counts what the allocator only reserves, a GiB at a time.
const MAX_WRITABLE: u64 = 3 << 30;

/// A server under the caps, and whatever its attempts need besides.
pub(crate) struct Capped<T = ()> {
    server: Server,
    pub(crate) with: T,
}

impl<T> Capped<T> {
    pub(crate) async fn start(launch: Launch, with: T) -> Result<Self> {
        let server = launch.start().await?;
        let pid = Pid::from_raw(server.pid().try_into()?).context("the server has no id")?;
        let cap = Some(MAX_WRITABLE);
        prlimit(Some(pid), Resource::Data, Rlimit { current: cap, maximum: cap })?;
        Ok(Self { server, with })
    }

    fn peak_resident(&self) -> Result<usize> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.split_whitespace().next()).context("no peak")?;
        Ok(kib.parse::<usize>()? << 10)
    }
}

impl<T> Deref for Capped<T> {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// Two sizes with a limit between them. They are neighbours, unless the limit counts what a client cannot control.
pub(crate) struct Sides {
    pub(crate) within: usize,
    pub(crate) past: usize,
}

impl From<usize> for Sides {
    fn from(limit: usize) -> Self {
        Self { within: limit, past: limit + 1 }
    }
}

/// `attempt` must succeed within the limit, fail past it with an error that holds `refusal`, and then succeed again at
/// an everyday size.
pub(crate) async fn run<T>(
    server: Capped<T>,
    Sides { within, past }: Sides,
    refusal: &str,
    attempt: impl AsyncFn(&Capped<T>, usize) -> Result<()>,
) -> Result<()> {
    let timed = async |size| {
        let began = Instant::now();
        let outcome = timeout(PATIENCE, attempt(&server, size)).await;
        let peak = server.peak_resident().with_context(|| format!("the server died at {size}"))?;
        println!("{size}: {:.0?}, with a peak of {} MiB", began.elapsed(), peak / MIB);
        ensure!(peak <= MAX_RESIDENT, "the server took {} MiB at {size}", peak / MIB);
        outcome.with_context(|| format!("no answer at {size}"))
    };
    timed(within).await?.with_context(|| format!("{within} is within the limit"))?;
    let Err(error) = timed(past).await? else { bail!("{past} is past the limit, and was taken") };
    let error = format!("{error:#}");
    ensure!(error.contains(refusal), "the refusal of {past} lacks {refusal:?}: {error:.500}");
    // It may take the server a moment to see that the streams of the last attempt are closed.
    eventually("the server to serve on", async || attempt(&server, within.div_ceil(100)).await)
        .await
}
