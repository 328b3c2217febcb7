//! The manual's code compiles, its links lead somewhere, and its settings are the servers'.

mod links;
mod rust;
mod settings;

use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}
