//! Eureka's rules for writes, whether a client sent them here or an Eureka server passed them on.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::peers::Relay;
use super::record::{self, NATIVE_SID, describe, last_dirty};
use super::refusal::Refusal;
use super::wire::{Action, InstanceInfo, Status, keys::WEIGHT, parse_weight};
use crate::edge::Permit;
use crate::model::{Edit, InstanceKey, Listing};
use crate::state::Origin;

/// What became of a heartbeat that renewed a lease.
pub(super) enum Renewal {
    Renewed,
    /// The Eureka server that passed it on has an older record than this one, and should take this one.
    PeerIsBehind(Listing),
}

/// Writes on someone's behalf. Their grants have been checked.
#[derive(Clone, Copy)]
pub(super) struct Writes<'a> {
    pub(super) permit: Permit<'a>,
    pub(super) relay: &'a Relay,
}

impl Writes<'_> {
    pub(super) async fn register(self, mut instance: InstanceInfo<'_>) -> Result<(), Refusal> {
        let key = InstanceKey::new(&instance.app, &instance.id)?;
        if self.permit.origin == Origin::Relayed {
            if instance.details.sid.as_deref() == Some(NATIVE_SID) {
                return Ok(());
            }
            // Eureka writes an override over the status, and loses what the instance reported.
            if instance.overridden == Some(instance.status) {
                instance.status = Status::Up;
            }
        }
        if let Some(status) = instance.overridden
            && self.listing(&key).ok().and_then(|listing| listing.status_override()).is_none()
        {
            // Only a listed instance can be edited, and it must get no traffic in between.
            let interim = if instance.status == Status::Up { status } else { instance.status };
            if !self.store(&key, InstanceInfo { status: interim, ..instance.clone() })? {
                return Ok(());
            }
            self.set_override(&key, Some(status)).await?;
        }
        self.store(&key, instance).map(drop)
    }

    /// Returns whether the registration took effect.
    fn store(self, key: &InstanceKey, instance: InstanceInfo) -> Result<bool, Refusal> {
        let (sent, lease) = (instance.details.last_dirty, record::lease(&instance.details));
        let registration = record::registration(&key.service, instance);
        // A client's latest registration always counts, whatever its clock says. Peers' copies arrive in any order.
        let outranks = |stored: &Listing| {
            self.permit.origin == Origin::Relayed
                && (stored.record.is_native()
                    || sent.is_some_and(|sent| sent < last_dirty(&stored.record)))
        };
        Ok(self.permit.register_unless(key, registration, lease, outranks)?)
    }

    /// Renews a lease. `sent` is the sender's `lastDirtyTimestamp`.
    pub(super) fn heartbeat(
        self,
        key: &InstanceKey,
        sent: Option<u64>,
    ) -> Result<Renewal, Refusal> {
        let renewal = self.permit.renew(key, |listing| {
            match sent.map(|sent| sent.cmp(&last_dirty(&listing.record))) {
                // The sender knows better than we do, so have it register again.
                _ if listing.status() == Status::Unknown => Err(Refusal::NotFound),
                Some(Ordering::Greater) => Err(Refusal::NotFound),
                // Callers send credentials only to an instance that a user registered directly, so ask for that.
                _ if self.permit.by_user
                    && !listing.record.by_user
                    && self.permit.api.rules().restricts(&key.service) =>
                {
                    Err(Refusal::NotFound)
                }
                Some(Ordering::Less) if self.permit.origin == Origin::Relayed => {
                    Ok(Renewal::PeerIsBehind(listing.clone()))
                }
                _ => Ok(Renewal::Renewed),
            }
        });
        let renewal = renewal.ok_or(Refusal::NotFound)??;
        if self.permit.origin == Origin::Direct {
            self.relay.renewed(key);
        }
        Ok(renewal)
    }

    pub(super) fn cancel(self, key: &InstanceKey) -> Result<(), Refusal> {
        // The origin of the last renewal decides whether the cancel is passed on to Eureka servers.
        self.permit.renew(key, |_| ());
        if self.permit.cancel(key, None)? { Ok(()) } else { Err(Refusal::NotFound) }
    }

    /// Sets or clears the status override.
    pub(super) async fn set_override(
        self,
        key: &InstanceKey,
        status: Option<Status>,
    ) -> Result<(), Refusal> {
        if self.permit.origin == Origin::Relayed {
            // Eureka repeats a batch that is not answered in 200 ms. The repeat must not wait for the disk again.
            if self.listing(key)?.status_override() == status {
                return Ok(());
            }
            self.relay.peer_sets_override(key, status);
        }
        // Applications take themselves out of service before they stop, and come back under the same id.
        let edit = Edit { status: Some(status), until_cancel: true, ..Edit::default() };
        self.permit.edit(key, edit).await?;
        Ok(())
    }

    /// Clears the override. The instance goes back to what it reported, or to `fallback` until it reports again.
    pub(super) async fn clear_override(
        self,
        key: &InstanceKey,
        fallback: Option<Status>,
    ) -> Result<(), Refusal> {
        let listing = self.listing(key)?;
        if let Some(status) = fallback.and_then(Status::as_override)
            && listing.status_override().is_some()
            && listing.record.status != status
            && !listing.record.is_native()
        {
            // The record is still the work of whoever registered it.
            let mut as_registrant = self;
            as_registrant.permit.by_user = listing.record.by_user;
            let reported = Listing { edits: None, ..listing };
            let instance = describe(&key.service, &reported, Action::Added);
            as_registrant.store(key, InstanceInfo { status, ..instance })?;
        }
        self.set_override(key, None).await
    }

    pub(super) async fn edit_metadata(
        self,
        key: &InstanceKey,
        entries: BTreeMap<String, String>,
    ) -> Result<(), Refusal> {
        let not_a_weight =
            || Refusal::Invalid(format!("{WEIGHT} must be a whole number from 0 to {}", u32::MAX));
        let mut metadata: BTreeMap<_, _> =
            entries.into_iter().map(|(key, value)| (key, Some(value))).collect();
        // The weight has a field of its own, so that callers over gRPC follow it too.
        let weight = metadata.remove(WEIGHT).flatten();
        let weight = weight.map(|text| parse_weight(&text).ok_or_else(not_a_weight)).transpose()?;
        self.permit
            .edit(key, Edit { weight: weight.map(Some), metadata, ..Edit::default() })
            .await?;
        Ok(())
    }

    fn listing(self, key: &InstanceKey) -> Result<Listing, Refusal> {
        self.permit.api.inspect(|view| view.listing(key).cloned()).ok_or(Refusal::NotFound)
    }
}
