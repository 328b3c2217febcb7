//! Feeds: tasks that keep a copy of something that a server knows, and reconnect by themselves.

pub(crate) mod cache;
pub(crate) mod config;
pub(crate) mod events;
pub(crate) mod fleet;
pub(crate) mod nodes;
pub(crate) mod turbine;

use std::{convert::Infallible, fmt::Debug, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use muster_net::Link;
use muster_sdk::task::panic_message;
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
                    Trouble::Down(Status::unavailable("it has left the registry"))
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

/// Follows a feed for ever. A server's answer could make it panic again, so a panic is shown on its pages and it restarts.
async fn run<F: Feed>(feed: F, links: Arc<Links>, sender: watch::Sender<Live<F::Value>>) {
    let out = Outlet { sender, links };
    loop {
        let following = out.links.call(F::UPSTREAM, |link| feed.follow(link, &out));
        let Err(trouble) =
            AssertUnwindSafe(following).catch_unwind().await.unwrap_or_else(|panic| {
                let message = panic_message(&*panic);
                tracing::error!(?feed, message, "a feed panicked, and is restarted");
                let why = format!("the dashboard failed while reading the answer: {message}");
                Err(Trouble::Failed(Status::aborted(why)))
            });
        out.fail(trouble);
        tokio::time::sleep(RETRY).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use muster_server_kit::Server;

    use super::*;
    use crate::{Settings, upstream::Upstreams};

    #[derive(Debug, Default)]
    struct PanicsOnce(AtomicBool);

    impl Feed for PanicsOnce {
        type Value = u32;
        const UPSTREAM: Upstream = Upstream::Config;

        async fn follow(&self, _: Link, out: &Outlet<u32>) -> Ended {
            assert!(self.0.swap(true, Ordering::Relaxed), "an odd answer");
            out.set(7);
            std::future::pending().await
        }
    }

    #[tokio::test]
    async fn a_feed_that_panics_says_so_and_restarts() -> anyhow::Result<()> {
        let mut settings = Settings::default();
        settings.server.listen = Some("0".into());
        // The feed never calls it.
        settings.own.config_server = vec!["http://127.0.0.1:9".parse()?];
        let upstreams = Upstreams::new(&settings, &Server::bind(&settings).await?)?;
        let (sender, mut live) = watch::channel(Live::default());
        let links = Arc::new(Links::new(Arc::new(upstreams), None));
        tokio::spawn(run(PanicsOnce::default(), links, sender));

        let trouble = live.wait_for(|live| live.trouble.is_some()).await?.trouble.clone();
        assert!(
            matches!(trouble, Some(Trouble::Failed(why)) if why.message().contains("an odd answer"))
        );
        live.wait_for(|live| live.trouble.is_none() && live.value.as_deref() == Some(&7)).await?;
        Ok(())
    }
}
