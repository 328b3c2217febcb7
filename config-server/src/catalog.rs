//! Turns a selector into its environment, through a cache in front of all sources.
//!
//! A read asks each source whether its cached snapshot is still current. If one is not, that source alone is loaded
//! again, and all who need the same answer share that load.

mod pinned;

use std::{convert::Infallible, sync::Arc, time::Instant};

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use muster_proto::rollout::Pin;
use muster_server_kit::Server;
use tokio::sync::{Mutex, Semaphore, watch};
use tracing::Instrument;

use crate::{
    backend::{BackendSource, Sql, Vault},
    cache::{self, Cache, Weigh},
    environment::{Environment, PropertySource},
    error::{Fault, ReadError},
    faults::Faults,
    ledger::Ledger,
    metrics::Metrics,
    selector::Selector,
    settings::{Settings, SourceSettings},
    source::{Freshness, Request, Snapshot, Source},
    store::{self, FileSource, Store, StoreContext},
};

/// How many selectors may be loading at once, and apart from them how many reads of files and history may run.
const LOADS: usize = 256;
const OTHER_WORK: usize = 4;

/// An environment or the fault that prevents it, and what that was made from.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) outcome: Result<Arc<Environment>, ReadError>,
    /// One for each source.
    pub(crate) snapshots: Vec<Arc<Snapshot>>,
    /// The secrets that its values refer to, if any do.
    references: Option<Snapshot>,
}

impl Weigh for Answer {
    fn weight(&self) -> usize {
        let values = |found: &Arc<Environment>| found.weight() + found.room_for_encodings();
        let states = self.snapshots.iter().map(|snapshot| snapshot.state_weight);
        let states = states.chain(self.references.iter().map(|snapshot| snapshot.state_weight));
        4096 + self.outcome.as_ref().map_or(0, values) + states.sum::<usize>()
    }
}

/// Lets one load of a selector run at a time, and remembers when one last found a source unavailable.
type LoadLock = Arc<Mutex<Option<(Instant, ReadError)>>>;

pub(crate) struct Catalog {
    /// Highest precedence first.
    pub(crate) sources: Vec<Arc<dyn Source>>,
    /// Those that are repositories or folders, and so also have plain files and history.
    file_sources: Vec<Arc<FileSource>>,
    /// The one in which `{vault}` values are looked up.
    referred_to: Option<Arc<BackendSource<Vault>>>,
    /// Whether a source needs each client's own token.
    pub(crate) takes_client_tokens: bool,
    pub(crate) context: Arc<StoreContext>,
    pub(crate) faults: Faults,
    pub(crate) overrides: Option<PropertySource>,
    decrypts: bool,
    answers: Cache<Selector, Answer>,
    pinned_answers: Cache<pinned::Key, Answer>,
    pub(crate) ledger: Ledger,
    locks: quick_cache::sync::Cache<Selector, LoadLock>,
    loads: Arc<Semaphore>,
    other_work: Arc<Semaphore>,
    /// When followers were last told to read again. A polled read need not see later changes.
    last_poll: parking_lot::Mutex<Instant>,
    /// Tells followers that something may have changed.
    pub(crate) signal: watch::Sender<()>,
    pub(crate) metrics: Metrics,
}

impl Catalog {
    /// Opens the sources in the settings, and lets `arrange` add others.
    pub(crate) fn new(
        server: &mut Server,
        settings: &Settings,
        arrange: impl FnOnce(&mut Vec<Arc<dyn Source>>),
    ) -> anyhow::Result<Arc<Self>> {
        let (own, metrics) = (&settings.own, Metrics::register(server.metrics()));
        let context = Arc::new(StoreContext::new(server, settings, &metrics)?);
        let (mut sources, mut file_sources) = (Vec::<Arc<dyn Source>>::new(), Vec::new());
        let (mut referred_to, mut takes_client_tokens) = (None, false);
        for SourceSettings { git, folder, vault, sql } in own.all_sources()? {
            let source = match (git, folder, vault, sql) {
                (Some(git), None, None, None) => FileSource::of_git(git, &context)?,
                (None, Some(folder), None, None) => FileSource::of_folder(folder, &context)?,
                (None, None, Some(settings), None) => {
                    let has_references = settings.references;
                    let vault = Vault::new(settings, &context.cipher).context("vault")?;
                    takes_client_tokens |= vault.takes_client_tokens();
                    let source = BackendSource::start(vault);
                    referred_to = referred_to.or(has_references.then(|| Arc::clone(&source)));
                    sources.push(source);
                    continue;
                }
                (None, None, None, Some(settings)) => {
                    let sql = Sql::new(settings, &context.cipher).context("sql")?;
                    sources.push(BackendSource::start(sql));
                    continue;
                }
                _ => anyhow::bail!("each source needs either `git`, `folder`, `vault` or `sql`"),
            };
            sources.push(Arc::clone(file_sources.push_mut(Arc::new(source))) as _);
        }
        arrange(&mut sources);
        anyhow::ensure!(
            !sources.is_empty(),
            "there is nothing to serve: give --git-uri or --config-dir, or settings for `vault` or `sql`"
        );
        Ok(Arc::new(Self {
            sources,
            file_sources,
            referred_to,
            takes_client_tokens,
            context,
            faults: Faults::new(metrics.faults.clone()),
            overrides: PropertySource::of_overrides(&own.overrides),
            decrypts: !own.encrypt.pass_through,
            answers: cache::by_weight(256 << 20),
            pinned_answers: cache::by_weight(128 << 20),
            ledger: Ledger::default(),
            locks: cache::by_count(4 * LOADS),
            loads: Arc::new(Semaphore::new(LOADS)),
            other_work: Arc::new(Semaphore::new(OTHER_WORK)),
            last_poll: Instant::now().into(),
            signal: watch::Sender::new(()),
            metrics,
        }))
    }

