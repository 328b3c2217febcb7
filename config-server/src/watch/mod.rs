//! Telling those who follow an application that its values changed.
//!
//! There is one signal for the whole server, which says only that something may have changed: a fetch, a save, or
//! the poll timer. Each follower then asks the catalog, which nearly always answers from its cache, and compares
//! digests. So a follower that is slow simply looks later, and nothing queues up for it.

mod folders;
mod watchers;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{sync::watch, time::sleep};

use self::folders::FolderWatch;
pub(crate) use self::watchers::{MAX_WATCHERS, Rejection, Watcher, WatcherEntry, Watchers, cut};
use crate::{
    catalog::{Answer, Catalog},
    environment::Environment,
    error::ReadError,
    git::Freshness,
    selector::Selector,
};

/// A file that never stops changing is taken as it is after this many waits.
const MAX_SETTLE_WAITS: usize = 10;

pub(crate) struct Changes {
    catalog: Arc<Catalog>,
    signal: watch::Sender<()>,
    folders: FolderWatch,
}

impl Changes {
    pub(crate) fn new(catalog: Arc<Catalog>, signal: watch::Sender<()>) -> Self {
        Self { catalog, signal, folders: FolderWatch::default() }
    }

    /// Follows a selector. Changes from this moment on are not missed.
    pub(crate) fn follow(self: &Arc<Self>, selector: Selector) -> Follower {
        self.catalog.note_poll();
        Follower {
            changes: Arc::clone(self),
            selector,
            signal: self.signal.subscribe(),
            covered: Weak::new(),
            told: None,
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

    /// Raises the signal at each poll and after each save, for ever.
    pub(crate) async fn drive(&self, poll_interval: Duration) {
        let poll = async {
            loop {
                sleep(poll_interval).await;
                self.raise();
            }
        };
        let saves = async {
            loop {
                self.folders.changed().await;
                self.raise();
                // A checkout is thousands of events.
                sleep(Duration::from_millis(5)).await;
            }
        };
        // A fault is struck off when it is mended, even if its application does not ask again.
        let mended = async {
            let mut signal = self.subscribe();
            while signal.changed().await.is_ok() {
                for (selector, _) in self.catalog.faults.list() {
                    let _ = self.catalog.answer(&selector, Freshness::Polled).await;
                }
            }
        };
        tokio::join!(poll, saves, mended);
    }
}

pub(crate) type Reading = Result<Arc<Environment>, ReadError>;

pub(crate) struct Follower {
    changes: Arc<Changes>,
    selector: Selector,
    signal: watch::Receiver<()>,
    /// The answer whose folders are being watched. Weak, so that the cache alone decides what is kept.
    covered: Weak<Answer>,
    /// The digest or error that was last returned.
    told: Option<Result<[u8; 32], ReadError>>,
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
        self.told =
            Some(reading.as_ref().map(|environment| *environment.digest()).map_err(Clone::clone));
        reading
    }

    /// Reads, and returns the result if it is news.
    pub(crate) async fn news(&mut self) -> Option<Reading> {
        let before = self.told.clone();
        let reading = self.read(Freshness::Polled).await;
        (self.told != before).then_some(reading)
    }

    /// An answer that no half-finished save has a part in.
    async fn settled(&mut self, freshness: Freshness) -> Result<Arc<Answer>, ReadError> {
        let catalog = &self.changes.catalog;
        let mut answer = catalog.answer(&self.selector, freshness).await?;
        for _ in 0..MAX_SETTLE_WAITS {
            let stamps = answer.witnesses.iter().map(|witness| &witness.stamps);
            let is_covered = self.covered.as_ptr() == Arc::as_ptr(&answer);
            // What happened in a folder before it was watched takes another read to see.
            let watches_more = !is_covered && self.changes.folders.cover(stamps.clone());
            if watches_more {
                catalog.note_poll();
            }
            self.covered = Arc::downgrade(&answer);
            match stamps.filter_map(|stamps| stamps.unsettled_for()).max() {
                Some(wait) => sleep(wait).await,
                None if watches_more => {}
                None => break,
            }
            answer = catalog.answer(&self.selector, Freshness::Polled).await?;
        }
        Ok(answer)
    }
}
