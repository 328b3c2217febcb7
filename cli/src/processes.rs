//! What the commands that run another program share: finding its descendants, making sure that none outlives this
//! process, and passing its exit status on.

use std::{
    fs,
    io::{self, PipeWriter, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::Pid;

pub(crate) const SHELL: &str = "/bin/sh";

/// Kills the command when its own input closes. That happens however we end, `kill -9` included.
///
/// The last line of its input is the command's id, or empty once that has ended. It kills that
/// process's descendants, stopping each so that it starts no more, and then its own process group.
///
/// It lists them all before it stops any. If one is stopped while our own exit is still under way, the kernel hangs up on its
/// whole group, and the children of those who die of that could no longer be found.
const WATCHDOG: &str = r#"
trap '' HUP INT QUIT TERM
tree() {
  echo "$1"
  for child in $(cat /proc/"$1"/task/*/children); do tree "$child"; done
}
end() {
  kill -s STOP "$1"
  for child in $(cat /proc/"$1"/task/*/children); do end "$child"; done
  kill -s KILL "$1"
}
running=
while read -r line; do running=$line; done
[ -z "$running" ] || for process in $(tree "$running"); do end "$process"; done
kill -s KILL 0
"#;

/// A shell that kills the guarded process, its descendants and the shell's own group once this is dropped.
pub(crate) struct Watchdog {
    shell: Child,
    input: PipeWriter,
}

impl Watchdog {
    pub(crate) fn start() -> io::Result<Self> {
        let (output, input) = io::pipe()?;
        let mut shell = Command::new(SHELL);
        shell.args(["-c", WATCHDOG]).stdin(output).process_group(0);
        Ok(Self { shell: shell.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, input })
    }

    /// The id of the shell, and of its group.
    pub(crate) fn id(&self) -> Pid {
        Pid::from_child(&self.shell)
    }

    /// Pass `None` once the process has been waited for, since its id may then be given to another.
    pub(crate) fn guard(&self, process: Option<Pid>) {
        let id = process.map(|it| it.as_raw_pid().to_string()).unwrap_or_default();
        // A write fails only if someone has killed the watchdog.
        _ = writeln!(&self.input, "{id}");
    }

    /// Ends the shell, and nothing else.
    pub(crate) fn dismiss(mut self) -> io::Result<()> {
        self.shell.kill()?;
        self.shell.wait().map(drop)
    }
}

/// These processes and all their descendants, which can be found only on Linux.
pub(crate) fn with_descendants(mut found: Vec<Pid>) -> Vec<Pid> {
    let mut tree = Vec::new();
    while let Some(process) = found.pop() {
        if !tree.contains(&process) {
            tree.push(process);
            found.extend(children(process));
        }
    }
    tree
}

/// The children of a process. The list is empty except on Linux.
pub(crate) fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten();
    let lists = threads.flatten().flat_map(|it| fs::read_to_string(it.path().join("children")));
    let lists: String = lists.collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// As a shell reports it.
pub(crate) fn exit_code(status: ExitStatus) -> u8 {
    status.signal().map_or_else(|| status.code().unwrap_or(1) as u8, killed_by)
}

pub(crate) fn killed_by(signal: i32) -> u8 {
    (128 + signal) as u8
}
