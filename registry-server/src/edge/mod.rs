//! The seam for an edge: a protocol, such as gRPC or Eureka's, by which clients reach the registry.
//!
//! An edge only translates. It works through [`Api`], which checks the caller's grants, refuses to list from a node that
//! is still starting, and counts the caller for drains. Add one with [`start_with`](crate::start_with).

mod permit;
mod view;
mod watch;

use muster_server_kit::{Caller, Grant, Journal, Server};
use tokio::sync::{broadcast, watch::Receiver};

pub(crate) use self::permit::{Permit, StreamLease};
pub use self::{
    view::{Edition, Resolved, View},
    watch::Watch,
};
use crate::{
    model::ServiceName,
    registry::{ListsPaused, NodeUrls, Registry},
    state::{Event, Rules},
};
pub use crate::{
    model::{InstanceKey, Listing, Record, Rejection, Status, parse_service},
    state::{ChangeKind, Service, Update},
};

/// A protocol that the registry serves.
pub trait Edge: Sync {
    /// Adds the edge's routes, services and tasks to the server. An error stops the registry from starting.
    fn mount(&self, server: &mut Server, api: &Api) -> anyhow::Result<()>;
}

/// What an edge can do with the registry. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Api(Registry);

impl Api {
    pub(crate) fn new(registry: Registry) -> Self {
        Self(registry)
    }

    /// Reads the registry for a caller who asks for one service, or with `None` for any that it may discover.
    ///
    /// `read` runs under the registry's lock, so it should only clone what it needs, and must not call this `Api`.
    /// Fails if the caller lacks the grant `discover`, or this node is starting.
    pub fn read<T>(
        &self,
        caller: &Caller,
        service: Option<&ServiceName>,
        read: impl FnOnce(View<'_>) -> T,
    ) -> Result<T, Rejection> {
        require_discover(caller, service)?;
        self.0.with(|state| {
            check_serving(state.is_serving())?;
            Ok(read(View { state, caller: Some(caller) }))
        })
    }

    /// Like [`read`](Self::read), for a caller that caches the answer and cannot acknowledge changes. Drains of the
    /// service then wait for `drain.polling_wait`.
    pub fn poll<T>(
        &self,
        caller: &Caller,
        service: Option<&ServiceName>,
        read: impl FnOnce(View<'_>) -> T,
    ) -> Result<T, Rejection> {
        require_discover(caller, service)?;
        self.0.with(|state| {
            check_serving(state.is_serving())?;
            state.note_poll(service);
            Ok(read(View { state, caller: Some(caller) }))
        })
    }

    /// Fails while this node is starting.
    pub fn check_ready(&self) -> Result<(), Rejection> {
        check_serving(self.0.with(|state| state.is_serving()))
    }

    /// Looks for one thing. A node that is starting can say that it is there, but not that it is absent.
    pub(crate) fn find<T>(
        &self,
        caller: &Caller,
        find: impl FnOnce(View<'_>) -> Option<T>,
    ) -> Result<Option<T>, Rejection> {
        self.0.with(|state| {
            let found = find(View { state, caller: Some(caller) });
            check_serving(found.is_some() || state.is_serving()).map(|()| found)
        })
    }

    /// Reads with no checks. It is for an edge's own decisions, and never for what it tells a caller.
    pub(crate) fn inspect<T>(&self, read: impl FnOnce(View<'_>) -> T) -> T {
        self.0.with(|state| read(View { state, caller: None }))
    }

    /// Makes drains wait for callers that poll another registry, which this one replicates to.
    pub(crate) fn note_remote_polls(&self) {
        self.0.with(|state| state.note_poll(None));
    }

    pub(crate) fn rules(&self) -> &Rules {
        self.0.rules()
    }

    pub(crate) fn journal(&self) -> &Journal {
        self.0.journal()
    }

    pub(crate) fn nodes(&self) -> Receiver<NodeUrls> {
        self.0.nodes()
    }

    /// For an edge that copies another registry: every change from now on, and a guard that refuses lists until the copy
    /// is complete.
    pub(crate) fn start_replicating(&self) -> (broadcast::Receiver<Event>, ListsPaused) {
        (self.0.events(), self.0.pause_lists())
    }
}

fn require_discover(caller: &Caller, service: Option<&ServiceName>) -> Result<(), Rejection> {
    Ok(match service {
        Some(service) => caller.require(Grant::Discover, service),
        // With no grant at all, an empty list would look like an empty registry.
        None => caller.require_any(Grant::Discover),
    }?)
}

fn check_serving(is_serving: bool) -> Result<(), Rejection> {
    if is_serving { Ok(()) } else { Err(Rejection::Starting) }
}
