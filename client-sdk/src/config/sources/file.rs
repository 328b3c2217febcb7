//! Local files as a source. A change is read only once its writer has finished, so that half a file is never applied.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use muster_properties::{Disk, Fault, File, Files, Format, Layer, Request, saved};
use tokio::{task::spawn_blocking, time::sleep};

use super::{Snapshot, Source};
use crate::config::BoxError;

/// Files are polled. Change events would come sooner, but they miss network and container mounts, and a link that is
/// swapped anywhere along the path, which is how Kubernetes updates a ConfigMap.
const POLL: Duration = Duration::from_millis(200);
/// How long changed files must then stay as they are.
const SETTLE: Duration = Duration::from_millis(300);
/// An empty file parses, but is far more often one that `generate > file` has yet to fill.
const SETTLE_EMPTY: Duration = Duration::from_secs(5);
/// After this long, a writer that neither writes nor closes is worth a warning.
const STALLED: Duration = Duration::from_secs(5);

/// A local YAML, `.properties` or XML properties file, read as a Spring application would.
///
/// Its variants for the active profiles (`orders-dev.yml` for `orders.yml`) and its imports are read too. All are read
/// again within about half a second of being saved, replaced or relinked. If one does not parse, a required one is
/// gone, or on Linux its writer has not closed it yet, the last values stay.
#[derive(Debug)]
pub struct ConfigFile {
    path: PathBuf,
    profiles: Vec<String>,
    optional: bool,
    /// Each path that the last read looked for, found or not, as it was just before.
    seen: Vec<FileState>,
}

impl ConfigFile {
    /// The file at `path`, which must exist. Its extension gives its format.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let path = std::path::absolute(&path).unwrap_or(path);
        Self { path, profiles: Vec::new(), optional: false, seen: Vec::new() }
    }

    /// The active profiles; the last wins. By default `spring.profiles.active` gives them, as a variable or in the file.
    #[must_use]
    pub fn profiles(mut self, profiles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.profiles = profiles.into_iter().map(Into::into).collect();
        self
    }

    /// Lets the file be absent. It is read if it appears.
    #[must_use]
    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    /// The files as they are now, in the order of `seen`.
    async fn stat(&self) -> Vec<FileState> {
        let files = self.seen.clone();
        let looking =
            spawn_blocking(move || files.into_iter().map(|it| FileState::at(it.path)).collect());
        looking.await.unwrap_or_else(|_| self.seen.clone())
    }
}

impl Source for ConfigFile {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    async fn load(&mut self) -> Result<Snapshot, BoxError> {
        let path = self
            .path
            .to_str()
            .ok_or("the path is not Unicode")?
            .replace(std::path::MAIN_SEPARATOR, "/");
        let has_earlier_values = !self.seen.is_empty();
        loop {
            let (path, profiles, optional) = (path.clone(), self.profiles.clone(), self.optional);
            let reading = spawn_blocking(move || {
                let mut recorder = Recorder::default();
                (recorder.load(path, &profiles, optional), recorder.seen)
            });
            let snapshot;
            (snapshot, self.seen) = reading.await?;
            // A start has no values to keep, so it waits for a writer where a refresh fails.
            let awaits_writer = !has_earlier_values && self.seen.iter().any(|file| file.is_open);
            if !awaits_writer && self.stat().await == self.seen {
                return snapshot;
            }
            self.changed().await;
        }
    }

    async fn changed(&mut self) {
        let mut latest = self.seen.clone();
        let mut quiet = Duration::ZERO;
        loop {
            let pause = if latest == self.seen { POLL } else { SETTLE };
            sleep(pause).await;
            let now = self.stat().await;
            quiet = if now == latest { quiet + pause } else { Duration::ZERO };
            latest = now;
            if let Some(FileState { path, .. }) = latest.iter().find(|file| file.is_open) {
                if (STALLED..STALLED + pause).contains(&quiet) {
                    tracing::warn!(
                        path,
                        "waiting for the program that writes this file to close it"
                    );
                }
                continue;
            }
            let mut changed = latest.iter().zip(&self.seen).filter(|(now, before)| now != before);
            let emptied = changed.any(|(now, _)| now.stamp.is_some_and(|stamp| stamp.is_empty()));
            if latest != self.seen && quiet >= if emptied { SETTLE_EMPTY } else { SETTLE } {
                return;
            }
        }
    }
}

/// Reads from the disk, and notes what it was asked for.
#[derive(Default)]
struct Recorder {
    seen: Vec<FileState>,
}

impl Recorder {
    fn load(
        &mut self,
        path: String,
        profiles: &[String],
        optional: bool,
    ) -> Result<Snapshot, BoxError> {
        if optional && matches!(fs::exists(&path), Ok(false)) {
            self.seen.push(FileState { stamp: None, ..FileState::at(path) });
            return Ok(Snapshot::default());
        }
        let (locations, variables) = ([path], Layer::process_variables());
        let variables = |key: &str| variables.text(key).map(str::to_owned);
        let loaded =
            muster_properties::load(self, &Request::application(profiles, &locations, &variables))?;
        if let Some(import) =
            loaded.foreign_imports.iter().find(|import| !import.starts_with("optional:"))
        {
            let kind = import.split(':').next().unwrap_or_default();
            return Err(
                format!("`spring.config.import` can import files only, not `{kind}:`").into()
            );
        }
        Ok(Snapshot::new(loaded.sources.into_iter().map(Layer::from)))
    }
}

impl Files for Recorder {
    fn read(&mut self, path: &str, format: Format) -> Result<Option<Arc<File>>, Fault> {
        self.seen.push(FileState::at(path.to_owned()));
        Disk.read(path, format)
    }
}

/// What was at a path at one time.
#[derive(Clone, Debug, PartialEq, Eq)]
struct FileState {
    path: String,
    stamp: Option<saved::Stamp>,
    /// It has been changed, and not yet closed.
    is_open: bool,
}

impl FileState {
    fn at(path: String) -> Self {
        let file = Path::new(&path);
        Self { stamp: saved::Stamp::of(file), is_open: saved::is_being_written(file), path }
    }
}
