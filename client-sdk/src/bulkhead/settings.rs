//! A bulkhead's settings, which come from its builder and from the keys under `muster.bulkhead`.

use std::{marker::PhantomData, time::Duration};

use tower::BoxError;

use super::{BlockingPool, Bulkhead};
use crate::{
    boilerplate::setters,
    config::Config,
    policies::{Draft, PolicyError, Section, Tunable, require},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(super) max_concurrent: u32,
    /// `None` means as many as `max_concurrent`.
    pub(super) max_streams: Option<u32>,
    pub(super) queue: u32,
    pub(super) max_wait: Duration,
}

impl Tunable for Settings {
    const KIND: &'static str = "bulkhead";

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        section.set("max-concurrent", &mut self.max_concurrent)?;
        self.max_streams = section.get("max-streams")?.or(self.max_streams);
        section.set("queue", &mut self.queue)?;
        section.set("max-wait", &mut self.max_wait)
    }

    fn check(&self) -> Result<(), &'static str> {
        let limit = matches!(self.max_concurrent, 1..=100_000_000);
        require(limit, "max-concurrent must be from 1 to 100,000,000")?;
        let streams = matches!(self.max_streams, None | Some(1..=100_000_000));
        require(streams, "max-streams must be from 1 to 100,000,000")
    }
}

/// Builds a [`Bulkhead`] or a [`BlockingPool`].
#[derive(Debug)]
#[must_use]
pub struct BulkheadBuilder<T = Bulkhead> {
    pub(crate) draft: Draft<Settings>,
    builds: PhantomData<T>,
}

impl<T> BulkheadBuilder<T> {
    pub(super) fn new(name: &str) -> Self {
        let defaults = Settings {
            max_concurrent: 1024,
            max_streams: None,
            queue: 0,
            max_wait: Duration::from_secs(30),
        };
        Self { draft: Draft::new(name, defaults), builds: PhantomData }
    }

    setters! {
        /// The most calls at once. Lowering it live interrupts none. Default: 1,024, or 10 for a pool.
        pub fn max_concurrent(calls: u32) { draft.defaults.max_concurrent = calls }

        /// How many more may wait for a slot. Default: none, or 100 for a pool.
        pub fn queue(calls: u32) { draft.defaults.queue = calls }

        /// The longest wait in the queue. Default: 30 s.
        pub fn max_wait(wait: Duration) { draft.defaults.max_wait = wait }

        /// Lets `muster.bulkhead.default.*`, then `muster.bulkhead.NAME.*`, override these settings, live.
        pub fn config(config: &Config) { draft.config = Some(config.clone()) }
    }
}

impl BulkheadBuilder {
    setters! {
        /// The most `streaming` calls that a client has open, which are counted apart. Default: as many as other calls.
        pub fn max_streams(streams: u32) { draft.defaults.max_streams = Some(streams) }
    }

    /// Fails if a setting is out of range, in code or in the configuration.
    pub fn build(self) -> Result<Bulkhead, PolicyError> {
        Ok(Bulkhead::new(self.draft.name.clone(), self.draft.follow()?))
    }
}

impl BulkheadBuilder<BlockingPool> {
    /// Fails if a setting is out of range, in code or in the configuration.
    pub fn build(self) -> Result<BlockingPool, PolicyError> {
        Ok(BlockingPool::new(self.draft.name.clone(), self.draft.follow()?))
    }
}
