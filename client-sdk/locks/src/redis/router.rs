//! Sending a command to the primary for its key, through failovers and moving slots.
//!
//! The `redis` crate's own cluster and Sentinel clients do not say which connection a command
//! took, and both `WAIT` and a subscription must go to that very server.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use muster_net::{Address, Dialer, task};
use parking_lot::Mutex;
use redis::FromRedisValue;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    endpoint::Endpoint,
    node::{Node, Reply, Request, parse},
    replicas::Replication,
    topology::{Layout, Primaries, Topology, peer_address},
    url::RedisUrl,
};
use crate::BackendError;

/// A replaced primary goes on taking writes for a while, so only a sentinel can tell of a failover.
const SENTINEL_POLL: Duration = Duration::from_secs(1);
const REFRESH_PAUSE: Duration = Duration::from_millis(100);
const REFRESH_WAIT: Duration = Duration::from_secs(1);
const MAX_REDIRECTIONS: usize = 5;

pub(super) struct Router {
    pub(super) clustered: bool,
    /// False for a single server, which has no successor to find.
    can_fail_over: bool,
    map: Arc<RoutingTable>,
    _refresher: AbortOnDropHandle<()>,
}

/// A command's reply, and who gave it.
pub(super) struct Answer<T> {
    pub(super) value: T,
    pub(super) node: Arc<Node>,
    /// An error if the node has replicas, and none of them is known to have what it wrote.
    pub(super) replicated: Result<(), BackendError>,
}

impl Router {
    pub(super) fn connect(
        url: RedisUrl,
        dialer: Dialer,
    ) -> BoxFuture<'static, Result<Self, BackendError>> {
        Box::pin(async move {
            let mut topology = Topology::begin(&url, &dialer).await?;
            let primaries = topology.primaries().await?;
            let (clustered, can_fail_over) =
                (topology.layout == Layout::Cluster, topology.layout != Layout::Single);
            let (routes, stale, refreshed) = Default::default();
            let map = Arc::new(RoutingTable { url, dialer, routes, stale, refreshed });
            map.replace(primaries);
            let refresher =
                task::spawn("finds the Redis primaries", keep_current(map.clone(), topology));
            Ok(Self {
                clustered,
                can_fail_over,
                map,
                _refresher: AbortOnDropHandle::new(refresher),
            })
        })
    }

    pub(super) async fn send<T: FromRedisValue>(
        &self,
        slot: u16,
        request: impl Fn() -> Request,
    ) -> Result<Answer<T>, BackendError> {
        let primary = self.map.primary(slot).inspect_err(|_| self.map.stale.notify_one())?;
        let answer = self.follow(primary.clone(), slot, &request).await;
        if !self.can_fail_over || !answer.as_ref().is_err_and(BackendError::is_transient) {
            return answer;
        }
        // The failover may be long over, and this only the first command since.
        let refreshed = self.map.refreshed.notified();
        self.map.stale.notify_one();
        _ = timeout(REFRESH_WAIT, refreshed).await;
        match self.map.primary(slot)? {
            same if Arc::ptr_eq(&same, &primary) => answer,
            successor => self.follow(successor, slot, &request).await,
        }
    }

    async fn follow<T: FromRedisValue>(
        &self,
        mut node: Arc<Node>,
        slot: u16,
        request: &impl Fn() -> Request,
    ) -> Result<Answer<T>, BackendError> {
        let mut asking = false;
        for _ in 0..=MAX_REDIRECTIONS {
            let Reply { value, replication } = node.send(Request { asking, ..request() }).await?;
            if let Err(error) = &value
                && let Some((host, port)) =
                    error.redirect_node().and_then(|(to, _)| to.rsplit_once(':'))
                && let Ok(port) = port.parse()
            {
                asking = error.code() == Some("ASK");
                if !asking {
                    self.map.stale.notify_one();
                }
                node = self.map.node(peer_address(&node.endpoint.address, host, port));
                continue;
            }
            let replicated = match replication {
                Replication::Done => Ok(()),
                Replication::Lagging => {
                    self.map.stale.notify_one();
                    Err(node.endpoint.transient("none of its replicas confirmed the lock in time"))
                }
                // The failed `WAIT` has given the sentinels time to name any successor.
                Replication::NoReplicaLeft => {
                    (node, asking) = (self.map.primary(slot)?, false);
                    continue;
                }
            };
            return Ok(Answer { value: parse(&node.endpoint, value)?, node, replicated });
        }
        Err(node.endpoint.transient("too many redirections"))
    }
}

struct RoutingTable {
    url: RedisUrl,
    dialer: Dialer,
    routes: Mutex<Routes>,
    /// Asks for the routes to be refreshed.
    stale: Notify,
    /// Signals that a refresh has ended.
    refreshed: Notify,
}

#[derive(Default)]
struct Routes {
    /// Sorted by slot.
    primaries: Primaries,
    nodes: HashMap<Address, Arc<Node>>,
}

impl RoutingTable {
    fn primary(&self, slot: u16) -> Result<Arc<Node>, BackendError> {
        let routes = self.routes.lock();
        let index = routes.primaries.partition_point(|(slots, _)| *slots.end() < slot);
        let route = routes.primaries.get(index).filter(|(slots, _)| slots.contains(&slot));
        let unserved = || BackendError::transient(format_args!("no Redis node serves slot {slot}"));
        let address = route.ok_or_else(unserved)?.1.clone();
        drop(routes);
        Ok(self.node(address))
    }

    fn node(&self, address: Address) -> Arc<Node> {
        let mut routes = self.routes.lock();
        let node = routes.nodes.entry(address).or_insert_with_key(|address| {
            let (login, dialer) = (self.url.login.clone(), self.dialer.clone());
            let seeds = self.url.hosts.as_slice().into();
            let endpoint = Endpoint { address: address.clone(), login, dialer, seeds };
            Arc::new(Node::new(endpoint, self.url.replica_wait))
        });
        node.clone()
    }

    fn replace(&self, mut primaries: Primaries) {
        primaries.sort_by_key(|(slots, _)| *slots.start());
        let mut routes = self.routes.lock();
        routes.nodes.retain(|address, node| {
            let kept = primaries.iter().any(|(_, primary)| primary == address);
            if !kept {
                node.wakeups.wake_all();
            }
            kept
        });
        routes.primaries = primaries;
    }
}

async fn keep_current(map: Arc<RoutingTable>, mut topology: Topology) {
    loop {
        match topology.layout {
            Layout::Single => return,
            Layout::Sentinel(_) => _ = timeout(SENTINEL_POLL, map.stale.notified()).await,
            Layout::Cluster => map.stale.notified().await,
        }
        match topology.primaries().await {
            Ok(primaries) => map.replace(primaries),
            Err(error) => tracing::warn!(%error, "cannot learn which Redis is the primary"),
        }
        map.refreshed.notify_waiters();
        sleep(REFRESH_PAUSE).await;
    }
}
