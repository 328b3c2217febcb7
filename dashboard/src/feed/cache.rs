//! The feeds that run for one user. All pages that are open with the same credentials share them, so that more tabs put
//! no more load on the servers.

use std::{any::Any, collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Feed, FeedState, operations::Operations, run};
use crate::upstream::Links;

/// Beyond this many feeds, the one that expires first is stopped.
const MAX_FEEDS: usize = 256;

/// One user's connections, running feeds and latest actions.
pub(crate) struct FeedCache {
    pub(crate) links: Arc<Links>,
    pub(crate) operations: Operations,
    /// Keyed by the feed's `Debug` text, which has its type and its parameters.
    feeds: Mutex<HashMap<String, RunningFeed>>,
}

struct RunningFeed {
    /// A `watch::Receiver` of the feed's `FeedState` value.
    receiver: Box<dyn Any + Send>,
    expires: Instant,
    _task: AbortOnDropHandle<()>,
}

impl FeedCache {
    pub(crate) fn new(links: Links) -> Arc<Self> {
        let (links, operations) = (Arc::new(links), Operations::default());
        Arc::new(Self { links, operations, feeds: Mutex::default() })
    }

    /// Starts the feed unless it is running, and keeps it for [`Feed::IDLE_TIMEOUT`] from now.
    pub(crate) fn follow<F: Feed>(&self, feed: F) -> watch::Receiver<FeedState<F::Value>> {
        let (key, mut feeds) = (format!("{feed:?}"), self.feeds.lock());
        if feeds.len() >= MAX_FEEDS && !feeds.contains_key(&key) {
            let first_end = feeds.values().map(|running| running.expires).min();
            feeds.retain(|_, running| Some(running.expires) > first_end);
        }
        let expires = Instant::now() + F::IDLE_TIMEOUT;
        let running = feeds.entry(key).or_insert_with(|| {
            let (sender, receiver) = watch::channel(FeedState::default());
            let task = tokio::spawn(run(feed, self.links.clone(), sender));
            RunningFeed {
                receiver: Box::new(receiver),
                expires,
                _task: AbortOnDropHandle::new(task),
            }
        });
        running.expires = expires;
        running.receiver.downcast_ref().cloned().expect("the key names the type")
    }

    /// Stops the feeds that no page has read lately.
    pub(crate) fn sweep(&self) {
        let now = Instant::now();
        self.feeds.lock().retain(|_, running| running.expires > now);
    }
}
