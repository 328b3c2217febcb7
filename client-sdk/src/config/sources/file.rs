use std::{
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_properties::{Disk, Fault, File, Files, Format, Layer, Request};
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

/// A local YAML, `.properties` or XML properties file, read as a Spring application would.
///
/// Its variants for the active profiles (`orders-dev.yml` for `orders.yml`) and its imports are read too. All are read
/// again within about half a second of being saved, replaced or relinked. If one does not parse, or a required one is
/// gone, the last values stay.
#[derive(Debug)]
pub struct ConfigFile {
    path: PathBuf,
    profiles: Vec<String>,
    optional: bool,
    /// Each path that the last read looked for, found or not, as it was just before.
    seen: Vec<(String, Option<Stamp>)>,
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
    async fn look(&self) -> Vec<(String, Option<Stamp>)> {
        let mut files = self.seen.clone();
        let looking = spawn_blocking(move || {
            files.iter_mut().for_each(|(path, stamp)| *stamp = Stamp::of(path));
            files
        });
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
        loop {
            let (path, profiles, optional) = (path.clone(), self.profiles.clone(), self.optional);
            let reading = spawn_blocking(move || {
                let mut recorder = Recorder::default();
                (recorder.load(path, &profiles, optional), recorder.seen)
            });
            let snapshot;
            (snapshot, self.seen) = reading.await?;
            if self.look().await == self.seen {
                return snapshot;
            }
            // A file was written while it was read.
            self.changed().await;
        }
    }

    async fn changed(&mut self) {
        let mut latest = self.seen.clone();
        let mut quiet = Duration::ZERO;
        loop {
            let pause = if latest == self.seen { POLL } else { SETTLE };
            sleep(pause).await;
            let now = self.look().await;
            quiet = if now == latest { quiet + pause } else { Duration::ZERO };
            latest = now;
            let mut changed = latest.iter().zip(&self.seen).filter(|(now, before)| now != before);
            let emptied =
                changed.any(|((_, stamp), _)| stamp.is_some_and(|stamp| stamp.length == 0));
            if latest != self.seen && quiet >= if emptied { SETTLE_EMPTY } else { SETTLE } {
                return;
            }
        }
    }
}

/// Reads from the disk, and notes what it was asked for.
#[derive(Default)]
struct Recorder {
    seen: Vec<(String, Option<Stamp>)>,
}

impl Recorder {
    fn load(
        &mut self,
        path: String,
        profiles: &[String],
        optional: bool,
    ) -> Result<Snapshot, BoxError> {
        if optional && matches!(fs::exists(&path), Ok(false)) {
            self.seen.push((path, None));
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
        self.seen.push((path.to_owned(), Stamp::of(path)));
        Disk.read(path, format)
    }
}

/// What tells one version of a file from another, with links followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
    /// The inode and the time of its last change, which a copy that preserves `modified` cannot preserve.
    #[cfg(unix)]
    identity: (u64, i64, i64),
}

impl Stamp {
    fn of(path: &str) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let metadata = fs::metadata(path).ok()?;
        Some(Self {
            length: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            identity: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}
