//! The core: from a selector to its environment, by way of a cache.
//!
//! A read brings its stores up to date, then asks them whether the cached answer still holds. Only if it does
//! not does the read leave the async threads, and all who need the same answer then share one load.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Instant,
};

use tokio::sync::{Mutex, Semaphore};

use crate::{
    blame::Blame,
    cache::{self, Cache, Weigh},
    cipher::Cipher,
    environment::{Environment, Source},
    error::{Fault, ReadError},
    faults::Faults,
    git::Freshness,
    loader::{Layer, Loader},
    metrics::Metrics,
    selector::Selector,
    settings::ConfigSettings,
    store::{Backend, Store, StoreContext, Witness},
};

/// How many loads may run at once, and apart from them how many reads of files and history.
const LOADS: usize = 8;
const OTHER_WORK: usize = 4;

/// An environment, or the fault that is in its way.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) outcome: Result<Arc<Environment>, ReadError>,
    /// One for each store that was read.
    pub(crate) witnesses: Vec<Witness>,
}

impl Weigh for Answer {
    fn weight(&self) -> usize {
        let values = |found: &Arc<Environment>| found.weight() + found.room_for_encodings();
        let stamps = self.witnesses.iter().map(|witness| witness.stamps.weight());
        4096 + self.outcome.as_ref().map_or(0, values) + stamps.sum::<usize>()
    }
}

pub(crate) struct Catalog {
    pub(crate) backends: Vec<Backend>,
    pub(crate) loader: Loader,
    pub(crate) cipher: Cipher,
    pub(crate) faults: Faults,
    pub(crate) overrides: Option<Source>,
    decrypts: bool,
    answers: Cache<Selector, Answer>,
    /// A selector's loads take turns on one of these.
    turns: [Arc<Mutex<()>>; LOADS],
    hasher: RandomState,
    other_work: Arc<Semaphore>,
    /// The ids of the stores whose clones a read has found damaged, until they are repaired.
    damaged: parking_lot::Mutex<HashSet<u64>>,
    /// When followers were last told to look at the disk again. A polled read need not see later changes.
    last_poll: parking_lot::Mutex<Instant>,
    metrics: Metrics,
}

impl Catalog {
    pub(crate) fn new(settings: &ConfigSettings, context: &StoreContext) -> anyhow::Result<Self> {
        let cipher = Cipher::new(&settings.encrypt)?;
        let mut sources = settings.all_sources()?;
        for git in sources.iter_mut().filter_map(|source| source.git.as_mut()) {
            git.decrypt_credentials(&cipher)?;
        }
        let metrics = context.mirrors.metrics.clone();
        Ok(Self {
            backends: sources
                .iter()
                .map(|source| Backend::new(source, context))
                .collect::<Result<_, _>>()?,
            loader: Loader::new(settings.properties_charset),
            cipher,
            faults: Faults::new(metrics.faults.clone()),
            overrides: (!settings.overrides.is_empty())
                .then(|| Source::of_overrides(settings.overrides.iter())),
            decrypts: !settings.encrypt.pass_through,
            answers: cache::holding(256 << 20),
            turns: Default::default(),
            hasher: RandomState::new(),
            other_work: Arc::new(Semaphore::new(OTHER_WORK)),
            damaged: Default::default(),
            last_poll: Instant::now().into(),
            metrics,
        })
    }

    /// Reads an application's environment, as a client asked for it.
    pub(crate) async fn read(
        self: &Arc<Self>,
        selector: &Selector,
    ) -> Result<Arc<Environment>, ReadError> {
        self.answer(selector, Freshness::Latest).await?.outcome.clone()
    }

    pub(crate) async fn answer(
        self: &Arc<Self>,
        selector: &Selector,
        freshness: Freshness,
    ) -> Result<Arc<Answer>, ReadError> {
        let stores = self.stores(selector, freshness).await?;
        let as_of = match freshness {
            Freshness::Polled => *self.last_poll.lock(),
            _ => Instant::now(),
        };
        self.answer_as_of(&stores, selector, as_of).await
    }

