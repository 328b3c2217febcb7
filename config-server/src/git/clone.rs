//! The bare clone of one remote, on disk. Everything here blocks.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use git2::{ErrorClass, ObjectFormat, Repository, RepositoryInitOptions};

use super::{
    labels::is_served,
    options::release_memory,
    snapshot::{Refs, Snapshot},
    transport::Transport,
};

/// Each fetch adds a pack, and libgit2 never merges them. Past this many the remote is cloned afresh.
const MAX_PACKS: usize = 128;
const REFSPECS: [&str; 2] = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];

/// A folder that holds one clone, locked, since two sources may have the same URI.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) path: PathBuf,
    lock: File,
}

impl Slot {
    pub(super) fn claim(clones: &Path, uri: &str) -> io::Result<Self> {
        let mut number = 0;
        loop {
            let path = clones.join(format!("{}-{number}", short_hash(uri)));
            fs::create_dir_all(&path)?;
            let lock = File::create(path.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, lock }),
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // Closing alone would not do if a child process had inherited the descriptor.
        let _ = self.lock.unlock();
    }
}

pub(super) fn short_hash(text: &str) -> String {
    hex::encode(&openssl::sha::sha256(text.as_bytes())[..10])
}

/// The only writer of a clone.
#[derive(Debug)]
pub(super) struct Fetcher {
    path: PathBuf,
    transport: Transport,
    /// A user's own checkout of the same remote, which stands in until the remote first answers.
    checkout: Option<PathBuf>,
    pub(super) snapshot: Option<Arc<Snapshot>>,
}

impl Fetcher {
    /// Takes up the clone that an earlier run left, unless it is unreadable.
    pub(super) fn open(slot: &Slot, transport: Transport, checkout: Option<PathBuf>) -> Self {
        let mut fetcher =
            Self { path: slot.path.join("clone.git"), transport, checkout, snapshot: None };
        if let Ok(refs) = Repository::open_bare(&fetcher.path).and_then(|clone| Refs::read(&clone))
        {
            fetcher.adopt(refs);
        }
        fetcher
    }

    /// Brings the clone up to date. A `damaged` one is replaced, but only once its successor is whole.
    pub(super) fn fetch(&mut self, damaged: bool) -> Result<(), git2::Error> {
        if let Some(snapshot) = self.snapshot.clone().filter(|_| !damaged && self.path.exists()) {
            match self.update(&snapshot) {
                Ok(true) if self.has_too_many_packs() => {}
                Ok(_) => return Ok(()),
                Err(Failure::Elsewhere(error)) => return Err(error),
                Err(Failure::Clone(error)) => {
                    tracing::warn!(error = error.message(), "the clone is damaged")
                }
            }
        }
        let cloned = self.clone_remote().inspect(|()| release_memory());
        if cloned.is_err()
            && self.snapshot.is_none()
            && let Some(checkout) = self.checkout.clone()
            && let Err(error) = self.clone_checkout(&checkout)
        {
            tracing::warn!(error = error.message(), "cannot copy {}", checkout.display());
        }
        cloned
    }

    /// Returns whether anything changed.
    fn update(&mut self, snapshot: &Snapshot) -> Result<bool, Failure> {
        let clone = snapshot.open()?;
        let mut remote = clone.remote_anonymous(&self.transport.remote.uri)?;
        let mut connection = self.transport.connect(&mut remote).map_err(Failure::Elsewhere)?;
        if snapshot.refs.matches(connection.list()?) {
            return Ok(false);
        }
        let refs = Refs::advertised(connection.list()?);
        let mut options = self.transport.fetch_options()?;
        connection.remote().download(&REFSPECS, Some(&mut options))?;
        refs.write(&clone, &snapshot.refs)?;
        drop((connection, options));
        self.adopt(refs);
        Ok(true)
    }

    fn clone_remote(&mut self) -> Result<(), git2::Error> {
        let uri = self.transport.remote.uri.as_str();
        let mut probe = git2::Remote::create_detached(uri)?;
        let format = self.transport.connect(&mut probe)?.remote().object_format()?;
        let refs = self.replace(format, |clone| {
            let mut remote = clone.remote_anonymous(uri)?;
            remote.download(&REFSPECS, Some(&mut self.transport.fetch_options()?))?;
            Ok(Refs::advertised(remote.list()?))
        })?;
        self.adopt(refs);
        Ok(())
    }

    /// Copies what the checkout last saw of the remote, over its own branches.
    fn clone_checkout(&mut self, path: &Path) -> Result<(), git2::Error> {
        let checkout = Repository::open(path)?;
        let mut refs = Refs::read(&checkout)?;
        let tracked = refs.targets.iter().filter_map(|(name, target)| {
            Some((format!("refs/heads/{}", name.strip_prefix("refs/remotes/origin/")?), *target))
        });
        refs.targets.extend(tracked.collect::<Vec<_>>());
        refs.targets.retain(|name, _| is_served(name));
        refs.head = None;
        let refs = self.replace(checkout.object_format(), |clone| {
            let mut source = clone.remote_anonymous(&path.to_string_lossy())?;
            source.download(&["+refs/*:refs/*"], None).map(|()| refs)
        })?;
        self.adopt(refs);
        Ok(())
    }

    /// Fills a new clone beside the old one, then swaps them.
    fn replace(
        &self,
        format: ObjectFormat,
        download: impl FnOnce(&Repository) -> Result<Refs, git2::Error>,
    ) -> Result<Refs, git2::Error> {
        let next = self.path.with_extension("new");
        remove(&next)?;
        let mut options = RepositoryInitOptions::new();
        options.bare(true).external_template(false).object_format(format);
        let filled = Repository::init_opts(&next, &options).and_then(|clone| {
            let refs = download(&clone)?;
            refs.write(&clone, &Refs::default()).map(|()| refs)
        });
        // Half a clone is of no use, and may have taken the last of the disk.
        let refs = filled.inspect_err(|_| drop(remove(&next)))?;
        remove(&self.path)?;
        fs::rename(&next, &self.path).map_err(|error| disk_error(&self.path, &error))?;
        Ok(refs)
    }

    /// The snapshot gets handles of its own, since a handle keeps each pack that it has read open.
    fn adopt(&mut self, refs: Refs) {
        self.snapshot = Some(Arc::new(Snapshot::new(self.path.clone(), refs)));
    }

    fn has_too_many_packs(&self) -> bool {
        // Each pack comes with an index.
        fs::read_dir(self.path.join("objects/pack"))
            .is_ok_and(|files| files.count() > 2 * MAX_PACKS)
    }
}

/// Whose fault a failed update is.
enum Failure {
    /// The remote's or the disk's, so that a new clone would not help.
    Elsewhere(git2::Error),
    Clone(git2::Error),
}

impl From<git2::Error> for Failure {
    fn from(error: git2::Error) -> Self {
        // libgit2 passes on the system's words, but not its error number.
        let is_full =
            ["No space left", "quota exceeded"].map(|words| error.message().contains(words));
        match error.class() {
            ErrorClass::Net | ErrorClass::Http | ErrorClass::Ssh | ErrorClass::Ssl => {
                Self::Elsewhere(error)
            }
            _ if is_full.contains(&true) => Self::Elsewhere(error),
            _ => Self::Clone(error),
        }
    }
}

fn remove(folder: &Path) -> Result<(), git2::Error> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(disk_error(folder, &error)),
        _ => Ok(()),
    }
}

fn disk_error(path: &Path, error: &io::Error) -> git2::Error {
    git2::Error::from_str(&format!("cannot write {}: {error}", path.display()))
}
