//! The sources that are read key by key over the network: Vault and SQL databases.
//!
//! A [`Backend`] says which keys a request needs, and how to read them. The rules for freshness and outages are the same
//! for all, and are in `rounds`.

mod rounds;
mod sql;
mod vault;

use std::{fs, hash::Hash, iter::zip, path::PathBuf, sync::Arc, time::Duration};

use indexmap::IndexSet;
use muster_net::{Secret, task::vital};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::rounds::{Rounds, Slot};
pub(crate) use self::{rounds::unhurried, sql::Sql, vault::Vault};
use crate::{
    environment::{PropertySource, weigh},
    error::ReadError,
    selector::Selector,
    source::{Request, Snapshot, Source, SourceStatus, async_trait},
};

/// How many keys one request may need. Each application, profile and label multiplies them.
const MAX_KEYS: usize = 256;

/// An outcome for each key, in order, unless the whole store is in trouble.
type Outcomes<E> = Result<Vec<Result<E, ReadError>>, Trouble>;

/// A store that holds a set of properties under each key.
pub(crate) trait Backend: Send + Sync + 'static {
    type Key: Clone + Eq + Hash + Send + Sync;
    /// What is stored under a key, or that nothing is.
    type Entry: PartialEq + Send + Sync;
    /// The connections and the login, which one task owns.
    type Session: Default + Send;

    /// What messages call the store. It holds no secret.
    fn location(&self) -> &str;

    /// How old an entry may be when it is served. By default it must be younger than the request.
    fn refresh_rate(&self) -> Option<Duration>;

    /// The keys that a request reads, highest precedence first.
    fn keys<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = Self::Key>;

    fn properties(&self, key: &Self::Key, entry: &Self::Entry)
    -> Result<PropertySource, ReadError>;

    fn read(
        &self,
        session: &mut Self::Session,
        keys: &[&Self::Key],
    ) -> impl Future<Output = Outcomes<Self::Entry>> + Send;

    /// What changes with every write to the store, if it has such a thing. While that stays, no key need be read again.
    fn revision(
        &self,
        _session: &mut Self::Session,
    ) -> impl Future<Output = Result<Option<String>, Trouble>> + Send {
        async { Ok(None) }
    }

    /// Finds out whether reads would work, and renews the login if that is due.
    fn check(
        &self,
        session: &mut Self::Session,
    ) -> impl Future<Output = Result<(), Trouble>> + Send;

    /// When the login must be renewed.
    fn renewal(_session: &Self::Session) -> Option<Instant> {
        None
    }
}

/// Why no key of a store can be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// It is down, sealed or silent, so its last answers are served.
    Outage(String),
    /// It turns the server's own login away, so nothing that it once gave is served.
    Refusal(String),
}

impl Trouble {
    fn silence(timeout: Duration) -> Self {
        Self::Outage(format!("it did not answer in {timeout:?}"))
    }

    fn cause(&self) -> &str {
        let (Self::Outage(cause) | Self::Refusal(cause)) = self;
        cause
    }
}

/// A [`Backend`] as a [`Source`].
pub(crate) struct BackendSource<B: Backend> {
    rounds: Arc<Rounds<B>>,
    _task: AbortOnDropHandle<()>,
}

/// What a snapshot was made from. It keeps the slots alive, and with them the store's last answers.
struct Held<B: Backend> {
    slots: Vec<Arc<Slot<B>>>,
    entries: Vec<Arc<B::Entry>>,
}

impl<B: Backend> BackendSource<B> {
    pub(crate) fn start(backend: B) -> Arc<Self> {
        let rounds = Arc::new(Rounds::new(backend));
        let task = tokio::spawn(vital("reads from a store", Arc::clone(&rounds).run()));
        Arc::new(Self { rounds, _task: AbortOnDropHandle::new(task) })
    }

    /// Reads `keys`, and returns a snapshot with a property source for each.
    async fn load_keys(
        &self,
        keys: Vec<B::Key>,
        request: &Request<'_>,
        keeps_empty: bool,
    ) -> Result<Snapshot, ReadError> {
        let backend = &self.rounds.backend;
        if keys.len() > MAX_KEYS {
            let location = backend.location();
            let message = format!("the request needs over {MAX_KEYS} reads from {location}");
            return Err(ReadError::Invalid(message));
        }
        let slots = Vec::from_iter(keys.iter().map(|key| self.rounds.slot(key)));
        let entries = self.rounds.read(&slots, request).await?;
        let sources = zip(&keys, &entries).map(|(key, entry)| backend.properties(key, entry));
        let mut sources = sources.collect::<Result<Vec<_>, _>>()?;
        let weight = sources.iter().map(|source| 512 + weigh(&source.properties)).sum();
        sources.retain(|source| keeps_empty || !source.properties.is_empty());
        let mut snapshot = Snapshot::new(None, sources).with_state(Held { slots, entries });
        snapshot.state_weight = weight;
        Ok(snapshot)
    }
}

#[async_trait]
impl<B: Backend> Source for BackendSource<B> {
    async fn load(&self, request: &Request<'_>) -> Result<Snapshot, ReadError> {
        let keys = self.rounds.backend.keys(request.selector).take(MAX_KEYS + 1).collect();
        self.load_keys(keys, request, false).await
    }

    async fn revalidate(
        &self,
        request: &Request<'_>,
        cached: Option<&Snapshot>,
    ) -> Result<bool, ReadError> {
        let Some(held) = cached.and_then(Snapshot::state::<Held<B>>) else { return Ok(false) };
        let entries = self.rounds.read(&held.slots, request).await?;
        Ok(zip(&entries, &held.entries).all(|(now, before)| Arc::ptr_eq(now, before)))
    }

    async fn changed(&self) {
        self.rounds.status_changed.notified().await;
    }

    fn readiness(&self) -> Result<(), ReadError> {
        self.rounds.readiness()
    }

    fn status(&self) -> Vec<SourceStatus> {
        vec![self.rounds.status()]
    }
}

/// Spring's order for applications and profiles: the last wins, and a repeated one keeps its first place.
fn highest_first<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    IndexSet::<_>::from_iter(names).into_iter().rev().collect()
}

/// A credential that is in a file, which may have been renewed, or else in the settings.
fn secret_from(given: &Option<Secret>, file: &Option<PathBuf>) -> Result<Option<Secret>, Trouble> {
    let Some(file) = file else { return Ok(given.clone()) };
    let text = fs::read_to_string(file)
        .map_err(|error| Trouble::Refusal(format!("cannot read {}: {error}", file.display())))?;
    Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()))
}
