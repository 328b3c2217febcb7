//! From settings to a store.

use std::{
    path::{self, Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, ensure};
use git2::{ErrorCode, Repository};

use super::{Kind, Layout, Local, Store};
use crate::{
    error::ReadError,
    git::{DefaultLabel, Mirror, MirrorContext, Remote},
    settings::{FolderSettings, GitSettings},
    tree::{Folder, SearchPaths, fixed_part},
};

/// What all stores share.
#[derive(Clone, Debug)]
pub(crate) struct StoreContext {
    pub(crate) mirrors: MirrorContext,
    /// See [`Folder::hidden`].
    pub(crate) hidden: Arc<[PathBuf]>,
}

impl Store {
    pub(super) fn of_folder(
        settings: &FolderSettings,
        context: &StoreContext,
    ) -> anyhow::Result<Self> {
        let root = path::absolute(&settings.path).context("a folder needs a `path`")?;
        let root: PathBuf = root.components().collect();
        ensure!(root.is_dir(), "the configuration folder {} does not exist", root.display());
        let search_paths =
            SearchPaths::new(settings.search_root, &settings.search_paths, settings.label_folders)?;
        // A search path that is a link is no way out of a root that is itself served.
        let fenced =
            search_paths.templates().take(if settings.search_root { 1 } else { usize::MAX });
        let fences = fenced.map(|template| root.join(fixed_part(template))).collect();
        let layout = Layout {
            location: format!("file:{}", root.to_string_lossy().trim_end_matches('/')),
            search_paths,
            owner: None,
            is_folder: true,
            skips_unknown_labels: false,
        };
        let kind = Kind::Folder {
            folder: Folder { root, fences, hidden: Arc::clone(&context.hidden) },
            default_label: settings.default_label.clone(),
            version: settings.version.clone(),
        };
        Ok(Self::new(layout, kind))
    }

    /// `filled_in` says that the URI came from a request, so that the store may be one of many.
    pub(super) fn of_repository(
        remote: Remote,
        settings: &Arc<GitSettings>,
        layout: Layout,
        filled_in: bool,
        context: &StoreContext,
    ) -> Result<Self, ReadError> {
        let mirror = |remote, checkout: Option<PathBuf>| {
            let default = DefaultLabel::new(settings, checkout.is_some());
            let mirror = Mirror::start(remote, settings, checkout, filled_in, &context.mirrors)?;
            Ok::<_, ReadError>(Kind::Mirror { mirror, default })
        };
        let Some(root) = remote.local_path() else {
            return Ok(Self::new(layout, mirror(remote, None)?));
        };
        let repository = Repository::open(&root).map_err(|error| match error.code() {
            ErrorCode::NotFound => {
                let message = format!("{} is not a git repository", root.display());
                if filled_in {
                    ReadError::NotFound(message)
                } else {
                    ReadError::Unavailable(message)
                }
            }
            _ => error.into(),
        })?;
        let kind = match origin(&repository, &root) {
            Some(origin) => mirror(origin, Some(root))?,
            None => {
                let root = repository
                    .workdir()
                    .filter(|_| root.ends_with(".git"))
                    .map_or(root, Path::to_owned);
                let folder = Folder {
                    fences: vec![root.clone()],
                    root,
                    hidden: Arc::clone(&context.hidden),
                };
                Kind::Local(Local::new(folder, DefaultLabel::new(settings, !repository.is_bare())))
            }
        };
        Ok(Self::new(layout, kind))
    }

    fn new(layout: Layout, kind: Kind) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self { id: OPENED.fetch_add(1, Ordering::Relaxed), layout: Arc::new(layout), kind }
    }
}

/// The remote that a checkout follows. A bare repository is pushed to, so it is the truth itself.
fn origin(repository: &Repository, root: &Path) -> Option<Remote> {
    let origin = repository.find_remote("origin").ok().filter(|_| !repository.is_bare())?;
    let remote = Remote::parse(origin.url().ok()?).ok()?;
    Some(match remote.local_path() {
        Some(path) if path.is_relative() => remote.at(&root.join(path).to_string_lossy()),
        _ => remote,
    })
}
