//! Feeds every roster from one stream to the registry.

use std::{collections::HashMap, convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_proto::registry::{
    self as proto, registry_client::RegistryClient, watch_request::Request,
    watch_response::Response,
};
use parking_lot::Mutex;
use tokio::{sync::mpsc, task::JoinSet};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Code, Status, Streaming};

use super::{Discovery, Instance, Problem, Roster, Update, cache::RosterCache};
use crate::net::{Link, Liveness, Rotation, Servers};

const PING_INTERVAL: Duration = Duration::from_secs(3);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// Room for a service of 100,000 instances with ordinary metadata.
const MAX_UPDATE_BYTES: usize = 256 << 20;

/// Discovery through the registry. A service that was asked for once is followed from then on.
pub(crate) struct RegistryWatcher {
    rosters: Mutex<HashMap<String, Roster>>,
    subscriptions: mpsc::UnboundedSender<(String, Roster)>,
    feeder: Arc<DropGuard>,
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl RegistryWatcher {
    pub(crate) fn spawn(
        servers: Servers,
        identity: proto::Watcher,
        cache_dir: Option<PathBuf>,
    ) -> Self {
        let (subscriptions, new_subscriptions) = mpsc::unbounded_channel();
        let feeder = Feeder {
            rotation: servers.rotation(),
            cache: cache_dir.map(|folder| RosterCache { folder, servers: servers.clone() }),
            recording: JoinSet::new(),
            servers,
            identity,
            rosters: HashMap::new(),
            new_subscriptions,
            stream: None,
            lost: None,
        };
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        tokio::spawn(feeder.run(stop.clone(), stopped.clone().drop_guard()));
        Self {
            rosters: Mutex::default(),
            subscriptions,
            feeder: Arc::new(stop.clone().drop_guard()),
            stop,
            stopped,
        }
    }

    pub(crate) async fn close(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}

impl Discovery for RegistryWatcher {
    fn roster(&self, service: &str) -> Roster {
        let mut rosters = self.rosters.lock();
        let roster = rosters.entry(service.to_owned()).or_insert_with(|| {
            let roster = Roster::unknown(Problem::Pending);

            if self.subscriptions.send((service.to_owned(), roster.clone())).is_err() {
                roster.report(Problem::DiscoveryOff);
            }
            roster
        });
        roster.fed_by(&self.feeder)
    }
}

/// Unbounded, but each request answers an update, a tick or a subscription, and a stream that stalls is given up.
type Requests = mpsc::UnboundedSender<proto::WatchRequest>;

struct Feeder {
    servers: Servers,
    rotation: Rotation,
    identity: proto::Watcher,
    rosters: HashMap<String, Roster>,
    cache: Option<RosterCache>,
    recording: JoinSet<()>,
    new_subscriptions: mpsc::UnboundedReceiver<(String, Roster)>,
    stream: Option<(Requests, Streaming<proto::WatchResponse>)>,
    /// What was last logged about having no registry, so that an outage is not logged at every try.
    lost: Option<Code>,
}

impl Feeder {
    async fn run(mut self, stop: CancellationToken, _stopped: DropGuard) {
        stop.run_until_cancelled(self.keep_following()).await;
        _ = tokio::time::timeout(LEAVE_TIMEOUT, self.leave()).await;
    }

    /// The registry takes a stream that merely ends for a caller that is cut off, and drains would wait for it.
    async fn leave(&mut self) {
        let Some((requests, mut responses)) = self.stream.take() else { return };
        for service in self.rosters.keys() {
            _ = requests
                .send(proto::WatchRequest { request: Some(Request::Unsubscribe(service.clone())) });
        }
        drop(requests);
        while let Ok(Some(_)) = responses.message().await {}
    }

    async fn keep_following(&mut self) {
        // An application that calls nobody holds no stream.
        let Some((service, roster)) = self.new_subscriptions.recv().await else { return };
        self.add(service, roster);
        loop {
            let link = self.rotation.next().await;
            let Err(failure) = self.follow(&link).await;
            self.stream = None;
            tracing::debug!(registry = %link.url(), reason = failure.message(), "the watch ended");
            if self.rotation.round_is_over() {
                self.report(&failure).await;
            }
        }
    }

    fn add(&mut self, service: String, roster: Roster) {
        if let Some(cache) = self.cache.clone() {
            self.recording.spawn(cache.record(service.clone(), roster.clone()));
        }
        self.rosters.insert(service, roster);
    }

    async fn report(&mut self, failure: &Status) {
        let reason = failure.message();
        if self.lost.replace(failure.code()) != Some(failure.code()) {
            tracing::warn!(
                reason,
                "cannot watch the registry; keeping the last known instances and trying again"
            );
        }
        let problem = match failure.code() {
            Code::Unauthenticated | Code::PermissionDenied => Problem::Refused(reason.to_owned()),
            _ => Problem::Unreachable(reason.to_owned()),
        };
        while let Ok((service, roster)) = self.new_subscriptions.try_recv() {
            self.add(service, roster);
        }
        let cache = self.cache.as_ref().filter(|_| matches!(problem, Problem::Unreachable(_)));
        for (service, roster) in &self.rosters {
            if let Some(cache) = cache {
                cache.restore(service, roster).await;
            }
            roster.report(problem.clone());
        }
    }

    async fn follow(&mut self, link: &Link) -> Result<Infallible, Status> {
        let (requests, outbound) = mpsc::unbounded_channel();
        let send = |request| _ = requests.send(proto::WatchRequest { request: Some(request) });
        send(Request::Watcher(self.identity.clone()));
        self.rosters.keys().for_each(|service| send(Request::Subscribe(service.clone())));

        let mut client =
            RegistryClient::new(link.clone()).max_decoding_message_size(MAX_UPDATE_BYTES);
        let opened = tokio::time::timeout(
            Liveness::OPEN_TIMEOUT,
            client.watch(UnboundedReceiverStream::new(outbound)),
        );
        let responses =
            opened.await.map_err(|_| Liveness::silent(&self.servers, link))??.into_inner();
        self.stream = Some((requests.clone(), responses));
        let mut liveness = Liveness::new(PING_INTERVAL);
        let mut applying = FuturesUnordered::new();
        loop {
            let (_, responses) = self.stream.as_mut().expect("it was just set");
            tokio::select! {
                response = responses.message() => {
                    let response = response?.ok_or_else(|| Status::unavailable("the registry ended the watch"))?;
                    liveness.heard();
                    applying.extend(response.response.and_then(|response| self.receive(response, link)));
                }
                Some(acknowledgement) = applying.next() => send(Request::Acknowledge(acknowledgement)),
                Some((service, roster)) = self.new_subscriptions.recv() => {
                    send(Request::Subscribe(service.clone()));
                    self.add(service, roster);
                }
                due = liveness.ping_due(&self.servers, link) => send(due.map(|()| Request::Ping(proto::Ping {}))?),
            }
        }
    }

    /// For an update, returns a future that yields its acknowledgement when that is due.
    fn receive(
        &mut self,
        response: Response,
        link: &Link,
    ) -> Option<impl Future<Output = proto::Acknowledgement> + use<>> {
        match response {
            Response::Update(mut update) => {
                self.reached(link);
                if link.url().credentials().is_none() {
                    // A node that is not trusted with the credentials must not say who is.
                    update.listings.iter_mut().for_each(|listing| listing.vouched = false);
                }
                let acknowledgement = proto::Acknowledgement {
                    service: update.service.clone(),
                    revision: update.revision,
                };
                let applied = self.rosters.get(&update.service)?.apply(update.into());
                return Some(async move {
                    applied.await;
                    acknowledgement
                });
            }
            Response::Refusal(proto::Refusal { service, reason, .. }) => {
                self.reached(link);
                tracing::warn!(service, reason, "the registry refuses to list a service");
                self.rosters.get(&service)?.report(Problem::Refused(reason));
            }
            Response::Nodes(nodes) => self.servers.learn(link, &nodes.urls, nodes.vouched),
            Response::CaughtUp(_) | Response::Pong(_) => {}
        }
        None
    }

    fn reached(&mut self, link: &Link) {
        self.rotation.reached();
        if self.lost.take().is_some() {
            tracing::info!(registry = %link.url(), "watching the registry again");
        }
    }
}

impl From<proto::ServiceUpdate> for Update {
    fn from(update: proto::ServiceUpdate) -> Self {
        let ids = |lapsed| {
            update
                .removals
                .iter()
                .filter(move |gone| gone.lapsed == lapsed)
                .map(|gone| gone.id.clone())
        };
        Self {
            snapshot: update.snapshot,
            cancelled: ids(false).collect(),
            lapsed: ids(true).collect(),
            listed: update.listings.into_iter().filter_map(Instance::from_listing).collect(),
        }
    }
}
