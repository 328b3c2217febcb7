//! Typed settings that follow their sources.
//!
//! A [`Config`] layers [sources](Source): files, the config server, the environment, or your own. Binding a prefix to a
//! serde type gives a [`Live`] value. When a source changes, every binding is made again from the new values, and the
//! update is applied only if all of them succeed. Otherwise all keep their values, and the source is told why.
//!
//! ```
//! # use std::time::Duration;
//! use muster_sdk::config::{Config, MemorySource};
//!
//! #[derive(serde::Deserialize)]
//! struct Limits {
//!     max_items: usize,
//!     timeout: Duration,
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
//! let memory = MemorySource::new(); // or .file("orders.yml"), or Muster::config()
//! let config = Config::builder().defaults("limits: {max-items: 5, timeout: 2s}").source(memory.clone()).load().await?;
//! let limits = config.bind::<Limits>("limits")?;
//!
//! memory.set("limits.maxItems: 8").await?;
//! assert!(memory.set("limits.maxItems: many").await.is_err());
//! assert_eq!(limits.get().max_items, 8);
//! # Ok(()) }
//! ```

mod builder;
mod change;
mod driver;
mod error;
mod live;
mod log_levels;
mod sources;
mod store;

use std::{fmt, sync::Arc};

pub use builder::ConfigBuilder;
pub use change::{Change, Changes};
pub use error::ConfigError;
pub use live::Live;
pub use log_levels::LogLevels;
pub use muster_properties::{BindError, DataSize, Layer, Reader};
use serde::de::DeserializeOwned;
pub(crate) use sources::StartOptions;
pub use sources::{ConfigFile, ConfigServer, MemorySource, Snapshot, Source};
pub use tower::BoxError;

use self::{driver::Drivers, store::Store};

/// An application's configuration. It is cheap to clone.
///
/// Its sources are followed for as long as a clone of it, or a [`Live`] bound from it, exists. How keys and values bind
/// to types is described at [`muster_properties::Environment`].
#[derive(Clone, Default)]
pub struct Config {
    store: Arc<Store>,
    drivers: Arc<Drivers>,
}

impl Config {
    /// Starts to list sources.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }

    /// A configuration with no keys, which never changes and needs no runtime.
    pub fn empty() -> Self {
        Self::default()
    }

    /// The current value at and under `key`, if there is one. It searches every key, so on a hot path use a [`Live`].
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        self.store.read(|values| values.get(key)).map_err(|error| ConfigError::invalid(&error))
    }

    /// Binds the keys under `prefix`, now and after each change. If there are none, a struct gets its serde defaults.
    pub fn bind<T>(&self, prefix: &str) -> Result<Live<T>, ConfigError>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        self.bind_checked(prefix, |_| Ok::<_, std::convert::Infallible>(()))
    }

    /// Like [`bind`](Self::bind), but takes only values that pass `check`. Its error is logged and shown to operators,
    /// so it should quote no secret.
    pub fn bind_checked<T, E: fmt::Display>(
        &self,
        prefix: &str,
        check: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<Live<T>, ConfigError>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let prefix = prefix.to_owned();
        self.derive(move |reader| {
            let value = reader.bind(&prefix)?;
            check(&value).map_err(|reason| format!("`{prefix}`: {reason}"))?;
            Ok(value)
        })
    }

    /// A live value computed from any keys.
    ///
    /// `make` runs now and for each update, and its result is kept only if something that it read has changed. An error
    /// now is returned, and a later one rejects the update. It must have no side effects, and must not use this `Config`.
    pub fn derive<T: Send + Sync + 'static>(
        &self,
        make: impl Fn(&Reader<'_>) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Result<Live<T>, ConfigError> {
        Ok(Live::new(self.store.bind(Box::new(make), Err)?, self.clone()))
    }

    /// Like [`derive`](Self::derive), but an error now is logged, and the value is `fallback` until its keys are corrected.
    pub(crate) fn derive_or<T: Send + Sync + 'static>(
        &self,
        fallback: T,
        make: impl Fn(&Reader<'_>) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Live<T> {
        let Ok(cell) = self.store.bind(Box::new(make), |error| {
            tracing::error!(%error, "using the defaults until the configuration is mended");
            Ok::<_, std::convert::Infallible>(fallback)
        });
        Live::new(cell, self.clone())
    }

    /// Reads every source again, and returns the keys that this changed, sorted.
    ///
    /// Sources report changes by themselves, so this is rarely needed, and keys that have arrived that way are not
    /// listed again. A source that fails or is rejected keeps its values and gives the error; the others still apply.
    pub async fn refresh(&self) -> Result<Vec<String>, ConfigError> {
        self.drivers.refresh().await
    }

    pub(crate) fn has_sources(&self) -> bool {
        !self.drivers.is_empty()
    }

    /// A notice of each update from now on that changes a key.
    pub fn changes(&self) -> Changes {
        self.store.changes()
    }
}

/// Shows the layers, and no values.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Config").field(&self.store.environment()).finish()
    }
}

#[cfg(test)]
mod tests;
