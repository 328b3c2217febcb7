//! The zone `muster.`: the response to one query, with no I/O.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use hickory_proto::{
    op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode},
    rr::{
        DNSClass, Name, RData, Record, RecordType,
        rdata::{NS, SOA, SRV},
    },
    serialize::binary::{BinDecodable, BinEncodable, BinEncoder},
};

use super::services::{Host, Member, Members, TTL};
use crate::{
    edge::Rejection,
    model::{ServiceName, parse_service},
};

/// The most that crosses any network in one unfragmented datagram.
const MAX_UDP_BYTES: u16 = 1232;
/// The least that a record of each type takes, which bounds how many are worth making.
const A_BYTES: usize = 16;
const AAAA_BYTES: usize = 28;
const SRV_BYTES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Udp,
    Tcp,
}

/// Gives a service's members, or `None` if there is no such service.
pub(super) trait LookUp:
    FnOnce(&ServiceName) -> Result<Option<Arc<Members>>, Rejection>
{
}

impl<F: FnOnce(&ServiceName) -> Result<Option<Arc<Members>>, Rejection>> LookUp for F {}

/// Writes the response to `query` into `written`. Returns `false` if there is to be none.
pub(super) fn respond(
    query: &[u8],
    transport: Transport,
    look_up: impl LookUp,
    written: &mut Vec<u8>,
) -> bool {
    let header = Header::from_bytes(query).ok();
    // Answering a response could keep two servers talking for ever.
    let Some(header) = header.filter(|it| it.metadata.message_type == MessageType::Query) else {
        return false;
    };
    let mut response = Message::response(header.metadata.id, header.metadata.op_code);
    response.metadata = Metadata::response_from_request(&header.metadata);
    let Ok(query) = Message::from_vec(query) else {
        response.metadata.response_code = ResponseCode::FormErr;
        return write(&response, u16::MAX, written).is_some();
    };
    let room = match transport {
        Transport::Udp => query.max_payload().min(MAX_UDP_BYTES),
        Transport::Tcp => u16::MAX,
    };
    let version = query.version();
    if query.edns.is_some() {
        response.edns.insert(Edns::new()).set_max_payload(MAX_UDP_BYTES);
    }
    let outcome = match &query.queries[..] {
        _ if version != 0 => Err(ResponseCode::BADVERS),
        _ if header.metadata.op_code != OpCode::Query => Err(ResponseCode::NotImp),
        [question] => answer(question, room.into(), look_up, &mut response),
        _ => Err(ResponseCode::FormErr),
    };
    response.queries = query.queries;
    response.metadata.response_code = outcome.err().unwrap_or(ResponseCode::NoError);
    response.metadata.authoritative = matches!(outcome, Ok(()) | Err(ResponseCode::NXDomain));
    if response.metadata.authoritative && response.answers.is_empty() {
        // Its last field tells a resolver how long to remember that there is nothing.
        response.authorities.push(Record::from_rdata(name(&[]), TTL, start_of_authority()));
    }
    fit(response, room, transport, written).is_some()
}

/// Leaves out what does not fit: first the additional records, which a client can do without, and then answers.
fn fit(
    mut response: Message,
    room: u16,
    transport: Transport,
    written: &mut Vec<u8>,
) -> Option<()> {
    let mut header = write(&response, room, written)?;
    let is_whole = usize::from(header.counts.answers) == response.answers.len();
    // A client that is already on TCP has nowhere to ask again, so it is given a random share as if that were all.
    if header.metadata.truncation && (is_whole || transport == Transport::Tcp) {
        response.answers.truncate(header.counts.answers.into());
        response.additionals.clear();
        header = write(&response, room, written)?;
    }
    debug_assert!(!header.metadata.truncation || transport == Transport::Udp);
    Some(())
}

fn write(response: &Message, room: u16, written: &mut Vec<u8>) -> Option<Header> {
    written.clear();
    let mut encoder = BinEncoder::new(written);
    encoder.set_max_size(room);
    response.emit(&mut encoder).ok()?;
    // The encoder leaves behind the start of a record that did not fit.
    encoder.trim();
    Header::from_bytes(written).ok()
}

