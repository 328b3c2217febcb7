//! A feed is a task that keeps a copy of something that a server knows, and reconnects by itself. Pages read only these
//! copies, so a slow server never blocks a rendering.

pub(crate) mod cache;
pub(crate) mod config;
pub(crate) mod events;
pub(crate) mod fleet;
pub(crate) mod identity;
pub(crate) mod journal;
pub(crate) mod nodes;
pub(crate) mod operations;
mod pulse;
pub(crate) mod turbine;

use std::{
    convert::Infallible,
    fmt::Debug,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use muster_net::Link;
use muster_sdk::task::panic_message;
use tokio::sync::watch;
use tonic::Status;

use crate::upstream::{Links, Upstream, UpstreamError};

/// How often a feed polls a server that has no stream for it.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// There are few feeds, since only open and recent pages have any, so retries need no growing backoff.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const USUAL_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A request to a server, whose answer is kept up to date.
pub(crate) trait Feed: Debug + Send + Sync + 'static {
    type Value: Clone + Default + Send + Sync + 'static;
    const UPSTREAM: Upstream;
    /// How long it runs on after a page last read it.
    const IDLE_TIMEOUT: Duration = USUAL_IDLE_TIMEOUT;

    /// Publishes answers until the server fails.
    fn follow(
        &self,
        link: Link,
        out: &Publisher<Self::Value>,
    ) -> impl Future<Output = FeedResult> + Send;
}

pub(crate) type FeedResult = Result<Infallible, Status>;

/// A feed's last answer, and why there is no newer one. It has neither at first.
#[derive(Clone, Default)]
pub(crate) struct FeedState<T> {
    pub(crate) value: Option<Arc<T>>,
    pub(crate) error: Option<UpstreamError>,
    /// When the server stopped answering. It is set before there is an error, while a late answer may still come.
    pub(crate) stale_since: Option<SystemTime>,
}

/// Where a feed publishes.
pub(crate) struct Publisher<T> {
    sender: watch::Sender<FeedState<T>>,
    /// For a feed that asks more servers than the one that it was given.
    links: Arc<Links>,
}

impl<T: Clone + Default> Publisher<T> {
    /// Changes the value. A page that is being rendered keeps the copy that it has.
    fn update(&self, change: impl FnOnce(&mut T)) {
        self.sender.send_modify(|state| {
            change(Arc::make_mut(state.value.get_or_insert_default()));
            (state.error, state.stale_since) = (None, None);
        });
    }

    /// Replaces the value, and wakes no page if it is the same.
    fn set(&self, value: T)
    where
        T: PartialEq,
    {
        self.sender.send_if_modified(|state| {
            let recovers = state.error.take().is_some() | state.stale_since.take().is_some();
            let differs = recovers || state.value.as_deref() != Some(&value);
            state.value = Some(Arc::new(value));
            differs
        });
    }

    /// Notes that the server has been silent since then, or with `None` that it answers again.
    fn silent_since(&self, since: Option<SystemTime>) {
        self.sender.send_modify(|state| {
            if state.error.is_none() {
                state.stale_since = since.map(|since| state.stale_since.unwrap_or(since));
            }
        });
    }

    fn fail(&self, error: UpstreamError) {
        self.sender.send_modify(|state| {
            state.stale_since.get_or_insert_with(SystemTime::now);
            state.error = Some(match error {
                UpstreamError::Absent if state.value.is_some() => {
                    UpstreamError::Down(Status::unavailable("it has left the registry"))
                }
                UpstreamError::Down(_) => error,
                // The last answer is wrong by now, or no longer the user's to see.
                _ => {
                    state.value = None;
                    error
                }
            });
        });
    }
}

/// Runs a feed for ever. A panic is shown on the feed's pages, and the feed is restarted.
async fn run<F: Feed>(feed: F, links: Arc<Links>, sender: watch::Sender<FeedState<F::Value>>) {
    let (feed, out) = (&feed, &Publisher { sender, links });
    // A feed that runs on for long is checked only while an open page holds it, so an idle dashboard makes no calls.
    let is_in_use = || F::IDLE_TIMEOUT <= USUAL_IDLE_TIMEOUT || out.sender.receiver_count() > 1;
    loop {
        let credentials = out.links.credentials();
        let following = out.links.call(F::UPSTREAM, |link| async move {
            tokio::select! {
                failed = feed.follow(link.clone(), out) => failed,
                silent = pulse::check(link.clone(), is_in_use, |since| out.silent_since(since)) => silent,
            }
        });
        let Err(error) = AssertUnwindSafe(following).catch_unwind().await.unwrap_or_else(|panic| {
            let message = panic_message(&*panic);
            tracing::error!(?feed, message, "a feed panicked, and is restarted");
            let why = format!("the dashboard failed while reading the answer: {message}");
            Err(UpstreamError::Failed(Status::aborted(why)))
        });
        // A server ends the streams of a token that expires, which is no trouble once there is a newer one.
        if out.links.credentials() != credentials {
            continue;
        }
        out.fail(error);
        tokio::time::sleep(RETRY_INTERVAL).await;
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

        async fn follow(&self, _: Link, out: &Publisher<u32>) -> FeedResult {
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
        let (sender, mut state) = watch::channel(FeedState::default());
        let links = Arc::new(Links::new(Arc::new(upstreams), None));
        tokio::spawn(run(PanicsOnce::default(), links, sender));

        let error = state.wait_for(|state| state.error.is_some()).await?.error.clone();
        assert!(
            matches!(error, Some(UpstreamError::Failed(why)) if why.message().contains("an odd answer"))
        );
        state.wait_for(|state| state.error.is_none() && state.value.as_deref() == Some(&7)).await?;
        Ok(())
    }
}
