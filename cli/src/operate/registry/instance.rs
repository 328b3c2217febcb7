//! An instance as the commands print it. Its fields are the JSON that scripts read, so their names must not change.

use std::{collections::BTreeMap, fmt};

use muster_net::Address;
use muster_properties::{MASK, is_secret};
use muster_proto::registry::{self as proto, Listing, Status};
use serde::{Serialize, Serializer};

use crate::operate::output::{time, variant};

#[derive(PartialEq, Serialize)]
pub(in crate::operate) struct Instance {
    pub(super) service: String,
    pub(in crate::operate) id: String,
    /// `host:port`, with the TLS port if it has one.
    pub(in crate::operate) address: String,
    pub(in crate::operate) secure: bool,
    /// With an operator's edits, as are `weight` and `metadata`.
    pub(in crate::operate) status: &'static str,
    reported_status: &'static str,
    /// What an operator has set. It is not in effect while the instance says that it cannot take calls.
    status_override: Option<&'static str>,
    pub(super) weight: u32,
    pub(super) zone: String,
    pub(super) version: String,
    metadata: Metadata,
    /// The fields that an operator has overridden.
    edited: Vec<&'static str>,
    pub(in crate::operate) lease: &'static str,
    suspect: bool,
    /// The registry vouches for it, so it may be sent credentials.
    #[serde(skip)]
    pub(in crate::operate) vouched: bool,
    up_since: Option<String>,
}

/// It is printed with its secrets masked, unless they were asked for.
#[derive(PartialEq)]
struct Metadata {
    entries: BTreeMap<String, String>,
    revealed: bool,
}

impl Serialize for Metadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries.iter().map(|(key, value)| {
            (key, if self.revealed || !is_secret(key, value) { value } else { MASK })
        }))
    }
}

impl From<Listing> for Instance {
    fn from(listing: Listing) -> Self {
        let reported_status = status_name(listing.reported_status);
        let lease = variant(listing.lease().as_str_name(), "LEASE_KIND_");
        let edits = listing.edits.unwrap_or_default();
        let edited = [
            ("status", edits.status() != Status::Unspecified),
            ("weight", edits.weight.is_some()),
            ("metadata", !edits.metadata.is_empty()),
        ];
        let instance: proto::Instance = listing.instance.unwrap_or_default();
        let secure = instance.secure_port != 0;
        let port = if secure { instance.secure_port } else { instance.port };
        Self {
            address: Address::new(&instance.host, port.try_into().unwrap_or(0), secure).to_string(),
            secure,
            status: status_name(instance.status),
            reported_status,
            status_override: (edits.status() != Status::Unspecified)
                .then(|| status_name(edits.status)),
            weight: instance.weight.unwrap_or(1),
            service: instance.service,
            id: instance.id,
            zone: instance.zone,
            version: instance.version,
            metadata: Metadata { entries: instance.metadata, revealed: false },
            edited: edited.into_iter().filter_map(|(field, set)| set.then_some(field)).collect(),
            lease,
            suspect: listing.suspect,
            vouched: listing.vouched,
            up_since: time(listing.up_since),
        }
    }
}

fn status_name(status: i32) -> &'static str {
    variant(Status::try_from(status).unwrap_or(Status::Unknown).as_str_name(), "STATUS_")
}

impl Instance {
    pub(super) fn reveal(&mut self, revealed: bool) {
        self.metadata.revealed = revealed;
    }

    /// Notes on operators' edits and on a suspect lease, which the status and weight do not show.
    pub(super) fn remarks(&self) -> String {
        let remarks = [
            (!self.edited.is_empty()).then(|| format!("edited: {}", self.edited.join(", "))),
            (self.status != self.reported_status)
                .then(|| format!("reports {}", self.reported_status)),
            self.status_override
                .filter(|set| *set != self.status)
                .map(|set| format!("set to {set}")),
            self.suspect.then(|| "suspect".into()),
        ];
        remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { service, id, address, status, weight, .. } = self;
        write!(f, "{service} {id} at {address}: {status}, weight {weight}")?;
        match self.remarks().as_str() {
            "" => Ok(()),
            remarks => write!(f, " ({remarks})"),
        }
    }
}
