//! Which entries a reader asks for, and may see.

use std::{collections::BTreeMap, ops::Range};

use muster_proto::journal::{EVERY_SERVICE, Entry, EntryKind, EntryQuery};
use muster_server_kit::{Caller, Grant};
use prost::Message;

use super::shelves::{Position, Shelves};
use crate::model::{Rejection, ServiceName, parse_service, wire};

/// The attribute that names the service whose calls a problem is about.
pub(crate) const CALLER: &str = "caller";

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const MAX_SERVICES: usize = 256;
/// Well below gRPC's usual limit on a message.
const MAX_PAGE_BYTES: usize = 2 * 1024 * 1024;

#[derive(Debug)]
pub(crate) struct Query {
    /// `None` is the registry itself, which sees everything.
    caller: Option<Caller>,
    services: Vec<ServiceName>,
    kinds: Vec<i32>,
    instance: String,
    range: Range<Position>,
    limit: usize,
}

impl Query {
    /// Checks a reader's query and grants.
    pub(crate) fn read(caller: Caller, query: EntryQuery) -> Result<Self, Rejection> {
        let EntryQuery { services, kinds, instance, since, until, limit, page } = query;
        caller.require_any(Grant::Discover)?;
        if services.len().max(kinds.len()) > MAX_SERVICES {
            return Err(Rejection::Invalid(format!(
                "name at most {MAX_SERVICES} services or kinds"
            )));
        }
        let services = services.iter().map(|name| parse_service(name)).collect::<Result<_, _>>()?;
        let mut end = Position::at(until.map_or(u64::MAX, wire::read_time));
        if !page.is_empty() {
            let parts =
                page.split_once('-').and_then(|(time, id)| time.parse().ok().zip(id.parse().ok()));
            let invalid = || Rejection::Invalid("page is not the next_page of an answer".into());
            end = end.min(parts.map(|(time, id)| Position { time, id }).ok_or_else(invalid)?);
        }
        let range = Position::at(since.map_or(0, wire::read_time))..end;
        let limit = if limit == 0 { DEFAULT_LIMIT } else { (limit as usize).min(MAX_LIMIT) };
        Ok(Self { caller: Some(caller), services, kinds, instance, range, limit })
    }

    /// The registry's own query for the latest entries of some kinds, from `since` on.
    pub(crate) fn own(kinds: &[EntryKind], since: u64, limit: usize) -> Self {
        let kinds = kinds.iter().map(|kind| i32::from(*kind)).collect();
        let range = Position::at(since)..Position::at(u64::MAX);
        Self { caller: None, services: Vec::new(), kinds, instance: String::new(), range, limit }
    }

    /// The `page` of the query that goes on before `position`.
    pub(crate) fn page_before(Position { time, id }: Position) -> String {
        format!("{time}-{id}")
    }

    /// The entry as the reader is shown it, if it matches.
    pub(crate) fn pick(&self, entry: Entry) -> Option<Entry> {
        let matches = self.range.contains(&Position::of(&entry))
            && (self.instance.is_empty() || self.instance == entry.instance);
        let entry = match &self.caller {
            Some(caller) => shown_to(caller, entry)?,
            None => entry,
        };
        (matches && self.wants(entry.kind, entry.services.iter().map(String::as_str)))
            .then_some(entry)
    }

    pub(super) fn run(&self, shelves: &Shelves) -> (Vec<Entry>, Option<Position>) {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for (_, stored) in shelves.within(self.range.clone()) {
            let services = || stored.services.lines();
            let may_see = |caller: &Caller| may_see(caller, services());
            if !self.wants(stored.kind, services()) || !self.caller.as_ref().is_none_or(may_see) {
                continue;
            }
            let Some(entry) = Entry::decode(&*stored.encoded).ok().and_then(|it| self.pick(it))
            else {
                continue;
            };
            if entries.len() == self.limit || bytes > MAX_PAGE_BYTES {
                let last = entries.last().map(Position::of);
                return (entries, last);
            }
            bytes += stored.encoded.len();
            entries.push(entry);
        }
        (entries, None)
    }

    fn wants<'a>(&self, kind: i32, mut services: impl Iterator<Item = &'a str>) -> bool {
        let is_wanted =
            |name: &str| name == EVERY_SERVICE || self.services.iter().any(|it| **it == *name);
        (self.kinds.is_empty() || self.kinds.contains(&kind))
            && (self.services.is_empty() || services.any(is_wanted))
    }
}

/// The entry with only the services that `caller` may discover, unless that leaves nothing for it to see.
pub(crate) fn shown_to(caller: &Caller, mut entry: Entry) -> Option<Entry> {
    entry.services.retain(|name| may_see(caller, [name.as_str()].into_iter()));
    let is_shown = may_see(caller, entry.services.iter().map(String::as_str));
    (is_shown && may_see_other_end(caller, &entry.attributes)).then_some(entry)
}

/// A problem with a link names both of its services.
pub(crate) fn may_see_other_end(caller: &Caller, attributes: &BTreeMap<String, String>) -> bool {
    attributes.get(CALLER).is_none_or(|service| caller.may(Grant::Discover, service))
}

fn may_see<'a>(caller: &Caller, mut services: impl Iterator<Item = &'a str>) -> bool {
    caller.may_all(Grant::Discover)
        || services.any(|name| name == EVERY_SERVICE || caller.may(Grant::Discover, name))
}
