//! The times and limits that the core works by, derived from the settings in one place so that they fit together.

use std::time::Duration;

use muster_server_kit::{Grant, Users};

use crate::{
    model::{Record, ServiceName},
    settings::{Capacity, Drain, Leases, RegistrySettings, SelfPreservation},
};

/// How long a change stays in the recent changes. Eureka's clients count on three minutes.
pub(crate) const CHANGE_WINDOW: Duration = Duration::from_secs(180);

/// A `DOWN` registration this soon after a cancel was sent by the stopping application before it, and arrived late.
pub(super) const LATE_DOWN_WINDOW: Duration = Duration::from_secs(30);

/// How often a node shows its peers that it is alive.
pub(crate) const BEACON_INTERVAL: Duration = Duration::from_millis(500);

/// A peer that has not been heard for this long is silent.
pub(crate) const SILENCE: Duration = Duration::from_secs(3);

/// How long a silent peer is remembered. No tombstone goes meanwhile, since the peer may not have seen it.
pub(super) const PEER_MEMORY: Duration = Duration::from_secs(24 * 60 * 60);

/// A tombstone is kept this much longer than it should be needed, for a peer that this node has not heard of yet.
const TOMBSTONE_MARGIN: Duration = Duration::from_secs(60 * 60);

/// The settings that the core needs, and what follows from them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    pub(crate) leases: Leases,
    pub(crate) self_preservation: SelfPreservation,
    pub(crate) drain: Drain,
    pub(crate) capacity: Capacity,
    /// Without them, a caller that has no credentials may do anything.
    pub(crate) users: Option<Users>,
    pub(crate) read_aliases: Option<ReadAliases>,
}

/// Finds the other names that callers know a service's instance by, in its record.
pub(crate) type ReadAliases = fn(&ServiceName, &Record) -> Vec<ServiceName>;

impl Rules {
    /// Fails if a setting is out of range.
    pub(crate) fn new(settings: &RegistrySettings) -> anyhow::Result<Self> {
        settings.check()?;
        let RegistrySettings { leases, self_preservation, drain, capacity, .. } = settings.clone();
        Ok(Self { leases, self_preservation, drain, capacity, ..Self::default() })
    }

    /// Only a caller with credentials can act as a peer. Otherwise anyone can make up a record, or a node.
    pub(crate) fn peers_are_users(&self) -> bool {
        self.users.as_ref().is_some_and(|users| users.anonymous().require_peer().is_err())
    }

    /// Only callers with credentials can say where this service is. An edit counts, since metadata names the port and
    /// path of an instance's management endpoints.
    pub(crate) fn restricts(&self, service: &str) -> bool {
        let may =
            |grant| self.users.as_ref().is_none_or(|users| users.anonymous().may(grant, service));
        self.peers_are_users() && !may(Grant::Register) && !may(Grant::Operate)
    }

    pub(super) fn aliases(&self, service: &ServiceName, record: &Record) -> Vec<ServiceName> {
        self.read_aliases.map(|read| read(service, record)).unwrap_or_default()
    }

    /// How long a stream may go without a message before it counts as broken.
    pub(crate) fn ping_timeout(&self) -> Duration {
        3 * self.leases.ping_interval
    }

    /// How long a stream's lease outlasts its last message.
    pub(super) fn stream_span(&self) -> Duration {
        self.ping_timeout() + self.leases.grace
    }

    /// How long a stream's lease outlasts its node: time to notice the loss, back off, and attach elsewhere.
    pub(super) fn orphan_span(&self) -> Duration {
        2 * self.stream_span()
    }

    /// How long a lease that cannot be confirmed is kept.
    pub(crate) fn hold(&self) -> Duration {
        if self.self_preservation.enabled { self.self_preservation.hold } else { Duration::ZERO }
    }

    /// A covered lease can be preserved three times: by its own node, after that falls silent, and by a node that joins.
    pub(super) fn tombstone_life(&self) -> Duration {
        3 * self.hold() + TOMBSTONE_MARGIN
    }
}
