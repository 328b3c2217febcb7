//! Generated configuration repositories, whose environments are about 2 KB each.

use std::{
    fmt::{self, Display, Formatter},
    io::{self, BufWriter, Write},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use muster_harness::GitRepo;

use crate::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    /// Each has one file, beside the two that all share.
    pub(crate) applications: usize,
    pub(crate) branches: usize,
    pub(crate) commits: usize,
}

impl Shape {
    pub(crate) const SMALL: Self = Self { applications: 100, branches: 1, commits: 1 };

    pub(crate) fn usual(plan: Plan) -> Self {
        Self::scaled(plan.pick(10, 1))
    }

    pub(crate) fn tenfold(plan: Plan) -> Self {
        Self::scaled(plan.pick(100, 10))
    }

    fn scaled(scale: usize) -> Self {
        Self { applications: 20 * scale, branches: 4 * scale, commits: 50 * scale }
    }
}

impl Display for Shape {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} files, {} branches, {} commits",
            self.applications, self.branches, self.commits
        )
    }
}

#[derive(Debug)]
pub(crate) struct Repository {
    pub(crate) git: GitRepo,
    pub(crate) shape: Shape,
    /// The commit of `main` as generated.
    pub(crate) head: String,
    pub(crate) name: String,
}

impl Repository {
    /// A repository whose applications are called `NAME-0`, `NAME-1` and so on.
    pub(crate) fn generate(name: &str, shape: Shape) -> Result<Self> {
        let mut repository =
            Self { git: GitRepo::new()?, shape, head: String::new(), name: name.into() };
        let mut command = repository.git.command();
        let mut import = command.args(["fast-import", "--quiet"]).stdin(Stdio::piped()).spawn()?;
        repository.write_history(BufWriter::new(import.stdin.take().context("no input")?))?;
        ensure!(import.wait()?.success(), "`git fast-import` failed");
        repository.git.git(&["reset", "--hard"])?;
        repository.git.git(&["gc", "--quiet"])?;
        repository.head = repository.git.git(&["rev-parse", "HEAD"])?;
        Ok(repository)
    }

    pub(crate) fn application(&self, index: usize) -> String {
        format!("{}-{index}", self.name)
    }

    /// The first commit adds every file, and each later one changes one application's.
    fn write_history(&self, mut out: impl Write) -> io::Result<()> {
        let Shape { applications, branches, commits } = self.shape;
        for commit in 1..=commits {
            let time = 1_700_000_000 + commit;
            writeln!(out, "commit refs/heads/main\nmark :{commit}")?;
            writeln!(out, "committer Test <test@example.com> {time} +0000\ndata 7\nChange")?;
            let mut changed = commit % applications..commit % applications + 1;
            if commit == 1 {
                changed = 0..applications;
                write_file(&mut out, "application", &settings("shared", 15, commit))?;
                write_file(&mut out, "application-prod", &settings("prod", 10, commit))?;
            }
            for name in changed.map(|index| self.application(index)) {
                let text = format!("service.name: {name}\n{}", settings("own", 20, commit));
                write_file(&mut out, &name, &text)?;
            }
        }
        for branch in 1..branches {
            writeln!(
                out,
                "reset refs/heads/topic-{branch}\nfrom :{}",
                branch * commits / branches
            )?;
        }
        out.flush()
    }
}

fn write_file(out: &mut impl Write, name: &str, text: &str) -> io::Result<()> {
    writeln!(out, "M 644 inline {name}.yml\ndata {}\n{text}", text.len())
}

fn settings(group: &str, count: usize, revision: usize) -> String {
    let lines = (0..count).map(|key| format!("  setting-{key}: value {key} of r{revision}\n"));
    format!("{group}:\n{}", lines.collect::<String>())
}
