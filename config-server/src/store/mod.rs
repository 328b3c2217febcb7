//! The sources that consist of files: git repositories and plain folders.
//!
//! A [`FileSource`] routes each request to a [`Store`], which is one repository or folder. A [`Checkout`] is one label of
//! a store, open for reading, and a [`Validator`] records what was read, so that a cached answer can be checked cheaply.

pub(crate) mod blame;
mod checkout;
mod context;
mod folders;
mod pinned;
mod source;
mod submodules;

use std::{
    path::{self, Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use tokio::{sync::Semaphore, task::spawn_blocking};
use tokio_util::sync::DropGuard;

use self::submodules::{Submodules, Uncloned};
pub(crate) use self::{checkout::Checkout, context::StoreContext, source::FileSource};
use crate::{
    error::ReadError,
    git::{DefaultLabel, Handle, Local, Located, Mirror, Named, OnDisk, Remote},
    settings::{FolderSettings, GitSettings},
    source::Freshness,
    tree::{Folder, Layout, SearchPaths, Stamps, fixed_part},
};

pub(crate) struct Store {
    /// Each store has its own, so its address identifies the store.
    pub(crate) layout: Arc<Layout>,
    kind: Kind,
    /// Present if they are read.
    submodules: Option<Submodules>,
    context: Arc<StoreContext>,
    /// A read has found its clone damaged, and that has not been repaired yet.
    is_damaged: AtomicBool,
}

enum Kind {
    Mirror { mirror: Arc<Mirror>, default: DefaultLabel, _stop: DropGuard },
    Local(Local),
    Folder { folder: Folder, default_label: String, version: Option<String> },
}

/// What an answer from one store was made from. While that is unchanged, so is the answer.
pub(crate) struct Validator {
    layout: Arc<Layout>,
    /// What each label stood for in a mirror. `None` is a commit id, or nothing.
    labels: Vec<(Option<String>, Option<Named>)>,
    stamps: Stamps,
    /// Whether the folders in `stamps` are being watched.
    is_watched: AtomicBool,
    /// When a submodule was found to lack a commit. Each later request looks again.
    incomplete_at: Option<Instant>,
}

impl Store {
    fn of_folder(
        settings: FolderSettings,
        context: &Arc<StoreContext>,
    ) -> anyhow::Result<Arc<Self>> {
        let root = path::absolute(&settings.path).context("a folder needs a `path`")?;
        let root: PathBuf = root.components().collect();
        ensure!(root.is_dir(), "the configuration folder {} does not exist", root.display());
        let search_paths =
            SearchPaths::new(settings.search_root, &settings.search_paths, settings.label_folders)?;
        // If the root is served, a search path that is a link must not lead out of it.
        let served =
            search_paths.templates().take(if settings.search_root { 1 } else { usize::MAX });
        let served = served.map(|template| root.join(fixed_part(template))).collect();
        let location = format!("file:{}", root.to_string_lossy().trim_end_matches('/'));
        let kind = Kind::Folder {
            folder: Folder { root, served, hidden: Arc::clone(&context.hidden) },
            default_label: settings.default_label,
            version: settings.version,
        };
        Ok(Self::new(Layout::of_folder(location, search_paths), kind, None, context))
    }

    /// `filled_in` says that the URI came from a request, so that the store may be one of many.
    fn of_repository(
        remote: Remote,
        settings: &Arc<GitSettings>,
        layout: Layout,
        filled_in: bool,
        context: &Arc<StoreContext>,
    ) -> Result<Arc<Self>, ReadError> {
        let mirror = |remote, checkout: Option<PathBuf>| {
            let default = DefaultLabel::new(settings, checkout.is_some());
            let (mirror, _stop) =
                Mirror::start(remote, settings, checkout, filled_in, &context.mirrors)?;
            Ok::<_, ReadError>(Kind::Mirror { mirror, default, _stop })
        };
        let mut origin = remote.clone();
        let kind = match remote.local_path() {
            None => mirror(remote, None)?,
            Some(root) => match OnDisk::open(&root, settings, &context.hidden, filled_in)? {
                OnDisk::CheckoutOf(followed) => {
                    origin = followed;
                    mirror(origin.clone(), Some(root))?
                }
                OnDisk::Standalone(local) => Kind::Local(local),
            },
        };
        let submodules = settings.submodules.then(|| Submodules::new(origin, Arc::clone(settings)));
        Ok(Self::new(layout, kind, submodules, context))
    }

    fn new(
        layout: Layout,
        kind: Kind,
        submodules: Option<Submodules>,
        context: &Arc<StoreContext>,
    ) -> Arc<Self> {
        let (layout, context) = (Arc::new(layout), Arc::clone(context));
        let store = Self { layout, kind, submodules, context, is_damaged: false.into() };
        // A write is only known to be unfinished if its folder was watched when it began, which may be before any read.
        store.folder().into_iter().for_each(muster_properties::saved::watch);
        Arc::new(store)
    }

    pub(crate) fn mirror(&self) -> Option<&Mirror> {
        match &self.kind {
            Kind::Mirror { mirror, .. } => Some(mirror),
            Kind::Local(_) | Kind::Folder { .. } => None,
        }
    }

    fn submodule_stores(&self) -> Vec<Arc<Self>> {
        self.submodules.as_ref().map(Submodules::stores).unwrap_or_default()
    }

    /// The folder of a store that is read in place.
    pub(crate) fn folder(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Mirror { .. } => None,
            Kind::Local(Local { folder, .. }) | Kind::Folder { folder, .. } => Some(&folder.root),
        }
    }

    /// Fails if the store is read in place and its folder has gone, as when a mount is lost.
    fn check_folder(&self) -> Result<(), ReadError> {
        let Some(folder) = self.folder() else { return Ok(()) };
        folder.metadata().map(drop).map_err(|error| ReadError::unreadable(folder, error))
    }

    pub(crate) async fn refresh(&self, freshness: Freshness) -> Result<(), ReadError> {
        match self.mirror() {
            Some(mirror) => mirror.refresh(freshness).await,
            None => Ok(()),
        }
    }

    fn validator(&self) -> Validator {
        let (layout, stamps) = (Arc::clone(&self.layout), Stamps::begin());
        Validator {
            layout,
            labels: Vec::new(),
            stamps,
            is_watched: false.into(),
            incomplete_at: None,
        }
    }

    /// Whether reading again would give the same. Costs a hash look-up per label, or a `stat` per file.
    fn is_unchanged(&self, validator: &Validator, as_of: Instant) -> bool {
        Arc::ptr_eq(&validator.layout, &self.layout)
            && validator.incomplete_at.is_none_or(|at| at > as_of)
            && match &self.kind {
                Kind::Mirror { mirror, default, .. } => mirror.fetched().is_ok_and(|fetched| {
                    let mut labels = validator.labels.iter();
                    labels.all(|(label, named)| fetched.find(default, label.as_deref()) == *named)
                }),
                Kind::Local(_) | Kind::Folder { .. } => validator.stamps.are_unchanged(as_of),
            }
    }

    /// Finds what a label stands for. Blocks.
    pub(crate) fn check_out(&self, label: Option<&str>) -> Result<Checkout<'_>, ReadError> {
        self.check_out_recording(label, &mut self.validator())
    }

    fn check_out_recording(
        &self,
        label: Option<&str>,
        validator: &mut Validator,
    ) -> Result<Checkout<'_>, ReadError> {
        self.check_folder()?;
        match &self.kind {
            Kind::Mirror { mirror, default, .. } => {
                let fetched = mirror.fetched()?;
                let named = fetched.find(default, label);
                validator.labels.push((label.map(str::to_owned), named.clone()));
                Checkout::of_commit(self, fetched.open()?, named, default.or(label))
            }
            Kind::Local(local) => {
                let repository = local.open()?;
                match local.locate(&repository, label, &mut validator.stamps)? {
                    Located::WorkTree { commit, label } => {
                        let version = commit.map(|commit| commit.to_string());
                        let checkout = Checkout::of_folder(self, &local.folder, &label, version);
                        Ok(Checkout { repository: Some(repository), commit, ..checkout })
                    }
                    Located::Elsewhere(named) => {
                        Checkout::of_commit(self, repository, named, local.default.or(label))
                    }
                }
            }
            Kind::Folder { folder, default_label, version } => Ok(Checkout::of_folder(
                self,
                folder,
                label.unwrap_or(default_label),
                version.clone(),
            )),
        }
    }

    /// `None` for a plain folder, or a repository that cannot be read. Blocks.
    pub(crate) fn repository(&self) -> Option<Handle> {
        match &self.kind {
            Kind::Mirror { mirror, .. } => mirror.fetched().ok()?.open().ok(),
            Kind::Local(local) => local.open().ok(),
            Kind::Folder { .. } => None,
        }
    }

    /// Whether the commit has been fetched. Blocks.
    pub(crate) fn has_commit(&self, id: &str) -> bool {
        self.repository().is_some_and(|repository| matches!(repository.commit_id(id), Ok(Some(_))))
    }

    /// Passes on the outcome of a read, and notes if it shows that the clone is damaged.
    pub(crate) fn note_damage<T>(&self, outcome: Result<T, ReadError>) -> Result<T, ReadError> {
        let is_damaged =
            matches!(&outcome, Err(ReadError::Unavailable(error)) if !error.is::<Uncloned>());
        if is_damaged && self.mirror().is_some() {
            self.is_damaged.store(true, Relaxed);
        }
        outcome
    }
}

