//! The SDK and the gateway on the servers that a company already has: Eureka, Spring Cloud Config, DNS and Kubernetes.
//!
//! `stock` is the gRPC tutorial's program. It runs unchanged on all of them, and only its variables differ.

mod dns;
mod full;
mod spring;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use muster_harness::{Launch, Server, binary, eventually};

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
