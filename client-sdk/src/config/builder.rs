use std::{fmt, path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;
use muster_properties::Layer;

use super::{Config, ConfigError, ConfigFile, Snapshot, Source, driver::Drivers, store::Store};

/// Lists the sources of a [`Config`]. **Each source outranks those before it.**
#[derive(Default)]
#[must_use]
pub struct ConfigBuilder {
    parts: Vec<Part>,
}

enum Part {
    Fixed(Result<Snapshot, ConfigError>),
    Followed(Box<dyn AnySource>),
}

impl ConfigBuilder {
    /// Values written in the program, as YAML.
    pub fn defaults(mut self, yaml: &str) -> Self {
        let name = "the defaults";
        self.parts.push(Part::Fixed(
            Snapshot::yaml(name, yaml).map_err(|error| ConfigError::unreadable(name, &*error)),
        ));
        self
    }

    /// A YAML or `.properties` file, which must exist and is followed. [`ConfigFile`] has more choices.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        self.source(ConfigFile::new(path))
    }

    /// The environment variables: `LIMITS_MAX_ITEMS` sets `limits.max-items`, and `${HOME}` resolves.
    pub fn environment(mut self) -> Self {
        self.parts.push(Part::Fixed(Ok(Snapshot::new([Layer::process_variables()]))));
        self
    }

    /// Any source.
    pub fn source(mut self, source: impl Source) -> Self {
        self.parts.push(Part::Followed(Box::new(source)));
        self
    }

    /// Puts the sources of `higher` above these.
    pub(super) fn under(mut self, higher: Self) -> Self {
        self.parts.extend(higher.parts);
        self
    }

    /// Reads every source, and starts to follow them. It fails if any cannot be read.
    pub async fn load(self) -> Result<Config, ConfigError> {
        let mut snapshots = Vec::new();
        let mut followed = Vec::new();
        for (rank, part) in self.parts.into_iter().enumerate() {
            match part {
                Part::Fixed(snapshot) => snapshots.push(snapshot?),
                Part::Followed(mut source) => {
                    snapshots.push(source.first_load().await?);
                    followed.push((rank, source));
                }
            }
        }
        let store = Arc::new(Store::new(snapshots));
        let mut drivers = Drivers::default();
        for (rank, source) in followed {
            source.follow(&mut drivers, rank, store.clone());
        }
        Ok(Config { store, drivers: Arc::new(drivers), instance: None })
    }
}

impl fmt::Debug for ConfigBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigBuilder").field("sources", &self.parts.len()).finish()
    }
}

/// A [`Source`] that can be boxed.
trait AnySource: Send {
    fn first_load(&mut self) -> BoxFuture<'_, Result<Snapshot, ConfigError>>;
    fn follow(self: Box<Self>, drivers: &mut Drivers, rank: usize, store: Arc<Store>);
}

impl<S: Source> AnySource for S {
    fn first_load(&mut self) -> BoxFuture<'_, Result<Snapshot, ConfigError>> {
        Box::pin(async {
            let name = self.name();
            let snapshot =
                self.load().await.map_err(|error| ConfigError::unreadable(&name, &*error))?;
            // Nothing is bound yet, so nothing can reject it. The store deals with what fails to bind later.
            self.settled(None).await;
            tracing::info!(source = name, version = snapshot.version, "configuration loaded");
            Ok(snapshot)
        })
    }

    fn follow(self: Box<Self>, drivers: &mut Drivers, rank: usize, store: Arc<Store>) {
        drivers.spawn(*self, rank, store);
    }
}
