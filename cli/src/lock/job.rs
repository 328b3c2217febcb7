//! Runs the locked command, and stops it with all its descendants, so that none of them outlives the lock.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    process::ExitStatus,
    time::Duration,
};

use muster_sdk::locks::FencingToken;
use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use super::Failure;
use crate::processes::{SHELL, Watchdog, with_descendants};

pub(super) struct Job {
    command: Child,
    /// With it, the command cannot outlive the renewals.
    watchdog: Watchdog,
    /// The watchdog's process group, which the command is in too. `None` at a terminal: only our own
    /// group may read from that, so the command stays in it.
    group: Option<Pid>,
}

impl Job {
    pub(super) fn start(words: &[OsString], token: FencingToken) -> Result<Self, Failure> {
        let watchdog =
            Watchdog::start().map_err(|cause| Failure::Start { program: SHELL.into(), cause })?;
        let group = (!io::stdin().is_terminal()).then(|| watchdog.id());

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("MUSTER_FENCING_TOKEN", token.to_string());
        if let Some(group) = group {
            command.process_group(group.as_raw_pid());
        }
        let command =
            command.spawn().map_err(|cause| Failure::Start { program: words[0].clone(), cause })?;
        watchdog.guard(pid(&command));
        Ok(Self { command, watchdog, group })
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.command.wait().await?;
        self.watchdog.guard(None);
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
    pub(super) fn detach(self) -> io::Result<()> {
        self.watchdog.dismiss()
    }

    /// `tree` remembers the descendants, which cannot be traced once their parent has died.
    /// An error means only that a process has already ended.
    fn signal(&self, signal: Signal, tree: &mut Vec<Pid>) {
        *tree = with_descendants(pid(&self.command).into_iter().chain(tree.drain(..)).collect());
        // Some leave the group, as `timeout` does. The rest must not get the signal twice.
        let group = self.group;
        let is_outside = |process: &&Pid| getpgid(Some(**process)).ok() != group;
        tree.iter().filter(is_outside).for_each(|&process| _ = kill_process(process, signal));
        if let Some(group) = group {
            _ = kill_process_group(group, signal);
        }
    }
}

/// `None` once it has been waited for, when its id may be another's.
fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
