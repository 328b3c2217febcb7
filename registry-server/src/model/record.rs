//! What an instance reports about itself, packed so that 100,000 of them stay small.

use std::{
    collections::BTreeMap,
    iter,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use prost::{decode_length_delimiter, encode_length_delimiter, length_delimiter_len};

use super::{Rejection, Stamp, Status, check_name};

/// The most that one record's texts and attachment may add up to. With its edits, a record must fit one gossip message.
pub(crate) const MAX_RECORD_BYTES: usize = 32 * 1024;

/// What a metadata entry costs beyond its text, once it is encoded for peers.
const ENTRY_OVERHEAD: usize = 10;

/// How an instance stays registered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaseKind {
    /// By an open stream to one node.
    Stream,
    /// By renewals, to any node.
    Heartbeat,
}

/// An instance's description, as an edge hands it in.
#[derive(Debug, Clone, Default)]
pub(crate) struct Registration {
    pub(crate) host: String,
    pub(crate) ip: String,
    /// 0 if there is no plain port.
    pub(crate) port: u16,
    /// 0 if there is no TLS port.
    pub(crate) secure_port: u16,
    pub(crate) zone: String,
    pub(crate) version: String,
    pub(crate) weight: Option<u32>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) status: Status,
    /// Whatever else the edge's protocol says about the instance. The core stores and replicates it, unread.
    pub(crate) attachment: Vec<u8>,
    /// A caller with credentials sent it directly, and not through an Eureka server.
    pub(crate) by_user: bool,
}

impl Registration {
    fn texts(&self) -> impl Iterator<Item = &String> {
        let metadata = self.metadata.iter().flat_map(|(key, value)| [key, value]);
        [&self.host, &self.ip, &self.zone, &self.version].into_iter().chain(metadata)
    }

    fn check(&self) -> Result<(), Rejection> {
        check_name("host", &self.host)?;
        let text: usize = self.texts().map(String::len).sum();
        let size = text + self.metadata.len() * ENTRY_OVERHEAD + self.attachment.len();
        if size > MAX_RECORD_BYTES {
            return Err(Rejection::Invalid(format!(
                "the instance and its metadata take {size} bytes, and the limit is {MAX_RECORD_BYTES}"
            )));
        }
        Ok(())
    }
}

/// One registration of an instance. It never changes: a new registration makes a new record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// Orders this record among the instance's registrations and cancels.
    pub(crate) stamp: Stamp,
    pub(crate) kind: LeaseKind,
    /// When the instance first reported `UP`, in milliseconds since the Unix epoch, or 0.
    pub(crate) up_since: u64,
    /// 0 if there is no plain port.
    pub port: u16,
    /// 0 if there is no TLS port.
    pub secure_port: u16,
    pub(crate) weight: Option<u32>,
    /// The status that the instance reported. [`Listing::status`](super::Listing::status) is the one in effect.
    pub(crate) status: Status,
    pub(crate) by_user: bool,
    lease_millis: u32,
    /// Host, IP address, zone, version, then metadata keys and values in key order. Each follows its length as a
    /// varint, and the attachment follows them all. One allocation takes far less memory than one for each text.
    packed: Box<[u8]>,
    texts_length: u16,
}

impl Record {
    pub(crate) fn new(
        registration: Registration,
        stamp: Stamp,
        kind: LeaseKind,
        lease: Duration,
        up_since: u64,
    ) -> Result<Self, Rejection> {
        registration.check()?;
        let size: usize =
            registration.texts().map(|text| length_delimiter_len(text.len()) + text.len()).sum();
        let mut packed = Vec::with_capacity(size + registration.attachment.len());
        for text in registration.texts() {
            encode_length_delimiter(text.len(), &mut packed).expect("a Vec has room for anything");
            packed.extend(text.as_bytes());
        }
        packed.extend(&registration.attachment);
        Ok(Self {
            stamp,
            kind,
            up_since,
            port: registration.port,
            secure_port: registration.secure_port,
            weight: registration.weight,
            status: registration.status,
            by_user: registration.by_user,
            lease_millis: lease.as_millis().try_into().unwrap_or(u32::MAX),
            packed: packed.into(),
            texts_length: size.try_into().expect("the size limit is half of what fits"),
        })
    }

    /// How long the instance stays listed when no node hears from it.
    pub(crate) fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_millis.into())
    }

    /// The name or address that callers dial.
    pub fn host(&self) -> &str {
        self.text(0)
    }

    /// Its IP address, or empty if it reported none.
    pub fn ip(&self) -> &str {
        self.text(1)
    }

    /// The address for callers that cannot resolve [`host`](Self::host), if it has one.
    pub fn ip_address(&self) -> Option<IpAddr> {
        let given = [self.host(), self.ip()].into_iter().find_map(|text| text.parse().ok());
        given
            .or(self.host().eq_ignore_ascii_case("localhost").then_some(Ipv4Addr::LOCALHOST.into()))
    }

    /// The port that callers dial, which is the TLS port if there is one.
    pub fn preferred_port(&self) -> u16 {
        if self.secure_port == 0 { self.port } else { self.secure_port }
    }

    pub(crate) fn zone(&self) -> &str {
        self.text(2)
    }

    pub(crate) fn version(&self) -> &str {
        self.text(3)
    }

    /// The metadata that the instance reported, in key order.
    pub(crate) fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut texts = self.texts().skip(4);
        iter::from_fn(move || Some((as_text(texts.next()?), as_text(texts.next()?))))
    }

    /// See [`Registration::attachment`].
    pub(crate) fn attachment(&self) -> &[u8] {
        &self.packed[self.texts_length.into()..]
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.packed.len()
    }

    /// Whether the instance registered over gRPC.
    pub(crate) fn is_native(&self) -> bool {
        self.attachment().is_empty()
    }

    pub(crate) fn has_address_of(&self, other: &Self) -> bool {
        (self.port, self.secure_port) == (other.port, other.secure_port)
            && self.host() == other.host()
    }

    fn text(&self, index: usize) -> &str {
        self.texts().nth(index).map_or("", as_text)
    }

    fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.packed[..self.texts_length.into()];
        iter::from_fn(move || {
            rest.first()?;
            let length = decode_length_delimiter(&mut rest).ok()?;
            rest.split_off(..length)
        })
    }
}

fn as_text(packed: &[u8]) -> &str {
    str::from_utf8(packed).expect("it was packed from a string")
}
