//! Writing to the registry. Every write is a method of [`Permit`], which an edge gets by having a grant checked.

use std::{fmt::Display, time::Duration};

use muster_server_kit::{Caller, Grant};

use super::Api;
use crate::{
    model::{Edit, InstanceKey, Listing, Registration, Rejection, Stamp},
    registry::Registry,
    state::Origin,
};

/// Allows the writes of one request.
#[derive(Clone, Copy)]
pub(crate) struct Permit<'a> {
    pub(crate) api: &'a Api,
    pub(crate) origin: Origin,
    /// The caller has credentials, and is not passing on what someone else sent.
    pub(crate) by_user: bool,
    /// Who to name in the log.
    by: &'a (dyn Display + Sync),
    /// Who to name in the journal. It is empty for what the node does by itself or for another registry.
    person: &'a str,
}

impl Api {
    /// For a client's own writes to `service`.
    pub(crate) fn permit<'a>(
        &'a self,
        caller: &'a Caller,
        grant: Grant,
        service: &str,
    ) -> Result<Permit<'a>, Rejection> {
        caller.require(grant, service)?;
        let (by_user, person) = (!caller.is_anonymous(), caller.name());
        Ok(Permit { by_user, person, ..self.own_permit(Origin::Direct, caller) })
    }

    /// For the writes that another registry passes on.
    pub(crate) fn peer_permit<'a>(&'a self, caller: &'a Caller) -> Result<Permit<'a>, Rejection> {
        caller.require_peer()?;
        Ok(self.own_permit(Origin::Relayed, caller))
    }

    /// For the node's background work, which has no caller.
    pub(crate) fn own_permit<'a>(
        &'a self,
        origin: Origin,
        by: &'a (dyn Display + Sync),
    ) -> Permit<'a> {
        Permit { api: self, origin, by_user: false, by, person: "" }
    }
}

impl Permit<'_> {
    /// Registers an instance that sends heartbeats. `echo` is the last stamp that its client was given.
    pub(crate) fn register(
        self,
        key: &InstanceKey,
        mut registration: Registration,
        lease: Duration,
        echo: Option<Stamp>,
    ) -> Result<Stamp, Rejection> {
        registration.by_user = self.by_user;
        self.api.0.with(|state| state.register(key, registration, lease, self.origin, echo))
    }

    /// The same, unless `keep` prefers the present listing. Returns whether the registration took effect.
    pub(crate) fn register_unless(
        self,
        key: &InstanceKey,
        mut registration: Registration,
        lease: Duration,
        keep: impl FnOnce(&Listing) -> bool,
    ) -> Result<bool, Rejection> {
        registration.by_user = self.by_user;
        self.api.0.with(|state| {
            if state.listing(key).is_some_and(keep) {
                return Ok(false);
            }
            state.register(key, registration, lease, self.origin, None)?;
            Ok(state.listing(key).is_some())
        })
    }

    /// Registers an instance for as long as its stream lasts.
    pub(crate) fn attach(
        self,
        key: InstanceKey,
        mut registration: Registration,
        echo: Option<Stamp>,
    ) -> Result<StreamLease, Rejection> {
        registration.by_user = self.by_user;
        let stamp = self.api.0.with(|state| state.attach(&key, registration, echo))?;
        Ok(StreamLease { registry: self.api.0.clone(), key, stamp })
    }

    /// Renews a lease and reads its listing. `None` means that the instance must register again.
    pub(crate) fn renew<T>(self, key: &InstanceKey, read: impl FnOnce(&Listing) -> T) -> Option<T> {
        self.api.0.with(|state| state.renew(key, self.origin).map(read))
    }

    /// Renews a lease, unless this node's record is older than the client's stamp.
    pub(crate) fn renew_since(self, key: &InstanceKey, echo: Option<Stamp>) -> bool {
        self.api.0.with(|state| state.renew_since(key, echo))
    }

    /// Removes an instance, and returns whether it was listed.
    pub(crate) fn cancel(self, key: &InstanceKey, echo: Option<Stamp>) -> Result<bool, Rejection> {
        self.api.0.with(|state| state.cancel(key, echo))
    }

    /// Applies an operator's edit once it is on disk.
    pub(crate) async fn edit(self, key: &InstanceKey, edit: Edit) -> Result<Listing, Rejection> {
        self.api.0.edit(key, edit, &self.by.to_string(), self.person).await
    }
}

/// The lease of an open stream. Once it is dropped, the instance has a short grace in which to attach again.
pub(crate) struct StreamLease {
    registry: Registry,
    pub(crate) key: InstanceKey,
    pub(crate) stamp: Stamp,
}

impl StreamLease {
    /// Renews the lease. `false` means that a cancel or a later registration has ended it.
    pub(crate) fn ping(&self) -> bool {
        self.registry.with(|state| state.ping(&self.key, self.stamp))
    }

    /// Lists the instance as draining, and returns the stamp of that write. `None` if the lease has ended.
    pub(crate) fn start_draining(&mut self) -> Option<Stamp> {
        self.stamp = self.registry.with(|state| state.start_draining(&self.key, self.stamp))?;
        Some(self.stamp)
    }

    /// Removes the instance at once.
    pub(crate) fn detach(&self) {
        self.registry.with(|state| state.detach(&self.key, self.stamp));
    }
}

impl Drop for StreamLease {
    fn drop(&mut self) {
        self.registry.with(|state| state.disconnect(&self.key, self.stamp));
    }
}
