//! A retry's settings, which come from its builder and from the keys under `muster.retry`.

use std::{sync::Arc, time::Duration};

use tower::BoxError;

use super::{Backoff, Budget, Event, Retry, event::Listeners};
use crate::{
    boilerplate::setters,
    config::Config,
    policies::{Draft, PolicyError, Section, Tunable, require},
};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(super) attempts: Option<u32>,
    /// Applies when neither `attempts` nor a policy is given. Only code lifts it, so that a time
    /// limit from configuration never adds attempts.
    pub(super) default_attempts: Option<u32>,
    pub(super) time_limit: Option<Duration>,
    pub(super) backoff: Backoff,
    pub(super) budget: Option<Budget>,
    pub(super) max_pushback: Duration,
}

impl Tunable for Settings {
    const KIND: &'static str = "retry";

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        self.attempts = section.get("attempts")?.or(self.attempts);
        self.time_limit = section.get("time-limit")?.or(self.time_limit);
        self.backoff.read(section)?;
        self.budget = Budget::read(self.budget.as_ref(), section)?.or(self.budget.take());
        section.set("max-pushback", &mut self.max_pushback)
    }

    fn check(&self) -> Result<(), &'static str> {
        require(self.attempts != Some(0), "attempts must be at least 1: the first call counts")?;
        require(self.time_limit != Some(Duration::ZERO), "time-limit must be above zero")?;
        self.backoff.check()
    }
}

/// Builds a [`Retry`].
#[derive(Debug)]
#[must_use]
pub struct RetryBuilder {
    pub(crate) draft: Draft<Settings>,
    pub(crate) listeners: Listeners,
    forever: bool,
    backoffs: u32,
}

impl RetryBuilder {
    pub(super) fn new(name: &str) -> Self {
        let defaults = Settings {
            attempts: None,
            default_attempts: Some(3),
            time_limit: None,
            backoff: Backoff::default(),
            budget: None,
            max_pushback: Duration::from_secs(60),
        };
        Self {
            draft: Draft::new(name, defaults),
            listeners: Listeners::default(),
            forever: false,
            backoffs: 0,
        }
    }

    setters! {
        /// The most attempts, the first included, so 1 never retries. Default: 3.
        pub fn attempts(attempts: u32) { draft.defaults.attempts = Some(attempts) }

        /// No attempt begins later than this after the first. It replaces the default of three
        /// attempts; set [`attempts`](Self::attempts) too for both limits.
        pub fn time_limit(limit: Duration) {
            draft.defaults.time_limit = Some(limit);
            draft.defaults.default_attempts = None
        }

        /// Retries without limit.
        pub fn forever() {
            forever = true;
            draft.defaults.default_attempts = None
        }
    }

    /// The pauses. Default: [`Backoff::default`].
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoffs += 1;
        self.draft.defaults.backoff = backoff;
        self
    }

    /// Takes each retry from `budget`, which other retries may share. Default: none.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.draft.defaults.budget = Some(budget);
        self
    }

    /// Gives up when a server asks for a longer pause than this. Default: 60 s.
    pub fn max_pushback(mut self, longest: Duration) -> Self {
        self.draft.defaults.max_pushback = longest;
        self
    }

    /// Adds a listener. Listeners run in the order added, in the caller's context, and must not block.
    pub fn listener(mut self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.listeners.0.push(Arc::new(listener));
        self
    }

    /// Lets `muster.retry.default.*`, then `muster.retry.NAME.*`, override these settings, live.
    /// A call keeps the settings that it began with.
    pub fn config(mut self, config: &Config) -> Self {
        self.draft.config = Some(config.clone());
        self
    }

    /// Fails if a setting is out of range, or two contradict each other.
    pub fn build(self) -> Result<Retry, PolicyError> {
        self.check()?;
        let settings = self.draft.follow()?;
        Ok(Retry::new(self.draft.name, settings, self.listeners))
    }

    pub(crate) fn check(&self) -> Result<(), PolicyError> {
        let Settings { attempts, time_limit, .. } = self.draft.defaults;
        let limited = attempts.is_some() || time_limit.is_some();
        require(!(self.forever && limited), "`forever` contradicts `attempts` and `time_limit`")
            .and(require(self.backoffs <= 1, "`backoff` was given twice"))
            .map_err(|problem| self.draft.error(problem))?;
        self.draft.check()
    }
}
