//! Being listed in the registry, and leaving it without failing a call.
//!
//! [`Muster::register`](crate::Muster::register) gives a [`Lease`] to an application that runs a server of its own.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinHandle, time::Instant};

use crate::discovery::{Desired, RegistrationState, Status};

/// Outlasts a Spring caller's 30 s poll and its 35 s balancer cache. SDK callers let go within milliseconds.
pub const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(70);
/// While no registry answers, no caller can be told to let go, so a drain waits only for a quick restart or failover.
const DRAIN_WITHOUT_REGISTRY: Duration = Duration::from_secs(5);

/// Kubernetes takes a pod out of its Services only after it has sent SIGTERM, and does not say when that is done.
pub(crate) fn default_min_drain() -> Duration {
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|it| !it.is_empty());
    Duration::from_secs(if is_in_pod { 5 } else { 0 })
}

/// How callers should name the machine that an instance runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// The IP address that the server is bound to or, if it is bound to all, the one that routes to the registry. It
    /// needs no DNS, so it works in containers.
    #[default]
    Ip,
    /// The machine's host name.
    Name,
    /// Exactly this name or address.
    Given(String),
}

impl From<&str> for Host {
    fn from(host: &str) -> Self {
        Self::Given(host.to_owned())
    }
}

/// The instance cannot be listed, and trying again would not help.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegisterError {
    /// The registry said no.
    #[error("the registry refused to list {service}: {reason}")]
    Refused {
        /// The application's name.
        service: String,
        /// What the registry said.
        reason: String,
    },
    /// The application's own [`Discovery`](crate::discovery::Discovery) does not register instances.
    #[error(
        "the application's discovery does not register instances: implement `Discovery::register`"
    )]
    Unsupported,
}

/// How a drain ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// The callers that had not let go. Empty after a clean drain.
    pub laggards: Vec<String>,
}

/// An instance's place in the registry. It lasts across restarts of the registry and moves between its nodes.
///
/// Dropping it deregisters in the background, with no drain.
#[derive(Debug)]
#[must_use = "dropping a lease deregisters the instance"]
pub struct Lease {
    pub(crate) desired: watch::Sender<Desired>,
    pub(crate) state: watch::Receiver<RegistrationState>,
    pub(crate) drain_time: Arc<Mutex<Duration>>,
    /// Keeps the instance listed. It is absent if the discovery lists nothing.
    pub(crate) task: Option<JoinHandle<()>>,
}

impl Lease {
    /// The instance's id in the registry.
    pub fn id(&self) -> String {
        self.desired.borrow().instance.id.clone()
    }

    /// Reports a new status. An operator's override, and a drain, outrank [`Status::Up`].
    pub fn set_status(&self, status: Status) {
        self.desired.send_if_modified(|desired| {
            std::mem::replace(&mut desired.instance.status, status) != status
        });
    }

    /// Reports a new value for one metadata key.
    pub fn set_metadata(&self, key: impl Into<String>, value: impl Into<String>) {
        self.desired
            .send_modify(|desired| _ = desired.instance.metadata.insert(key.into(), value.into()));
    }

    /// A timeout that lets a [`drain`](Self::drain) finish: [`DEFAULT_DRAIN_TIMEOUT`], or more on a real Eureka, whose
    /// own cache must be waited out too.
    pub fn drain_timeout(&self) -> Duration {
        DEFAULT_DRAIN_TIMEOUT.max(*self.drain_time.lock() + DRAIN_WITHOUT_REGISTRY)
    }

    /// Takes the instance out of traffic, and waits until every caller has let go of it or `timeout` has passed. Keep
    /// serving meanwhile. Afterwards, finish the requests under way and [`deregister`](Self::deregister).
    ///
    /// In a Kubernetes pod it takes at least 5 seconds. Dropping the future ends the wait; the instance stays out of traffic.
    pub async fn drain(&self, timeout: Duration) -> Drained {
        self.drain_for(default_min_drain(), timeout).await
    }

    pub(crate) async fn drain_for(&self, least: Duration, timeout: Duration) -> Drained {
        let started = Instant::now();
        let drained = self.wait_for_callers(timeout).await;
        if let Some(rest) =
            least.min(timeout).checked_sub(started.elapsed()).filter(|it| !it.is_zero())
        {
            tracing::info!(?rest, "serving on, for callers that cannot acknowledge a drain");
            tokio::time::sleep(rest).await;
        }
        drained
    }

    async fn wait_for_callers(&self, timeout: Duration) -> Drained {
        if self.task.is_none() {
            return Drained::default();
        }
        let started = Instant::now();
        // Far enough to mean for ever, near enough not to overflow.
        let deadline = started + timeout.min(Duration::from_secs(u32::MAX.into()));
        self.desired.send_modify(|desired| desired.drain_deadline = Some(deadline));
        let mut state = self.state.clone();
        let mut laggards = vec!["the registry, which has not answered".to_owned()];
        let mut cut_off_since = None;
        loop {
            match state.borrow_and_update().clone() {
                RegistrationState::Draining { waiting_for, finished } => {
                    cut_off_since = None;
                    laggards = waiting_for;
                    if finished {
                        break;
                    }
                    tracing::info!(waiting_for = ?laggards, "draining");
                }
                RegistrationState::Unreachable(reason) | RegistrationState::Refused(reason) => {
                    cut_off_since.get_or_insert_with(Instant::now);
                    laggards = vec![format!("the registry: {reason}")];
                }
                RegistrationState::Connecting | RegistrationState::Listed => {}
            }
            let give_up = cut_off_since
                .map_or(deadline, |since| deadline.min(since + DRAIN_WITHOUT_REGISTRY));
            if !matches!(tokio::time::timeout_at(give_up, state.changed()).await, Ok(Ok(()))) {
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
        drop(self.desired);
        if let Some(task) = self.task {
            _ = task.await;
        }
    }
}
