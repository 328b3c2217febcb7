//! Finding what Cargo built, and what was installed for the interop tests.

use std::{env, path::PathBuf};

use anyhow::{Result, ensure};

/// The path of one of the workspace's binaries (`muster`) or examples (`examples/pacer`), built
/// with the same profile as the running executable.
pub fn binary(name: &str) -> Result<PathBuf> {
    let path = profile_folder()?.join(name);
    ensure!(
        path.is_file(),
        "{} is not built: run `cargo build --workspace --bins --examples` with this profile",
        path.display()
    );
    Ok(path)
}

/// The path of something that `tests/interop/install` put in `$MUSTER_INTEROP_DIR`, which is
/// `target/interop` by default.
pub fn installed(relative: &str) -> Result<PathBuf> {
    let folder = match env::var_os("MUSTER_INTEROP_DIR") {
        Some(folder) => folder.into(),
        None => profile_folder()?.with_file_name("interop"),
    };
    let path = folder.join(relative);
    ensure!(path.exists(), "{} is missing: run `tests/interop/install`", path.display());
    Ok(path)
}

fn profile_folder() -> Result<PathBuf> {
    let mut folder = env::current_exe()?;
    folder.pop();
    if folder.ends_with("deps") || folder.ends_with("examples") {
        folder.pop();
    }
    Ok(folder)
}