    /// Reads an application's environment, as a client asked for it.
    pub(crate) async fn read(
        self: &Arc<Self>,
        selector: &Selector,
    ) -> Result<Arc<Environment>, ReadError> {
        self.served(selector, &*self.head(selector, Freshness::Latest).await?).await
    }

    /// What the sources have now. A hold or a rollout may have an earlier commit [`served`](Self::served).
    pub(crate) async fn answer(
        self: &Arc<Self>,
        selector: &Selector,
        freshness: Freshness,
    ) -> Result<Arc<Answer>, ReadError> {
        let request = self.request(selector, freshness);
        match self.cached(&request).await? {
            Some(answer) => Ok(answer),
            // Boxed, to keep the future of a cached read small.
            None => Box::pin(self.load_once(request)).await,
        }
    }

    /// Reads past the cache and leaves `{cipher}` values as they are, since an old commit may need a key that is gone.
    pub(crate) async fn undecrypted(
        &self,
        selector: &Selector,
        pins: &[Pin],
    ) -> Result<Environment, ReadError> {
        let request =
            Request { decrypts: false, pins, ..self.request(selector, Freshness::Latest) };
        self.combine(&self.snapshots(&request, None).await?, false)
    }

    /// The fault for which an application's read would fail. An operator's question must not list one that nobody reads.
    pub(crate) async fn read_failure(&self, selector: &Selector) -> Option<Arc<Fault>> {
        let request = self.request(selector, Freshness::Polled);
        let request = Request { as_of: Instant::now(), ..request };
        let snapshots = self.snapshots(&request, self.answers.peek(selector).as_deref()).await;
        match snapshots.and_then(|snapshots| self.combine(&snapshots, self.decrypts)) {
            Err(ReadError::Broken(fault)) => Some(fault),
            _ => None,
        }
    }

    /// Makes polled reads see every change so far.
    pub(crate) fn note_poll(&self) {
        *self.last_poll.lock() = Instant::now();
    }

    /// Has every follower look again.
    pub(crate) fn notify_followers(&self) {
        self.note_poll();
        self.signal.send_replace(());
    }

    /// The repositories and folders that answer for `selector`.
    pub(crate) async fn stores(
        &self,
        selector: &Selector,
        freshness: Freshness,
    ) -> Result<Vec<Arc<Store>>, ReadError> {
        try_join_all(self.file_sources.iter().map(|source| source.store(selector, freshness))).await
    }

    pub(crate) fn open_stores(&self) -> Vec<Arc<Store>> {
        self.file_sources.iter().flat_map(|source| source.stores()).collect()
    }

