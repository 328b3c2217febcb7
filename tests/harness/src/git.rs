//! A git repository, written by the real `git` program.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{Process, eventually, free_port};

/// A temporary git repository, removed on drop. The user's own git settings do not affect it.
#[derive(Debug)]
pub struct GitRepo {
    dir: TempDir,
}

impl GitRepo {
    /// An empty repository with a work tree, on the branch `main`.
    pub fn new() -> Result<Self> {
        Self::init(&[])
    }

    /// An empty bare repository, to push to.
    pub fn bare() -> Result<Self> {
        Self::init(&["--bare"])
    }

    /// A repository whose first commit holds `files`, as pairs of path and content.
    pub fn with_files(
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> Result<Self> {
        let repo = Self::new()?;
        repo.commit_files(files)?;
        Ok(repo)
    }

    fn init(options: &[&str]) -> Result<Self> {
        let repo = Self { dir: TempDir::with_prefix("repo-")? };
        repo.git(&[&["init", "--initial-branch=main"], options].concat())?;
        Ok(repo)
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Its `file://` URI.
    pub fn uri(&self) -> String {
        format!("file://{}", self.path().display())
    }

    /// Saves a file in the work tree, making its folders, without committing it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().context("a file needs a name")?)?;
        Ok(fs::write(path, content)?)
    }

    /// Commits all that changed in the work tree, and returns the commit's id.
    pub fn commit(&self, message: &str) -> Result<String> {
        self.git(&["add", "--all"])?;
        self.git(&["commit", "--allow-empty", "--message", message])?;
        self.git(&["rev-parse", "HEAD"])
    }

    /// Saves and commits `files`, and returns the commit's id.
    ///
    /// The commit is prepared first, so that the branch moves as soon as the files are saved. On a busy machine, a server that
    /// reads the work tree in place would otherwise announce the new values under the old commit.
    pub fn commit_files(
        &self,
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> Result<String> {
        let (files, staging) = (Vec::from_iter(files), Self { dir: TempDir::new()? });
        files.iter().try_for_each(|(path, content)| staging.write(path, content))?;
        self.git(&["add", "--all"])?;
        self.git(&[
            "--work-tree",
            &staging.path().to_string_lossy(),
            "add",
            "--ignore-removal",
            ":/",
        ])?;
        let (tree, parent) =
            (self.git(&["write-tree"])?, self.git(&["rev-parse", "--verify", "HEAD"]));
        let mut words = vec!["commit-tree", &tree, "-m", "Change the configuration"];
        words.extend(parent.iter().flat_map(|parent| ["-p", parent]));
        let (commit, branch) = (self.git(&words)?, self.git(&["symbolic-ref", "HEAD"])?);

        files.iter().try_for_each(|(path, content)| self.replace(path, content))?;
        self.replace(format!(".git/{branch}"), format!("{commit}\n"))?;
        Ok(commit)
    }

    /// Saves a file in one step, so that no reader finds it empty, however slow the machine is.
    fn replace(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().context("a file needs a name")?)?;
        self.write(".git/next", content)?;
        Ok(fs::rename(self.path().join(".git/next"), path)?)
    }

    /// Serves it on loopback over the `git:` protocol.
    pub async fn serve(&self) -> Result<GitDaemon> {
        let port = free_port()?;
        // Run as `git daemon` it would be a child of `git`, and outlive a kill.
        let mut daemon = Command::new(Path::new(&self.git(&["--exec-path"])?).join("git-daemon"));
        daemon.args(["--export-all", "--reuseaddr", "--max-connections=0", "--listen=127.0.0.1"]);
        daemon.arg(format!("--port={port}"));
        daemon.arg(format!("--interpolated-path={}", self.path().display()));
        let mut process = Process::spawn("git daemon", daemon)?;
        process.keep_quiet();
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        eventually("git daemon to listen", async || Ok(TcpStream::connect(addr).await?)).await?;
        Ok(GitDaemon { addr, _process: process })
    }

    /// Runs `git` in the repository, and returns its trimmed output.
    pub fn git(&self, args: &[&str]) -> Result<String> {
        let output = self.command().args(args).output().context("cannot run `git`")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`git {}` failed: {complaint}", args.join(" "));
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    /// A `git` command for the repository, for callers that need its input.
    pub fn command(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(self.path())
            // A git hook that runs the tests points these at the developer's own repository.
            .env_remove("GIT_DIR")
            .env_remove("GIT_INDEX_FILE")
            .env_remove("GIT_WORK_TREE")
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]);
        git
    }
}

/// A `git daemon` that serves one repository under any path, until it is dropped.
#[derive(Debug)]
pub struct GitDaemon {
    addr: SocketAddr,
    _process: Process,
}

impl GitDaemon {
    /// Its address, to put a [`Proxy`](crate::Proxy) in front of.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The repository's `git://` URI.
    pub fn uri(&self) -> String {
        format!("git://{}/config", self.addr)
    }
}
