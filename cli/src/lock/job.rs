//! Runs the locked command, and stops it with all its descendants, so that none of them outlives the lock.

use std::{
    ffi::OsString,
    fs,
    io::{self, IsTerminal, PipeWriter, Write},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use muster_sdk::locks::FencingToken;
use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use super::Failure;

const SHELL: &str = "/bin/sh";

/// Kills the command when its own input closes. That happens however we end, `kill -9` included, so
/// the command cannot outlive the renewals.
///
/// The last line of its input is the command's id, or empty once that has ended. It kills that
/// process's descendants, stopping each so that it starts no more, and then its own process group.
const WATCHDOG: &str = r#"
trap '' HUP INT QUIT TERM
end() {
  kill -s STOP "$1"
  for child in $(cat /proc/"$1"/task/*/children); do end "$child"; done
  kill -s KILL "$1"
}
running=
while read -r line; do running=$line; done
[ -z "$running" ] || end "$running"
kill -s KILL 0
"#;

pub(super) struct Job {
    command: Child,
    watchdog: Child,
    to_watchdog: PipeWriter,
    /// The watchdog's process group, which the command is in too. `None` at a terminal: only our own
    /// group may read from that, so the command stays in it.
    group: Option<Pid>,
}

impl Job {
    pub(super) fn start(words: &[OsString], token: FencingToken) -> Result<Self, Failure> {
        let (input, mut to_watchdog) =
            io::pipe().map_err(|cause| Failure::Start { program: SHELL.into(), cause })?;
        let mut shell = Command::new(SHELL);
        shell.args(["-c", WATCHDOG]).stdin(input).process_group(0);
        let watchdog = spawn(shell.stdout(Stdio::null()).stderr(Stdio::null()))?;
        let group = pid(&watchdog).filter(|_| !io::stdin().is_terminal());

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("MUSTER_FENCING_TOKEN", token.to_string());
        if let Some(group) = group {
            command.process_group(group.as_raw_pid());
        }
        let command = spawn(&mut command)?;
        if let Some(id) = command.id() {
            // A write fails only if someone has killed the watchdog.
            _ = writeln!(to_watchdog, "{id}");
        }
        Ok(Self { command, watchdog, to_watchdog, group })
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.command.wait().await?;
        // Its id may now be given to another process.
        _ = writeln!(self.to_watchdog);
        Ok(status)
    }

    /// Passes on a signal that we received.
    pub(super) fn forward(&self, signal: Signal) {
        // A terminal sends Ctrl-C to the command itself.
        if self.group.is_some() || signal != Signal::INT {
            self.signal(signal, &mut Vec::new());
        }
    }

    /// Asks every process to end, and kills those that have not after `grace`.
    pub(super) async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        let mut tree = Vec::new();
        self.signal(Signal::TERM, &mut tree);
        sleep(grace).await;
        self.signal(Signal::KILL, &mut tree);
        self.wait().await.map(drop)
    }

    /// Lets anything that the command left running on purpose, such as a daemon, live on.
    pub(super) async fn detach(mut self) -> io::Result<()> {
        self.watchdog.kill().await
    }

    /// `tree` remembers the descendants, which cannot be traced once their parent has died.
    /// An error means only that a process has already ended.
    fn signal(&self, signal: Signal, tree: &mut Vec<Pid>) {
        let mut found: Vec<Pid> = pid(&self.command).into_iter().chain(tree.drain(..)).collect();
        while let Some(process) = found.pop() {
            if !tree.contains(&process) {
                tree.push(process);
                found.extend(children(process));
            }
        }
        // Some leave the group, as `timeout` does. The rest must not get the signal twice.
        let group = self.group;
        let is_outside = |process: &&Pid| getpgid(Some(**process)).ok() != group;
        tree.iter().filter(is_outside).for_each(|&process| _ = kill_process(process, signal));
        if let Some(group) = group {
            _ = kill_process_group(group, signal);
        }
    }
}

fn spawn(command: &mut Command) -> Result<Child, Failure> {
    let spawned = command.spawn();
    spawned
        .map_err(|cause| Failure::Start { program: command.as_std().get_program().into(), cause })
}

/// `None` once it has been waited for, when its id may be another's.
fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

/// The children of a process. The list is empty except on Linux.
fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten();
    let lists = threads.flatten().flat_map(|it| fs::read_to_string(it.path().join("children")));
    let lists: String = lists.collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