/// Runs `work` on the blocking pool. If it finds one of the clones damaged, that is cloned afresh and it runs once more.
pub(crate) async fn offload<T: Send + 'static>(
    permits: &Arc<Semaphore>,
    stores: &[Arc<Store>],
    work: impl Fn(&[Arc<Store>]) -> Result<T, ReadError> + Send + Sync + 'static,
) -> Result<T, ReadError> {
    let work = Arc::new(work);
    let attempt = || {
        let (permits, stores, work) = (Arc::clone(permits), stores.to_vec(), Arc::clone(&work));
        async move {
            let (permit, span) = (permits.acquire_owned().await, tracing::Span::current());
            let task = spawn_blocking(move || {
                // The work goes on even if the caller stops waiting, so it keeps the permit.
                let _permit = permit;
                span.in_scope(|| work(&stores))
            });
            task.await?
        }
    };
    let error = match attempt().await {
        Err(error @ ReadError::Unavailable(_)) => error,
        other => return other,
    };
    let damaged = stores.iter().find(|store| store.is_damaged.load(Relaxed));
    let Some((store, mirror)) = damaged.and_then(|store| Some((store, store.mirror()?))) else {
        return Err(error);
    };
    tracing::warn!(error = %error.with_causes(), "repairing the clone");
    mirror.repair().await;
    // The error does not say which clone it came from.
    let submodules = store.submodule_stores();
    join_all(submodules.iter().filter_map(|it| it.mirror()).map(Mirror::repair)).await;
    store.is_damaged.store(false, Relaxed);
    attempt().await
}
