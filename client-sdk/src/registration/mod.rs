//! Being listed in the registry, and leaving it without failing a call.

mod attachment;
mod profile;

use std::{net::SocketAddr, time::Duration};

use futures_util::future::BoxFuture;
use muster_net::Address;
use muster_proto::registry as proto;
pub use profile::Host;
pub(crate) use profile::Profile;
use tokio::{sync::watch, task::JoinHandle, time::Instant};

use crate::{Muster, discovery::Status, events::Presence, task};

/// Outlasts a Spring caller's 30 s poll and its 35 s balancer cache. SDK callers let go within milliseconds.
pub const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(70);
/// While no registry answers, no caller can be told to let go, so a drain waits only for a quick restart or failover.
const DRAIN_WITHOUT_REGISTRY: Duration = Duration::from_secs(5);

/// The registry will not list this instance, and trying again would not help.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the registry refused to list {service}: {reason}")]
pub struct RegisterError {
    service: String,
    reason: String,
}

/// How a drain ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// The callers that had not let go. Empty after a clean drain.
    pub laggards: Vec<String>,
}

/// What the application wants the registry to say. The lease ends when the sender of these is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Wish {
    pub(crate) instance: proto::Instance,
    pub(crate) drain_until: Option<Instant>,
}

/// How far the registry has followed the wishes.
#[derive(Clone, Debug)]
pub(crate) enum Standing {
    Connecting,
    Listed,
    Draining(proto::DrainProgress),
    Unreachable(String),
    Refused(String),
}

/// Keeps an instance listed: in the registry, or in a test's memory.
pub(crate) trait Registrar: Send + Sync + 'static {
    /// Follows `wishes` until their sender is dropped, and then removes the instance.
    fn hold(
        &self,
        wishes: watch::Receiver<Wish>,
        standing: watch::Sender<Standing>,
    ) -> BoxFuture<'static, ()>;
}

/// An instance's place in the registry. It is held across restarts of the registry and moves between its nodes.
///
/// Dropping it deregisters in the background, with no drain.
#[derive(Debug)]
#[must_use = "dropping a lease deregisters the instance"]
pub struct Lease {
    wish: watch::Sender<Wish>,
    standing: watch::Receiver<Standing>,
    /// Absent when discovery is switched off.
    holder: Option<JoinHandle<()>>,
}

impl Muster {
    /// Lists this application as up at `bound`, where a server of your own accepts plain connections.
    /// [`server`](Self::server) does this for you.
    ///
    /// It returns once the instance is listed, or once every registry node has been tried: with the registry down, the
    /// application starts anyway and is listed when it can be. It fails only if the registry refuses.
    pub async fn register(&self, bound: SocketAddr) -> Result<Lease, RegisterError> {
        self.register_at(self.advertised(bound, false).await, Status::Up).await
    }

    /// Like [`register`](Self::register), for a server that accepts TLS.
    pub async fn register_tls(&self, bound: SocketAddr) -> Result<Lease, RegisterError> {
        self.register_at(self.advertised(bound, true).await, Status::Up).await
    }

    /// Like [`register`](Self::register), with exactly the address that callers should use, and a first status.
    pub async fn register_at(
        &self,
        address: Address,
        status: Status,
    ) -> Result<Lease, RegisterError> {
        let instance = self.profile().instance(self.name(), &address, status);
        self.reporter().registered_as(&instance.id);
        self.config().registered_as(&instance.id);
        let presence = self.events().listen_as(&instance.id);
        let (wish, wishes) = watch::channel(Wish { instance, drain_until: None });
        let (report, mut standing) = watch::channel(Standing::Connecting);
        let holder = self.registrar().map(|registrar| {
            let hold = registrar.hold(wishes.clone(), report.clone());
            task::spawn("holds the lease", hold_once_listening(presence, hold, wishes, report))
        });
        if holder.is_some()
            && let Ok(first) =
                standing.wait_for(|standing| !matches!(standing, Standing::Connecting)).await
            && let Standing::Refused(reason) = &*first
        {
            return Err(RegisterError { service: self.name().to_owned(), reason: reason.clone() });
        }
        Ok(Lease { wish, standing, holder })
    }
}

/// An instance that is listed can be sent events, so it is listed only once they would arrive.
async fn hold_once_listening(
    presence: Presence,
    hold: BoxFuture<'static, ()>,
    mut wishes: watch::Receiver<Wish>,
    standing: watch::Sender<Standing>,
) {
    let unreachable = move |reason: &str| {
        if let Standing::Connecting = standing.send_replace(Standing::Unreachable(reason.into())) {
            tracing::warn!(reason, "cannot register; trying again");
        }
    };
    tokio::select! {
        biased;
        () = presence.in_force(unreachable) => {}
        () = async { while wishes.changed().await.is_ok() {} } => return,
    }
    hold.await;
}

impl Lease {
    /// The instance's id in the registry.
    pub fn id(&self) -> String {
        self.wish.borrow().instance.id.clone()
    }

    /// Reports a new status. An operator's override, and a drain, outrank [`Status::Up`].
    pub fn set_status(&self, status: Status) {
        let status = proto::Status::from(status).into();
        self.wish.send_if_modified(|wish| {
            std::mem::replace(&mut wish.instance.status, status) != status
        });
    }

    /// Reports a new value for one metadata key.
    pub fn set_metadata(&self, key: impl Into<String>, value: impl Into<String>) {
        self.wish.send_modify(|wish| _ = wish.instance.metadata.insert(key.into(), value.into()));
    }

    /// Takes the instance out of traffic, and waits until every caller has let go of it or `timeout` has passed. Keep
    /// serving meanwhile. Afterwards, finish the requests under way and [`deregister`](Self::deregister).
    ///
    /// Dropping the future ends the wait; the instance stays out of traffic.
    pub async fn drain(&self, timeout: Duration) -> Drained {
        if self.holder.is_none() {
            return Drained::default();
        }
        let started = Instant::now();
        // Far enough to mean for ever, near enough not to overflow.
        let deadline = started + timeout.min(Duration::from_secs(u32::MAX.into()));
        self.wish.send_modify(|wish| wish.drain_until = Some(deadline));
        let mut standing = self.standing.clone();
        let mut laggards = vec!["the registry, which has not answered".to_owned()];
        let mut cut_off_since = None;
        loop {
            match standing.borrow_and_update().clone() {
                Standing::Draining(progress) => {
                    cut_off_since = None;
                    laggards = progress.waiting_for;
                    if progress.finished {
                        break;
                    }
                    tracing::info!(waiting_for = ?laggards, "draining");
                }
                Standing::Unreachable(reason) | Standing::Refused(reason) => {
                    cut_off_since.get_or_insert_with(Instant::now);
                    laggards = vec![format!("the registry: {reason}")];
                }
                Standing::Connecting | Standing::Listed => {}
            }
            let give_up = cut_off_since
                .map_or(deadline, |since| deadline.min(since + DRAIN_WITHOUT_REGISTRY));
            if !matches!(tokio::time::timeout_at(give_up, standing.changed()).await, Ok(Ok(()))) {
                break;
            }
        }
        if laggards.is_empty() {
            tracing::info!(elapsed = ?started.elapsed(), "drained: every caller has let go");
        } else {
            tracing::warn!(elapsed = ?started.elapsed(), ?laggards, "the drain ended before every caller had let go");
        }
        Drained { laggards }
    }

    /// Removes the instance from the registry. If no node answers within a few seconds, its lease is left to lapse.
    pub async fn deregister(self) {
        drop(self.wish);
        if let Some(holder) = self.holder {
            _ = holder.await;
        }
    }
}
