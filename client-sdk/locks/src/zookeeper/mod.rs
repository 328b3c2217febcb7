//! Locks in ZooKeeper, which exclude both of Curator's mutexes.
//!
//! Curator's two recipes do not exclude each other, and we cannot know which one a Java rival uses.
//! So a holder takes both, always in this order:
//!
//! 1. `InterProcessMutex`: be first in the queue under the lock's path.
//! 2. `InterProcessSemaphoreMutex`: have the only node under `leases`. Those that find another
//!    there queue under `locks`, and only the first of them may leave its node and wait.

mod contender;
mod ensemble;
mod path;

use std::{sync::Arc, time::Duration};

use contender::Contender;
use ensemble::{Ensemble, Session, is_transient};
use muster_net::ReconnectBackoff;
use tokio::{task::JoinHandle, time::sleep};
use zookeeper_client::{Client, Error};

use crate::{Backend, BackendError, Claim, Grant, Locks, Terms};

impl Locks {
    /// Locks in ZooKeeper 3.5 or later, which exclude Curator's `InterProcessMutex` and
    /// `InterProcessSemaphoreMutex`.
    ///
    /// The address is `[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/ROOT]`, and a lock's name is
    /// its path under the root. It fails if none of the servers answers.
    pub async fn zookeeper(address: &str) -> Result<Self, BackendError> {
        let ensemble = Ensemble::parse(address)?;
        let session = ensemble.session(Self::DEFAULT_LEASE);
        let client = ensemble.client(&session, Self::DEFAULT_LEASE).await;
        client.map_err(|error| ensemble.failure(&error))?;
        Ok(Self::new(ZooKeeper(Arc::new(ensemble))))
    }
}

struct ZooKeeper(Arc<Ensemble>);

impl Backend for ZooKeeper {
    type Claim = ZooKeeperClaim;

    fn claim(&self, Terms { name, owner, lease, .. }: Terms) -> ZooKeeperClaim {
        let path = path::of(&self.0.root, &name);
        let nodes = Nodes {
            lease_queue: Contender::new(format!("{path}/locks"), "lock-", &owner),
            lease: Contender::new(format!("{path}/leases"), "lease-", &owner),
            mutex: Contender::new(path, "lock-", &owner),
            must_queue: false,
        };
        ZooKeeperClaim {
            ensemble: self.0.clone(),
            session: self.0.session(lease),
            lease,
            client: None,
            nodes,
            blocker: None,
            clean_up: None,
        }
    }
}

#[derive(Clone)]
struct Nodes {
    mutex: Contender,
    lease_queue: Contender,
    lease: Contender,
    /// Whether a rival's lease was seen, so that we must join `lease_queue`.
    must_queue: bool,
}

impl Nodes {
    /// Gets as far as it can, and returns the path of the node that is in the way.
    async fn advance(&mut self, client: &Client) -> Result<Option<String>, Error> {
        if let Some(ahead) = self.mutex.predecessor(client).await? {
            return Ok(Some(ahead));
        }
        if !self.must_queue {
            if self.lease.rival(client).await?.is_none() {
                return Ok(None);
            }
            // If it stayed, we and the first in `lease_queue` would wait for each other.
            self.lease.leave(client).await?;
            self.must_queue = true;
        }
        if let Some(ahead) = self.lease_queue.predecessor(client).await? {
            return Ok(Some(ahead));
        }
        self.lease.rival(client).await
    }

    /// Deletes every node, and returns whether the lock was held.
    async fn leave(&mut self, client: &Client) -> Result<bool, Error> {
        // The server keeps a session's requests in order, so these share a round trip. The lease
        // goes first, so that the next in line does not find it.
        let (lease, _, mutex) = futures_util::try_join!(
            self.lease.leave(client),
            self.lease_queue.leave(client),
            self.mutex.leave(client)
        )?;
        Ok(lease && mutex)
    }
}

