//! From a page's blocks to the arguments of `terminal`.

use std::path::Path;

use anyhow::{Result, ensure};
use muster_manual::Page;

/// These need a Docker engine, a cluster or systemd. The tests of `deploy/` run what they would start.
const NEED_A_PLATFORM: [&str; 3] = ["docker", "kubectl", "sudo"];

/// Three words for each step: what to do, with what, and the text to expect or to save.
pub(crate) fn steps(page: &Page, root: &Path) -> Result<Vec<String>> {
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
                    let (action, command) = plan(line, root)?;
                    steps.push([action.into(), command, String::new()]);
                }
            }
        }
    }
    Ok(steps.concat())
}

fn plan(line: &str, root: &Path) -> Result<(&'static str, String)> {
    let is_variable = |word: &&str| word.contains('=');
    let words: Vec<_> = line.split_whitespace().take_while(|word| *word != "#").collect();
    let (variables, command) =
        words.split_at(words.iter().copied().take_while(is_variable).count());
    let streams = ["watch", "--watch", "tail", "register", "-N"];
    let action = match command {
        ["cargo", "run", rest @ ..] => {
            return plan(&[variables, &built(rest)].concat().join(" "), root);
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
        ["muster", "up", ..] | ["greeter", ..] => "serve",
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

/// The command that `cargo run ARGS` comes to. Without `--release`, it is the tutorial's.
fn built<'a>(args: &[&'a str]) -> Vec<&'a str> {
    let mut parts = args.splitn(2, |word| *word == "--");
    let program = match parts.next().unwrap_or_default() {
        [.., "-p", package] => package,
        ["--release"] => "muster",
        _ => "greeter",
    };
    [&[program], parts.next().unwrap_or_default()].concat()
}
