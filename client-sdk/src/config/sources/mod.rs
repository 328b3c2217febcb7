//! Where configuration comes from.

mod file;
mod memory;
mod server;

use std::{future, sync::Arc};

pub use file::ConfigFile;
pub use memory::MemorySource;
use muster_properties::{Charset, File, Format, Layer, Properties, Value};
pub use server::ConfigServer;
use server::Displaced;
pub(crate) use server::StartOptions;

use super::{BoxError, ConfigError};

/// A place that configuration comes from. One task calls its methods, one at a time.
///
/// After the start, a panic in one of them is logged, the last values stay, and `load` is called a second later.
///
/// ```
/// use std::time::Duration;
/// use muster_sdk::config::{BoxError, Snapshot, Source};
///
/// struct Flags;
///
/// impl Source for Flags {
///     fn name(&self) -> String {
///         "the flags table".into()
///     }
///     async fn load(&mut self) -> Result<Snapshot, BoxError> {
///         Ok(Snapshot::pairs("flags", [("flags.new-checkout", "on")]))
///     }
///     async fn changed(&mut self) {
///         tokio::time::sleep(Duration::from_secs(30)).await;
///     }
/// }
/// ```
pub trait Source: Send + 'static {
    /// What logs, errors and change notices call it.
    fn name(&self) -> String;

    /// Reads all of its values: at the start, after [`changed`](Self::changed), and on a refresh. An error at the start
    /// fails the start. A later one is logged, and the last values stay.
    fn load(&mut self) -> impl Future<Output = Result<Snapshot, BoxError>> + Send;

    /// Waits until the values may have changed; a false alarm does no harm. A refresh drops this future, so it must be
    /// cancel-safe. By default it waits for ever.
    fn changed(&mut self) -> impl Future<Output = ()> + Send {
        future::pending()
    }

    /// Hears that the values last loaded were applied, or why they were rejected.
    fn settled(&mut self, rejection: Option<&ConfigError>) -> impl Future<Output = ()> + Send {
        _ = rejection;
        future::ready(())
    }
}

/// All the values of a source at one time.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(super) layers: Vec<Layer>,
    pub(super) version: Option<String>,
    /// The cached values that these take the place of.
    pub(super) displaced: Option<Arc<Displaced>>,
}

impl Snapshot {
    /// Layers from the highest precedence to the lowest.
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Self {
        Self { layers: layers.into_iter().collect(), ..Self::default() }
    }

    /// Flat keys, such as `hosts[0].name`, with their text. Errors about them mention `name`.
    pub fn pairs<K: Into<String>, V: Into<Box<str>>>(
        name: &str,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let properties =
            pairs.into_iter().map(|(key, text)| (key.into(), Value::text(text).into()));
        Self::new([Layer::new(name, properties.collect::<Properties>())])
    }

    /// YAML, whose later documents win, whatever profiles they name. Errors about it mention `name`.
    pub fn yaml(name: &str, text: &str) -> Result<Self, BoxError> {
        let file = File::parse(text.as_bytes(), Format::Yaml, Charset::Utf8)?;
        Ok(Self::new(file.documents().rev().map(|document| Layer::new(name, document.clone()))))
    }

    /// Names these values in logs and [change notices](super::Change).
    #[must_use]
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into()).filter(|version| !version.is_empty());
        self
    }
}
