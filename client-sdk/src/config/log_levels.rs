//! Applies Spring's `logging.level.*` keys to a `tracing` filter.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use tracing::{Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, reload};

use super::{Config, ConfigError, Reader};
use crate::boilerplate::partial_debug;

/// Lets `logging.level.*` set log levels while the application runs.
///
/// `logging.level.root` is the default level, and `logging.level.orders.db` that of the module `orders::db`. When a key
/// is removed, the level that was given in code holds again.
///
/// ```no_run
/// use muster_sdk::{Muster, config::LogLevels};
/// use tracing_subscriber::{fmt, prelude::*};
///
/// # async fn start() -> anyhow::Result<()> {
/// let (filter, levels) = LogLevels::filter("info".parse()?);
/// tracing_subscriber::registry().with(fmt::layer().with_filter(filter)).init();
/// let muster = Muster::builder("orders").connect().await?;
/// levels.follow(muster.config())?;
/// # Ok(()) }
/// ```
pub struct LogLevels {
    base: Targets,
    install: Arc<dyn Fn(&Targets) + Send + Sync>,
}

impl LogLevels {
    /// A filter that starts with the levels `base`, and its control. The filter works for one layer or for all.
    pub fn filter<S: Subscriber>(base: Targets) -> (reload::Layer<Targets, S>, Self) {
        let (filter, handle) = reload::Layer::new(base.clone());
        // This fails only when the subscriber is gone.
        (
            filter,
            Self { base, install: Arc::new(move |targets| _ = handle.reload(targets.clone())) },
        )
    }

    /// Applies the levels in `config`, now and for as long as it lasts. An unknown level is an invalid value like any.
    pub fn follow(self, config: &Config) -> Result<(), ConfigError> {
        let Self { base, install } = self;
        let targets = config.derive(move |reader| Ok(configured(base.clone(), reader)?))?;
        targets.on_change({
            let install = install.clone();
            move |targets| install(targets)
        });
        targets.with(|targets| install(targets));
        config.store.keep(targets.into_cell());
        Ok(())
    }
}

fn configured(mut targets: Targets, reader: &Reader<'_>) -> Result<Targets, super::BindError> {
    let levels: BTreeMap<String, Option<Level>> = reader.bind("logging.level")?;
    for (logger, level) in levels {
        let Some(level) = level else { continue };
        targets = if logger.eq_ignore_ascii_case("root") {
            targets.with_default(level)
        } else {
            targets.with_target(logger.replace('.', "::").replace('-', "_"), level)
        };
    }
    Ok(targets)
}

/// Spring's levels.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
    Fatal,
    Off,
}

impl From<Level> for LevelFilter {
    fn from(level: Level) -> Self {
        match level {
            Level::Trace => Self::TRACE,
            Level::Debug => Self::DEBUG,
            Level::Info => Self::INFO,
            Level::Warn => Self::WARN,
            Level::Error | Level::Fatal => Self::ERROR,
            Level::Off => Self::OFF,
        }
    }
}

partial_debug!(LogLevels, base = self.base);
