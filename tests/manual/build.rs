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

use protox::prost::Message;

/// What a fragment may use without having made it.
const GIVEN: &str = "muster: muster_sdk::Muster, locks: muster_sdk::locks::Locks, order: Order, \
                     telemetry: muster_sdk::telemetry::Telemetry";
/// What a method may use. Each example has its own, since several may name a method alike.
const APP: &str = "struct App { locks: muster_sdk::locks::Locks, ranking: muster_sdk::breaker::Breaker, \
                   patience: muster_sdk::retry::Retry }";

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
        let is_released = page.path.starts_with("released");
        for block in &page.blocks {
            if let Some(file) = block.file.as_ref().filter(|_| page.name == "grpc-tutorial") {
                let path = out_dir.join("stock").join(file);
                fs::create_dir_all(path.with_file_name(""))?;
                fs::write(path, &block.text)?;
            }
            // The files of a crate are compiled together, as one of this package's programs.
            if block.language != "rust"
                || block.file.as_ref().is_some_and(|it| it.starts_with("src/"))
            {
                continue;
            }
            let imports = if is_released && !is_program(&block.text) {
                "use super::released::*;"
            } else {
                ""
            };
            let name = page.name.to_lowercase().replace('-', "_");
            modules += &format!(
                "mod page_{name}_line_{} {{\n{imports}\n{}\n}}\n",
                block.line,
                complete(&block.text)
            );
            if page.name == "tutorial" && is_program(&block.text) {
                fs::write(out_dir.join("greeter.rs"), &block.text)?;
            }
        }
    }
    // A build script cannot run the tutorial's, so this does the same. The full test runs the real one.
    let descriptor = protox::compile(["stock.proto"], [out_dir.join("stock/proto")])?;
    fs::write(out_dir.join("stock.bin"), descriptor.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds(descriptor)?;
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
        let (imports, methods): (Vec<_>, Vec<_>) =
            code.lines().partition(|it| it.starts_with("use "));
        format!(
            "use super::*;\n{}\n{APP}\nimpl App {{\n{}\n}}",
            imports.join("\n"),
            methods.join("\n")
        )
    } else {
        format!(
            "use super::*;\nasync fn shown({GIVEN}) -> anyhow::Result<()> {{\n{code};\nOk(())\n}}"
        )
    }
}
