//! Makes this node a peer of live Eureka servers, so that a cluster can be replaced one node at a time.
//!
//! Each peer is asked what it is, again and again. So one list of peers serves before, during and after a migration.

mod batch;
mod client;
mod follower;
mod inbound;
mod outbox;
mod peer;
mod relay;

use std::time::Duration;

use futures_util::future::{join, join_all};
use http::HeaderName;
use muster_net::{Dialer, HttpLink, ServerUrl};
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep};

use self::client::{Client, PeerError, Reply};
use self::follower::Follower;
pub(super) use self::inbound::apply_batch;
use self::peer::Peer;
pub(super) use self::relay::Relay;
use super::writes::Writes;
use crate::edge::Api;
use crate::registry::ListsPaused;
use crate::state::{Event, Origin};

/// Marks a batch, or its answer, as a Muster node's. On an answer it says whether the node is [`SERVING`].
pub(super) const MUSTER_NODE: HeaderName = HeaderName::from_static("muster-node");
pub(super) const SERVING: &str = "serving";

/// How long lists are refused while a live Eureka server cannot be copied. By then every instance has sent it two
/// heartbeats, and it has filled us in with those that we did not know.
const MAX_JOIN_TIME: Duration = Duration::from_secs(60);

const JOIN_RETRY: Duration = Duration::from_secs(1);

/// The work of talking to peers, before it is started.
pub(super) struct Peers {
    peers: Vec<Peer>,
    followers: Vec<Follower>,
    events: broadcast::Receiver<Event>,
    lists_paused: ListsPaused,
}

impl Peers {
    /// Adds the peers to `relay`, and refuses lists until [`Self::run`] has joined them. `None` if there are none.
    pub(super) fn new(
        urls: &[ServerUrl],
        dialer: &Dialer,
        api: &Api,
        relay: &mut Relay,
    ) -> Option<Self> {
        let both_ways = |url: &ServerUrl| {
            let client = || Client(HttpLink::new(url.clone(), dialer.clone()));
            let outbox = relay.add_peer();
            (Peer::new(client(), outbox.clone()), Follower::new(client(), outbox))
        };
        let (peers, followers): (Vec<_>, Vec<_>) = urls.iter().map(both_ways).unzip();
        let (events, lists_paused) = (!peers.is_empty()).then(|| api.start_replicating())?;
        Some(Self { peers, followers, events, lists_paused })
    }

    /// Never returns.
    pub(super) async fn run(self, api: &Api, relay: &Relay) {
        let Self { mut peers, followers, events, lists_paused } = self;
        let writes = Writes { permit: api.own_permit(Origin::Relayed, &"an Eureka server"), relay };
        let replicate = async move {
            let deadline = Instant::now() + MAX_JOIN_TIME;
            while !try_to_join(&mut peers, writes).await && Instant::now() < deadline {
                sleep(peers.iter().filter_map(Peer::pause).max().unwrap_or(JOIN_RETRY)).await;
            }
            drop(lists_paused);
            let following = join_all(followers.into_iter().map(|follower| follower.run(writes)));
            join(join_all(peers.into_iter().map(|peer| peer.run(writes))), following).await
        };
        join(relay.follow(events), replicate).await;
    }
}

/// Copies the registry from the Eureka servers. Returns false if they may have instances that could not be copied.
async fn try_to_join(peers: &mut [Peer], writes: Writes<'_>) -> bool {
    let replies = join_all(peers.iter_mut().map(|peer| peer.probe(writes))).await;
    // Gossip brings that node's copy, which is fresher than Eureka's cache, and knows what was cancelled.
    if replies.iter().any(|reply| matches!(reply, Ok(Reply::Muster { is_serving: true }))) {
        return true;
    }
    // Each server's list comes from a cache of its own age, and a client may have seen any of them.
    let mut copied = false;
    for (peer, _) in
        peers.iter_mut().zip(&replies).filter(|(_, reply)| matches!(reply, Ok(Reply::Eureka(_))))
    {
        match peer.client.instances().await {
            Ok(instances) => {
                for instance in &instances {
                    peer.adopt(instance, writes).await;
                    tokio::task::consume_budget().await;
                }
                tracing::info!(peer = %peer.client.url(), instances = instances.len(), "copied an Eureka server's registry");
                copied = true;
            }
            Err(error) => {
                tracing::warn!(peer = %peer.client.url(), %error, "cannot copy an Eureka server's registry")
            }
        }
    }
    copied
        || !replies
            .iter()
            .any(|reply| matches!(reply, Ok(Reply::Eureka(_)) | Err(PeerError::Denied(_))))
}
