//! Rosters that each have a task of their own, which runs for as long as the roster is in use.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Problem, Roster};
use crate::task;

/// How long a service is followed after its last use, so that a client that is made for each call does not ask anew.
const LINGER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Feeds {
    fed: Arc<Mutex<HashMap<String, Fed>>>,
    stop: CancellationToken,
}

struct Fed {
    roster: Roster,
    /// Each roster that is handed out holds a clone.
    users: Arc<()>,
    last_asked: Instant,
}

impl Feeds {
    /// The roster of `service`. If it has none, `feed` gives the task that fills it.
    pub(super) fn roster<F>(&self, service: &str, feed: impl FnOnce(Roster) -> F) -> Roster
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut all = self.fed.lock();
        if let Some(fed) = all.get_mut(service) {
            fed.last_asked = Instant::now();
            return fed.roster.used(fed.users.clone());
        }
        if self.stop.is_cancelled() {
            return Roster::unknown(Problem::DiscoveryOff);
        }
        if Handle::try_current().is_err() {
            let reason = "a service must first be looked up inside a tokio runtime";
            return Roster::unknown(Problem::Failed(reason.into()));
        }
        let (roster, users) = (Roster::pending(), Arc::new(()));
        let (feed, unused) = (feed(roster.clone()), unused(self.fed.clone(), service.to_owned()));
        let following = async {
            tokio::select! {
                () = async { feed.await; std::future::pending().await } => {}
                () = unused => {}
            }
        };
        task::spawn("follows a service", self.stop.clone().run_until_cancelled_owned(following));
        let used = roster.used(users.clone());
        all.insert(service.to_owned(), Fed { roster, users, last_asked: Instant::now() });
        used
    }

    pub(super) fn close(&self) -> BoxFuture<'static, ()> {
        self.stop.cancel();
        self.fed.lock().values().for_each(|fed| fed.roster.report(Problem::DiscoveryOff));
        Box::pin(async {})
    }
}

/// Completes once it has forgotten the service.
async fn unused(all: Arc<Mutex<HashMap<String, Fed>>>, service: String) {
    loop {
        tokio::time::sleep(LINGER).await;
        let mut all = all.lock();
        let fed = &all[&service];
        if Arc::strong_count(&fed.users) == 1 && fed.last_asked.elapsed() >= LINGER {
            all.remove(&service);
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_service_is_followed_once_and_only_while_it_is_in_use() {
        let (feeds, tasks) = (Feeds::default(), Arc::new(()));
        let ask = || {
            let task = tasks.clone();
            feeds.roster("stock", |_| async move {
                let _running = task;
                std::future::pending().await
            })
        };
        let held = [ask(), ask()];
        tokio::time::sleep(10 * LINGER).await;
        assert_eq!(Arc::strong_count(&tasks), 2);
        drop(held);
        tokio::time::sleep(2 * LINGER).await;
        assert_eq!((Arc::strong_count(&tasks), feeds.fed.lock().len()), (1, 0));
    }
}
