//! Feeds: tasks that keep a copy of something that a server knows, and reconnect by themselves.

pub(crate) mod config;
pub(crate) mod events;
pub(crate) mod fleet;
pub(crate) mod nodes;
pub(crate) mod turbine;

use std::{borrow::Cow, convert::Infallible, fmt::Debug, sync::Arc, time::Duration};

use muster_properties::mask_secrets;
use muster_sdk::net::Link;
use tokio::sync::watch;
use tonic::Status;

use crate::upstream::{Links, Trouble, Upstream};

/// How often a feed asks, where the server has no watch to offer.
const POLL: Duration = Duration::from_millis(500);
/// Only an open page or a recent one has feeds, so there are too few of them to need a growing backoff.
const RETRY: Duration = Duration::from_secs(1);

/// A question to a server, whose answer changes.
pub(crate) trait Feed: Debug + Send + Sync + 'static {
    type Value: Clone + Default + Send + Sync + 'static;
    const UPSTREAM: Upstream;
    /// How long it runs on after a page last read it.
    const LINGER: Duration = Duration::from_secs(10);

    /// Publishes answers until the server fails.
    fn follow(&self, link: Link, out: &Outlet<Self::Value>) -> impl Future<Output = Ended> + Send;
}

pub(crate) type Ended = Result<Infallible, Status>;

/// A feed's last answer, and why there is no newer one. It has neither at first.
#[derive(Clone, Default)]
pub(crate) struct Live<T> {
    pub(crate) value: Option<Arc<T>>,
    pub(crate) trouble: Option<Trouble>,
}

/// Where a feed publishes.
pub(crate) struct Outlet<T> {
    sender: watch::Sender<Live<T>>,
    /// For a feed that asks more servers than the one that it was given.
    links: Arc<Links>,
}

impl<T: Clone + Default> Outlet<T> {
    /// Changes the value. A page that is being rendered keeps the copy that it has.
    fn update(&self, change: impl FnOnce(&mut T)) {
        self.sender.send_modify(|live| {
            change(Arc::make_mut(live.value.get_or_insert_default()));
            live.trouble = None;
        });
    }

    /// Replaces the value, and wakes no page if it is the same.
    fn set(&self, value: T)
    where
        T: PartialEq,
    {
        self.sender.send_if_modified(|live| {
            let differs = live.trouble.take().is_some() || live.value.as_deref() != Some(&value);
            live.value = Some(Arc::new(value));
            differs
        });
    }

    fn fail(&self, trouble: Trouble) {
        self.sender.send_modify(|live| {
            live.trouble = Some(match trouble {
                Trouble::Absent if live.value.is_some() => {
                    Trouble::Down("it has left the registry".into())
                }
                Trouble::Down(_) => trouble,
                // The last answer is wrong by now, or no longer the user's to see.
                _ => {
                    live.value = None;
                    trouble
                }
            });
        });
    }
}

/// Feeds mask what they take in, so that no page can show a secret and no search can find one.
fn mask(key: &str, value: &mut String) {
    if let Cow::Owned(masked) = mask_secrets(key, value) {
        *value = masked;
    }
}

pub(crate) async fn run<F: Feed>(
    feed: F,
    links: Arc<Links>,
    sender: watch::Sender<Live<F::Value>>,
) {
    let out = Outlet { sender, links };
    loop {
        let Err(trouble) = out.links.call(F::UPSTREAM, |link| feed.follow(link, &out)).await;
        out.fail(trouble);
        tokio::time::sleep(RETRY).await;
    }
}
