//! The gRPC tutorial with nothing replaced: a new crate, its own build script, and a build from nothing, which takes minutes.

use std::{env, ffi::OsString, path::Path};

use anyhow::{Context, Result};
use muster_manual::Page;

use crate::{HERE, follow, step::Cargo};

/// What `cargo` needs in a reader's terminal, which has another home and no network.
pub(crate) fn variables() -> Result<Vec<(&'static str, OsString)>> {
    let home = env::home_dir().context("there is no home folder")?;
    let folder =
        |variable, usual| (variable, env::var_os(variable).unwrap_or(home.join(usual).into()));
    let mut variables = vec![
        folder("CARGO_HOME", ".cargo"),
        folder("RUSTUP_HOME", ".rustup"),
        ("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("tutorial").into()),
        ("CARGO_NET_OFFLINE", "true".into()),
        ("CARGO_PROFILE_DEV_DEBUG", "false".into()),
    ];
    variables.extend(env::var_os("RUSTUP_TOOLCHAIN").map(|it| ("RUSTUP_TOOLCHAIN", it)));
    Ok(variables)
}

#[test]
fn the_grpc_tutorial_works_from_cargo_new() -> Result<()> {
    follow(&Page::read(Path::new(HERE).join("docs/grpc-tutorial.md"))?, Cargo::Real)
}
