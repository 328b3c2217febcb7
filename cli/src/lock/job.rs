//! The command, with every process that it starts.

use std::{
    ffi::OsString,
    fs,
    io::{self, IsTerminal},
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

/// Leads the command's process group, and kills the group when its own input closes. That happens
/// however we end, `kill -9` included, so the command cannot outlive the renewals.
const WARDEN: &str = "trap '' HUP INT QUIT TERM; read -r _; kill -s KILL 0";

pub(super) struct Job {
    command: Child,
    /// `None` at a terminal. Only our own process group may read from that, so the command stays
    /// in it.
    warden: Option<Child>,
}

impl Job {
    pub(super) fn start(words: &[OsString], token: FencingToken) -> Result<Self, Failure> {
        let warden = (!io::stdin().is_terminal()).then(|| {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", WARDEN]).stdin(Stdio::piped()).process_group(0);
            spawn(shell.stdout(Stdio::null()).stderr(Stdio::null()))
        });
        let warden = warden.transpose()?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("MUSTER_FENCING_TOKEN", token.to_string());
        if let Some(group) = warden.as_ref().and_then(pid) {
            command.process_group(group.as_raw_pid());
        }
        Ok(Self { command: spawn(&mut command)?, warden })
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.command.wait().await
    }

    /// Passes on a signal that we received.
    pub(super) fn pass_on(&self, signal: Signal) {
        // A terminal sends Ctrl-C to the command itself.
        if self.warden.is_some() || signal != Signal::INT {
            self.signal(signal, &mut Vec::new());
        }
    }

    /// Asks every process to end, and kills those that have not after `grace`.
    pub(super) async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        let mut family = Vec::new();
        self.signal(Signal::TERM, &mut family);
        sleep(grace).await;
        self.signal(Signal::KILL, &mut family);
        self.wait().await.map(drop)
    }

    /// Lets anything that the command left running on purpose, such as a daemon, live on.
    pub(super) async fn dismiss(self) -> io::Result<()> {
        match self.warden {
            // Its input stays open until it is dead.
            Some(mut warden) => {
                let _input = warden.stdin.take();
                warden.kill().await
            }
            None => Ok(()),
        }
    }

    /// `family` remembers the descendants, which cannot be traced once their parent has died.
    /// An error means only that a process has already ended.
    fn signal(&self, signal: Signal, family: &mut Vec<Pid>) {
        let mut found: Vec<Pid> = pid(&self.command).into_iter().chain(family.drain(..)).collect();
        while let Some(process) = found.pop() {
            if !family.contains(&process) {
                family.push(process);
                found.extend(children(process));
            }
        }
        // Some leave the group, as `timeout` does. The rest must not get the signal twice.
        let group = self.warden.as_ref().and_then(pid);
        let is_outside = |process: &&Pid| getpgid(Some(**process)).ok() != group;
        family.iter().filter(is_outside).for_each(|&process| _ = kill_process(process, signal));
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

/// Only Linux tells.
fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten();
    let lists = threads.flatten().flat_map(|it| fs::read_to_string(it.path().join("children")));
    let lists: String = lists.collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
