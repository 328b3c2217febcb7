//! Lists the sources of a configuration in their order of precedence, and loads them for the first time.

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

/// The first read of a source. It gives the values and, if they can change, the way to follow them.
type Part = BoxFuture<'static, Result<(Snapshot, Option<Follow>), ConfigError>>;
type Follow = Box<dyn FnOnce(&mut Drivers, usize, Arc<Store>) + Send>;

impl ConfigBuilder {
    /// Values written in the program, as YAML.
    pub fn defaults(self, yaml: &str) -> Self {
        let name = "the defaults";
        self.fixed(
            Snapshot::yaml(name, yaml).map_err(|error| ConfigError::unreadable(name, &*error)),
        )
    }

    /// A YAML or `.properties` file, which must exist and is followed. [`ConfigFile`] has more choices.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        self.source(ConfigFile::new(path))
    }

    /// The environment variables: `LIMITS_MAX_ITEMS` sets `limits.max-items`, and `${HOME}` resolves.
    pub fn environment(self) -> Self {
        self.fixed(Ok(Snapshot::new([Layer::process_variables()])))
    }

    fn fixed(mut self, values: Result<Snapshot, ConfigError>) -> Self {
        self.parts.push(Box::pin(async { Ok((values?, None)) }));
        self
    }

    /// Any source.
    pub fn source(mut self, mut source: impl Source) -> Self {
        self.parts.push(Box::pin(async move {
            let name = source.name();
            let snapshot =
                source.load().await.map_err(|error| ConfigError::unreadable(&name, &*error))?;
            // Nothing is bound yet, so nothing can reject it. The store deals with what fails to bind later.
            source.settled(None).await;
            tracing::info!(source = name, version = snapshot.version, "configuration loaded");
            let follow: Follow =
                Box::new(|drivers, rank, store| drivers.spawn(source, rank, store));
            Ok((snapshot, Some(follow)))
        }));
        self
    }

    /// Puts the sources of `higher` above these.
    pub(crate) fn under(mut self, higher: Self) -> Self {
        self.parts.extend(higher.parts);
        self
    }

    /// Reads every source, and starts to follow them. It fails if any cannot be read.
    pub async fn load(self) -> Result<Config, ConfigError> {
        let (mut snapshots, mut followed) = (Vec::new(), Vec::new());
        for (rank, part) in self.parts.into_iter().enumerate() {
            let (snapshot, follow) = part.await?;
            snapshots.push(snapshot);
            followed.extend(follow.map(|follow| (rank, follow)));
        }
        let (store, mut drivers) = (Arc::new(Store::new(snapshots)), Drivers::default());
        for (rank, follow) in followed {
            follow(&mut drivers, rank, store.clone());
        }
        Ok(Config { store, drivers: Arc::new(drivers) })
    }
}

impl fmt::Debug for ConfigBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigBuilder").field("sources", &self.parts.len()).finish()
    }
}
