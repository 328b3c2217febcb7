//! Finding what Cargo built.

use std::{env, path::PathBuf};

use anyhow::{Result, ensure};

/// The path of one of the workspace's binaries (`muster`) or examples (`examples/pacer`), built
/// with the same profile as the running executable.
pub fn binary(name: &str) -> Result<PathBuf> {
    let mut folder = env::current_exe()?;
    folder.pop();
    if folder.ends_with("deps") || folder.ends_with("examples") {
        folder.pop();
    }
    let path = folder.join(name);
    ensure!(
        path.is_file(),
        "{} is not built: run `cargo build --workspace --bins --examples` with this profile",
        path.display()
    );
    Ok(path)
}
