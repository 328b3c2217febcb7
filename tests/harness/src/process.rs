//! A child process that cannot outlive its test.

use std::{
    fs,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::eventually;

const LINES_SHOWN: usize = 60;

/// A child process with its output captured.
///
/// Dropping it kills it and prints the end of its log, which the test runner shows only for a
/// test that fails.
#[derive(Debug)]
pub struct Process {
    name: String,
    command: Command,
    child: Child,
    log: NamedTempFile,
    quiet: bool,
}

impl Process {
    /// Starts `command`. The name appears in errors and above the log.
    pub fn spawn(name: impl Into<String>, mut command: Command) -> Result<Self> {
        let log = tempfile::Builder::new().append(true).tempfile()?;
        let output = || log.as_file().try_clone();
        command.stdin(Stdio::null()).stdout(output()?).stderr(output()?);
        let child = spawn(&mut command)?;
        Ok(Self { name: name.into(), command, child, log, quiet: false })
    }

    /// Keeps the log from being printed on drop, for programs whose output is not captured.
    pub fn keep_quiet(&mut self) {
        self.quiet = true;
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The process id of the current run.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has written to standard output and standard error, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// The last lines of the log.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
    }

    /// Waits for a line of the log that contains `text`, and returns the first such line.
    pub async fn logged(&self, text: &str) -> Result<String> {
        eventually(&format!("{} to log {text:?}", self.name), async || {
            let log = self.log();
            log.lines().find(|line| line.contains(text)).map(String::from).context("no such line")
        })
        .await
    }

    /// Its exit status, if it has ended.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Sends a signal. It is an error if the process has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // The id of a process that was waited for may already be another's.
        ensure!(self.status()?.is_none(), "{} has already ended", self.name);
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Waits for it to end by itself.
    pub async fn exited(&mut self) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.name);
        eventually(&what, async || self.status()?.context("it is still running")).await
    }

    /// Sends `SIGTERM` and waits for it to end.
    pub async fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.exited().await
    }

    /// Ends it as `kill -9` does, unless it has ended.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Kills it if it still runs, and runs the same command again.
    pub fn respawn(&mut self) -> Result<()> {
        self.kill()?;
        self.child = spawn(&mut self.command)?;
        Ok(())
    }

    /// User and system time used by it and by the children that it has waited for. Linux only.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = self.read_proc("stat")?;
        // The command's name may hold spaces, so fields are counted from the parenthesis after it.
        let (_, fields) = stat.rsplit_once(')').context("no command name in the process's stat")?;
        let times = fields.split_whitespace().skip(11).take(4).map(str::parse::<u64>);
        let ticks: u64 = times.sum::<Result<_, _>>()?;
        Ok(Duration::from_secs(ticks) / u32::try_from(rustix::param::clock_ticks_per_second())?)
    }

    /// Resident memory in bytes. Linux only.
    pub fn rss(&self) -> Result<u64> {
        let statm = self.read_proc("statm")?;
        let pages: u64 = statm.split_whitespace().nth(1).context("no resident size")?.parse()?;
        Ok(pages * rustix::param::page_size() as u64)
    }

    /// Resident memory in bytes, less the pages of files, which the kernel may drop at any time. Linux only.
    pub fn own_memory(&self) -> Result<u64> {
        let status = self.read_proc("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let kib = line.and_then(|line| line.split_whitespace().next()).context("no RssAnon")?;
        Ok(kib.parse::<u64>()? << 10)
    }

    /// How many file descriptors it has open. Linux only.
    pub fn descriptors(&self) -> Result<u64> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid()))?.count() as u64)
    }

    fn read_proc(&self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.pid());
        fs::read_to_string(&path).with_context(|| format!("cannot read {path} of {}", self.name))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("cannot kill {}: {error}", self.name);
        }
        if !self.quiet {
            eprintln!("---- end of the log of {} ----\n{}", self.name, self.log_tail());
        }
    }
}

fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))
}
