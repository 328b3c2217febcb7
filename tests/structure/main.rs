//! Imports run one way between the top-level modules of a crate, as they must between crates.
//!
//! Modules that import each other can be understood, tested and moved only together.

mod imports;

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use tempfile::TempDir;

#[test]
fn no_crate_has_a_ring_of_modules() -> Result<()> {
    let (workspace, mut found) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), Vec::new());
    let folders = fs::read_dir(&workspace)?.chain(fs::read_dir(workspace.join("client-sdk"))?);
    for folder in folders {
        let source = folder?.path().join("src");
        if let Some(root) =
            ["lib.rs", "main.rs"].map(|it| source.join(it)).iter().find(|it| it.exists())
        {
            found.extend(imports::rings(&imports::of_crate(root)?));
        }
    }
    ensure!(found.is_empty(), "these modules import each other:\n{}", found.join("\n"));
    Ok(())
}

#[test]
fn a_ring_is_found_however_its_imports_are_written_but_not_in_tests() -> Result<()> {
    let rings_with = |closing: &str| {
        let folder = TempDir::new()?;
        let root =
            format!("mod a; mod b {{ pub use crate::c::C; }} mod c {{ {closing} }} pub use a::A;");
        fs::write(folder.path().join("lib.rs"), root)?;
        fs::write(folder.path().join("a.rs"), "mod inner { use super::super::{b::C, std::fmt}; }")?;
        anyhow::Ok(imports::rings(&imports::of_crate(&folder.path().join("lib.rs"))?).len())
    };
    for closing in ["use crate::a;", "use crate::{A as B};", "fn f() { m!(super::a::f()) }"] {
        assert_eq!(rings_with(closing)?, 1, "{closing}");
    }
    for harmless in ["#[cfg(test)] mod tests { use crate::a; }", "/// [crate::a]\nstruct C;"] {
        assert_eq!(rings_with(harmless)?, 0, "{harmless}");
    }
    Ok(())
}
