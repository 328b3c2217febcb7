//! The bare clone of one remote, and how a fetch updates it. It stays on disk, so that a restart outlasts an outage.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use aws_lc_rs::digest::{SHA256, digest};
use git2::{ErrorClass, Repository, RepositoryInitOptions};
use muster_net::cause::WithCauses;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{
    error::FetchError,
    fetched::{Fetched, Refs},
    labels::is_served,
    options::release_memory,
    throttle::Throttle,
    transport::{self, Advertisement, Session, Transport},
};

/// Each fetch adds a pack, and libgit2 never merges them. Past this many the remote is cloned afresh.
const MAX_PACKS: usize = 128;

/// A folder that holds one clone, locked, since two sources may have the same URI.
#[derive(Debug)]
pub(super) struct CloneFolder {
    pub(super) path: PathBuf,
    lock: File,
}

impl CloneFolder {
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

impl Drop for CloneFolder {
    fn drop(&mut self) {
        // Closing alone would not do if a child process had inherited the descriptor.
        let _ = self.lock.unlock();
    }
}

pub(super) fn short_hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..10])
}

/// The only writer of a clone.
pub(super) struct Fetcher {
    path: PathBuf,
    transport: Transport,
    throttle: Throttle,
    /// Bounds the threads that all fetchers take.
    threads: Arc<Semaphore>,
    /// A user's own checkout of the same remote, which stands in until the remote first answers.
    checkout: Option<PathBuf>,
    pub(super) fetched: Option<Arc<Fetched>>,
}

impl Fetcher {
    /// Takes up the clone that an earlier run left, unless it is unreadable.
    pub(super) fn open(
        folder: &CloneFolder,
        transport: Transport,
        checkout: Option<PathBuf>,
        threads: Arc<Semaphore>,
    ) -> Self {
        transport::register();
        let (path, throttle) = (folder.path.join("clone.git"), Throttle::new(transport.account()));
        let mut fetcher = Self { path, transport, throttle, threads, checkout, fetched: None };
        if let Ok(refs) = Repository::open_bare(&fetcher.path).and_then(|clone| Refs::read(&clone))
        {
            fetcher.adopt(refs);
        }
        fetcher
    }

    /// Brings the clone up to date. A `damaged` one is replaced, but only once its successor is whole.
    pub(super) async fn fetch(&mut self, damaged: bool) -> Result<(), FetchError> {
        let outcome = match self.throttle.admit().await {
            Ok(_turn) => {
                let outcome = self.fetch_remote(damaged).await;
                self.throttle.record(outcome.as_ref().err());
                outcome
            }
            Err(paused) => Err(paused),
        };
        if self.fetched.is_none()
            && let Some(checkout) = self.checkout.clone()
        {
            let (path, from) = (self.path.clone(), checkout.clone());
            match self.on_thread(move || replace(&path, Upstream::local(from, true)?)).await {
                Ok(refs) => self.adopt(refs),
                Err(error) => {
                    tracing::warn!(error = %WithCauses(&error), "cannot copy {}", checkout.display())
                }
            }
        }
        outcome
    }

    async fn fetch_remote(&mut self, damaged: bool) -> Result<(), FetchError> {
        let mut source = self.connect().await?;
        if let Some(fetched) = self.fetched.clone().filter(|_| !damaged && self.path.exists()) {
            if fetched.refs == source.offer.refs {
                source.close();
                return Ok(());
            }
            match self.on_thread(move || source.fetch_into(&*fetched.open()?, &fetched.refs)).await
            {
                Ok(refs) => {
                    self.adopt(refs);
                    if !self.has_too_many_packs() {
                        return Ok(());
                    }
                }
                Err(FetchError::Git(error)) if new_clone_may_help(&error) => {
                    tracing::warn!(error = error.message(), "the clone is damaged");
                }
                Err(error) => return Err(error),
            }
            source = self.connect().await?;
        }
        let path = self.path.clone();
        let refs = self.on_thread(move || replace(&path, source)).await?;
        self.adopt(refs);
        Ok(())
    }

