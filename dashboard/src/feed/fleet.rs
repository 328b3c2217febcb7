//! A feed of every instance that the user may discover. It compares updates to build a log of changes.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_net::Link;
use muster_properties::is_secret;
use muster_proto::registry::{Edits, Instance, LeaseKind, Listing, ServiceUpdate, Status};
use muster_sdk::discovery::{Watch, WatchEvent};
use muster_server_kit::instance::watch_node;

use super::{Feed, FeedResult, Publisher};
use crate::upstream::{CALL_TIMEOUT, Upstream, next_message};

const MAX_CHANGES: usize = 1000;

#[derive(Debug)]
pub(crate) struct WholeFleet;

#[derive(Clone, Default)]
pub(crate) struct Fleet {
    pub(crate) services: BTreeMap<String, Arc<Members>>,
    /// Newest first.
    pub(crate) changes: VecDeque<Arc<Change>>,
    /// There has been a first snapshot to compare with.
    started: bool,
}

/// A service's instances, by id.
pub(crate) type Members = BTreeMap<String, Arc<Member>>;

pub(crate) struct Member {
    pub(crate) instance: Instance,
    pub(crate) reported_status: Status,
    pub(crate) edits: Edits,
    pub(crate) lease: LeaseKind,
    pub(crate) suspect: bool,
    pub(crate) up_since: Option<SystemTime>,
    /// The text that a search matches, in lower case. It leaves out secrets, so that a search cannot confirm a guess.
    pub(crate) search_text: String,
}

pub(crate) struct Change {
    pub(crate) at: SystemTime,
    pub(crate) service: String,
    pub(crate) id: String,
    pub(crate) kind: ChangeKind,
}

#[derive(Debug, PartialEq)]
pub(crate) enum ChangeKind {
    Registered,
    Became(Status),
    Weighted(u32),
    Version(String),
    Metadata,
    Suspect(bool),
    Left,
    Lapsed,
}

impl Member {
    fn new(listing: Listing) -> Self {
        let (reported_status, lease) = (listing.reported_status(), listing.lease());
        let instance = listing.instance.unwrap_or_default();
        let Instance { service, id, host, ip, port, zone, version, .. } = &instance;
        let mut search_text = format!("{service} {id} {host}:{port} {ip} {zone} {version}");
        for (key, value) in &instance.metadata {
            search_text.extend([" ", key, "=", if is_secret(key, value) { "" } else { value }]);
        }
        Self {
            search_text: search_text.to_lowercase(),
            instance,
            reported_status,
            edits: listing.edits.unwrap_or_default(),
            lease,
            suspect: listing.suspect,
            up_since: listing.up_since.and_then(|time| time.try_into().ok()),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.instance.status() == Status::Up
    }

    pub(crate) fn weight(&self) -> u32 {
        self.instance.weight.unwrap_or(1)
    }

    fn differences(&self, old: &Self) -> impl Iterator<Item = ChangeKind> + use<> {
        let (new, was) = (&self.instance, &old.instance);
        let differences = [
            (new.status != was.status).then(|| ChangeKind::Became(new.status())),
            (self.weight() != old.weight()).then(|| ChangeKind::Weighted(self.weight())),
            (new.version != was.version).then(|| ChangeKind::Version(new.version.clone())),
            (new.metadata != was.metadata).then_some(ChangeKind::Metadata),
            (self.suspect != old.suspect).then_some(ChangeKind::Suspect(self.suspect)),
        ];
        differences.into_iter().flatten()
    }
}

impl Fleet {
    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        self.services.values().flat_map(|members| members.values()).map(Arc::as_ref)
    }

    fn apply(&mut self, update: ServiceUpdate, at: SystemTime) {
        let ServiceUpdate { service, snapshot, listings, removals, .. } = update;
        let mut shared = self.services.remove(&service).unwrap_or_default();
        let members = Arc::make_mut(&mut shared);
        let mut log = |id: &str, kind| {
            let change = Change { at, service: service.clone(), id: id.to_owned(), kind };
            self.changes.push_front(Arc::new(change));
            self.changes.truncate(MAX_CHANGES);
        };
        let mut unconfirmed = if snapshot { std::mem::take(members) } else { Members::new() };
        for member in listings.into_iter().map(Member::new) {
            let id = member.instance.id.clone();
            match unconfirmed.remove(&id).or_else(|| members.remove(&id)) {
                Some(old) => member.differences(&old).for_each(|kind| log(&id, kind)),
                None if self.started => log(&id, ChangeKind::Registered),
                None => {}
            }
            members.insert(id, Arc::new(member));
        }
        unconfirmed.keys().for_each(|id| log(id, ChangeKind::Left));
        for removal in removals.iter().filter(|removal| members.remove(&removal.id).is_some()) {
            log(&removal.id, if removal.lapsed { ChangeKind::Lapsed } else { ChangeKind::Left });
        }
        if !members.is_empty() {
            self.services.insert(service, shared);
        }
    }