struct ZooKeeperClaim {
    ensemble: Arc<Ensemble>,
    session: Session,
    lease: Duration,
    /// The client whose session owns the nodes.
    client: Option<Client>,
    nodes: Nodes,
    blocker: Option<String>,
    clean_up: Option<JoinHandle<Result<bool, Error>>>,
}

impl ZooKeeperClaim {
    async fn try_attempt(&mut self) -> Result<Option<Grant>, Error> {
        let client = match self.client.take().filter(|client| !client.state().is_terminated()) {
            Some(client) => client,
            None => {
                let Nodes { mutex, lease_queue, lease, .. } = &mut self.nodes;
                [mutex, lease_queue, lease].into_iter().for_each(Contender::forget);
                self.ensemble.client(&self.session, self.lease).await?
            }
        };
        let client = &*self.client.insert(client);
        loop {
            let had_lease = !self.nodes.lease.is_absent();
            self.blocker = self.nodes.advance(client).await?;
            if self.blocker.is_some() {
                return Ok(None);
            }
            // Creating the node has shown that the quorum still honours our session.
            if (!had_lease || self.nodes.lease.confirm(client).await?)
                && let Some(node) = self.nodes.lease.node()
            {
                // The leader learns late of what a follower hears from us. So, as ZooKeeper's own
                // client does, we trust a session for only two thirds of its timeout.
                let lease = client.session_timeout() * 2 / 3;
                return Ok(Some(Grant::new(node.created.unsigned_abs(), lease)));
            }
        }
    }
}

impl Claim for ZooKeeperClaim {
    async fn attempt(&mut self) -> Result<Option<Grant>, BackendError> {
        self.try_attempt().await.map_err(|error| self.ensemble.failure(&error))
    }

    async fn wait(&mut self) -> Result<(), BackendError> {
        let (Some(client), Some(blocker)) = (&self.client, &self.blocker) else { return Ok(()) };
        // Unlike a check for existence, this leaves no watch behind if the node has gone.
        match client.get_and_watch_data(blocker).await {
            Ok((_, _, watcher)) => _ = watcher.changed().await,
            Err(Error::NoNode) => {}
            Err(error) => return Err(self.ensemble.failure(&error)),
        }
        Ok(())
    }

    async fn renew(&mut self) -> Result<bool, BackendError> {
        let Some(client) = &self.client else { return Ok(false) };
        let Nodes { mutex, lease, .. } = &mut self.nodes;
        match futures_util::try_join!(mutex.confirm(client), lease.confirm(client)) {
            Ok((mutex, lease)) => Ok(mutex && lease),
            Err(Error::SessionExpired) => Ok(false),
            Err(error) => Err(self.ensemble.failure(&error)),
        }
    }

    async fn release(&mut self) -> Result<bool, BackendError> {
        let Some(client) = &self.client else { return Ok(false) };
        // A node that is left behind blocks everyone for as long as the session lives. So this
        // runs in a task that never gives up, however long our caller waits for it.
        let clean_up = self.clean_up.get_or_insert_with(|| {
            muster_net::task::spawn(
                "removes a lock's nodes",
                clean_up(self.nodes.clone(), client.clone()),
            )
        });
        let released = clean_up.await.map_err(BackendError::permanent)?;
        self.client = None;
        released.map_err(|error| self.ensemble.failure(&error))
    }
}

async fn clean_up(mut nodes: Nodes, client: Client) -> Result<bool, Error> {
    let held = nodes.lease.node().is_some();
    let (mut backoff, mut repeated) = (ReconnectBackoff::default(), false);
    loop {
        match nodes.leave(&client).await {
            // The unanswered request may be what removed the nodes.
            Ok(existed) => return Ok(existed || held && repeated),
            Err(_) if client.state().is_terminated() => return Ok(false),
            Err(error) if is_transient(&error) => sleep(backoff.next_wait()).await,
            Err(error) => return Err(error),
        }
        repeated = true;
    }
}
