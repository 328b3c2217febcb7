//! The model as protocol buffers, for clients, peers and the disk. Whatever comes in is checked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_proto::{cluster, registry};

use super::{
    Caller, Claim, Edits, InstanceKey, Lease, LeaseKind, Listing, NodeId, Record, Registration,
    Rejection, Stamp, Status, Tombstone,
    edits::{Override, Written},
};

/// Unwraps a field that the contract requires.
pub(crate) fn required<T>(field: &str, value: Option<T>) -> Result<T, Rejection> {
    value.ok_or_else(|| Rejection::Invalid(format!("{field} is missing")))
}

pub(crate) fn read_key(key: Option<registry::InstanceKey>) -> Result<InstanceKey, Rejection> {
    let key = required("key", key)?;
    InstanceKey::new(&key.service, &key.id)
}

pub(crate) fn read_span(
    field: &str,
    span: Option<prost_types::Duration>,
) -> Result<Option<Duration>, Rejection> {
    span.map(Duration::try_from)
        .transpose()
        .map_err(|_| Rejection::Invalid(format!("{field} must not be negative")))
}

pub(crate) fn write_span(span: Duration) -> Option<prost_types::Duration> {
    span.try_into().ok()
}

/// `None` for `STATUS_UNSPECIFIED`.
pub(crate) fn read_status(number: i32) -> Result<Option<Status>, Rejection> {
    if number == i32::from(registry::Status::Unspecified) {
        return Ok(None);
    }
    let status = Status::ALL.into_iter().find(|status| write_status(Some(*status)) == number);
    status.map(Some).ok_or_else(|| {
        Rejection::Invalid(format!("status {number} is not one that this registry knows"))
    })
}

fn write_status(status: Option<Status>) -> i32 {
    i32::from(match status {
        None => registry::Status::Unspecified,
        Some(Status::Up) => registry::Status::Up,
        Some(Status::Down) => registry::Status::Down,
        Some(Status::Starting) => registry::Status::Starting,
        Some(Status::OutOfService) => registry::Status::OutOfService,
        Some(Status::Unknown) => registry::Status::Unknown,
        Some(Status::Draining) => registry::Status::Draining,
    })
}

fn owned<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn stamp_of(stamp: Option<registry::Stamp>) -> Stamp {
    stamp.unwrap_or_default().into()
}

impl From<&InstanceKey> for registry::InstanceKey {
    fn from(key: &InstanceKey) -> Self {
        Self { service: key.service.to_string(), id: key.id.to_string() }
    }
}

impl From<Stamp> for registry::Stamp {
    fn from(stamp: Stamp) -> Self {
        Self { time: stamp.time, node: stamp.node.0 }
    }
}

impl From<registry::Stamp> for Stamp {
    fn from(stamp: registry::Stamp) -> Self {
        Self { time: stamp.time, node: NodeId(stamp.node) }
    }
}

impl TryFrom<registry::Instance> for Registration {
    type Error = Rejection;

    fn try_from(instance: registry::Instance) -> Result<Self, Rejection> {
        let port = |field, port: u32| {
            u16::try_from(port).map_err(|_| {
                Rejection::Invalid(format!("{field} is {port}, and the highest is 65535"))
            })
        };
        Ok(Self {
            port: port("port", instance.port)?,
            secure_port: port("secure_port", instance.secure_port)?,
            status: read_status(instance.status)?.unwrap_or_default(),
            host: instance.host,
            ip: instance.ip,
            zone: instance.zone,
            version: instance.version,
            weight: instance.weight,
            metadata: instance.metadata,
            attachment: Vec::new(),
            by_user: false,
        })
    }
}

/// The instance as it reported itself, without its names.
impl From<&Record> for registry::Instance {
    fn from(record: &Record) -> Self {
        Self {
            service: String::new(),
            id: String::new(),
            host: record.host().into(),
            ip: record.ip().into(),
            port: record.port.into(),
            secure_port: record.secure_port.into(),
            zone: record.zone().into(),
            weight: record.weight,
            version: record.version().into(),
            metadata: owned(record.metadata()),
            status: write_status(Some(record.status)),
        }
    }
}

pub(crate) fn write_listing(service: &str, listing: &Listing) -> registry::Listing {
    let record = &*listing.record;
    let edits = listing.edits.as_ref().map(|edits| registry::Edits {
        status: write_status(edits.status()),
        weight: edits.weight(),
        metadata: owned(edits.metadata()),
    });
    let mut instance = registry::Instance {
        service: service.into(),
        id: listing.id.to_string(),
        zone: listing.zone().into(),
        version: listing.version().into(),
        weight: listing.weight(),
        status: write_status(Some(listing.status())),
        ..record.into()
    };
    instance.metadata.extend(edits.iter().flat_map(|edits| edits.metadata.clone()));
    let lease = match record.kind {
        LeaseKind::Stream => registry::LeaseKind::Stream,
        LeaseKind::Heartbeat => registry::LeaseKind::Heartbeat,
    };
    registry::Listing {
        instance: Some(instance),
        reported_status: write_status(Some(record.status)),
        edits: edits.filter(|edits| *edits != registry::Edits::default()),
        lease: lease.into(),
        suspect: listing.suspect,
        vouched: listing.vouched && record.is_native(),
        restricted: listing.restricted,
        up_since: (record.up_since > 0)
            .then(|| (std::time::UNIX_EPOCH + Duration::from_millis(record.up_since)).into()),
    }
}

