//! From a page's blocks to the arguments of `terminal`.

use std::path::Path;

use anyhow::{Result, ensure};
use muster_manual::Page;

/// These need a Docker engine, a cluster or systemd. The tests of `deploy/` run what they would start.
const NEED_A_PLATFORM: [&str; 4] = ["docker", "helm", "kubectl", "sudo"];

/// What is done with a page's `cargo` commands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cargo {
    /// The program that they would build has been built with the workspace.
    Replaced,
    /// They run offline, with this checkout for the SDK and its lock file for the other crates.
    Real,
}

/// Three words for each step: what to do, with what, and the text to expect or to save.
pub(crate) fn steps(page: &Page, root: &Path, cargo: Cargo) -> Result<Vec<String>> {
    let mut steps: Vec<[String; 3]> = Vec::new();
    for block in &page.blocks {
        if block.language != "sh" {
            steps.extend(block.file.clone().map(|file| ["save".into(), file, block.text.clone()]));
            continue;
        }
        for line in block.text.replace("\\\n", " ").lines().map(str::trim) {
            match (line.strip_prefix("#> "), steps.last_mut()) {
                (Some(shown), Some([_, _, expected])) => *expected += &format!("{shown}\n"),
                _ if line.is_empty() || line.starts_with('#') => {}
                _ => {
                    let (action, command) = match cargo {
                        Cargo::Real if line.contains("cargo ") => for_real(line, root),
                        _ => plan(
                            line,
                            root,
                            if page.name == "grpc-tutorial" { "stock" } else { "greeter" },
                        )?,
                    };
                    steps.push([action.into(), command, String::new()]);
                }
            }
        }
    }
    Ok(steps.concat())
}

fn for_real(line: &str, root: &Path) -> (&'static str, String) {
    let root = root.display();
    match line.strip_prefix("cargo new ") {
        Some(name) => ("run", format!("{line} && cp '{root}/Cargo.lock' {name}")),
        None if line.ends_with("cargo run") => ("serve", line.into()),
        // The wait for a server to start is too short for its first build.
        None if line == "cargo test" => ("run", format!("cargo build && {line}")),
        None => {
            ("run", line.replace(r#"--git "$MUSTER_GIT""#, &format!("--path '{root}/client-sdk'")))
        }
    }
}

/// `own` is the program that the page has its reader write.
fn plan(line: &str, root: &Path, own: &str) -> Result<(&'static str, String)> {
    let is_variable = |word: &&str| word.contains('=');
    let words: Vec<_> = line.split_whitespace().take_while(|word| *word != "#").collect();
    let (variables, command) =
        words.split_at(words.iter().copied().take_while(is_variable).count());
    let streams = ["watch", "--watch", "tail", "register", "-N"];
    let action = match command {
        ["cargo", "run", rest @ ..] => {
            return plan(&[variables, &built(rest, own)].concat().join(" "), root, own);
        }
        ["cargo", "new", name] => return Ok(("run", format!("mkdir {name}"))),
        [program, ..]
            if *program == "cargo" || NEED_A_PLATFORM.contains(program) || is_script(program) =>
        {
            let in_checkout = |word: &&&str| word.starts_with("deploy/") || is_script(word);
            for path in command.iter().filter(in_checkout).filter(|word| !word.contains('*')) {
                ensure!(root.join(path).exists(), "`{line}` names {path}, which is not there");
            }
            "skip"
        }
        ["muster", "up", ..] | ["greeter" | "stock", ..] => "serve",
        [program, ..] if program.starts_with("muster-") => "serve",
        ["muster" | "curl", rest @ ..] if rest.iter().any(|word| streams.contains(word)) => {
            "follow"
        }
        _ => "run",
    };
    Ok((action, line.into()))
}

/// The repository's own scripts build or test all of it, as most of Cargo's commands do.
fn is_script(program: &str) -> bool {
    [".ci/", "bench/", "deploy/", "tests/"].iter().any(|folder| program.starts_with(folder))
}

/// The command that `cargo run ARGS` comes to. Without `--release`, it is the reader's `own`.
fn built<'a>(args: &[&'a str], own: &'a str) -> Vec<&'a str> {
    let mut parts = args.splitn(2, |word| *word == "--");
    let program = match parts.next().unwrap_or_default() {
        [.., "-p", package] => package,
        ["--release"] => "muster",
        _ => own,
    };
    [&[program], parts.next().unwrap_or_default()].concat()
}
