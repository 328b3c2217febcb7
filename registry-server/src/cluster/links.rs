//! Keeps a gossip session open to each other node, and remembers how each attempt went.
//!
//! A node dials the URLs in `peers`, and any other node that it comes to hear of through them. The same links carry the
//! other calls between nodes.

use std::{sync::Arc, time::Duration};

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
    error::{PeerError, answer},
    sessions::{self, SESSION_TIMEOUT},
};
use crate::state::PeerStatus;

/// A configured URL may turn out to lead to a node that is first heard of by its own, so such a node is dialled only
/// after this long.
const LEARNING_PAUSE: Duration = Duration::from_secs(1);

/// A name that leads to this node now may lead to another later.
const SELF_RECHECK: Duration = Duration::from_secs(60);

/// The problem of a link that has not been dialled.
pub(super) const NOT_TRIED: &str = "not tried yet";

/// One URL that this node dials.
#[derive(Debug)]
struct Target {
    status: Mutex<LinkStatus>,
    /// An attempt has ended, in a link or in a failure.
    tried: Notify,
}

#[derive(Debug, Clone)]
pub(super) struct LinkStatus {
    pub(super) link: Link,
    /// Its URL is in `peers`.
    configured: bool,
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
        self.statuses().into_iter().filter(|it| it.configured).map(|it| it.link).collect()
    }

    pub(super) fn statuses(&self) -> Vec<LinkStatus> {
        self.targets.lock().iter().map(|target| target.status.lock().clone()).collect()
    }

    /// A link to the node that advertises `url`.
    pub(super) fn to(&self, url: &str) -> Result<Link, PeerError> {
        if let Some(status) = self.statuses().into_iter().find(|status| status.leads_to(url)) {
            return Ok(status.link);
        }
        let url: ServerUrl = url.parse().map_err(PeerError::BadUrl)?;
        if self.secure && !url.address().is_secure() {
            return Err(PeerError::NoTls);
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
        let problem = Some(NOT_TRIED.into());
        let status = Mutex::new(LinkStatus { link, configured, identity: None, problem });
        let target = Arc::new(Target { status, tried: Notify::new() });
        self.targets.lock().push(target.clone());
        target
    }
}

impl Cluster {
    /// Keeps a link to each configured peer, and to each other node that this one comes to hear.
    pub(super) async fn keep_links(self: Arc<Self>) {
        self.joined.wait().await;
        self.has_peers.cancelled().await;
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
                    .any(|(_, peer)| peer.url == url && peer.status != PeerStatus::Replaced)
            })
        };
        let is_configured =
            || self.links.statuses().iter().any(|it| it.configured && it.leads_to(&url));
        let needed = async {
            while is_remembered() && !is_configured() {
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
            let problem = String::from(error);
            let (url, was_up) = {
                let mut status = target.status.lock();
                // Its connection may look open, and yet deliver nothing.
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
    async fn dial(&self, target: &Target) -> Result<(), PeerError> {
        let link = target.status.lock().link.clone();
        let (outbound, frames) = sessions::greet(&self.identity);
        let mut client = PeerClient::new(link.clone());
        let mut frames =
            answer(SESSION_TIMEOUT, client.gossip(ReceiverStream::new(frames))).await?;
        let peer = sessions::hello(&mut frames).await?;
        let session = (peer.id != self.identity.id)
            .then(|| self.gossip.sessions.open(peer.clone(), true, outbound, frames));
        {
            let mut status = target.status.lock();
            (status.identity, status.problem) = (Some(peer), None);
        }
        let Some(session) = session else { return Ok(()) };
        target.tried.notify_waiters();
        tracing::info!(peer = %link.url(), "linked to a peer");
        Err(session.await)
    }
}
