//! Gathers the manual's Rust code into files that the tests compile. A compiler error's module names the page and line.
//!
//! `README.md` and `docs` are links in this folder, so that `cargo package` includes them.

#[path = "src/lib.rs"]
#[allow(dead_code, unreachable_pub, reason = "the tests use the rest")]
mod manual;

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

/// What a fragment may use without having made it.
const GIVEN: &str = "muster: Muster, locks: Locks, order: Order, telemetry: Telemetry";
/// What a method may use. Each example has its own, since several may name a method alike.
const APP: &str = "struct App { locks: Locks, ranking: Breaker, patience: Retry }";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=README.md");
    println!("cargo::rerun-if-changed=docs");
    println!("cargo::rerun-if-changed=released");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let mut modules = String::new();
    let mut pages = manual::pages(Path::new("."))?;
    // Programs that followed an earlier release's manual must keep compiling.
    for released in fs::read_dir("released")? {
        pages.push(manual::Page::read(released?.path())?);
    }
    for page in pages {
        for block in page.blocks.iter().filter(|block| block.language == "rust") {
            let name = page.name.to_lowercase().replace('-', "_");
            modules +=
                &format!("mod page_{name}_line_{} {{\n{}\n}}\n", block.line, complete(&block.text));
            if page.name == "tutorial" && is_program(&block.text) {
                fs::write(out_dir.join("greeter.rs"), &block.text)?;
            }
        }
    }
    Ok(fs::write(out_dir.join("shown.rs"), modules)?)
}

fn is_program(code: &str) -> bool {
    code.contains("fn main(")
}

/// A program must compile as it is. Methods get a type, and anything else a function, with the stand-ins in scope.
fn complete(code: &str) -> String {
    let is_method = |line: &str| line.starts_with("async fn ") && line.contains("(&self");
    if is_program(code) {
        code.into()
    } else if code.lines().any(is_method) {
        format!("use super::*;\n{APP}\nimpl App {{\n{code}}}")
    } else {
        format!(
            "use super::*;\nasync fn shown({GIVEN}) -> anyhow::Result<()> {{\n{code};\nOk(())\n}}"
        )
    }
}
