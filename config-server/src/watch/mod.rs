//! Telling those who follow an application that its values changed.
//!
//! There is one signal for the whole server, which says only that something may have changed: a source or
//! the poll timer raises it. Each follower then asks the catalog, which nearly always answers from its cache, and compares
//! digests. So a follower that is slow simply looks later, and nothing queues up for it.

mod seats;
mod watchers;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;

pub(crate) use self::{
    seats::{SeatEntry, Seats},
    watchers::{MAX_WATCHERS, WatcherEntry, Watchers, truncate},
};
use crate::{
    catalog::{Answer, Catalog},
    environment::Environment,
    error::ReadError,
    selector::Selector,
    source::Freshness,
};

/// A file that never stops changing is taken as it is after this many waits.
const MAX_SETTLE_WAITS: usize = 10;

/// Raises the signal at each poll and whenever a source may have changed, for ever.
pub(crate) async fn drive(catalog: Arc<Catalog>, poll_interval: Duration) {
    let catalog = &catalog;
    let poll = async {
        loop {
            sleep(poll_interval).await;
            catalog.notify_followers();
        }
    };
    let sources = join_all((0..catalog.sources.len()).map(|index| async move {
        loop {
            catalog.sources[index].changed().await;
            catalog.notify_followers();
            // This joins a burst of notifications, such as the thousands from a checkout.
            sleep(Duration::from_millis(5)).await;
        }
    }));
    // A fault leaves the list when it is fixed, even if its application does not ask again.
    let faults = async {
        let mut signal = catalog.signal.subscribe();
        while signal.changed().await.is_ok() {
            for (selector, _) in catalog.faults.list() {
                let _ = catalog.answer(&selector, Freshness::Polled).await;
            }
        }
    };
    tokio::join!(poll, sources, faults);
}

/// Reads for one who follows a selector, so that the answer contains no half-finished change.
pub(crate) async fn read_settled(
    catalog: &Arc<Catalog>,
    selector: &Selector,
) -> Result<Arc<Environment>, ReadError> {
    catalog.served(selector, &*settled_answer(catalog, selector).await?).await
}

async fn settled_answer(
    catalog: &Arc<Catalog>,
    selector: &Selector,
) -> Result<Arc<Answer>, ReadError> {
    let mut answer = catalog.head(selector, Freshness::Polled).await?;
    for _ in 0..MAX_SETTLE_WAITS {
        let snapshots = catalog.sources.iter().zip(&answer.snapshots);
        match snapshots.filter_map(|(source, snapshot)| source.watch(snapshot)).max() {
            None => break,
            Some(Duration::ZERO) => catalog.note_poll(),
            Some(wait) => sleep(wait).await,
        }
        answer = catalog.head(selector, Freshness::Polled).await?;
    }
    Ok(answer)
}