    /// Makes polled reads see every change on disk so far.
    pub(crate) fn note_poll(&self) {
        *self.last_poll.lock() = Instant::now();
    }

    /// The store of each source that answers for `selector`.
    pub(crate) async fn stores(
        &self,
        selector: &Selector,
        freshness: Freshness,
    ) -> Result<Vec<Arc<Store>>, ReadError> {
        match self.backends.as_slice() {
            [only] => Ok(vec![only.store(selector, freshness).await?]),
            // Together, so that the waits for their fetches do not add up.
            several => {
                let stores = several.iter().map(|backend| backend.store(selector, freshness));
                futures_util::future::try_join_all(stores).await
            }
        }
    }

    pub(crate) async fn answer_from(
        self: &Arc<Self>,
        stores: &[Arc<Store>],
        selector: &Selector,
    ) -> Result<Arc<Answer>, ReadError> {
        self.answer_as_of(stores, selector, Instant::now()).await
    }

    async fn answer_as_of(
        self: &Arc<Self>,
        stores: &[Arc<Store>],
        selector: &Selector,
        as_of: Instant,
    ) -> Result<Arc<Answer>, ReadError> {
        match self.cached(stores, selector, as_of) {
            Some(answer) => Ok(answer),
            // Boxed, to keep the future of a cached read small.
            None => {
                Box::pin(self.with_repair(stores, || self.load_in_turn(stores, selector, as_of)))
                    .await
            }
        }
    }

