//! A repository's files, and the requests to make of it.
//!
//! A file in `scenarios/` starts with its requests, one on each line:
//!
//! - `read APPLICATION PROFILES` reads an environment in every way.
//! - `file APPLICATION PROFILES PATH` reads a file, as text and as bytes.
//!
//! The repository's files follow, each under a line of the form `-- PATH --`.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, bail};
use muster_harness::GitRepo;

use super::pair::Request;

#[derive(Debug, Default)]
pub(super) struct Scenario {
    pub(super) branch: String,
    pub(super) files: BTreeMap<String, String>,
    pub(super) requests: Vec<Request>,
}

impl Scenario {
    /// Every scenario in `scenarios/`.
    pub(super) fn written() -> Result<Vec<Self>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("interop/config_parity/scenarios");
        let read = |path: &Path| {
            let name = path.file_stem().context("a scenario needs a name")?;
            Self::parse(&name.to_string_lossy(), &fs::read_to_string(path)?)
        };
        fs::read_dir(folder)?.map(|entry| read(&entry?.path())).collect()
    }

    pub(super) fn parse(branch: &str, text: &str) -> Result<Self> {
        let mut scenario = Self { branch: branch.into(), ..Self::default() };
        let mut parts = text.split("\n-- ");
        for line in parts.next().unwrap_or_default().lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [] | ["#", ..] => {}
                ["read", application, profiles] => scenario.read(application, profiles),
                ["file", application, profiles, path] => scenario.file(application, profiles, path),
                _ => bail!("the scenario {branch} has the unknown request {line:?}"),
            }
        }
        for part in parts {
            let (path, content) = part.split_once(" --").context("a heading does not end")?;
            let content = content.lines().skip(1).flat_map(|line| [line, "\n"]).collect();
            scenario.files.insert(path.into(), content);
        }
        Ok(scenario)
    }

    pub(super) fn read(&mut self, application: &str, profiles: &str) {
        self.requests.extend(Request::environment(application, profiles, Some(&self.branch)));
    }

    pub(super) fn file(&mut self, application: &str, profiles: &str, path: &str) {
        let text = Request::get(&format!("/{application}/{profiles}/{}/{path}", self.branch));
        self.requests.extend([text.clone().accept("application/octet-stream"), text]);
    }

    /// Makes the files the only commit of a branch, so that no earlier one can stand in for them.
    pub(super) fn commit_to(&self, repo: &GitRepo) -> Result<()> {
        repo.git(&["switch", "--orphan", &self.branch])?;
        repo.commit_files(&self.files)?;
        repo.git(&["switch", "main"]).map(drop)
    }
}
