//! Running a test in a network of its own.

use std::{env, process::Command};

use anyhow::{Context, Result, ensure};

const IN_OWN_NETWORK: &str = "IN_OWN_NETWORK";

/// Runs the test `name` of `module` again in network and mount namespaces of its own, after the shell commands `setup`.
/// Returns `true` there, where the test goes on, and `false` here once it has passed.
pub(crate) fn is_in_own_network(module: &str, name: &str, setup: &str) -> Result<bool> {
    if env::var_os(IN_OWN_NETWORK).is_some() {
        return Ok(true);
    }
    let (_, module) = module.split_once("::").context("the module has no crate")?;
    let scratch = tempfile::tempdir()?;
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "--mount", "sh", "-ec"])
        .arg(format!("ip link set lo up\n{setup}\nexec \"$0\" \"$@\""))
        .arg(env::current_exe()?)
        .args(["--exact", "--nocapture", &format!("{module}::{name}")])
        .env(IN_OWN_NETWORK, "1")
        .env("PATH", format!("{}:/usr/sbin", env::var("PATH")?))
        // The harness keeps its locks on ports there, under the name of a user who is root only here.
        .env("TMPDIR", scratch.path())
        .output()
        .context("cannot run unshare")?;
    let transcript = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success() && transcript.contains(" 1 passed"), "{transcript}");
    Ok(false)
}