    /// Applies the first snapshots of a new watch, and logs what changed since the previous watch.
    fn catch_up(&mut self, updates: Vec<ServiceUpdate>, at: SystemTime) {
        let mut missing = self.services.clone();
        for update in updates {
            missing.remove(&update.service);
            self.apply(update, at);
        }
        for service in missing.into_keys() {
            self.apply(ServiceUpdate { service, snapshot: true, ..ServiceUpdate::default() }, at);
        }
        if !std::mem::replace(&mut self.started, true) {
            self.changes = self.start_times();
        }
    }

    /// The first entries of the log. For the time before the first watch, only when each instance came up is known.
    fn start_times(&self) -> VecDeque<Arc<Change>> {
        let mut starts: Vec<_> = self
            .members()
            .filter_map(|member| Some((member.up_since?, &member.instance)))
            .collect();
        starts.sort_by_key(|&(at, _)| at);
        let changes = starts.into_iter().rev().take(MAX_CHANGES).map(|(at, instance)| {
            let (service, id) = (instance.service.clone(), instance.id.clone());
            Arc::new(Change { at, service, id, kind: ChangeKind::Became(Status::Up) })
        });
        changes.collect()
    }
}

impl Feed for WholeFleet {
    type Value = Fleet;
    const UPSTREAM: Upstream = Upstream::Registry;
    /// Long, so that the log covers a night's absence.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

    async fn follow(&self, link: Link, out: &Publisher<Fleet>) -> FeedResult {
        let mut events = watch_node(link, "muster-dashboard", &[Watch::ALL], CALL_TIMEOUT).await?;
        // Held back until they are all here, so that no page shows half a fleet.
        let mut first_updates = Some(Vec::new());
        loop {
            match next_message(&mut events).await? {
                WatchEvent::Update(update, _) => match &mut first_updates {
                    Some(updates) => updates.push(update),
                    None => out.update(|fleet| fleet.apply(update, SystemTime::now())),
                },
                WatchEvent::CaughtUp => {
                    if let Some(updates) = first_updates.take() {
                        out.update(|fleet| fleet.catch_up(updates, SystemTime::now()));
                    }
                }
                WatchEvent::Refused(refusal) => {
                    return Err(tonic::Status::new(refusal.code.into(), refusal.reason));
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(service: &str, instances: &[(&str, Status)]) -> ServiceUpdate {
        let listing = |&(id, status): &(&str, Status)| Listing {
            instance: Some(Instance {
                id: id.into(),
                status: status.into(),
                ..Instance::default()
            }),
            ..Listing::default()
        };
        let listings = instances.iter().map(listing).collect();
        ServiceUpdate {
            service: service.into(),
            snapshot: true,
            listings,
            ..ServiceUpdate::default()
        }
    }

    #[test]
    fn a_new_watch_logs_only_what_changed_in_the_gap() {
        let (mut fleet, now, up) = (Fleet::default(), SystemTime::now(), Status::Up);
        let before = [("same", up), ("sick", up), ("gone", up)];
        fleet.catch_up(vec![snapshot("a", &before), snapshot("b", &[("last", up)])], now);
        fleet.catch_up(
            vec![snapshot("a", &[("same", up), ("sick", Status::Down), ("new", up)])],
            now,
        );
        let log: Vec<_> = fleet
            .changes
            .iter()
            .rev()
            .map(|change| format!("{} {:?}", change.id, change.kind))
            .collect();
        assert_eq!(log, ["sick Became(Down)", "new Registered", "gone Left", "last Left"]);
        assert_eq!(fleet.services.keys().collect::<Vec<_>>(), ["a"]);
    }
}
