//! The processes that trials are run on, and the caps on their memory.

use std::{env, fs, ops::Deref, process};

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Server};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::process::Command;

use crate::MIB;

/// Stops a runaway before it harms the machine. It also counts what the allocator only reserves, a GiB at a time.
const WRITABLE_BEYOND_RESIDENT: usize = 2560 * MIB;
const USUAL_MAX_RESIDENT: usize = 512 * MIB;
const IS_ALONE: &str = "LIMITS_TRIAL_IS_ALONE";

/// What a trial is run on.
pub(crate) trait Subject {
    /// The most resident memory that it has had.
    fn peak_resident(&self) -> Result<usize>;

    fn max_resident(&self) -> usize {
        USUAL_MAX_RESIDENT
    }
}

/// A server, and whatever its attempts need besides.
pub(crate) struct Capped<T = ()> {
    server: Server,
    max_resident: usize,
    pub(crate) with: T,
}

impl<T> Capped<T> {
    pub(crate) async fn start(launch: Launch, with: T) -> Result<Self> {
        Self::start_within(USUAL_MAX_RESIDENT, launch, with).await
    }

    pub(crate) async fn start_within(max_resident: usize, launch: Launch, with: T) -> Result<Self> {
        let server = launch.start().await?;
        cap(server.pid(), max_resident)?;
        Ok(Self { server, max_resident, with })
    }
}

impl<T> Subject for Capped<T> {
    fn peak_resident(&self) -> Result<usize> {
        peak_resident(self.pid())
    }

    fn max_resident(&self) -> usize {
        self.max_resident
    }
}

impl<T> Deref for Capped<T> {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// This process, when it is [`alone`], and whatever its attempts need.
pub(crate) struct Application<T>(pub(crate) T);

impl<T> Subject for Application<T> {
    fn peak_resident(&self) -> Result<usize> {
        peak_resident(process::id())
    }
}

impl<T> Deref for Application<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Runs the calling test, whose path is `test`, again in a new process. There it runs `trial`.
pub(crate) async fn alone(test: &str, trial: impl Future<Output = Result<()>>) -> Result<()> {
    if env::var_os(IS_ALONE).is_some() {
        cap_as_usual(process::id())?;
        return trial.await;
    }
    let (_crate, name) = test.split_once("::").context("not a test's path")?;
    let mut again = Command::new(env::current_exe()?);
    let output = again.args(["--exact", name, "--no-capture"]).env(IS_ALONE, "1").output().await?;
    let [said, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success() && said.contains("1 passed"), "{said}{complaint}");
    said.lines().filter(|line| line.contains("with a peak")).for_each(|line| println!("{line}"));
    Ok(())
}

pub(crate) fn cap_as_usual(process: u32) -> Result<()> {
    cap(process, USUAL_MAX_RESIDENT)
}

fn cap(process: u32, max_resident: usize) -> Result<()> {
    let pid = Pid::from_raw(process.try_into()?).context("the process has no id")?;
    let cap = Some((max_resident + WRITABLE_BEYOND_RESIDENT).try_into()?);
    prlimit(Some(pid), Resource::Data, Rlimit { current: cap, maximum: cap })?;
    Ok(())
}

pub(crate) fn peak_resident(process: u32) -> Result<usize> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|line| line.split_whitespace().next()).context("no peak")?;
    Ok(kib.parse::<usize>()? << 10)
}
