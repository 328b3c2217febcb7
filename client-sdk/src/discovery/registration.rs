//! The side of a lease that a [`Discovery`](super::Discovery) sees: what to list, and where to report how that goes.

use std::{mem::discriminant, sync::Arc, time::Duration};

use muster_proto::ServiceName;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{Instance, Status};

/// An instance that the application wants listed, until it drops its [`Lease`](crate::registration::Lease).
#[derive(Clone, Debug)]
pub struct Registration {
    pub(crate) service: ServiceName,
    pub(crate) desired: watch::Receiver<Desired>,
    pub(crate) state: watch::Sender<RegistrationState>,
    /// How long a drain is known to take.
    pub(crate) drain_time: Arc<Mutex<Duration>>,
}

#[derive(Debug)]
pub(crate) struct Desired {
    pub(crate) instance: Instance,
    pub(crate) drain_deadline: Option<Instant>,
}

/// How a [`Registration`] is going. The application's start waits for the first state after `Connecting`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RegistrationState {
    /// Nothing is known yet.
    Connecting,
    /// Callers can find the instance.
    Listed,
    /// The instance is out of traffic.
    Draining {
        /// The callers that may still send it requests.
        waiting_for: Vec<String>,
        /// Whether the drain is over, so that the instance may close its port.
        finished: bool,
    },
    /// The registry does not answer, for this reason. The application starts anyway.
    Unreachable(String),
    /// The registry will not list the instance, for this reason. As the first state, it fails the start.
    Refused(String),
}

impl Registration {
    /// The service that the instance belongs to.
    pub fn service(&self) -> &ServiceName {
        &self.service
    }

    /// The instance as it should be listed now. Its status is [`Status::Draining`] once a drain has begun.
    pub fn instance(&self) -> Instance {
        let Desired { instance, drain_deadline } = &*self.desired.borrow();
        let status = if drain_deadline.is_some() { Status::Draining } else { instance.status };
        Instance { status, ..instance.clone() }
    }

    /// When the application stops waiting for its drain, if one has begun.
    pub fn drain_deadline(&self) -> Option<Instant> {
        self.desired.borrow().drain_deadline
    }

    /// Waits for a change of the instance or the drain. `false` means that the lease has ended. This is cancel-safe.
    pub async fn changed(&mut self) -> bool {
        self.desired.changed().await.is_ok()
    }

    /// Tells the application how it is going. The first of a series of failures is logged.
    pub fn report(&self, state: RegistrationState) {
        let earlier = self.state.send_replace(state.clone());
        if let RegistrationState::Unreachable(reason) | RegistrationState::Refused(reason) = &state
            && discriminant(&earlier) != discriminant(&state)
        {
            tracing::warn!(reason, "cannot register; trying again");
        }
    }

    pub(super) fn drain_takes(&self, time: Duration) {
        *self.drain_time.lock() = time;
    }

    /// Waits until the lease has ended.
    pub(crate) async fn ended(mut self) {
        while self.changed().await {}
    }
}