    /// Asks the remote what it has.
    async fn connect(&mut self) -> Result<Upstream, FetchError> {
        let source = match self.transport.local_path().map(Path::to_owned) {
            Some(path) => self.on_thread(move || Upstream::local(path, false)).await?,
            None => {
                let mut session = Box::new(self.transport.connect().await?);
                let offer = session.advertisement().await?;
                Upstream { offer, place: Place::Remote(session) }
            }
        };
        // Hosts refuse to delete the last branch. So the repository was lost, and an empty one took its place.
        let had_branches = self.fetched.as_ref().is_some_and(|old| old.refs.has_branches());
        if had_branches && !source.offer.refs.has_branches() {
            source.close();
            return Err(anyhow!("the remote has lost all its branches").into());
        }
        Ok(source)
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, FetchError> + Send + 'static,
    ) -> Result<T, FetchError> {
        let _permit = self.threads.acquire().await.context("the fetch was stopped")?;
        spawn_blocking(work).await.context("the fetch failed")?
    }

    /// The new value gets handles of its own, since a handle keeps each pack that it has read open.
    fn adopt(&mut self, refs: Refs) {
        self.fetched = Some(Arc::new(Fetched::new(self.path.clone(), refs)));
    }

    fn has_too_many_packs(&self) -> bool {
        // Each pack comes with an index.
        fs::read_dir(self.path.join("objects/pack"))
            .is_ok_and(|files| files.count() > 2 * MAX_PACKS)
    }
}

/// Branches and tags, and where their objects can be had.
struct Upstream {
    offer: Advertisement,
    place: Place,
}

enum Place {
    Remote(Box<Session>),
    Local(PathBuf),
}

impl Upstream {
    /// A repository on this machine. For a checkout, what it last saw of its origin replaces its own branches.
    fn local(path: PathBuf, is_checkout: bool) -> Result<Self, FetchError> {
        let repository = Repository::open(&path)?;
        let mut refs = Refs::read(&repository)?;
        if is_checkout {
            let tracked = refs.targets.iter().filter_map(|(name, target)| {
                let branch = name.strip_prefix("refs/remotes/origin/")?;
                Some((format!("refs/heads/{branch}"), *target))
            });
            refs.targets.extend(tracked.collect::<Vec<_>>());
            refs.head = None;
        }
        refs.targets.retain(|name, _| is_served(name));
        let offer =
            Advertisement { refs, format: repository.object_format(), capabilities: vec![] };
        Ok(Self { offer, place: Place::Local(path) })
    }

    fn close(self) {
        if let Place::Remote(session) = self.place {
            session.close();
        }
    }

    /// Downloads what `clone` lacks, and moves its references on from `before`. Blocks.
    fn fetch_into(self, clone: &Repository, before: &Refs) -> Result<Refs, FetchError> {
        if clone.object_format() != self.offer.format {
            return Err(git2::Error::from_str("the remote's object format has changed").into());
        }
        match self.place {
            Place::Remote(session) if self.offer.refs.targets.is_empty() => session.close(),
            Place::Remote(session) => transport::download(clone, *session, &self.offer)?,
            Place::Local(path) => {
                let mut remote = clone.remote_anonymous(&path.to_string_lossy())?;
                remote.download(&["+refs/*:refs/*"], None)?;
            }
        }
        self.offer.refs.write(clone, before)?;
        Ok(self.offer.refs)
    }
}

/// Fills a new clone beside the old one, then swaps them. Blocks.
fn replace(path: &Path, source: Upstream) -> Result<Refs, FetchError> {
    let next = path.with_extension("new");
    remove(&next)?;
    let mut options = RepositoryInitOptions::new();
    options.bare(true).external_template(false).object_format(source.offer.format);
    let filled = Repository::init_opts(&next, &options)
        .map_err(FetchError::from)
        .and_then(|clone| source.fetch_into(&clone, &Refs::default()));
    release_memory();
    // Half a clone is of no use, and may have taken the last of the disk.
    let refs = filled.inspect_err(|_| drop(remove(&next)))?;
    remove(path)?;
    fs::rename(&next, path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(refs)
}

/// Whether a failed update may be the clone's fault, and not the remote's or the disk's.
fn new_clone_may_help(error: &git2::Error) -> bool {
    // libgit2 passes on the system's words, but not its error number.
    let is_full = ["No space left", "quota exceeded"].map(|words| error.message().contains(words));
    error.class() != ErrorClass::Net && !is_full.contains(&true)
}

fn remove(folder: &Path) -> anyhow::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

#[cfg(test)]
mod tests {
    /// A clone's folder is named by this hash, so a change would orphan every clone.
    #[test]
    fn the_hash_is_the_start_of_sha256() {
        assert_eq!(super::short_hash("abc"), "ba7816bf8f01cfea4141");
    }
}
