//! What the SDK adds to an application's build.

// Compiled with the tests, so that it keeps up with the SDK.
#[cfg(test)]
#[expect(dead_code, reason = "it runs as a crate of its own")]
mod application;

use std::{collections::BTreeSet, fs, path::Path, time::Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    plan::Plan,
    report::{FLOOR, MUSTER, Report},
};

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// What a service with the same protocols needs anyway.
const BARE: &str = r#"
axum = { version = "*", features = ["http2"] }
tonic = { version = "*", default-features = false, features = ["codegen", "router"] }
tonic-prost = "*"
tokio-rustls = { version = "*", default-features = false, features = ["aws_lc_rs"] }
"#;

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new("A minimal SDK application", &[MUSTER, FLOOR]));
    let ours = application(&format!("muster-sdk = {{ path = '{WORKSPACE}/client-sdk' }}"))?;
    let crates = [count_crates(ours.path()).await?, count_crates(application(BARE)?.path()).await?];
    report.figure("Crates that it builds", crates.map(|count| vec![count as f64]));

    let (label, package) =
        plan.pick(("Cold debug build, s", "minimal"), ("Cold build of one crate, s", "itoa"));
    let started = Instant::now();
    cargo(ours.path(), &["build", "--target-dir", "target", "--package", package]).await?;
    report.figure(label, [vec![started.elapsed().as_secs_f64()]]);
    Ok(())
}

/// A crate outside the workspace, on the workspace's versions.
fn application(dependencies: &str) -> Result<TempDir> {
    let folder = TempDir::new()?;
    let manifest = format!(
        "package = {{ name = 'minimal', edition = '2024' }}
         bin = [{{ name = 'minimal', path = 'main.rs' }}]
         [dependencies]
         tokio = {{ version = '*', features = ['macros', 'rt-multi-thread'] }}
         {dependencies}"
    );
    fs::write(folder.path().join("Cargo.toml"), manifest)?;
    fs::write(folder.path().join("main.rs"), include_str!("application.rs"))?;
    fs::copy(Path::new(WORKSPACE).join("Cargo.lock"), folder.path().join("Cargo.lock"))?;
    Ok(folder)
}

async fn count_crates(folder: &Path) -> Result<usize> {
    let tree = cargo(folder, &["tree", "--edges", "normal,build", "--prefix", "none"]).await?;
    let crates: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    Ok(crates.len())
}

async fn cargo(folder: &Path, args: &[&str]) -> Result<String> {
    let mut cargo = Command::new("cargo");
    // A compiler cache would make the build warm.
    cargo.args(args).arg("--offline").current_dir(folder).env("RUSTC_WRAPPER", "");
    let output = cargo.kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "cargo failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
