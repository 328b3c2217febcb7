//! Following a drain across the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use muster_proto::{
    cluster::{self, FollowDrainRequest, peer_client::PeerClient},
    registry::DrainProgress,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_stream::StreamMap;
use tonic::Streaming;

use super::Cluster;
use crate::{
    model::{InstanceKey, Stamp},
    registry::NodeUrls,
    state::{Holdouts, SILENCE},
};

/// Most drains are over before their first report is due, and then make only the last.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(200);
const MAX_NAMED: usize = 20;

/// One instance's drain. It gathers every node's [`Holdouts`] until none is left or time is up.
pub(crate) struct Drain {
    cluster: Arc<Cluster>,
    key: InstanceKey,
    since: Stamp,
    started: Instant,
    deadline: Instant,
    nodes: watch::Receiver<NodeUrls>,
    /// By the URL of each node that is being heard. Silent nodes' callers are in the others' accounts.
    following: StreamMap<Arc<str>, BoxStream<'static, Holdouts>>,
    accounts: BTreeMap<Arc<str>, Holdouts>,
    /// An acknowledgement holds wherever the caller goes afterwards.
    released: BTreeSet<Arc<str>>,
    reported: Vec<String>,
    next_report: Instant,
}

impl Cluster {
    /// Follows the drain that the write stamped `since` began.
    pub(crate) fn drain(
        self: &Arc<Self>,
        key: InstanceKey,
        since: Stamp,
        timeout: Duration,
    ) -> Drain {
        let (started, nodes) = (Instant::now(), self.registry.nodes());
        let (following, accounts, released, reported) = Default::default();
        let (deadline, next_report) = (started + timeout, started + REPORT_INTERVAL);
        let cluster = self.clone();
        let mut drain = Drain {
            cluster,
            key,
            since,
            started,
            deadline,
            nodes,
            following,
            accounts,
            released,
            reported,
            next_report,
        };
        drain.follow_nodes();
        drain
    }
}

impl Drain {
    /// The next report. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> DrainProgress {
        loop {
            let (waiting_for, now) = (self.waiting_for(), Instant::now());
            if waiting_for.is_empty() {
                tracing::info!(instance = %self.key, took = ?self.started.elapsed(), "drained");
                return DrainProgress { waiting_for, finished: true };
            }
            if now >= self.deadline {
                tracing::warn!(instance = %self.key, ?waiting_for, "a drain ran out of time");
                return DrainProgress { waiting_for, finished: true };
            }
            let is_news = waiting_for != self.reported;
            if is_news && now >= self.next_report {
                tracing::info!(instance = %self.key, ?waiting_for, "draining");
                (self.reported, self.next_report) = (waiting_for.clone(), now + REPORT_INTERVAL);
                return DrainProgress { waiting_for, finished: false };
            }
            tokio::select! {
                Some((url, mut account)) = self.following.next() => {
                    self.released.append(&mut account.released);
                    self.accounts.insert(url, account);
                }
                Ok(()) = self.nodes.changed() => self.follow_nodes(),
                () = sleep_until(if is_news { self.next_report.min(self.deadline) } else { self.deadline }) => {}
            }
        }
    }

    fn waiting_for(&self) -> Vec<String> {
        let unaccounted = self.following.keys().filter(|url| !self.accounts.contains_key(*url));
        let mut waiting: BTreeSet<_> =
            unaccounted.map(|url| format!("the registry node at {url}")).collect();
        for account in self.accounts.values() {
            let callers = account.waiting.iter().filter(|(id, _)| !self.released.contains(*id));
            waiting.extend(callers.map(|(id, name)| format!("{name} ({id})")));
            waiting
                .extend(account.polled.then(|| "callers that poll, such as Eureka clients".into()));
        }
        let more = waiting
            .len()
            .checked_sub(MAX_NAMED)
            .filter(|more| *more > 0)
            .map(|more| format!("{more} more"));
        waiting.into_iter().take(MAX_NAMED).chain(more).collect()
    }

    fn follow_nodes(&mut self) {
        let urls = self.nodes.borrow_and_update().clone();
        for gone in
            self.following.keys().filter(|url| !urls.contains(*url)).cloned().collect::<Vec<_>>()
        {
            self.following.remove(&gone);
            self.accounts.remove(&gone);
        }
        for url in urls {
            if self.following.contains_key(&url) {
                continue;
            }
            let accounts = if *url == self.cluster.identity.url {
                self.cluster.registry.holdouts(self.key.clone(), self.since).boxed()
            } else {
                let request = FollowDrainRequest {
                    key: Some((&self.key).into()),
                    since: Some(self.since.into()),
                };
                let follower = Follower {
                    cluster: self.cluster.clone(),
                    url: url.clone(),
                    request,
                    call: None,
                    failed: false,
                };
                stream::unfold(follower, async |mut follower| {
                    Some((follower.next().await, follower))
                })
                .boxed()
            };
            self.following.insert(url, accounts);
        }
    }
}

/// Follows one peer's accounts.
struct Follower {
    cluster: Arc<Cluster>,
    url: Arc<str>,
    request: FollowDrainRequest,
    call: Option<Streaming<cluster::Holdouts>>,
    failed: bool,
}

impl Follower {
    /// A peer that cannot be asked adds nothing: the callers that it has published are waited for all the same.
    async fn next(&mut self) -> Holdouts {
        if self.failed {
            sleep(RETRY).await;
        }
        let account = self.ask().await;
        self.failed = account.is_none();
        let cluster::Holdouts { waiting, released, polled } = account.unwrap_or_default();
        Holdouts {
            waiting: waiting.into_iter().map(|(id, name)| (id.into(), name.into())).collect(),
            released: released.into_iter().map(Into::into).collect(),
            polled,
        }
    }

    async fn ask(&mut self) -> Option<cluster::Holdouts> {
        let mut call = match self.call.take() {
            Some(call) => call,
            None => {
                let mut peer = PeerClient::new(self.cluster.links.to(&self.url).ok()?);
                // A node answers at once, and sends its account when it has one.
                timeout(SILENCE, peer.follow_drain(self.request.clone()))
                    .await
                    .ok()?
                    .ok()?
                    .into_inner()
            }
        };
        let account = call.message().await.ok()??;
        self.call = Some(call);
        Some(account)
    }
}

impl From<Holdouts> for cluster::Holdouts {
    fn from(holdouts: Holdouts) -> Self {
        Self {
            waiting: holdouts
                .waiting
                .iter()
                .map(|(id, name)| (id.to_string(), name.to_string()))
                .collect(),
            released: holdouts.released.iter().map(ToString::to_string).collect(),
            polled: holdouts.polled,
        }
    }
}