    /// Runs `work`, which reads `stores`, on the blocking pool.
    pub(crate) async fn offload<T: Send + 'static>(
        &self,
        stores: &[Arc<Store>],
        work: impl Fn(&[Arc<Store>]) -> Result<T, ReadError> + Send + Sync + 'static,
    ) -> Result<T, ReadError> {
        store::offload(&self.other_work, stores, work).await
    }

    fn request<'a>(&self, selector: &'a Selector, freshness: Freshness) -> Request<'a> {
        let as_of = match freshness {
            Freshness::Polled => *self.last_poll.lock(),
            _ => Instant::now(),
        };
        Request { selector, freshness, as_of, decrypts: self.decrypts, pins: &[] }
    }

    async fn cached(&self, request: &Request<'_>) -> Result<Option<Arc<Answer>>, ReadError> {
        let answer = self.answers.get(request.selector);
        let revalidate = |index: usize| {
            let cached = answer.as_ref().map(|answer| &*answer.snapshots[index]);
            self.sources[index].revalidate(request, cached)
        };
        let is_current = match self.sources.len() {
            1 => revalidate(0).await?,
            // Together, so that the waits for their stores do not add up.
            count => !try_join_all((0..count).map(revalidate)).await?.contains(&false),
        };
        let references = answer.as_ref().and_then(|answer| answer.references.as_ref());
        if let (true, Some(vault), Some(_)) = (is_current, &self.referred_to, references)
            && !vault.revalidate(request, references).await?
        {
            return Ok(None);
        }
        Ok(answer.filter(|_| is_current))
    }

    fn lock(&self, selector: &Selector) -> LoadLock {
        let new_lock = || Ok::<_, Infallible>(LoadLock::default());
        let Ok(lock) = self.locks.get_or_insert_with(selector, new_lock);
        lock
    }

    async fn load_once(self: &Arc<Self>, request: Request<'_>) -> Result<Arc<Answer>, ReadError> {
        let queued_at = Instant::now();
        let mut last_outage = self.lock(request.selector).lock_owned().await;
        // Otherwise each reader in the queue would wait for a timeout of its own.
        if let Some((_, error)) = last_outage.as_ref().filter(|(at, _)| *at > queued_at) {
            return Err(error.clone());
        }
        // The sources have been brought up to date already.
        let request = Request { freshness: Freshness::Polled, ..request };
        if let Some(answer) = self.cached(&request).await? {
            return Ok(answer);
        }
        let permit = Arc::clone(&self.loads).acquire_owned().await;
        let Request { selector, freshness, as_of, decrypts, .. } = request;
        let span = tracing::debug_span!("load", %selector);
        let (catalog, selector) = (Arc::clone(self), selector.clone());
        // In a task, so that the answer is cached even if this reader stops waiting.
        let load = async move {
            let _permit = permit;
            let request = Request { selector: &selector, freshness, as_of, decrypts, pins: &[] };
            catalog.load(&request).await.inspect_err(|error| {
                catalog.faults.record(&selector.without_token(), Err(error));
                if matches!(error, ReadError::Unavailable(_)) {
                    *last_outage = Some((Instant::now(), error.clone()));
                }
            })
        };
        tokio::spawn(load.instrument(span)).await?
    }

    async fn load(&self, request: &Request<'_>) -> Result<Arc<Answer>, ReadError> {
        self.metrics.loads.inc();
        let cached = self.answers.get(request.selector);
        let snapshots = self.snapshots(request, cached.as_deref()).await?;
        let answer = Arc::new(self.answer_from(snapshots, request).await?);
        if !answer.snapshots.iter().all(|snapshot| snapshot.is_pinned) {
            self.faults.record(&request.selector.without_token(), answer.outcome.as_deref());
        }
        self.answers.insert(request.selector.clone(), Arc::clone(&answer));
        Ok(answer)
    }

    /// Stacks the snapshots, and looks up the secrets that their values refer to.
    async fn answer_from(
        &self,
        snapshots: Vec<Arc<Snapshot>>,
        request: &Request<'_>,
    ) -> Result<Answer, ReadError> {
        let (mut outcome, mut references) = (self.combine(&snapshots, request.decrypts), None);
        if let (Some(vault), Ok(environment)) = (&self.referred_to, &mut outcome) {
            let loaded = &mut environment.sources[self.overrides.iter().len()..];
            references = vault.resolve(loaded, request).await?;
        }
        if let Some(Snapshot { layers: Err(fault), .. }) = &references {
            outcome = Err(ReadError::Broken(Arc::clone(fault)));
        }
        Ok(Answer { outcome: outcome.map(Arc::new), snapshots, references })
    }

    /// Each source's snapshot, which is the one in `cached` if that is still current.
    async fn snapshots(
        &self,
        request: &Request<'_>,
        cached: Option<&Answer>,
    ) -> Result<Vec<Arc<Snapshot>>, ReadError> {
        let snapshots = (0..self.sources.len()).map(|index| async move {
            let (source, cached) = (&self.sources[index], cached.map(|it| &it.snapshots[index]));
            let is_current = source.revalidate(request, cached.map(Arc::as_ref)).await?;
            if let Some(cached) = cached.filter(|_| is_current) {
                return Ok(Arc::clone(cached));
            }
            let began = Instant::now();
            let mut snapshot = source.load(request).await?;
            snapshot.loaded_at = began;
            Ok(Arc::new(snapshot))
        });
        join_all(snapshots).await.into_iter().collect()
    }

    fn combine(
        &self,
        snapshots: &[Arc<Snapshot>],
        decrypts: bool,
    ) -> Result<Environment, ReadError> {
        let layers = snapshots.iter().map(|snapshot| snapshot.layers.clone());
        let layers = layers.collect::<Result<_, _>>().map_err(ReadError::Broken)?;
        let mut environment = Environment::new(self.overrides.as_ref(), layers);
        // Overrides are served as they are. A store decrypts its own files, in order to name the commit at fault.
        let loaded = environment.sources.iter_mut().skip(self.overrides.iter().len());
        for source in loaded.filter(|source| decrypts && source.file.is_none()) {
            source.decrypt(&self.context.cipher).map_err(|(_, fault)| fault)?;
        }
        Ok(environment)
    }
}
