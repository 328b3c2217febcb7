//! Someone who keeps changing the configuration.

use std::{cell::RefCell, path::Path, time::Duration};

use anyhow::Result;
use muster_harness::{GitDaemon, GitRepo};
use tokio::time::sleep;

const PACE: Duration = Duration::from_millis(1500);

/// For clients that never read it.
pub(crate) const LARGE_FILE: &str = "large.bin";
const LARGE_FILE_BYTES: usize = 8 << 20;

pub(crate) struct Author {
    repo: GitRepo,
    history: RefCell<History>,
}

#[derive(Clone, Default)]
pub(crate) struct History {
    /// Also the value of `soak.revision` in the last commit.
    pub(crate) commits: u64,
    pub(crate) bad_commits: u64,
    pub(crate) head_is_bad: bool,
    pub(crate) last_good_revision: u64,
    pub(crate) last_good_commit: String,
}

impl Author {
    pub(crate) fn new() -> Result<Self> {
        let author = Self { repo: GitRepo::new()?, history: RefCell::default() };
        author.repo.write(LARGE_FILE, vec![0; LARGE_FILE_BYTES])?;
        author.commit()?;
        Ok(author)
    }

    pub(crate) async fn serve(&self) -> Result<GitDaemon> {
        self.repo.serve().await
    }

    pub(crate) fn repository(&self) -> &Path {
        self.repo.path()
    }

    pub(crate) fn history(&self) -> History {
        self.history.borrow().clone()
    }

    /// Commits good files until [`go_wrong`](Self::go_wrong), and bad ones after it. It ends only with an error.
    pub(crate) async fn keep_committing(&self) -> Result<()> {
        self.history.borrow_mut().head_is_bad = false;
        loop {
            self.commit()?;
            sleep(PACE).await;
        }
    }

    pub(crate) fn go_wrong(&self) -> Result<()> {
        self.history.borrow_mut().head_is_bad = true;
        self.commit()
    }

    fn commit(&self) -> Result<()> {
        let mut history = self.history.borrow_mut();
        history.commits += 1;
        let revision = history.commits;
        // The padding overfills a stalled watcher's window.
        let mut file =
            format!("greeting: hello-{revision}\nsoak:\n  revision: {revision}\n  padding: {revision:01024}x\n").into_bytes();
        if history.head_is_bad {
            let flaws: [&[u8]; 2] = [b"  list: [never closed\n", b"  text: not UTF-8 \xff\n"];
            file.extend(flaws[revision as usize % flaws.len()]);
        }
        let commit = self.repo.commit_files([("application.yml", file)])?;
        if history.head_is_bad {
            history.bad_commits += 1;
        } else {
            (history.last_good_revision, history.last_good_commit) = (revision, commit);
        }
        Ok(())
    }
}
