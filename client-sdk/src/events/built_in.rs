//! The events that Muster itself sends or obeys.

use muster_proto::events::{CONFIG_CHANGED_TYPE, REFRESH_TYPE};
use serde::{Deserialize, Serialize};

use super::{CloudEvent, Event};

/// An instance's status changed, or it left the registry. The event's subject is the service.
///
/// Subscribing to this gives all of `muster.instance.up`, `.down`, `.draining` and `.gone`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceChanged {
    /// In lower case.
    pub service: String,
    /// The instance's id.
    pub id: String,
    /// Where callers connect.
    pub host: String,
    /// The TLS port if it has one.
    pub port: u16,
    /// `UP`, `DRAINING`, `GONE`, or for `muster.instance.down`: `DOWN`, `STARTING`, `OUT_OF_SERVICE` or `UNKNOWN`.
    pub status: String,
}

impl Event for InstanceChanged {
    const TYPE: &'static str = "muster.instance.*";
}

impl InstanceChanged {
    /// The status of an instance that is no longer listed.
    pub const GONE: &'static str = "GONE";

    /// The type of the event that announces a status.
    pub fn type_for(status: &str) -> &'static str {
        match status {
            "UP" => "muster.instance.up",
            "DRAINING" => "muster.instance.draining",
            Self::GONE => "muster.instance.gone",
            _ => "muster.instance.down",
        }
    }

    /// The event that announces this change.
    pub fn into_event(self) -> CloudEvent<Self> {
        let mut event = CloudEvent::new(Self::type_for(&self.status), self);
        event.subject = Some(event.data.service.clone());
        event
    }
}

/// A node joined or left the registry's cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterChanged {
    /// The URLs of the nodes that the subscriber's own node can now reach, itself included.
    pub nodes: Vec<String>,
}

impl Event for ClusterChanged {
    const TYPE: &'static str = "muster.cluster.changed";
}

/// An application's configuration has new values. The event's subject is the application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigChanged {
    /// Whose configuration.
    pub application: String,
    /// For which profiles.
    pub profiles: Vec<String>,
    /// For which label, unless the default.
    pub label: Option<String>,
    /// The commit, or empty for a plain folder.
    pub version: String,
}

impl Event for ConfigChanged {
    const TYPE: &'static str = CONFIG_CHANGED_TYPE;
}

impl ConfigChanged {
    /// The event that announces this change.
    pub fn into_event(self) -> CloudEvent<Self> {
        let mut event = CloudEvent::new(Self::TYPE, self);
        event.subject = Some(event.data.application.clone());
        event
    }
}

/// Asks applications to read their configuration again, which the SDK does by itself. Publishing it needs the
/// `operate` grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refresh;

impl Event for Refresh {
    const TYPE: &'static str = REFRESH_TYPE;
}
