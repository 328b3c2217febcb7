//! A copy of Eureka's list, kept current by its deltas, which answers a watch's requests as a registry node would.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    time::{Duration, SystemTime},
};

use http::{Method, StatusCode};
use muster_net::{Address, Link, NotGrpc};
use muster_proto::{
    ServiceName,
    eureka::{self, Action, Applications, InstanceInfo},
    registry::{self as proto, watch_request::Request, watch_response::Response},
};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until},
};
use tonic::{Code, Status};

use super::{call, unexpected};
use crate::{
    discovery::{self, Instance, Watch},
    polling,
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A delta holds the last 180 s, and may have been cached for 30 s. The hash counts only statuses, so it would not show
/// that one instance replaced another in a longer gap.
const DELTA_REACH: Duration = Duration::from_secs(120);

/// An application's name and an instance's id.
type Key = (ServiceName, String);

#[derive(PartialEq)]
struct Listed {
    /// Its application's name and its virtual addresses, by which Spring looks services up.
    names: Vec<ServiceName>,
    status: eureka::Status,
    instance: Instance,
}

/// Eureka's whole list is kept, since its hash covers all of it.
pub(in crate::discovery) struct Mirror {
    link: Link,
    requests: UnboundedReceiver<proto::WatchRequest>,
    listed: BTreeMap<Key, Listed>,
    followed: HashSet<ServiceName>,
    responses: VecDeque<Response>,
    /// By the wall clock, which also runs while the machine is suspended.
    fetched: SystemTime,
    due: Instant,
}

/// For each name whose instances have changed, the ids that Eureka says were removed.
type Changes = HashMap<ServiceName, Vec<String>>;

impl Mirror {
    pub(in crate::discovery) async fn open(
        link: Link,
        requests: UnboundedReceiver<proto::WatchRequest>,
    ) -> Result<Self, Status> {
        let (listed, followed, responses) = Default::default();
        let (fetched, due) = (SystemTime::now(), Instant::now() + polling::INTERVAL.get());
        let mut mirror = Self { link, requests, listed, followed, responses, fetched, due };
        mirror.fetch_all(&mut Changes::new()).await?;
        Ok(mirror)
    }

    pub(in crate::discovery) fn link(&self) -> &Link {
        &self.link
    }

    /// `None` means that the server has become Muster's.
    pub(in crate::discovery) async fn next(&mut self) -> Result<Option<Response>, Status> {
        loop {
            if let Some(response) = self.responses.pop_front() {
                return Ok(Some(response));
            }
            tokio::select! {
                request = self.requests.recv() => {
                    self.answer(request.ok_or_else(|| Status::cancelled("the watch is closed"))?);
                }
                () = sleep_until(self.due) => {
                    if self.link.answers_grpc().await {
                        return Ok(None);
                    }
                    self.poll().await?;
                }
            }
        }
    }

    fn answer(&mut self, request: proto::WatchRequest) {
        match request.request {
            Some(Request::Subscribe(name)) => {
                let name = ServiceName::new(&name);
                self.followed.insert(name.clone());
                if *name == *Watch::ALL {
                    let all = self.listed.keys().map(|(app, _)| (app.clone(), Vec::new()));
                    self.announce(all.collect());
                    self.responses.push_back(Response::CaughtUp(proto::CaughtUp {}));
                } else {
                    self.announce([(name, Vec::new())].into());
                }
            }
            Some(Request::Unsubscribe(name)) => _ = self.followed.remove(&ServiceName::new(&name)),
            _ => {}
        }
    }

    async fn poll(&mut self) -> Result<(), Status> {
        let (mut changes, began) = (Changes::new(), SystemTime::now());
        let is_in_reach = self.fetched.elapsed().is_ok_and(|gap| gap < DELTA_REACH);
        if !(is_in_reach && self.fetch_delta(&mut changes).await?) {
            self.fetch_all(&mut changes).await?;
        }
        (self.fetched, self.due) = (began, Instant::now() + polling::INTERVAL.get());
        self.announce(changes);
        Ok(())
    }

    /// Returns whether the copy now has the server's hash.
    async fn fetch_delta(&mut self, changes: &mut Changes) -> Result<bool, Status> {
        let answer = call(&self.link, Method::GET, "apps/delta", String::new(), TIMEOUT).await?;
        // A server may have its deltas switched off.
        let (StatusCode::OK, Ok(delta)) = (answer.status(), Applications::read(answer.body()))
        else {
            return Ok(false);
        };
        for (key, action, listed) in read(&delta) {
            if action != Action::Deleted {
                self.put(key, listed, changes);
            } else if let Some(gone) = self.listed.remove(&key) {
                for name in gone.names {
                    changes.entry(name).or_default().push(key.1.clone());
                }
            }
        }
        Ok(delta.hash == eureka::hash(self.listed.values().map(|listed| (listed.status, 1))))
    }

    async fn fetch_all(&mut self, changes: &mut Changes) -> Result<(), Status> {
        let answer = call(&self.link, Method::GET, "apps/", String::new(), TIMEOUT).await?;
        if answer.status() != StatusCode::OK {
            return Err(unexpected(&self.link, answer.status()));
        }
        let all = Applications::read(answer.body()).map_err(|error| {
            let url = self.link.url();
            let message = format!("{url} is neither Muster's registry nor Eureka: {error}");
            NotGrpc::failure(Code::Unavailable, message)
        })?;
        let mut present = HashSet::new();
        for (key, _, listed) in read(&all) {
            present.insert(key.clone());
            self.put(key, listed, changes);
        }
        // These are not called removed, since a server that has just restarted lists nothing. Rosters keep them for as
        // long as they answer.
        for (_, missing) in self.listed.extract_if(.., |key, _| !present.contains(key)) {
            missing.names.into_iter().for_each(|name| _ = changes.entry(name).or_default());
        }
        Ok(())
    }

    fn put(&mut self, key: Key, listed: Listed, changes: &mut Changes) {
        let earlier = self.listed.get(&key);
        if earlier != Some(&listed) {
            let names = earlier.into_iter().chain([&listed]).flat_map(|it| &it.names);
            names.for_each(|name| _ = changes.entry(name.clone()).or_default());
            self.listed.insert(key, listed);
        }
    }

    /// Sends a snapshot of each changed service that is followed.
    fn announce(&mut self, changes: Changes) {
        let follows_all = self.followed.contains(&ServiceName::new(Watch::ALL));
        let mut updates = HashMap::new();
        for (name, removed) in changes {
            if follows_all || self.followed.contains(&name) {
                let removals = removed.into_iter().map(|id| proto::Removal { id, lapsed: false });
                let (service, removals) = (name.to_string(), removals.collect());
                let update = proto::ServiceUpdate {
                    service,
                    snapshot: true,
                    removals,
                    ..Default::default()
                };
                updates.insert(name, update);
            }
        }
        if updates.is_empty() {
            return;
        }
        for ((app, _), listed) in &self.listed {
            // A list of all services has each instance once, under its application's name.
            for name in listed.names.iter().filter(|it| *it == app || self.followed.contains(*it)) {
                if let Some(update) = updates.get_mut(name) {
                    update.listings.push(listed.instance.clone().into_listing(name));
                }
            }
        }
        self.responses.extend(updates.into_values().map(Response::Update));
    }
}

fn read(list: &Applications<'_>) -> impl Iterator<Item = (Key, Action, Listed)> {
    list.instances.iter().filter_map(|json| {
        let read = InstanceInfo::read_listed(json.get());
        let read =
            read.inspect_err(|error| tracing::warn!(%error, "skipping an instance in Eureka"));
        let info = read.ok()?;
        let app = ServiceName::new(&info.app);
        let vips = info.details.vip.iter().flat_map(|vips| vips.split(','));
        let vips = vips.filter(|vip| !vip.is_empty()).map(ServiceName::new);
        let mut names: Vec<_> = vips.chain([app.clone()]).collect();
        names.sort();
        names.dedup();
        let listed = Listed { names, status: info.status, instance: instance(&info) };
        Some(((app, info.id.into_owned()), info.action, listed))
    })
}

fn instance(info: &InstanceInfo<'_>) -> Instance {
    let secure = info.secure_port.enabled;
    let port = if secure { info.secure_port } else { info.port };
    let up_since = Duration::from_millis(info.times.up_since);
    Instance {
        id: info.id.to_string(),
        status: match info.status {
            eureka::Status::Up => discovery::Status::Up,
            eureka::Status::Down => discovery::Status::Down,
            eureka::Status::Starting => discovery::Status::Starting,
            eureka::Status::OutOfService => discovery::Status::OutOfService,
            eureka::Status::Draining | eureka::Status::Unknown => discovery::Status::Unknown,
        },
        zone: info.zone().to_owned(),
        version: info.version().to_owned(),
        weight: info.weight().unwrap_or(1),
        metadata: info.metadata.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect(),
        up_since: SystemTime::UNIX_EPOCH.checked_add(up_since).filter(|_| !up_since.is_zero()),
        ..Instance::at(Address::new(&info.host, port.number, secure))
    }
}
