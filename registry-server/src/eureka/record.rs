//! Translates between Eureka's instances and the registry's records, so that each side can call the other.

use std::borrow::Cow;
use std::time::Duration;

use prost::Message;

use super::wire::keys::{SECURE_VIP, VIP, WEIGHT};
use super::wire::{Action, Details, InstanceInfo, Port, Status, Times};
use crate::model::{Listing, Record, Registration, ServiceName, parse_service};

/// The `sid` of an instance that registered over gRPC. Eureka stores that field and never uses it, so it tells us
/// when a peer hands one of our own instances back.
pub(super) const NATIVE_SID: &str = "muster";

/// The first byte of an attachment: the version of its format.
const ATTACHMENT_VERSION: u8 = 1;

/// What a record has no field for.
#[derive(Clone, PartialEq, Message)]
struct Attachment {
    #[prost(message, required, tag = "1")]
    details: Details,
    /// A record has 0 for a port that is switched off, while Eureka's clients still show its number.
    #[prost(uint32, tag = "2")]
    unused_port: u32,
    #[prost(uint32, tag = "3")]
    unused_secure_port: u32,
    /// A bit for each of [`usual_starts`], set if the field is stored without it.
    #[prost(uint32, tag = "4")]
    shortened: u32,
}

impl Attachment {
    fn shorten(&mut self, service: &str, origin: &str) {
        for (bit, (field, start)) in usual_starts(&mut self.details, service, origin).enumerate() {
            if let Some(text) = field.as_mut().filter(|text| text.starts_with(start)) {
                text.drain(..start.len());
                self.shortened |= 1 << bit;
            }
        }
    }

    fn lengthen(&mut self, service: &str, origin: &str) {
        for (bit, (field, start)) in usual_starts(&mut self.details, service, origin).enumerate() {
            if let Some(text) = field.as_mut().filter(|_| self.shortened & (1 << bit) != 0) {
                *text = [start, text.as_str()].concat();
            }
        }
    }
}

/// The fields that repeat what the record says, which would be a fifth of an instance's memory.
fn usual_starts<'a>(
    details: &'a mut Details,
    service: &'a str,
    origin: &'a str,
) -> impl Iterator<Item = (&'a mut Option<String>, &'a str)> {
    let Details { vip, secure_vip, home_page_url, status_page_url, health_check_url, .. } = details;
    let names = [vip, secure_vip].map(|field| (field, service));
    let urls = [home_page_url, status_page_url, health_check_url].map(|field| (field, origin));
    names.into_iter().chain(urls)
}

fn origin(host: &str, port: u16) -> String {
    format!("http://{host}:{port}")
}

/// The fields of an [`Attachment`] that every heartbeat or change needs. They usually decode without allocating.
#[derive(Clone, PartialEq, Message)]
struct Summary {
    #[prost(message, required, tag = "1")]
    details: SummaryDetails,
}

#[derive(Clone, PartialEq, Message)]
struct SummaryDetails {
    #[prost(uint64, optional, tag = "1")]
    last_dirty: Option<u64>,
    #[prost(string, optional, tag = "2")]
    vip: Option<String>,
}

fn attached<T: Message + Default>(record: &Record) -> Option<T> {
    T::decode(record.attachment().strip_prefix(&[ATTACHMENT_VERSION])?).ok()
}

/// The names in an instance's `vipAddress`, apart from its service's own. Spring ignores their case.
pub(crate) fn aliases(service: &ServiceName, record: &Record) -> Vec<ServiceName> {
    let may_have_any = match attached::<Summary>(record) {
        // The usual address is the service's name, of which nothing is left once it has been shortened.
        Some(summary) => summary.details.vip.is_some_and(|vip| !vip.is_empty()),
        None => record.metadata().any(|(key, _)| key == VIP),
    };
    if !may_have_any {
        return Vec::new();
    }
    let vip = details(service, record).vip;
    let names = vips(vip.as_deref()).filter_map(|vip| parse_service(vip).ok());
    names.filter(|name| name != service).collect()
}

/// The virtual addresses that a registration over gRPC claims. Each needs the grant to register.
pub(crate) fn claimed_vips(registration: &Registration) -> impl Iterator<Item = &str> {
    [VIP, SECURE_VIP]
        .into_iter()
        .flat_map(|key| vips(registration.metadata.get(key).map(String::as_str)))
}

/// The instance's `lastDirtyTimestamp`: exactly what its client sent, or else when it registered.
pub(super) fn last_dirty(record: &Record) -> u64 {
    attached::<Summary>(record)
        .and_then(|summary| summary.details.last_dirty)
        .unwrap_or(record.stamp.wall())
}

