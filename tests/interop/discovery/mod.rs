//! The SDK and the gateway on the servers that a company already has: Eureka, Spring Cloud Config, DNS and Kubernetes.
//!
//! `stock` is the gRPC tutorial's program. It runs unchanged on all of them, and only its variables differ.

mod dns;
mod full;
mod spring;

use std::{collections::BTreeSet, env, process::Command};

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Server, binary, eventually};

const IN_OWN_NETWORK: &str = "IN_OWN_NETWORK";

/// Runs the test `name` of `module` again in network and mount namespaces of its own, after the shell commands `setup`.
/// Returns `true` there, where the test goes on, and `false` here once it has passed.
fn is_in_own_network(module: &str, name: &str, setup: &str) -> Result<bool> {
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

/// It answers `/hello` itself, and `/count/hat` by a gRPC call to the service `stock`.
fn stock(host: &str) -> Result<Launch> {
    Ok(Launch::program("stock", binary("stock")?).env("LISTEN", format!("{host}:{{port}}")))
}

/// Waits until a run of calls gets each of `expected`, and nothing else.
async fn spreads_over(
    expected: impl IntoIterator<Item = impl Into<String>>,
    call: impl AsyncFn() -> Result<String>,
) -> Result<()> {
    let expected: BTreeSet<String> = expected.into_iter().map(Into::into).collect();
    eventually(&format!("answers from {expected:?}"), async || {
        let mut answers = BTreeSet::new();
        for _ in 0..20 {
            answers.insert(call().await?.trim().to_owned());
        }
        ensure!(answers == expected, "they were {answers:?}");
        Ok(())
    })
    .await
}

/// A gateway with no routes but those in `file`. Its port has no probes, so a test waits for its first answer.
fn gateway(folder: &tempfile::TempDir, file: &str) -> Result<Launch> {
    let path = folder.path().join("routes.yml");
    std::fs::write(&path, file)?;
    Ok(Launch::muster("muster-gateway")?.arg("--routes").arg(path))
}

/// What `/count/hat` answers when one of `instances` serves the call.
fn counts(count: u32, host: &str, instances: &[&Server]) -> Vec<String> {
    instances.iter().map(|it| format!("{count} hat at {host}:{}", it.port())).collect()
}