    /// Runs `work`, which reads `stores` and blocks, on a thread that may.
    pub(crate) async fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        stores: &[Arc<Store>],
        work: impl Fn(&Self, &[Arc<Store>]) -> Result<T, ReadError> + Send + Sync + 'static,
    ) -> Result<T, ReadError> {
        let work = Arc::new(work);
        let attempt = || {
            let (catalog, stores, work) = (Arc::clone(self), stores.to_vec(), Arc::clone(&work));
            async move {
                let permit = Arc::clone(&catalog.other_work).acquire_owned().await;
                blocking(permit, move || work(&catalog, &stores)).await
            }
        };
        self.with_repair(stores, attempt).await
    }

    /// Passes on the outcome of reading `store`, and notes if it shows that the store's clone is damaged.
    pub(crate) fn note_damage<T>(
        &self,
        store: &Store,
        outcome: Result<T, ReadError>,
    ) -> Result<T, ReadError> {
        if matches!(outcome, Err(ReadError::Unavailable(_))) && store.mirror().is_some() {
            self.damaged.lock().insert(store.id);
        }
        outcome
    }

    /// If `attempt` finds a clone damaged, has it cloned afresh and tries once more. Other stores are left alone.
    async fn with_repair<T, F: Future<Output = Result<T, ReadError>>>(
        &self,
        stores: &[Arc<Store>],
        attempt: impl Fn() -> F,
    ) -> Result<T, ReadError> {
        let error = match attempt().await {
            Err(error @ ReadError::Unavailable(_)) => error,
            other => return other,
        };
        let damaged = stores.iter().find(|store| self.damaged.lock().contains(&store.id));
        let Some((id, mirror)) = damaged.and_then(|store| Some((store.id, store.mirror()?))) else {
            return Err(error);
        };
        tracing::warn!(%error, "repairing the clone");
        mirror.repair().await;
        self.damaged.lock().remove(&id);
        attempt().await
    }

    fn cached(
        &self,
        stores: &[Arc<Store>],
        selector: &Selector,
        as_of: Instant,
    ) -> Option<Arc<Answer>> {
        let holds = |answer: &Arc<Answer>| {
            stores.iter().zip(&answer.witnesses).all(|(store, seen)| store.confirms(seen, as_of))
        };
        self.answers.get(selector).filter(holds)
    }

    async fn load_in_turn(
        self: &Arc<Self>,
        stores: &[Arc<Store>],
        selector: &Selector,
        as_of: Instant,
    ) -> Result<Arc<Answer>, ReadError> {
        let turn = &self.turns[self.hasher.hash_one(selector) as usize % LOADS];
        let turn = Arc::clone(turn).lock_owned().await;
        if let Some(answer) = self.cached(stores, selector, as_of) {
            return Ok(answer);
        }
        let (catalog, stores, selector) = (Arc::clone(self), stores.to_vec(), selector.clone());
        blocking(turn, move || catalog.load_and_keep(&stores, selector, as_of)).await
    }

    #[tracing::instrument(name = "load", level = "debug", skip_all, fields(%selector))]
    fn load_and_keep(
        &self,
        stores: &[Arc<Store>],
        selector: Selector,
        as_of: Instant,
    ) -> Result<Arc<Answer>, ReadError> {
        self.metrics.loads.inc();
        let mut witnesses = Vec::new();
        let layers = stores.iter().map(|store| {
            let mut witness = store.witness();
            witness.stamps.as_of = as_of;
            let layers = self.layers(store, &selector, &mut witness, self.decrypts);
            witnesses.push(witness);
            self.note_damage(store, layers)
        });
        let outcome = layers.collect::<Result<_, _>>();
        let outcome =
            outcome.map(|layers| Arc::new(Environment::new(self.overrides.as_ref(), layers)));
        // A pinned commit's fault can never be mended, so there is no point in listing it.
        if witnesses.iter().any(|witness| witness.saw_branch)
            || matches!(outcome, Err(ReadError::NotFound(_)))
        {
            self.faults.record(&selector, &outcome);
        }
        match outcome {
            Ok(_) | Err(ReadError::Broken(_)) => {
                let answer = Arc::new(Answer { outcome, witnesses });
                self.answers.insert(selector, Arc::clone(&answer));
                Ok(answer)
            }
            Err(error) => Err(error),
        }
    }

    /// One store's layers, in the order of the labels.
    pub(crate) fn layers(
        &self,
        store: &Store,
        selector: &Selector,
        witness: &mut Witness,
        decrypt: bool,
    ) -> Result<Vec<Layer>, ReadError> {
        let mut layers = Vec::new();
        let mut unknown = None;
        for label in selector.labels() {
            match store.check_out(label, witness) {
                Ok(checkout) => {
                    witness.saw_branch |= checkout.is_branch;
                    let (loader, layout) = (&self.loader, &store.layout);
                    let mut layer =
                        loader.newest_good(layout, &checkout, selector, &mut witness.stamps)?;
                    if decrypt {
                        let blame = Blame { loader, layout, checkout: &checkout, selector };
                        self.decrypt(&mut layer, &blame)?;
                    }
                    layers.push(layer);
                }
                Err(error @ ReadError::NotFound(_)) if store.layout.skips_unknown_labels => {
                    unknown = Some(error)
                }
                Err(error) => return Err(error),
            }
        }
        unknown.filter(|_| layers.is_empty()).map_or(Ok(layers), Err)
    }

    fn decrypt(&self, layer: &mut Layer, blame: &Blame<'_>) -> Result<(), ReadError> {
        for source in &mut layer.sources {
            if let Err((key, fault)) = source.decrypt(&self.cipher) {
                let commit = blame.value(source, &key)?.map(|commit| commit.to_string());
                return Err(Fault { commit, ..fault }.into());
            }
        }
        Ok(())
    }
}

/// Runs `work` on the blocking pool. `permit` is held until it ends, even if the caller stops waiting.
async fn blocking<T: Send + 'static>(
    permit: impl Send + 'static,
    work: impl FnOnce() -> Result<T, ReadError> + Send + 'static,
) -> Result<T, ReadError> {
    let span = tracing::Span::current();
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        span.in_scope(work)
    });
    task.await.unwrap_or_else(|error| {
        Err(ReadError::Unavailable(format!("the read was cut short: {error}")))
    })
}