fn answer(
    question: &Query,
    room: usize,
    look_up: impl LookUp,
    response: &mut Message,
) -> Result<(), ResponseCode> {
    let kind = question.query_type;
    if question.query_class != DNSClass::IN || matches!(kind, RecordType::AXFR | RecordType::IXFR) {
        return Err(ResponseCode::Refused);
    }
    let labels = Vec::from_iter(question.name.iter().map(<[u8]>::to_ascii_lowercase));
    let labels = Vec::from_iter(labels.iter().map(Vec::as_slice));
    let record = |data| Record::from_rdata(question.name.clone(), TTL, data);
    let wants = |offered| kind == offered || kind == RecordType::ANY;
    match labels[..] {
        [b"muster"] if wants(RecordType::SOA) => {
            response.answers.push(record(start_of_authority()))
        }
        [b"muster"] if wants(RecordType::NS) => {
            response.answers.push(record(RData::NS(NS(name(&[])))))
        }
        // A resolver may try each part of a name in turn, and gives up at one that does not exist.
        [b"muster"] | [b"service" | b"addr", b"muster"] | [b"_tcp", b"service", b"muster"] => {}
        [label, b"addr", b"muster"] => {
            let data = RData::from(address_in(label).ok_or(ResponseCode::NXDomain)?);
            response.answers.extend(wants(data.record_type()).then(|| record(data)));
        }
        [ref labels @ .., b"service", b"muster"] => {
            let (service, has_addresses, has_srv) =
                service_in(labels).ok_or(ResponseCode::NXDomain)?;
            let members = look_up(&service).map_err(|rejection| match rejection {
                Rejection::Denied(_) => ResponseCode::Refused,
                _ => ResponseCode::ServFail,
            })?;
            let members = members.ok_or(ResponseCode::NXDomain)?;
            let addresses = |all: &[IpAddr], bytes| {
                Vec::from_iter(shuffled(all, room / bytes).map(|it| record((*it).into())))
            };
            if has_addresses && wants(RecordType::A) {
                response.answers = addresses(&members.v4, A_BYTES);
            } else if has_addresses && wants(RecordType::AAAA) {
                response.answers = addresses(&members.v6, AAAA_BYTES);
            } else if has_srv && wants(RecordType::SRV) {
                add_srv(shuffled(&members.all, room / SRV_BYTES), record, response);
            }
        }
        [.., b"muster"] => return Err(ResponseCode::NXDomain),
        _ => return Err(ResponseCode::Refused),
    }
    Ok(())
}

/// The service that the labels before `service.muster.` name, and whether that name has addresses and SRV records.
fn service_in(labels: &[&[u8]]) -> Option<(ServiceName, bool, bool)> {
    let is_protocol = |label: &[u8]| label.starts_with(b"_");
    let (labels, has_addresses, has_srv) = match labels {
        // RFC 2782's form, with the service as its symbolic name.
        [service, b"_tcp"] if is_protocol(service) => (vec![&service[1..]], false, true),
        // The same with the service as its domain, which is how nginx and Java ask.
        [protocol, b"_tcp", rest @ ..] if is_protocol(protocol) => (rest.to_vec(), false, true),
        [b"_tcp", rest @ ..] => (rest.to_vec(), false, false),
        _ => (labels.to_vec(), true, true),
    };
    let service = parse_service(str::from_utf8(&labels.join(&b'.')).ok()?).ok()?;
    Some((service, has_addresses, has_srv))
}

/// Up to `most` of them, in a random order. The cost does not depend on how many there are.
fn shuffled<T>(all: &[T], most: usize) -> impl Iterator<Item = &T> {
    let start = fastrand::usize(..all.len().max(1));
    let mut chosen = Vec::from_iter(all[start..].iter().chain(&all[..start]).take(most));
    fastrand::shuffle(&mut chosen);
    chosen.into_iter()
}

/// An SRV record's target must be a name, so an address is written as one under `addr.muster.`.
fn add_srv<'a>(
    members: impl Iterator<Item = &'a Member>,
    record: impl Fn(RData) -> Record,
    response: &mut Message,
) {
    let mut given = HashSet::new();
    for Member { host, port, weight } in members {
        let target = match host {
            Host::Name(name) => Name::clone(name),
            Host::Address(IpAddr::V4(address)) => name(&[&hex::encode(address.octets()), "addr"]),
            Host::Address(IpAddr::V6(address)) => name(&[&hex::encode(address.octets()), "addr"]),
        };
        if let Host::Address(address) = *host
            && given.insert(address)
        {
            response.additionals.push(Record::from_rdata(target.clone(), TTL, address.into()));
        }
        response.answers.push(record(RData::SRV(SRV::new(0, *weight, *port, target))));
    }
}

fn address_in(label: &[u8]) -> Option<IpAddr> {
    let octets = hex::decode(label).ok()?;
    let v4 = <[u8; 4]>::try_from(&*octets).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(&*octets).map(IpAddr::from)).ok()
}

/// A name in this zone.
fn name(labels: &[&str]) -> Name {
    Name::from_labels(labels.iter().chain(&["muster"]).map(|label| label.as_bytes()))
        .expect("the labels are short")
}

/// No server copies this zone, so only the lifetime of negative answers matters.
fn start_of_authority() -> RData {
    RData::SOA(SOA::new(name(&[]), name(&["hostmaster"]), 1, 3600, 600, 86400, TTL))
}

#[cfg(test)]
mod tests;
