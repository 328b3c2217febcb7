//! The links that this node keeps open to the others, and what it knows of each.

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use futures_util::future::join_all;
use muster_net::{Credentials, Dialer, Link, ReconnectBackoff, ServerUrl};
use muster_proto::cluster::{Identity, peer_client::PeerClient};
use muster_sdk::task;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    Cluster,
    switchboard::{LINE_TIMEOUT, Switchboard},
};
use crate::{model::NodeId, state::Standing};

/// A configured URL may turn out to lead to a node that is first heard of by its own, so such a node is dialled only
/// after this long.
const LEARNING_PAUSE: Duration = Duration::from_secs(1);

/// A name that leads to this node now may lead to another later.
const SELF_RECHECK: Duration = Duration::from_secs(60);

/// One URL that this node dials.
#[derive(Debug)]
pub(super) struct Target {
    configured: bool,
    status: Mutex<LinkStatus>,
    /// A try has ended, in a link or in a failure.
    tried: Notify,
}

#[derive(Debug, Clone)]
pub(super) struct LinkStatus {
    pub(super) link: Link,
    /// Who last answered.
    pub(super) identity: Option<Identity>,
    /// `None` while the link is up.
    pub(super) problem: Option<String>,
}

impl LinkStatus {
    /// Whether this leads to the node that advertises `url`.
    pub(super) fn leads_to(&self, url: &str) -> bool {
        match &self.identity {
            Some(identity) => identity.url == url,
            None => {
                url.parse().is_ok_and(|url: ServerUrl| url.address() == self.link.url().address())
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Links {
    targets: Mutex<Vec<Arc<Target>>>,
    dialer: Dialer,
    /// For nodes that are not configured. There are none if anyone can pose as a node.
    credentials: Option<Credentials>,
    /// Credentials are not sent without TLS to a node that is not configured, if this one has it.
    secure: bool,
    /// A node has just called, so those that could not be reached are worth another try.
    pub(super) redial: Notify,
}

impl Links {
    pub(super) fn new(
        peers: &[ServerUrl],
        own: &ServerUrl,
        dialer: &Dialer,
        credentials: Option<&Credentials>,
        peers_are_users: bool,
    ) -> Self {
        let for_others = peers.iter().find_map(ServerUrl::credentials).or(credentials);
        let links = Self {
            targets: Mutex::default(),
            dialer: dialer.clone(),
            credentials: for_others.filter(|_| peers_are_users).cloned(),
            secure: own.address().is_secure(),
            redial: Notify::new(),
        };
        for (index, url) in peers.iter().enumerate() {
            if peers[..index].iter().all(|earlier| earlier.address() != url.address()) {
                links.add(Link::new(url.clone().or_credentials(credentials), dialer.clone()), true);
            }
        }
        links
    }

    pub(super) fn configured(&self) -> Vec<Link> {
        let targets = self.targets.lock();
        targets
            .iter()
            .filter(|target| target.configured)
            .map(|target| target.status.lock().link.clone())
            .collect()
    }

    pub(super) fn statuses(&self) -> Vec<LinkStatus> {
        self.targets.lock().iter().map(|target| target.status.lock().clone()).collect()
    }

    /// The way to the node that advertises `url`.
    pub(super) fn to(&self, url: &str) -> Result<Link, String> {
        if let Some(status) = self.statuses().into_iter().find(|status| status.leads_to(url)) {
            return Ok(status.link);
        }
        let url: ServerUrl =
            url.parse().map_err(|error| format!("it advertises a bad URL: {error}"))?;
        if self.secure && !url.address().is_secure() {
            return Err("it advertises a URL without TLS; name it in `peers` to allow that".into());
        }
        Ok(Link::new(url.or_credentials(self.credentials.as_ref()), self.dialer.clone()))
    }

    /// Dials each node to which there is no link, and waits for the outcomes.
    pub(super) async fn try_again(&self) {
        let targets = self.targets.lock().clone();
        let tries = targets.iter().map(|target| (target.tried.notified(), target));
        let unlinked = tries.filter(|(_, target)| target.status.lock().problem.is_some());
        let tries = join_all(unlinked.map(|(tried, _)| tried));
        self.redial.notify_waiters();
        tries.await;
    }

    fn add(&self, link: Link, configured: bool) -> Arc<Target> {
        let status = LinkStatus { link, identity: None, problem: Some("not tried yet".into()) };
        let target =
            Arc::new(Target { configured, status: Mutex::new(status), tried: Notify::new() });
        self.targets.lock().push(target.clone());
        target
    }

    fn is_configured(&self, url: &str) -> bool {
        self.targets
            .lock()
            .iter()
            .any(|target| target.configured && target.status.lock().leads_to(url))
    }
}

impl Cluster {
    /// Keeps a link to each configured peer, and to each other node that this one comes to hear.
    pub(super) async fn keep_links(self: Arc<Self>) {
        let mut dialling = JoinSet::new();
        for target in self.links.targets.lock().clone() {
            let cluster = self.clone();
            let dial = async move { cluster.keep_dialling(&target).await };
            dialling.spawn(task::vital("dials a peer", dial));
        }
        let mut nodes = self.registry.nodes();
        loop {
            sleep(LEARNING_PAUSE).await;
            while dialling.try_join_next().is_some() {}
            let (urls, statuses) = (nodes.borrow_and_update().clone(), self.links.statuses());
            for url in urls.into_iter().filter(|url| **url != self.identity.url) {
                if !statuses.iter().any(|status| status.leads_to(&url))
                    && let Ok(link) = self.links.to(&url)
                {
                    let dial = self.clone().dial_while_needed(self.links.add(link, false), url);
                    dialling.spawn(task::vital("dials a peer", dial));
                }
            }
            _ = nodes.changed().await;
        }
    }

    async fn dial_while_needed(self: Arc<Self>, target: Arc<Target>, url: Arc<str>) {
        let is_remembered = || {
            self.registry.with(|state| {
                state
                    .peers()
                    .any(|(_, peer)| peer.url == url && peer.standing != Standing::Replaced)
            })
        };
        let needed = async {
            while is_remembered() && !self.links.is_configured(&url) {
                sleep(LEARNING_PAUSE).await;
            }
        };
        tokio::select! {
            () = needed => {}
            () = self.keep_dialling(&target) => {}
        }
        self.links.targets.lock().retain(|other| !Arc::ptr_eq(other, &target));
    }

    async fn keep_dialling(&self, target: &Target) {
        let (mut backoff, mut logged) = (ReconnectBackoff::default(), None);
        loop {
            // Made first, since the reason for another try may come during this one.
            let redial = self.links.redial.notified();
            let outcome = self.dial(target).await;
            target.tried.notify_waiters();
            let Err(error) = outcome else {
                sleep(SELF_RECHECK).await;
                continue;
            };
            let problem = format!("{error:#}");
            let (url, was_up) = {
                let mut status = target.status.lock();
                // Its connection may be one that takes calls to nowhere.
                status.link = status.link.fresh();
                (status.link.url().clone(), status.problem.replace(problem.clone()).is_none())
            };
            if was_up {
                backoff = ReconnectBackoff::default();
            }
            if logged.replace(problem.clone()).as_ref() != Some(&problem) || was_up {
                tracing::warn!(peer = %url, "no link to a peer: {problem}");
            }
            _ = timeout(backoff.next_wait(), redial).await;
        }
    }

    /// Gossips with a target until that fails. `Ok` means that the target is this node.
    async fn dial(&self, target: &Target) -> anyhow::Result<()> {
        let link = target.status.lock().link.clone();
        let (outbound, frames) = Switchboard::greet(&self.identity);
        let call = timeout(
            LINE_TIMEOUT,
            PeerClient::new(link.clone()).gossip(ReceiverStream::new(frames)),
        )
        .await;
        let call = call.map_err(|_| anyhow!("it did not answer within {LINE_TIMEOUT:?}"))?;
        let mut frames = call.map_err(|status| anyhow!(explain(&status)))?.into_inner();
        let identity = Switchboard::hello(&mut frames).await?;
        let node = NodeId(identity.id);
        let note_clock = self.clock_reader(&identity);
        let line = (node.0 != self.identity.id)
            .then(|| self.gossip.switchboard.carry(node, true, outbound, frames, note_clock));
        *target.status.lock() =
            LinkStatus { link: link.clone(), identity: Some(identity), problem: None };
        let Some(line) = line else { return Ok(()) };
        target.tried.notify_waiters();
        tracing::info!(peer = %link.url(), "linked to a peer");
        Err(line.await)
    }
}

/// A failed call to a peer, in words for an operator.
pub(super) fn explain(status: &tonic::Status) -> String {
    match status.code() {
        tonic::Code::Unauthenticated | tonic::Code::PermissionDenied => {
            format!("it refused this node: {}", status.message())
        }
        tonic::Code::Unimplemented => "it is not a Muster registry".into(),
        _ => status.message().into(),
    }
}
