//! Where configuration comes from.
//!
//! A [`Source`] gives versioned layers of properties, and says when they may have changed. Git repositories and folders
//! are sources, and a program adds its own with [`start_with`](crate::start_with). The server does the rest for all of
//! them: it checks grants, caches, decrypts `{cipher}` values, encodes, and tells watchers when values change.
//!
//! ```no_run
//! use std::sync::Arc;
//! use muster_config::source::{PropertySource, ReadError, Request, Snapshot, Source, Value, async_trait};
//!
//! struct Greetings;
//!
//! #[async_trait]
//! impl Source for Greetings {
//!     async fn load(&self, request: &Request<'_>) -> Result<Snapshot, ReadError> {
//!         let greeting = Value::text(format!("hello, {}", request.selector.application()));
//!         Ok(Snapshot::new(None, vec![PropertySource::new("greetings", [("greeting", greeting)])]))
//!     }
//! }
//!
//! # async fn serve(settings: muster_config::Settings) -> anyhow::Result<()> {
//! let server = muster_config::start_with(settings, |all| all.insert(0, Arc::new(Greetings))).await?;
//! # Ok(()) }
//! ```

use std::{
    any::Any,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

pub use muster_properties::Value;
use muster_proto::rollout::Pin;
pub use tonic::async_trait;

pub use crate::{environment::PropertySource, error::ReadError, selector::Selector};
use crate::{
    environment::{Layer, Origin},
    error::Fault,
};

/// A store of configuration. Only [`load`](Self::load) is required.
///
/// The server sets no deadline on these calls, so a source must time out by itself.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Reads the properties of the request's applications, which are all that its caller's grants were checked for.
    ///
    /// A source that has none returns an empty snapshot, since an error fails the read for all sources.
    async fn load(&self, request: &Request<'_>) -> Result<Snapshot, ReadError>;

    /// Says whether `cached` may be served again. It is called for every read, and before each load.
    ///
    /// By default a snapshot serves the requests that were waiting when its load began. So a client always gets the
    /// latest values, and any number of watchers share one load for each poll or change.
    async fn revalidate(
        &self,
        request: &Request<'_>,
        cached: Option<&Snapshot>,
    ) -> Result<bool, ReadError> {
        Ok(cached.is_some_and(|cached| cached.loaded_at > request.as_of))
    }

    /// Waits until something may have changed, which has watchers read again. They also do so at each `poll_interval`.
    async fn changed(&self) {
        std::future::pending().await
    }

    /// Starts to look out for changes to a snapshot that a watcher is about to get. If a change may be half made, it
    /// returns how long the watcher should wait before it reads again.
    fn watch(&self, _snapshot: &Snapshot) -> Option<Duration> {
        None
    }

    /// Fails while there is nothing to serve, which makes the server unready. It must not block.
    fn readiness(&self) -> Result<(), ReadError> {
        Ok(())
    }

    /// How each store behind it is doing, for health, the dashboard and alerts. It must not block.
    fn status(&self) -> Vec<SourceStatus> {
        Vec::new()
    }
}

/// How one store is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceStatus {
    /// Where it is, without credentials.
    pub location: String,
    /// When it last answered.
    pub answered: Option<SystemTime>,
    /// What has gone wrong since. It must quote no secret.
    pub trouble: Option<String>,
    /// The store refuses the server's login, so reads fail. Any other trouble is an outage, and last answers are served.
    pub is_refusal: bool,
}

/// What a source is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The applications, profiles and labels.
    pub selector: &'a Selector,
    /// Whether a source that keeps a copy of its store should update that first.
    pub freshness: Freshness,
    /// When the client's read arrived or, for a watcher, when the last poll or change was.
    pub as_of: Instant,
    pub(crate) decrypts: bool,
    /// Commits that a repository reads in place of its labels' newest.
    pub(crate) pins: &'a [Pin],
}

/// How recent a read's answer must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// The copy will do, as for a watcher. Git starts a fetch in the background if a poll is due.
    Polled,
    /// What was written before the read. Git does not wait for that if `refresh_rate` is set or the remote is slow.
    Latest,
    /// The same without those exceptions, because there is reason to think that something has changed.
    Forced,
}

/// What one source had for one selector at one time.
#[derive(Debug)]
pub struct Snapshot {
    /// One for each label. A fault is cached too, since loading again would only find it again.
    pub(crate) layers: Result<Vec<Layer>, Arc<Fault>>,
    /// When its load began.
    pub(crate) loaded_at: Instant,
    /// Whether it is of tags and commits alone, in which a fault can never be fixed.
    pub(crate) is_pinned: bool,
    state: Box<dyn Any + Send + Sync>,
    /// Roughly the memory that `state` takes.
    pub(crate) state_weight: usize,
}

impl Snapshot {
    /// Takes the properties, highest precedence first, and the version that clients are told, which must have no comma.
    pub fn new(version: Option<String>, sources: Vec<PropertySource>) -> Self {
        Self::of(Ok(vec![Layer { origin: Origin { version, ..Origin::default() }, sources }]))
    }

    pub(crate) fn of(layers: Result<Vec<Layer>, Arc<Fault>>) -> Self {
        let loaded_at = Instant::now();
        Self { layers, loaded_at, is_pinned: false, state: Box::new(()), state_weight: 0 }
    }

    /// Attaches what [`Source::revalidate`] needs to know, such as a revision or an entity tag.
    #[must_use]
    pub fn with_state(self, state: impl Any + Send + Sync) -> Self {
        Self { state: Box::new(state), ..self }
    }

    /// What was attached, if it has this type.
    pub fn state<T: Any>(&self) -> Option<&T> {
        self.state.downcast_ref()
    }
}
