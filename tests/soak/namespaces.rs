//! The run's own namespaces, in which it may mount, has only loopback, and leaves no process behind.

use std::{env, fs, os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Error, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Starts this program again inside them, with a temporary folder below `output`. It returns only if that fails.
pub(crate) fn enter(output: &Path) -> Error {
    let command = || -> Result<Command> {
        let temporary = output.join("tmp");
        fs::create_dir_all(&temporary)?;
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"])
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1))
            .arg("in-namespaces")
            .env("TMPDIR", temporary)
            .env("PATH", env::var("PATH")? + ":/usr/sbin");
        Ok(unshare)
    };
    match command() {
        Ok(mut unshare) => Error::new(unshare.exec()).context("cannot run unshare"),
        Err(error) => error,
    }
}

/// Sets them up, from inside.
pub(crate) fn furnish() -> Result<()> {
    ensure!(std::process::id() == 1, "this would change the network and mounts of others");
    run(Command::new("ip").args(["link", "set", "lo", "up"]))?;
    // The usual 4 MiB would hide a stalled reader from its server for minutes.
    fs::write("/proc/sys/net/ipv4/tcp_wmem", "4096 16384 131072")
        .context("cannot shrink the sockets' buffers")?;
    // The crowd takes a descriptor for each of its connections.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    mount_tmpfs(&env::temp_dir(), "1g")
}

/// Mounts a file system in memory, which goes when the run ends.
pub(crate) fn mount_tmpfs(folder: &Path, size: &str) -> Result<()> {
    let size = format!("size={size}");
    run(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "soak"]).arg(folder))
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} ended, {status}");
    Ok(())
}
