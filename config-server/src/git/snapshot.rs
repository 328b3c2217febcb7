//! What readers see of a clone.

use std::{collections::HashMap, fmt, ops::Deref, path::PathBuf, sync::Arc};

use git2::{Oid, RemoteHead, Repository};
use parking_lot::Mutex;

use super::labels::is_served;

/// The remote's branches and tags as of one fetch, and the objects behind them.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(super) refs: Refs,
    objects: Arc<Objects>,
}

impl Snapshot {
    pub(super) fn new(clone: PathBuf, refs: Refs) -> Self {
        Self { refs, objects: Arc::new(Objects { path: clone, idle: Mutex::default() }) }
    }

    /// The same clone, after a fetch.
    pub(super) fn with(&self, refs: Refs) -> Self {
        Self { refs, objects: Arc::clone(&self.objects) }
    }

    pub(crate) fn target(&self, reference: &str) -> Option<Oid> {
        self.refs.targets.get(reference).copied()
    }

    /// The full name of the remote's default branch.
    pub(crate) fn head(&self) -> Option<&str> {
        self.refs.head.as_deref()
    }

    pub(crate) fn open(&self) -> Result<Lease, git2::Error> {
        let idle = self.objects.idle.lock().pop();
        let repository = idle.map_or_else(|| Repository::open_bare(&self.objects.path), Ok)?;
        Ok(Lease { repository: Some(repository), home: Some(Arc::clone(&self.objects)) })
    }
}

#[derive(Debug, Default)]
pub(super) struct Refs {
    pub(super) targets: HashMap<String, Oid>,
    pub(super) head: Option<String>,
}

impl Refs {
    pub(super) fn advertised(heads: &[RemoteHead<'_>]) -> Self {
        let targets = served(heads).map(|head| (head.name().to_owned(), head.oid())).collect();
        Self { targets, head: default_branch(heads).map(str::to_owned) }
    }

    /// Nearly every fetch ends here, so this allocates nothing.
    pub(super) fn matches(&self, heads: &[RemoteHead<'_>]) -> bool {
        served(heads).count() == self.targets.len()
            && served(heads).all(|head| self.targets.get(head.name()) == Some(&head.oid()))
            && default_branch(heads) == self.head.as_deref()
    }

    pub(super) fn read(repository: &Repository) -> Result<Self, git2::Error> {
        let mut targets = HashMap::new();
        for reference in repository.references()? {
            let reference = reference?;
            if let (Ok(name), Some(target)) = (reference.name(), reference.target()) {
                targets.insert(name.to_owned(), target);
            }
        }
        let head = repository.find_reference("HEAD")?.symbolic_target()?.map(str::to_owned);
        Ok(Self { head: head.filter(|head| targets.contains_key(head)), targets })
    }

    pub(super) fn write(&self, repository: &Repository, before: &Self) -> Result<(), git2::Error> {
        // Deletions go first, as the branch `a` stands in the way of a new `a/b`.
        for name in before.targets.keys().filter(|name| !self.targets.contains_key(*name)) {
            repository.find_reference(name)?.delete()?;
        }
        for (name, target) in &self.targets {
            if before.targets.get(name) != Some(target) {
                repository.reference(name, *target, true, "fetch")?;
            }
        }
        let head = self.head.as_deref().unwrap_or("refs/heads/main");
        repository.reference_symbolic("HEAD", head, true, "fetch").map(drop)
    }
}

fn served<'a, 'b>(heads: &'a [RemoteHead<'b>]) -> impl Iterator<Item = &'a RemoteHead<'b>> {
    heads.iter().filter(|head| is_served(head.name()))
}

fn default_branch<'a>(heads: &'a [RemoteHead<'_>]) -> Option<&'a str> {
    heads.first().filter(|head| head.name() == "HEAD")?.symref_target()
}

/// Open handles on a clone. A handle serves one thread at a time, and is slow to open.
struct Objects {
    path: PathBuf,
    idle: Mutex<Vec<Repository>>,
}

impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

/// A repository handle, which returns to its pool if it has one.
pub(crate) struct Lease {
    repository: Option<Repository>,
    home: Option<Arc<Objects>>,
}

impl From<Repository> for Lease {
    fn from(repository: Repository) -> Self {
        Self { repository: Some(repository), home: None }
    }
}

impl Deref for Lease {
    type Target = Repository;

    fn deref(&self) -> &Repository {
        self.repository.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        const MAX_IDLE: usize = 2;
        if let Some(home) = &self.home {
            let mut idle = home.idle.lock();
            if idle.len() < MAX_IDLE {
                idle.extend(self.repository.take());
            }
        }
    }
}
