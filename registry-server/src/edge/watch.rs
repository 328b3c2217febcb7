//! Following the registry's changes on a caller's behalf. A drain waits until each watcher has acknowledged it.

use std::{future::poll_fn, task::Poll};

use muster_net::client_of;
use muster_server_kit::{Caller, Grant};

use super::{Api, require_discover};
use crate::{
    model::{Rejection, ServiceName, check_name},
    registry::Registry,
    state::{Update, WatcherId, WatcherInfo},
};

/// One client's subscriptions. After it is dropped, drains still wait a while for the client to come back.
#[derive(Debug)]
pub struct Watch {
    registry: Registry,
    caller: Caller,
    id: WatcherId,
}

impl Api {
    /// Opens a watch. A drain shows `name` while it waits, and `id` identifies the client's process on every node. An
    /// `observer` sends no calls, so no drain waits for it. Fails if this node is starting or has too many watchers.
    pub fn watch(
        &self,
        caller: &Caller,
        name: &str,
        id: &str,
        observer: bool,
    ) -> Result<Watch, Rejection> {
        check_name("watcher.name", name)?;
        check_name("watcher.id", id)?;
        self.check_ready()?;
        let (client, granted) = (client_of(caller.address().ip()), caller.clone());
        let may_discover = Box::new(move |service: &str| granted.may(Grant::Discover, service));
        let info = WatcherInfo { id: id.into(), name: name.into(), client, observer, may_discover };
        let id = self.0.with(|state| state.open_watch(info))?;
        Ok(Watch { registry: self.0.clone(), caller: caller.clone(), id })
    }
}

impl Watch {
    /// Follows a service, or with `None` all that the caller may discover. The first update of each is a snapshot.
    pub fn subscribe(&self, service: Option<ServiceName>) -> Result<(), Rejection> {
        require_discover(&self.caller, service.as_ref())?;
        self.registry.with(|state| state.subscribe(self.id, service))
    }

    /// Ends a subscription, and with it any drain's wait.
    pub fn unsubscribe(&self, service: Option<ServiceName>) {
        self.registry.with(|state| state.unsubscribe(self.id, service));
    }

    /// Waits for the next update, into which a slow reader's changes are merged. It is safe to cancel.
    pub fn next_update(&self) -> impl Future<Output = Update> {
        poll_fn(move |context| {
            let update = self.registry.with(|state| state.next_update(self.id, context.waker()));
            update.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Reports that the client has applied the update with this revision, and calls nothing that it took out of traffic.
    pub fn acknowledge(&self, service: &ServiceName, revision: u64) {
        self.registry.with(|state| state.acknowledge(self.id, service, revision));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.registry.with(|state| state.close_watch(self.id));
    }
}
