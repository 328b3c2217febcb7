//! Which instances go into each list, and the hash that goes with them. Both come from one look at the registry.

use std::collections::{BTreeSet, HashMap};

use super::pages::Row;
use crate::edge::{Service, View};
use crate::eureka::record::{details, last_action, vips};
use crate::eureka::wire::{Action, Status, hash};
use crate::model::{Listing, ServiceName};
use crate::state::Change;

/// A virtual address, in `vipAddress` or in `secureVipAddress`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Vip {
    pub(crate) name: String,
    pub(crate) secure: bool,
}

impl Vip {
    fn all_of(service: &ServiceName, listing: &Listing) -> Vec<Self> {
        let details = details(service, &listing.record);
        let fields = [(details.vip.as_deref(), false), (details.secure_vip.as_deref(), true)];
        let of_field =
            |(field, secure)| vips(field).map(move |name| Self { name: name.into(), secure });
        fields.into_iter().flat_map(of_field).collect()
    }
}

/// The virtual addresses of each service at one of its versions, so that a lookup reads only the services that match.
#[derive(Debug, Default)]
pub(super) struct VipIndex(HashMap<u64, BTreeSet<Vip>>);

impl VipIndex {
    fn refresh(&mut self, view: View) {
        let entry = |(name, service): (&ServiceName, &Service)| {
            let read =
                || service.listings().flat_map(|listing| Vip::all_of(name, listing)).collect();
            (service.version(), self.0.remove(&service.version()).unwrap_or_else(read))
        };
        self.0 = view.unfiltered().services().map(entry).collect();
    }
}

pub(super) fn everything(view: View<'_>) -> Vec<Row<'_>> {
    let mut all = Vec::with_capacity(view.counts().total());
    view.services().for_each(|(name, service)| all.extend(rows(name, service)));
    all
}

pub(super) fn at_vip<'a>(view: View<'a>, vip: &Vip, index: &mut VipIndex) -> Vec<Row<'a>> {
    index.refresh(view);
    let services = view.services().filter(|(_, service)| index.0[&service.version()].contains(vip));
    let rows = services.flat_map(|(name, service)| rows(name, service));
    rows.filter(|row| Vip::all_of(row.service, row.listing).contains(vip)).collect()
}

/// The rows of a delta. With `whole`, every listed instance counts as changed.
pub(super) fn changed<'a>(view: View<'a>, changes: &'a [Change], whole: bool) -> Vec<Row<'a>> {
    let mut rows = if whole { everything(view) } else { Vec::new() };
    for Change { service, listing, kind } in changes {
        if kind.is_removal() {
            rows.push(Row { service, listing, action: Action::Deleted });
        } else if !whole {
            rows.push(Row { service, listing, action: last_action(listing) });
        }
    }
    // If removals empty an application before its additions are applied, the Java client puts them back.
    rows.sort_by_key(|row| (row.service, row.action == Action::Deleted));
    rows
}

/// The `apps__hashcode` of all that the caller may see.
pub(super) fn hash_of_all(view: View<'_>) -> String {
    let counts = view.counts();
    hash(Status::ALL.into_iter().map(|status| (status, counts.of(status))))
}

pub(super) fn rows<'a>(
    name: &'a ServiceName,
    service: &'a Service,
) -> impl Iterator<Item = Row<'a>> {
    service.listings().map(move |listing| Row {
        service: name,
        listing,
        action: last_action(listing),
    })
}
