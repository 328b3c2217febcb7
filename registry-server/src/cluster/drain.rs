//! Follows a drain across the cluster.
//!
//! A caller acknowledges a change only to the node that it watches. So the node that runs a drain asks every node for its
//! reports on who may still be calling the instance, and merges them until nobody is left or time is up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    StreamExt,
    future::OptionFuture,
    stream::{self, BoxStream},
};
use muster_proto::{
    cluster::{self, FollowDrainRequest, peer_client::PeerClient},
    registry::DrainProgress,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_stream::StreamMap;

use super::{Cluster, error::answer};
use crate::{
    model::{InstanceKey, Stamp},
    registry::NodeUrls,
    state::{DrainReport, SILENCE},
};

/// Most drains are over before their first report is due, and then make only the last.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(200);
const MAX_NAMED: usize = 20;

/// One instance's drain.
pub(crate) struct Drain {
    cluster: Arc<Cluster>,
    key: InstanceKey,
    since: Stamp,
    started: Instant,
    deadline: Instant,
    nodes: watch::Receiver<NodeUrls>,
    /// By the URL of each node that is being heard. Silent nodes' callers are in the others' reports.
    following: StreamMap<Arc<str>, BoxStream<'static, DrainReport>>,
    reports: BTreeMap<Arc<str>, DrainReport>,
    /// An acknowledgement counts wherever the caller goes afterwards.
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
        let started = Instant::now();
        let mut drain = Drain {
            cluster: self.clone(),
            key,
            since,
            started,
            deadline: started + timeout,
            nodes: self.registry.nodes(),
            following: StreamMap::new(),
            reports: BTreeMap::new(),
            released: BTreeSet::new(),
            reported: Vec::new(),
            next_report: started + REPORT_INTERVAL,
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
                return DrainProgress { waiting_for, finished: true, restored: false };
            }
            if now >= self.deadline {
                tracing::warn!(instance = %self.key, ?waiting_for, "a drain ran out of time");
                return DrainProgress { waiting_for, finished: true, restored: false };
            }
            let has_changed = waiting_for != self.reported;
            if has_changed && now >= self.next_report {
                tracing::info!(instance = %self.key, ?waiting_for, "draining");
                (self.reported, self.next_report) = (waiting_for.clone(), now + REPORT_INTERVAL);
                return DrainProgress { waiting_for, finished: false, restored: false };
            }
            tokio::select! {
                Some((url, mut report)) = self.following.next() => {
                    self.released.append(&mut report.released);
                    self.reports.insert(url, report);
                }
                Ok(()) = self.nodes.changed() => self.follow_nodes(),
                () = sleep_until(if has_changed { self.next_report.min(self.deadline) } else { self.deadline }) => {}
            }
        }
    }

    fn waiting_for(&self) -> Vec<String> {
        let unreported = self.following.keys().filter(|url| !self.reports.contains_key(*url));
        let mut waiting: BTreeSet<_> =
            unreported.map(|url| format!("the registry node at {url}")).collect();
        for report in self.reports.values() {
            let callers = report.waiting.iter().filter(|(id, _)| !self.released.contains(*id));
            waiting.extend(callers.map(|(id, name)| format!("{name} ({id})")));
            waiting
                .extend(report.polled.then(|| "callers that poll, such as Eureka clients".into()));
        }
        let more = waiting.len().saturating_sub(MAX_NAMED);
        let more = (more > 0).then(|| format!("{more} more"));
        waiting.into_iter().take(MAX_NAMED).chain(more).collect()
    }

    fn follow_nodes(&mut self) {
        let urls = self.nodes.borrow_and_update().clone();
        for gone in
            self.following.keys().filter(|url| !urls.contains(*url)).cloned().collect::<Vec<_>>()
        {
            self.following.remove(&gone);
            self.reports.remove(&gone);
        }
        for url in urls {
            if self.following.contains_key(&url) {
                continue;
            }
            let reports = if *url == self.cluster.identity.url {
                self.cluster.registry.drain_report(self.key.clone(), self.since).boxed()
            } else {
                let (key, since) = (Some((&self.key).into()), Some(self.since.into()));
                follow_peer(self.cluster.clone(), url.clone(), FollowDrainRequest { key, since })
            };
            self.following.insert(url, reports);
        }
    }
}

/// One peer's reports. Each failed call adds an empty one, since the callers that the peer has published are in the other
/// nodes' reports all the same.
fn follow_peer(
    cluster: Arc<Cluster>,
    url: Arc<str>,
    request: FollowDrainRequest,
) -> BoxStream<'static, DrainReport> {
    let pauses = stream::iter([None]).chain(stream::repeat(Some(RETRY)));
    let calls = pauses.then(move |pause| {
        let (cluster, url, request) = (cluster.clone(), url.clone(), request.clone());
        async move {
            OptionFuture::from(pause.map(sleep)).await;
            let mut peer = PeerClient::new(cluster.links.to(&url).ok()?);
            // A node answers at once, and sends its report when it has one.
            answer(SILENCE, peer.follow_drain(request)).await.ok()
        }
    });
    let reports = calls.flat_map(|call| {
        let reports = tokio_stream::StreamExt::map_while(stream::iter(call).flatten(), Result::ok);
        reports.chain(stream::iter([cluster::Holdouts::default()]))
    });
    let read = |cluster::Holdouts { waiting, released, polled }| DrainReport {
        waiting: waiting.into_iter().map(|(id, name)| (id.into(), name.into())).collect(),
        released: released.into_iter().map(Into::into).collect(),
        polled,
    };
    reports.map(read).boxed()
}

impl From<DrainReport> for cluster::Holdouts {
    fn from(report: DrainReport) -> Self {
        let waiting = report.waiting.iter().map(|(id, name)| (id.to_string(), name.to_string()));
        Self {
            waiting: waiting.collect(),
            released: report.released.iter().map(ToString::to_string).collect(),
            polled: report.polled,
        }
    }
}
