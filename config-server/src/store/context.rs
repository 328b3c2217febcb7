//! What all of a server's repositories and folders share: the keys, the parsed files, the clones' folder and the limits.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc};

use anyhow::Context;
use muster_server_kit::Server;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;

use super::folders::FolderWatch;
use crate::{
    cipher::Cipher,
    git::{self, Kept, MirrorContext},
    loader::Loader,
    metrics::Metrics,
    settings::{Settings, SourceSettings},
};

/// How many remotes are downloaded from at once, and how many threads load files.
const FETCHES: usize = 32;
const LOADS: usize = 8;

pub(crate) struct StoreContext {
    pub(crate) mirrors: MirrorContext,
    pub(crate) cipher: Cipher,
    pub(crate) kept: Kept,
    /// Whether the settings name just one repository, with no placeholders.
    pub(super) has_one_repository: bool,
    /// The real paths of the server's own settings, keys and data, which are never served.
    pub(super) hidden: Arc<[PathBuf]>,
    pub(super) loader: Loader,
    pub(super) loads: Arc<Semaphore>,
    pub(super) folders: FolderWatch,
}

impl StoreContext {
    pub(crate) fn new(
        server: &mut Server,
        settings: &Settings,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let (common, own) = (&settings.server, &settings.own);
        let repositories = git::repositories(own)?;
        // A server of plain folders writes nothing, and needs no folder of its own.
        let mut clones = PathBuf::new();
        if !repositories.is_empty() {
            clones = server.data_dir()?.join("clones-v1");
            let created = DirBuilder::new().recursive(true).mode(0o700).create(&clones);
            created.with_context(|| format!("cannot create {}", clones.display()))?;
        }
        let keys = [&common.tls.key, &common.client_tls.key, &own.encrypt.key_store.path];
        let sources = own.all_sources()?;
        let keys = keys.into_iter().chain(sources.iter().flat_map(SourceSettings::secret_files));
        let hidden = keys.flatten().chain(&common.files).chain([&clones]);
        let changed = Arc::new(Notify::new());
        Ok(Self {
            cipher: Cipher::new(&own.encrypt)?,
            kept: Kept::new(clones.join("kept")),
            has_one_repository: matches!(&*repositories, [only] if !only.uri.expose().contains('{')),
            hidden: hidden.filter_map(|path| path.canonicalize().ok()).collect(),
            loader: Loader::new(own.properties_charset),
            loads: Arc::new(Semaphore::new(LOADS)),
            folders: FolderWatch::new(Arc::clone(&changed)),
            mirrors: MirrorContext {
                clones,
                poll_interval: own.poll_interval,
                fetches: Arc::new(Semaphore::new(FETCHES)),
                changed,
                metrics: metrics.clone(),
                tasks: TaskTracker::new(),
                stopping: server.stopping(),
            },
        })
    }
}