impl From<&Record> for cluster::Record {
    fn from(record: &Record) -> Self {
        Self {
            stamp: Some(record.stamp.into()),
            stream: record.kind == LeaseKind::Stream,
            lease_millis: record.lease().as_millis().try_into().unwrap_or(u64::MAX),
            up_since: record.up_since,
            instance: Some(record.into()),
            attachment: record.attachment().to_vec().into(),
            by_user: record.by_user,
        }
    }
}

pub(crate) fn read_record(record: cluster::Record) -> Result<Arc<Record>, Rejection> {
    let registration = Registration {
        attachment: record.attachment.into(),
        by_user: record.by_user,
        ..required("instance", record.instance)?.try_into()?
    };
    let kind = if record.stream { LeaseKind::Stream } else { LeaseKind::Heartbeat };
    let lease = Duration::from_millis(record.lease_millis);
    Record::new(registration, stamp_of(record.stamp), kind, lease, record.up_since).map(Arc::new)
}

impl From<Tombstone> for cluster::Tombstone {
    fn from(tombstone: Tombstone) -> Self {
        Self { stamp: Some(tombstone.stamp.into()), cancelled: tombstone.cancelled }
    }
}

impl From<cluster::Tombstone> for Tombstone {
    fn from(tombstone: cluster::Tombstone) -> Self {
        Self { stamp: stamp_of(tombstone.stamp), cancelled: tombstone.cancelled }
    }
}

impl From<&Edits> for cluster::Edits {
    fn from(edits: &Edits) -> Self {
        let text = |text: &Written<String>| cluster::EditedText {
            stamp: Some(text.stamp.into()),
            value: text.value.clone(),
        };
        Self {
            status_stamp: Some(edits.status.stamp.into()),
            status: write_status(edits.status()),
            until_cancel: edits.status.value.is_some_and(|status| status.until_cancel),
            weight_stamp: Some(edits.weight.stamp.into()),
            weight: edits.weight(),
            metadata: edits
                .metadata
                .iter()
                .map(|(key, written)| (key.clone(), text(written)))
                .collect(),
        }
    }
}

impl TryFrom<cluster::Edits> for Edits {
    type Error = Rejection;

    fn try_from(edits: cluster::Edits) -> Result<Self, Rejection> {
        let status = read_status(edits.status)?
            .map(|status| Override { status, until_cancel: edits.until_cancel });
        let text =
            |text: cluster::EditedText| Written { stamp: stamp_of(text.stamp), value: text.value };
        Ok(Self {
            status: Written { stamp: stamp_of(edits.status_stamp), value: status },
            weight: Written { stamp: stamp_of(edits.weight_stamp), value: edits.weight },
            metadata: edits
                .metadata
                .into_iter()
                .map(|(key, written)| (key, text(written)))
                .collect(),
        })
    }
}

impl From<&Claim> for cluster::Claim {
    fn from(claim: &Claim) -> Self {
        Self {
            lease: claim.lease.as_ref().map(|lease| (&*lease.record).into()),
            suspect: claim.lease.as_ref().is_some_and(|lease| lease.suspect),
            tombstone: claim.tombstone.map(Into::into),
            edits: claim.edits.as_deref().map(Into::into),
        }
    }
}

impl TryFrom<cluster::Claim> for Claim {
    type Error = Rejection;

    fn try_from(claim: cluster::Claim) -> Result<Self, Rejection> {
        Ok(Self {
            lease: claim
                .lease
                .map(read_record)
                .transpose()?
                .map(|record| Lease { record, suspect: claim.suspect }),
            tombstone: claim.tombstone.map(Into::into),
            edits: claim.edits.map(Edits::try_from).transpose()?.map(Arc::new),
        })
    }
}

impl From<&Caller> for cluster::Caller {
    fn from(caller: &Caller) -> Self {
        Self {
            stamp: Some(caller.stamp.into()),
            name: caller.name.to_string(),
            polls: caller.polls,
        }
    }
}

impl From<cluster::Caller> for Caller {
    fn from(caller: cluster::Caller) -> Self {
        Self { stamp: stamp_of(caller.stamp), name: caller.name.into(), polls: caller.polls }
    }
}

/// In milliseconds since the Unix epoch. An earlier time is the epoch.
pub(crate) fn read_time(time: prost_types::Timestamp) -> u64 {
    let millis =
        time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos) / 1_000_000);
    millis.try_into().unwrap_or(0)
}

/// The reverse of [`read_time`].
pub(crate) fn write_time(millis: u64) -> Option<prost_types::Timestamp> {
    std::time::UNIX_EPOCH.checked_add(Duration::from_millis(millis)).map(Into::into)
}
