//! One entry of `sources` as a [`Source`]: it picks the store that answers a request, and loads that store's files.

use std::{
    slice,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use quick_cache::sync::Cache;
use url::Url;
use wildmatch::WildMatch;

use super::{Store, StoreContext, Validator, blame, offload};
use crate::{
    cache,
    error::{Fault, ReadError},
    git::Remote,
    selector::{Selector, fill},
    settings::{FolderSettings, GitSettings},
    source::{Freshness, Request, Snapshot, Source, async_trait},
    tree::{Layout, SearchPaths},
};

/// How many repositories one URI with placeholders keeps open. The least used are closed and deleted.
const MAX_FILLED_IN: usize = 1024;

pub(crate) enum FileSource {
    Folder(Arc<Store>),
    Git { special: Vec<Route>, default: Box<Route> },
}

#[async_trait]
impl Source for FileSource {
    async fn load(&self, request: &Request<'_>) -> Result<Snapshot, ReadError> {
        let Request { selector, as_of, decrypts, .. } = *request;
        // `revalidate` has just waited for any fetch that the request needs.
        let (store, selector) = (self.store(selector, Freshness::Polled).await?, selector.clone());
        let pins = request.pins.to_vec();
        let load = move |stores: &[Arc<Store>]| {
            let request = Request {
                selector: &selector,
                freshness: Freshness::Polled,
                as_of,
                decrypts,
                pins: &pins,
            };
            stores[0].note_damage(load_labels(&stores[0], &request))
        };
        offload(&store.context.loads, slice::from_ref(&store), load).await
    }

    async fn revalidate(
        &self,
        request: &Request<'_>,
        cached: Option<&Snapshot>,
    ) -> Result<bool, ReadError> {
        let store = self.store(request.selector, request.freshness).await?;
        let validator = cached.and_then(Snapshot::state::<Validator>);
        Ok(validator.is_some_and(|validator| store.is_unchanged(validator, request.as_of)))
    }

    async fn changed(&self) {
        self.context().mirrors.changed.notified().await;
    }

    fn watch(&self, snapshot: &Snapshot) -> Option<Duration> {
        let Validator { stamps, is_watched, .. } = snapshot.state()?;
        let watches_more = !is_watched.load(Relaxed) && self.context().folders.cover(stamps);
        is_watched.store(true, Relaxed);
        // What happened in a folder before it was watched takes another read to see.
        if watches_more { Some(Duration::ZERO) } else { stamps.unsettled_for() }
    }

    /// Only the store for requests that match no pattern counts.
    fn readiness(&self) -> Result<(), ReadError> {
        let store = match self {
            Self::Folder(store) => Some(Arc::clone(store)),
            Self::Git { default, .. } => default.stores.peek(&default.remote.uri),
        };
        let Some(store) = store else { return Ok(()) };
        if store.mirror().is_some_and(|mirror| mirror.fetched().is_err()) {
            return Err(ReadError::unavailable("the repository has not been cloned yet"));
        }
        store.check_folder()
    }
}

/// Loads each of the request's labels, and stops at the first fault. Blocks.
fn load_labels(store: &Store, request: &Request<'_>) -> Result<Snapshot, ReadError> {
    let (selector, mut validator, mut is_pinned) = (request.selector, store.validator(), true);
    validator.stamps.as_of = request.as_of;
    let mut load = || {
        let (mut layers, mut unknown) = (Vec::new(), None);
        for label in selector.labels() {
            let checkout = match store.check_out_recording(label, &mut validator) {
                Err(error @ ReadError::NotFound(_)) if store.layout.skips_unknown_labels => {
                    unknown = Some(error);
                    continue;
                }
                checkout => checkout?.pinned(request.pins)?,
            };
            is_pinned &= !checkout.is_branch;
            let (began, layer) =
                (Instant::now(), checkout.load_last_good(selector, &mut validator.stamps));
            if checkout.visit.is_incomplete.get() {
                validator.incomplete_at.get_or_insert(began);
            }
            let mut layer = layer?;
            for source in layer.sources.iter_mut().filter(|_| request.decrypts) {
                if let Err((key, fault)) = source.decrypt(&store.context.cipher) {
                    let commit = blame::value(&checkout, selector, source, &key)?;
                    return Err(ReadError::from(Fault { commit, ..fault }));
                }
            }
            layers.push(layer);
        }
        unknown.filter(|_| layers.is_empty()).map_or(Ok(layers), Err)
    };
    let mut snapshot = match load() {
        Err(ReadError::Broken(fault)) => Snapshot::of(Err(fault)),
        layers => Snapshot::of(Ok(layers?)),
    };
    (snapshot.is_pinned, snapshot.state_weight) = (is_pinned, validator.stamps.weight());
    Ok(snapshot.with_state(validator))
}

impl FileSource {
    pub(crate) fn of_folder(
        folder: FolderSettings,
        context: &Arc<StoreContext>,
    ) -> anyhow::Result<Self> {
        Store::of_folder(folder, context).map(Self::Folder)
    }

    pub(crate) fn of_git(
        mut git: GitSettings,
        context: &Arc<StoreContext>,
    ) -> anyhow::Result<Self> {
        git.decrypt_credentials(&context.cipher)?;
        ensure!(git.patterns.is_empty(), "`patterns` belongs in an entry of `repos`");
        let well_formed =
            |entry: &GitSettings| !entry.patterns.is_empty() && entry.repos.is_empty();
        ensure!(
            git.repos.iter().all(well_formed),
            "each entry of `repos` needs `patterns`, and no `repos`"
        );
        let mut special: Vec<_> =
            git.with_repos().map(|git| Route::new(git, context)).collect::<Result<_, _>>()?;
        let default = special.pop().context("no default repository")?;
        default.open_early()?;
        for route in &special {
            // One team's missing repository must not keep the others from being served.
            if let Err(error) = route.open_early() {
                tracing::warn!(error = %error.with_causes(), "cannot open a repository");
            }
        }
        Ok(Self::Git { special, default: Box::new(default) })
    }

    /// The store for a request, as fresh as asked. An error never falls through to another route.
    pub(crate) async fn store(
        &self,
        selector: &Selector,
        freshness: Freshness,
    ) -> Result<Arc<Store>, ReadError> {
        let (special, default) = match self {
            Self::Folder(store) => return Ok(Arc::clone(store)),
            Self::Git { special, default } => (special, default),
        };
        let Some(route) = special.iter().find(|route| route.matches(selector)) else {
            return default.store(selector, selector.profile_list(), freshness).await;
        };
        // Here `{profile}` is the last profile that has a repository.
        let mut profiles = selector.profiles().rev();
        let mut found = route.store(selector, profiles.next().unwrap_or_default(), freshness).await;
        while let (Err(ReadError::NotFound(_)), true) =
            (&found, route.remote.uri.contains("{profile}"))
            && let Some(profile) = profiles.next()
        {
            found = route.store(selector, profile, freshness).await;
        }
        found
    }

    /// Every store that is open.
    pub(crate) fn stores(&self) -> Vec<Arc<Store>> {
        match self {
            Self::Folder(store) => vec![Arc::clone(store)],
            Self::Git { special, default } => {
                let routes = [&**default].into_iter().chain(special);
                let stores = routes.flat_map(|route| route.stores.iter().map(|(_, store)| store));
                stores
                    .flat_map(|store| [vec![Arc::clone(&store)], store.submodule_stores()])
                    .flatten()
                    .collect()
            }
        }
    }

    fn context(&self) -> &StoreContext {
        match self {
            Self::Folder(store) => &store.context,
            Self::Git { default, .. } => &default.context,
        }
    }
}

/// One configured URI, and the stores that it has led to.
pub(crate) struct Route {
    patterns: Vec<WildMatch>,
    remote: Remote,
    search_paths: SearchPaths,
    settings: Arc<GitSettings>,
    stores: Cache<String, Arc<Store>>,
    context: Arc<StoreContext>,
}

impl Route {
    fn new(settings: GitSettings, context: &Arc<StoreContext>) -> anyhow::Result<Self> {
        let remote = Remote::parse(settings.uri.expose())?;
        if let Some(proxy) = settings.proxy.as_ref().filter(|proxy| !proxy.expose().is_empty()) {
            let valid = Url::parse(proxy.expose()).is_ok_and(|url| url.has_host());
            ensure!(valid, "git.proxy must be a URL such as http://proxy:3128");
        }
        for host in &settings.submodule_hosts {
            Remote::parse(host.uri.expose()).context("submodule_hosts")?;
        }
        let patterns = settings.patterns.iter().flat_map(|pattern| variants(pattern.trim()));
        Ok(Self {
            patterns: patterns.collect(),
            stores: cache::by_count(if remote.uri.contains('{') { MAX_FILLED_IN } else { 2 }),
            remote,
            search_paths: SearchPaths::new(true, &settings.search_paths, false)?,
            settings: Arc::new(settings),
            context: context.clone(),
        })
    }

    fn has_placeholders(&self) -> bool {
        self.remote.uri.contains('{')
    }

    /// Starts cloning before the first read asks for it.
    fn open_early(&self) -> Result<(), ReadError> {
        if self.has_placeholders() { Ok(()) } else { self.open(&self.remote.uri, "").map(drop) }
    }

    /// Spring's rule: one of the profiles must match and, unless the URI has placeholders, so must their whole list.
    fn matches(&self, selector: &Selector) -> bool {
        let matches = |profiles: &str| {
            let name = format!("{}/{profiles}", selector.application());
            self.patterns.iter().any(|pattern| pattern.matches(&name))
        };
        (self.has_placeholders() || matches(selector.profile_list()))
            && selector.profiles().any(matches)
    }

    async fn store(
        &self,
        selector: &Selector,
        profile: &str,
        freshness: Freshness,
    ) -> Result<Arc<Store>, ReadError> {
        let store = if self.has_placeholders() {
            self.open(&self.uri_for(selector, profile)?, selector.application())?
        } else {
            self.open(&self.remote.uri, "")?
        };
        store.refresh(freshness).await?;
        Ok(store)
    }

    fn uri_for(&self, selector: &Selector, profile: &str) -> Result<String, ReadError> {
        let label = selector.label().or(self.settings.default_label.as_deref()).unwrap_or("main");
        // Over SSH the path reaches a shell, and over HTTP it could grow a query.
        let is_plain = |text: &str| {
            !text.starts_with('-')
                && text.chars().all(|c| c.is_alphanumeric() || "-_.+@/,".contains(c))
        };
        for (placeholder, value) in [("{application}", selector.application()), ("{label}", label)]
        {
            if self.remote.uri.contains(placeholder) && !is_plain(value) {
                return Err(ReadError::Invalid(format!(
                    "{value:?} cannot be part of a repository's URI"
                )));
            }
        }
        Ok(fill(&self.remote.uri, selector.application(), profile, label))
    }

    fn open(&self, uri: &str, application: &str) -> Result<Arc<Store>, ReadError> {
        self.stores.get_or_insert_with(uri, || {
            let layout = Layout {
                location: uri.to_owned(),
                search_paths: self.search_paths.clone(),
                owner: self.remote.uri.contains("{application}").then(|| application.to_owned()),
                is_folder: false,
                skips_unknown_labels: self.settings.skip_unknown_labels,
            };
            let (remote, filled_in) = (self.remote.at(uri), self.has_placeholders());
            Store::of_repository(remote, &self.settings, layout, filled_in, &self.context)
        })
    }
}

/// A pattern without a profile stands for every profile, and one with a profile lets more follow it.
fn variants(pattern: &str) -> impl Iterator<Item = WildMatch> {
    let any_profile = (!pattern.contains('/')).then(|| format!("{pattern}/*"));
    let more_profiles = (!pattern.ends_with('*')).then(|| format!("{pattern},*"));
    [Some(pattern.to_owned()), any_profile, more_profiles]
        .into_iter()
        .flatten()
        .map(|text| WildMatch::new(&text))
}
