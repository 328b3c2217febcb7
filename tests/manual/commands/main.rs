//! Runs each page's `sh` blocks in order, as a reader would type them.
//!
//! A page has a network and a process namespace of its own, so its servers get the real ports and nothing outlives it.

mod step;
mod tutorial {
    pub(crate) mod full;
}

use std::{env, path::Path, process::Command, thread};

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, binary};
use muster_manual::{Page, pages};
use tempfile::TempDir;

use crate::step::{Cargo, steps};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// Enough to overlap the pages' waits, without starving their servers.
const PAGES_AT_ONCE: usize = 4;

fn follow(page: &Page, cargo: Cargo) -> Result<()> {
    let home = TempDir::new()?;
    let repository = GitRepo::with_files([("application.yml", "greeting: Hello")])?;
    let steps = steps(page, &Path::new(HERE).join("../.."), cargo)?;
    let steps =
        steps.iter().map(|it| it.replace("https://git.example.com/config.git", &repository.uri()));
    let programs = binary("muster")?.with_file_name("");
    let inherited = env::var("PATH")?;
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "--pid", "--kill-child"])
        .arg(format!("{HERE}/commands/terminal"))
        .arg(&page.name)
        .args(steps)
        .current_dir(&home)
        .env_clear()
        .env("HOME", home.path())
        .env("PATH", format!("{}:{inherited}:/usr/sbin", programs.display()))
        .envs(if cargo == Cargo::Real { tutorial::full::variables()? } else { Vec::new() })
        .output()
        .context("cannot run unshare")?;
    let transcript = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("---- {} ----\n{transcript}", page.name);
    ensure!(output.status.success(), "its last command failed");
    Ok(())
}

#[test]
fn the_commands_in_the_manual_work() -> Result<()> {
    let mut pages = pages(&Path::new(HERE).join("../.."))?;
    pages.retain(|page| page.blocks.iter().any(|block| block.language == "sh"));
    let failures_in = |share: &[Page]| -> Vec<String> {
        let failure = |page: &Page| {
            follow(page, Cargo::Replaced).err().map(|why| format!("{}: {why:#}", page.name))
        };
        share.iter().filter_map(failure).collect()
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let shares = pages.chunks(pages.len().div_ceil(PAGES_AT_ONCE));
        let readers: Vec<_> = shares.map(|share| scope.spawn(move || failures_in(share))).collect();
        readers.into_iter().flat_map(|reader| reader.join().expect("it does not panic")).collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
