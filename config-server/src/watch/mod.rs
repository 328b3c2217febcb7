//! Telling those who follow an application that its values changed.
//!
//! There is one signal for the whole server, which says only that something may have changed: a source or
//! the poll timer raises it. Each follower then asks the catalog, which nearly always answers from its cache, and compares
//! digests. So a follower that is slow simply looks later, and nothing queues up for it.

mod watchers;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{sync::watch, time::sleep};

pub(crate) use self::watchers::{MAX_WATCHERS, WatcherEntry, Watchers, truncate};
use crate::{
    catalog::{Answer, Catalog},
    environment::Environment,
    error::ReadError,
    selector::Selector,
    source::Freshness,
};

/// A file that never stops changing is taken as it is after this many waits.
const MAX_SETTLE_WAITS: usize = 10;

pub(crate) struct Changes {
    pub(crate) catalog: Arc<Catalog>,
    signal: watch::Sender<()>,
}

impl Changes {
    pub(crate) fn new(catalog: Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self { catalog, signal: watch::Sender::new(()) })
    }

    /// Follows a selector. Changes from this moment on are not missed.
    pub(crate) fn follow(self: &Arc<Self>, selector: Selector) -> Follower {
        self.catalog.note_poll();
        Follower {
            changes: Arc::clone(self),
            selector,
            signal: self.signal.subscribe(),
            last: None,
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.signal.subscribe()
    }

    /// Has every follower look again.
    pub(crate) fn raise(&self) {
        self.catalog.note_poll();
        self.signal.send_replace(());
    }

    /// Raises the signal at each poll and whenever a source may have changed, for ever.
    pub(crate) async fn drive(&self, poll_interval: Duration) {
        let poll = async {
            loop {
                sleep(poll_interval).await;
                self.raise();
            }
        };
        let sources = join_all((0..self.catalog.sources.len()).map(|index| async move {
            loop {
                self.catalog.sources[index].changed().await;
                self.raise();
                // This joins a burst of notifications, such as the thousands from a checkout.
                sleep(Duration::from_millis(5)).await;
            }
        }));
        // A fault leaves the list when it is fixed, even if its application does not ask again.
        let faults = async {
            let mut signal = self.subscribe();
            while signal.changed().await.is_ok() {
                for (selector, _) in self.catalog.faults.list() {
                    let _ = self.catalog.answer(&selector, Freshness::Polled).await;
                }
            }
        };
        tokio::join!(poll, sources, faults);
    }
}

pub(crate) type Reading = Result<Arc<Environment>, ReadError>;

pub(crate) struct Follower {
    changes: Arc<Changes>,
    selector: Selector,
    signal: watch::Receiver<()>,
    /// The digest or error that was last returned.
    last: Option<Result<[u8; 32], String>>,
}

impl Follower {
    pub(crate) fn selector(&self) -> &Selector {
        &self.selector
    }

    /// Waits until something may have changed. Cancel-safe.
    pub(crate) async fn woken(&mut self) {
        // `self.changes` holds the sender, so the channel never closes.
        let _ = self.signal.changed().await;
    }

    /// Reads, whether or not anything changed.
    pub(crate) async fn read(&mut self, freshness: Freshness) -> Reading {
        let reading = self.settled(freshness).await.and_then(|answer| answer.outcome.clone());
        self.last = Some(
            reading
                .as_ref()
                .map(|environment| *environment.digest())
                .map_err(ReadError::with_causes),
        );
        reading
    }

    /// Reads, and returns the result if it differs from the last.
    pub(crate) async fn read_if_changed(&mut self) -> Option<Reading> {
        let before = self.last.clone();
        let reading = self.read(Freshness::Polled).await;
        (self.last != before).then_some(reading)
    }

    /// An answer that contains no half-finished change.
    async fn settled(&mut self, freshness: Freshness) -> Result<Arc<Answer>, ReadError> {
        let catalog = &self.changes.catalog;
        let mut answer = catalog.answer(&self.selector, freshness).await?;
        for _ in 0..MAX_SETTLE_WAITS {
            let snapshots = catalog.sources.iter().zip(&answer.snapshots);
            match snapshots.filter_map(|(source, snapshot)| source.watch(snapshot)).max() {
                None => break,
                Some(Duration::ZERO) => catalog.note_poll(),
                Some(wait) => sleep(wait).await,
            }
            answer = catalog.answer(&self.selector, Freshness::Polled).await?;
        }
        Ok(answer)
    }
}
