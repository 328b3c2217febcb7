//! Which of a source's stores answers a request.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use quick_cache::sync::Cache;
use url::Url;
use wildmatch::WildMatch;

use super::{Layout, Store, StoreContext};
use crate::{
    cache,
    error::ReadError,
    git::{Freshness, Remote},
    selector::{Selector, fill},
    settings::{GitSettings, SourceSettings},
    tree::SearchPaths,
};

/// How many repositories one URI with placeholders keeps open. The least used are closed and deleted.
const MAX_FILLED_IN: usize = 1024;

/// One entry of `sources`.
#[derive(Debug)]
pub(crate) enum Backend {
    Folder(Arc<Store>),
    Git { special: Vec<Route>, default: Box<Route> },
}

impl Backend {
    pub(crate) fn new(settings: &SourceSettings, context: &StoreContext) -> anyhow::Result<Self> {
        let git = match (&settings.git, &settings.folder) {
            (Some(git), None) => git,
            (None, Some(folder)) => {
                return Ok(Self::Folder(watched(Store::of_folder(folder, context)?)));
            }
            _ => bail!("each source needs either `git` or `folder`"),
        };
        ensure!(git.patterns.is_empty(), "`patterns` belongs in an entry of `repos`");
        let well_formed =
            |entry: &GitSettings| !entry.patterns.is_empty() && entry.repos.is_empty();
        ensure!(
            git.repos.iter().all(well_formed),
            "each entry of `repos` needs `patterns`, and no `repos`"
        );
        let mut special: Vec<_> =
            git.family().map(|git| Route::new(git, context)).collect::<Result<_, _>>()?;
        let default = special.pop().context("no default repository")?;
        default.open_early()?;
        for route in &special {
            // One team's missing repository must not keep the others from being served.
            if let Err(error) = route.open_early() {
                tracing::warn!(%error, "cannot open a repository");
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
                routes.flat_map(|route| route.stores.iter().map(|(_, store)| store)).collect()
            }
        }
    }

    /// Why requests that match no pattern cannot be answered, if they cannot.
    pub(crate) fn readiness(&self) -> Result<(), String> {
        let store = match self {
            Self::Folder(store) => Some(Arc::clone(store)),
            Self::Git { default, .. } => default.stores.peek(&default.remote.uri),
        };
        let Some(store) = store else { return Ok(()) };
        if store.mirror().is_some_and(|mirror| mirror.snapshot().is_err()) {
            return Err("the repository has not been cloned yet".into());
        }
        store.check_folder().map_err(|error| error.to_string())
    }
}

/// One configured URI, and the stores that it has led to.
#[derive(Debug)]
pub(crate) struct Route {
    patterns: Vec<WildMatch>,
    remote: Remote,
    search_paths: SearchPaths,
    settings: Arc<GitSettings>,
    stores: Cache<String, Arc<Store>>,
    context: StoreContext,
}

impl Route {
    fn new(settings: GitSettings, context: &StoreContext) -> anyhow::Result<Self> {
        let remote = Remote::parse(settings.uri.expose())?;
        if let Some(proxy) = settings.proxy.as_ref().filter(|proxy| !proxy.expose().is_empty()) {
            let valid = Url::parse(proxy.expose()).is_ok_and(|url| url.has_host());
            ensure!(valid, "git.proxy must be a URL such as http://proxy:3128");
        }
        Ok(Self {
            patterns: settings
                .patterns
                .iter()
                .flat_map(|pattern| variants(pattern.trim()))
                .collect(),
            stores: cache::counting(if remote.uri.contains('{') { MAX_FILLED_IN } else { 2 }),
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
                .map(watched)
        })
    }
}

/// A write is only known to be unfinished if its folder was watched when it began, which may be before the first read.
fn watched(store: Store) -> Arc<Store> {
    store.folder().into_iter().for_each(muster_properties::saved::watch);
    Arc::new(store)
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
