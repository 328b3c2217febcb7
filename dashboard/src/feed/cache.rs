use std::{any::Any, collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Feed, Live, run};
use crate::upstream::Links;

/// Past this many, the feed that is closest to its end makes room.
const MAX_FEEDS: usize = 256;

/// What one user sees. All the pages that are open with the same credentials share its feeds.
pub(crate) struct Viewer {
    pub(crate) links: Arc<Links>,
    /// By the feed's `Debug` text, which names its type and its question.
    feeds: Mutex<HashMap<String, Running>>,
}

struct Running {
    /// A `watch::Receiver` of the feed's `Live` value.
    receiver: Box<dyn Any + Send>,
    wanted_until: Instant,
    _task: AbortOnDropHandle<()>,
}

impl Viewer {
    pub(crate) fn new(links: Links) -> Arc<Self> {
        Arc::new(Self { links: Arc::new(links), feeds: Mutex::default() })
    }

    /// Starts the feed unless it is running, and keeps it for [`Feed::LINGER`] from now.
    pub(crate) fn follow<F: Feed>(&self, feed: F) -> watch::Receiver<Live<F::Value>> {
        let (key, mut feeds) = (format!("{feed:?}"), self.feeds.lock());
        if feeds.len() >= MAX_FEEDS && !feeds.contains_key(&key) {
            let first_end = feeds.values().map(|running| running.wanted_until).min();
            feeds.retain(|_, running| Some(running.wanted_until) > first_end);
        }
        let wanted_until = Instant::now() + F::LINGER;
        let running = feeds.entry(key).or_insert_with(|| {
            let (sender, receiver) = watch::channel(Live::default());
            let task = tokio::spawn(run(feed, self.links.clone(), sender));
            Running {
                receiver: Box::new(receiver),
                wanted_until,
                _task: AbortOnDropHandle::new(task),
            }
        });
        running.wanted_until = wanted_until;
        running.receiver.downcast_ref().cloned().expect("the key names the type")
    }

    /// Stops the feeds that no page has read lately.
    pub(crate) fn sweep(&self) {
        let now = Instant::now();
        self.feeds.lock().retain(|_, running| running.wanted_until > now);
    }
}
