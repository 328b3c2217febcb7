//! The program's process, and those that it starts.
//!
//! This process takes in the orphans among them and waits for each, as a container's first process must.

use std::{
    cell::Cell,
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::{
    signal::unix::{self, SignalKind},
    sync::Mutex,
    time::{sleep, timeout},
};

use crate::{
    operate::failure::{Exit, Failure},
    processes::{SHELL, Watchdog, children, with_descendants},
};

/// How long the processes that the program leaves behind get to end by themselves.
const GRACE: Duration = Duration::from_secs(10);
const GRACE_POLL: Duration = Duration::from_millis(10);

pub(super) struct Program {
    id: Pid,
    status: Cell<Option<ExitStatus>>,
    exits: Mutex<unix::Signal>,
    /// A container's first process needs none, since the kernel ends all the others with it.
    watchdog: Option<Watchdog>,
    /// Only our own process group may read from a terminal, so there the program stays in it.
    pub(super) shares_terminal: bool,
}

impl Program {
    pub(super) fn start<'a>(
        words: &[OsString],
        variables: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Result<Self, Failure> {
        let exits = Mutex::new(unix::signal(SignalKind::child())?);
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid())).map_err(io::Error::from)?;
        let watchdog = (!getpid().is_init()).then(Watchdog::start).and_then(|started| {
            let warn = |error: &_| {
                tracing::warn!(
                    "if this process is killed, the program will live on: {SHELL}: {error}"
                );
            };
            started.inspect_err(warn).ok()
        });

        let (mut command, shares_terminal) = (Command::new(&words[0]), io::stdin().is_terminal());
        command.args(&words[1..]).envs(variables);
        if !shares_terminal {
            command.process_group(watchdog.as_ref().map_or(0, |it| it.id().as_raw_pid()));
        }
        let id = command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let exit = if is_missing { Exit::NoSuchProgram } else { Exit::CannotRun };
            exit.because(format!("cannot run {}: {error}", words[0].display()))
        })?;
        watchdog.iter().for_each(|watchdog| watchdog.guard(Some(id)));
        Ok(Self { id, status: Cell::new(None), exits, watchdog, shares_terminal })
    }

    /// Only the program itself gets it. A server with workers tells them in its own way.
    pub(super) fn signal(&self, signal: Signal) {
        if self.status.get().is_none() {
            _ = kill_process(self.id, signal);
        }
    }

    pub(super) async fn wait(&self) -> ExitStatus {
        let mut exits = self.exits.lock().await;
        loop {
            self.reap();
            if let Some(status) = self.status.get() {
                return status;
            }
            exits.recv().await;
        }
    }

    /// Ends what the program has left running. A shell dies of SIGTERM at once, for one, while its server has heard nothing.
    pub(super) async fn end_leftovers(&self) {
        for signal in [Signal::TERM, Signal::KILL] {
            self.leftovers().into_iter().for_each(|process| _ = kill_process(process, signal));
            let ended = async {
                while !self.leftovers().is_empty() {
                    sleep(GRACE_POLL).await;
                }
            };
            _ = timeout(GRACE, ended).await;
        }
    }

    fn leftovers(&self) -> Vec<Pid> {
        self.reap();
        let mut own = children(getpid());
        own.retain(|child| self.watchdog.as_ref().is_none_or(|watchdog| watchdog.id() != *child));
        with_descendants(own)
    }

    fn reap(&self) {
        while let Ok(Some((process, status))) = wait(WaitOptions::NOHANG) {
            if process == self.id && self.status.get().is_none() {
                self.status.set(Some(ExitStatus::from_raw(status.as_raw())));
                self.watchdog.iter().for_each(|watchdog| watchdog.guard(None));
            }
        }
    }
}
