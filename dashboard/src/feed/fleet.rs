//! A feed of every instance that the user may discover.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream};
use muster_net::{Address, Link};
use muster_properties::is_secret;
use muster_proto::registry::{
    Edits, Instance, LeaseKind, Listing, ServiceUpdate, Status, WatchRequest, Watcher,
    registry_client::RegistryClient, watch_request::Request, watch_response::Response,
};

use super::{Feed, FeedResult, Publisher};
use crate::upstream::{MAX_MESSAGE_BYTES, Upstream, next_message, reply};

#[derive(Debug)]
pub(crate) struct WholeFleet;

#[derive(Clone, Default)]
pub(crate) struct Fleet {
    pub(crate) services: BTreeMap<String, Arc<Members>>,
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
    /// The words that a search matches, in lower case. They leave out secrets, so that a search cannot confirm a guess.
    pub(crate) search_text: String,
}

impl Member {
    fn new(listing: Listing) -> Self {
        let (reported_status, lease) = (listing.reported_status(), listing.lease());
        let instance = listing.instance.unwrap_or_default();
        let Instance { service, id, host, ip, zone, version, .. } = &instance;
        let mut search_text = format!("{service} {id} {host} {ip} {zone} {version}");
        for port in [instance.port, instance.secure_port].into_iter().filter(|&port| port != 0) {
            search_text += &format!(" {port} {} {}", address(host, port), address(ip, port));
        }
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

    /// Its IP address, or else its host, with the port that callers prefer.
    pub(crate) fn address(&self) -> String {
        let Instance { host, ip, port, secure_port, .. } = &self.instance;
        let port = if *secure_port == 0 { port } else { secure_port };
        address(if ip.is_empty() { host } else { ip }, *port)
    }
}

fn address(host: &str, port: u32) -> String {
    Address::new(host, port.try_into().unwrap_or_default(), false).to_string()
}

impl Fleet {
    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        self.services.values().flat_map(|members| members.values()).map(Arc::as_ref)
    }

    pub(crate) fn member(&self, service: &str, id: &str) -> Option<&Member> {
        self.services.get(service)?.get(id).map(Arc::as_ref)
    }

    /// How many of a service's instances are up, and how many it has.
    pub(crate) fn up_of_all(&self, service: &str) -> Option<(usize, usize)> {
        let members = self.services.get(service)?;
        Some((members.values().filter(|member| member.is_up()).count(), members.len()))
    }

    fn apply(&mut self, update: ServiceUpdate) {
        let ServiceUpdate { service, snapshot, listings, removals, .. } = update;
        let mut shared = self.services.remove(&service).filter(|_| !snapshot).unwrap_or_default();
        let members = Arc::make_mut(&mut shared);
        for member in listings.into_iter().map(Member::new) {
            members.insert(member.instance.id.clone(), Arc::new(member));
        }
        for removal in removals {
            members.remove(&removal.id);
        }
        if !members.is_empty() {
            self.services.insert(service, shared);
        }
    }
}

impl Feed for WholeFleet {
    type Value = Fleet;
    const UPSTREAM: Upstream = Upstream::Registry;
    /// Long, since a large fleet takes a while to fetch.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

    async fn follow(&self, link: Link, out: &Publisher<Fleet>) -> FeedResult {
        let name = "muster-dashboard".to_owned();
        let watcher = Watcher { name, observer: true, ..Watcher::default() };
        let requests = [Request::Watcher(watcher), Request::Subscribe("*".to_owned())];
        let requests = stream::iter(requests.map(|it| WatchRequest { request: Some(it) }));
        let mut client =
            RegistryClient::new(link.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut responses = reply(client.watch(requests.chain(stream::pending()))).await?;
        // Held back until it is complete, so that no page shows half a fleet.
        let mut first = Some(Fleet::default());
        loop {
            match next_message(&mut responses).await?.response {
                Some(Response::Update(update)) => match &mut first {
                    Some(fleet) => fleet.apply(update),
                    None => out.update(|fleet| fleet.apply(update)),
                },
                Some(Response::CaughtUp(_)) => {
                    if let Some(complete) = first.take() {
                        out.update(|fleet| *fleet = complete);
                    }
                }
                Some(Response::Nodes(nodes)) => out.links.learn_peers(&link, &nodes),
                Some(Response::Refusal(refusal)) => {
                    return Err(tonic::Status::new(refusal.code.into(), refusal.reason));
                }
                _ => {}
            }
        }
    }
}