/// The fields that only Eureka's clients use.
pub(super) fn details(service: &ServiceName, record: &Record) -> Details {
    attachment(service, record).details
}

fn attachment(service: &ServiceName, record: &Record) -> Attachment {
    if let Some(mut attachment) = attached::<Attachment>(record) {
        attachment.lengthen(service, &origin(record.host(), record.port));
        return attachment;
    }
    // An operator's edits are not read, since nobody checked a grant for the addresses in them.
    let details = Details::of_native(service, record.metadata().filter(|_| record.is_native()));
    Attachment { details, unused_port: 80, unused_secure_port: 443, shortened: 0 }
}

/// How long an instance stays listed without a heartbeat.
///
/// Eureka doubles every lease by accident, and fleets lean on that, so a lease always outlasts one missed heartbeat.
pub(super) fn lease(details: &Details) -> Duration {
    let asked = details.lease_seconds.unwrap_or(Details::DEFAULT_LEASE_SECONDS);
    let margin = details.renewal_seconds.map_or(0, |interval| interval.saturating_mul(2));
    Duration::from_secs(asked.max(margin).into())
}

pub(super) fn registration(service: &ServiceName, instance: InstanceInfo) -> Registration {
    let (zone, version) = (instance.zone().to_owned(), instance.version().to_owned());
    let weight = instance.weight();
    let InstanceInfo { host, ip, status, port, secure_port, metadata, details, .. } = instance;
    let used = |port: Port| if port.enabled { port.number } else { 0 };
    let unused = |port: Port| u32::from(port.number - used(port));
    let mut attachment = Attachment {
        details,
        unused_port: unused(port),
        unused_secure_port: unused(secure_port),
        shortened: 0,
    };
    attachment.shorten(service, &origin(&host, used(port)));
    Registration {
        host: host.into_owned(),
        ip: ip.into_owned(),
        port: used(port),
        secure_port: used(secure_port),
        zone,
        version,
        weight,
        metadata: metadata
            .into_iter()
            .map(|(key, value)| (key.into_owned(), value.into_owned()))
            .collect(),
        status,
        attachment: [&[ATTACHMENT_VERSION], &*attachment.encode_to_vec()].concat(),
        ..Registration::default()
    }
}

/// What last happened to an instance that is still listed.
pub(super) fn last_action(listing: &Listing) -> Action {
    let edited = listing.edits.as_ref().is_some_and(|edits| edits.stamp() > listing.record.stamp);
    if edited { Action::Modified } else { Action::Added }
}

/// The virtual addresses that a `vipAddress` field names.
pub(super) fn vips(field: Option<&str>) -> impl Iterator<Item = &str> {
    field.into_iter().flat_map(|field| field.split(',')).filter(|vip| !vip.is_empty())
}

/// Describes a listing as Eureka would, with its edits applied.
pub(super) fn describe<'a>(
    service: &ServiceName,
    listing: &'a Listing,
    action: Action,
) -> InstanceInfo<'a> {
    let record = &*listing.record;
    let Attachment { details, unused_port, unused_secure_port, .. } = attachment(service, record);
    let port = |number, unused: u32| match number {
        0 => Port { number: unused.try_into().unwrap_or_default(), enabled: false },
        number => Port { number, enabled: true },
    };

    let metadata = listing.metadata().into_iter().map(|(key, value)| (key.into(), value.into()));
    let registered = record.stamp.wall();
    let updated = listing.edits.as_ref().map_or(0, |edits| edits.stamp().wall()).max(registered);
    let mut instance = InstanceInfo {
        id: Cow::Borrowed(&listing.id),
        host: record.host().into(),
        app: service.to_uppercase().into(),
        ip: if record.ip().is_empty() { record.host() } else { record.ip() }.into(),
        status: listing.status().for_eureka(),
        overridden: listing.status_override().map(Status::for_eureka).and_then(Status::as_override),
        port: port(record.port, unused_port),
        secure_port: port(record.secure_port, unused_secure_port),
        metadata: metadata.collect(),
        details,
        times: Times { registered, renewed: registered, up_since: record.up_since, updated },
        action,
    };
    if record.is_native() {
        instance.adapt_native_metadata(record.zone(), record.version());
    }
    if let Some(weight) = listing.weight() {
        instance.metadata.insert(WEIGHT.into(), weight.to_string().into());
    }
    instance
}
