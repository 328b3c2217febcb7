//! One client's aggregated stream, in the protocol's state-of-the-world form.
//!
//! Each request names all the resources of one type that the client wants, and accepts (ACK) or refuses (NACK) the last
//! response of that type. The stream is a watcher of the registry, and an ACK of endpoints is its acknowledgement in a drain.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use muster_proto::journal::{Problem, Severity};
use muster_server_kit::Caller;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Status, Streaming};

use super::{
    endpoints,
    messages::{
        Cluster, ClusterLoadAssignment, DiscoveryRequest, DiscoveryResponse, Listener, Typed,
    },
    problems::Raised,
    service_of,
    snapshot::{Snapshot, Snapshots},
    zone_of,
};
use crate::{
    edge::{Rejection, Update, Watch},
    model::{ServiceName, parse_service},
    streams,
};

/// Clients send their ACK as soon as they have parsed an update, and only then hand it to their balancers.
const TIME_TO_APPLY: Duration = Duration::from_millis(500);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Session {
    snapshots: Arc<Snapshots>,
    caller: Caller,
    requests: Streaming<DiscoveryRequest>,
    /// Present from the first request, which says who the client is.
    client: Option<Client>,
}

impl Session {
    pub(super) fn new(
        snapshots: Arc<Snapshots>,
        caller: Caller,
        requests: Streaming<DiscoveryRequest>,
    ) -> Self {
        Self { snapshots, caller, requests, client: None }
    }
}

impl streams::Session for Session {
    type Reply = DiscoveryResponse;

    async fn next(&mut self) -> Result<Option<DiscoveryResponse>, Status> {
        let client = match &mut self.client {
            Some(client) => client,
            None => {
                let first = timeout(FIRST_REQUEST_TIMEOUT, self.requests.message()).await;
                let silent = |_| Status::deadline_exceeded("no request came");
                let Some(first) = first.map_err(silent)?? else { return Ok(None) };
                self.client.insert(Client::new(self.snapshots.clone(), self.caller.clone(), first)?)
            }
        };
        loop {
            if let Some(response) = client.due_response() {
                return Ok(Some(response));
            }
            let due = client.next_deadline().map(sleep_until);
            tokio::select! {
                request = self.requests.message() => match request? {
                    Some(request) => client.read(request)?,
                    None => return Ok(None),
                },
                update = client.watch.next_update() => client.update(update)?,
                Some(()) = OptionFuture::from(due) => client.on_deadline(),
            }
        }
    }
}

/// The types of resource, in the order in which a change is sent. A new instance may allow fewer retries, so routes go
/// before endpoints.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Listener,
    Cluster,
    Endpoints,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Listener, Self::Cluster, Self::Endpoints];

    fn type_url(self) -> &'static str {
        [Listener::TYPE_URL, Cluster::TYPE_URL, ClusterLoadAssignment::TYPE_URL][self as usize]
    }

    fn name(self) -> &'static str {
        ["listener", "cluster", "endpoints"][self as usize]
    }
}

/// What a client wants of one type.
#[derive(Default)]
struct Subscription {
    names: Vec<String>,
    is_due: bool,
    /// Its last NACK, until it accepts a later response.
    refusal: Option<Raised>,
}

/// How far a service's present endpoints have come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delivery {
    Unwanted,
    /// The client has endpoints from before this node started, and keeps them while the node refills.
    Withheld,
    Due,
    /// In the response with this nonce.
    Sent(u64),
    Accepted,
    Refused,
}

struct Followed {
    snapshot: Arc<Snapshot>,
    delivery: Delivery,
    /// The watch's last update, which the snapshot includes, if that is yet to be acknowledged.
    revision: Option<u64>,
    _denial: Option<Raised>,
}

/// An update that the client has accepted, and may not have applied yet.
struct Applying {
    service: ServiceName,
    revision: u64,
    until: Instant,
}

struct Client {
    snapshots: Arc<Snapshots>,
    caller: Caller,
    name: ServiceName,
    zone: Arc<str>,
    detects_outliers: bool,
    watch: Watch,
    subscriptions: [Subscription; Kind::ALL.len()],
    followed: BTreeMap<ServiceName, Followed>,
    applying: VecDeque<Applying>,
    withheld_until: Option<Instant>,
    /// Counts the responses. It is each one's version as well as its nonce.
    nonce: u64,
}

impl Client {
    fn new(
        snapshots: Arc<Snapshots>,
        caller: Caller,
        mut first: DiscoveryRequest,
    ) -> Result<Self, Status> {
        let node = first.node.take().unwrap_or_default();
        let zone = zone_of(&node)?;
        let name = service_of(&caller, &node);
        // Many processes and streams share one bootstrap file and its id, and one's ACK must not count for another.
        let id = format!("xDS at {}, {:08x}", caller.address().ip(), fastrand::u32(..));
        let mut client = Self {
            watch: snapshots.api.watch(&caller, &name, &id, false)?,
            detects_outliers: endpoints::can_detect_outliers(&node),
            subscriptions: Default::default(),
            followed: BTreeMap::new(),
            applying: VecDeque::new(),
            withheld_until: None,
            nonce: 0,
            snapshots,
            caller,
            name,
            zone,
        };
        client.read(first)?;
        Ok(client)
    }

    fn read(&mut self, request: DiscoveryRequest) -> Result<(), Rejection> {
        // The protocol has a server ignore a type that it does not know.
        let Some(kind) = Kind::ALL.into_iter().find(|it| it.type_url() == request.type_url) else {
            return Ok(());
        };
        if let Ok(nonce) = request.response_nonce.parse() {
            match request.error_detail {
                Some(detail) => self.refused(kind, nonce, &detail.message),
                // After a NACK, a change of names repeats the nonce with the version that was last accepted.
                None if request.version_info == request.response_nonce => {
                    self.accepted(kind, nonce)
                }
                None => {}
            }
        }
        // A client that reconnects repeats the version that it last accepted, and has no nonce yet.
        let has_older_endpoints = kind == Kind::Endpoints
            && !request.version_info.is_empty()
            && self.subscriptions[kind as usize].names.is_empty()
            && request.response_nonce.is_empty();
        let mut names = request.resource_names;
        names.sort_unstable();
        names.dedup();
        let subscription = &mut self.subscriptions[kind as usize];
        if names != subscription.names {
            subscription.is_due |=
                names.iter().any(|it| subscription.names.binary_search(it).is_err());
            subscription.names = names;
            self.follow_subscriptions()?;
        }
        if has_older_endpoints
            && let Some(left) = self.snapshots.api.inspect(|view| view.refill_left())
        {
            self.withheld_until = Some(Instant::now() + left);
            self.shift_deliveries(Delivery::Due, Delivery::Withheld);
        }
        Ok(())
    }

    fn shift_deliveries(&mut self, from: Delivery, to: Delivery) {
        self.followed.values_mut().filter(|it| it.delivery == from).for_each(|it| it.delivery = to);
    }

    fn accepted(&mut self, kind: Kind, nonce: u64) {
        self.subscriptions[kind as usize].refusal = None;
        for (service, followed) in self.followed.iter_mut().filter(|_| kind == Kind::Endpoints) {
            if matches!(followed.delivery, Delivery::Sent(sent) if sent <= nonce) {
                followed.delivery = Delivery::Accepted;
                self.applying.extend(followed.start_applying(service));
            }
        }
    }

    fn refused(&mut self, kind: Kind, nonce: u64, reason: &str) {
        self.shift_deliveries(Delivery::Sent(nonce), Delivery::Refused);
        let (name, what) = (&self.name, kind.name());
        let cause =
            format!("An xDS client of {name} refused its {what}, and keeps the last: {reason}");
        let problem =
            Problem::new(Severity::Warning, "xds_refused", format!("{name}/{what}"), cause);
        self.subscriptions[kind as usize].refusal =
            self.snapshots.problems.raise(problem.in_service(name));
    }

    /// Follows the services that any subscription names, and no others.
    fn follow_subscriptions(&mut self) -> Result<(), Rejection> {
        let services = |subscription: &Subscription| -> BTreeSet<_> {
            subscription.names.iter().map(|name| ServiceName::new(name)).collect()
        };
        let wanted: BTreeSet<_> = self.subscriptions.iter().flat_map(services).collect();
        let limit = self.snapshots.api.rules().capacity.subscriptions;
        if wanted.len() > limit {
            let refusal =
                format!("a client may follow {limit} services; raise `capacity.subscriptions`");
            return Err(Rejection::Full(refusal));
        }
        for (service, _) in self.followed.extract_if(.., |service, _| !wanted.contains(service)) {
            self.watch.unsubscribe(Some(service));
        }
        let with_endpoints = services(&self.subscriptions[Kind::Endpoints as usize]);
        for service in wanted {
            let followed = match self.followed.remove(&service) {
                Some(followed) => followed,
                None => self.follow(&service)?,
            };
            let followed = self.followed.entry(service.clone()).or_insert(followed);
            if !with_endpoints.contains(&service) {
                followed.delivery = Delivery::Unwanted;
                self.applying.extend(followed.start_applying(&service));
            } else if followed.delivery == Delivery::Unwanted {
                followed.delivery = Delivery::Due;
                // A client that has just reconnected may still be calling what another node told it.
                let early = self.applying.iter().rfind(|applying| applying.service == service);
                followed.revision = followed.revision.or(early.map(|applying| applying.revision));
                self.applying.retain(|applying| applying.service != service);
            }
        }
        Ok(())
    }

    /// One bad name must not end a stream that serves others, so it is answered as an unknown one is.
    fn follow(&self, service: &ServiceName) -> Result<Followed, Rejection> {
        let subscribed = parse_service(service).and_then(|name| self.watch.subscribe(Some(name)));
        let (snapshot, denial) = match subscribed {
            Ok(()) => (self.snapshots.current(&self.caller, service, &self.zone)?, None),
            Err(refusal @ (Rejection::Denied(_) | Rejection::Invalid(_))) => {
                let name = &self.name;
                let cause = format!("An xDS client of {name} is told of no instances: {refusal}");
                let problem = Problem::new(Severity::Warning, "xds_denied", name, cause);
                (
                    self.snapshots.empty(service),
                    self.snapshots.problems.raise(problem.in_service(name)),
                )
            }
            Err(other) => return Err(other),
        };
        Ok(Followed { snapshot, delivery: Delivery::Unwanted, revision: None, _denial: denial })
    }

    fn update(&mut self, update: Update) -> Result<(), Rejection> {
        let Update::Service { service, revision, .. } = update else { return Ok(()) };
        let Some(followed) = self.followed.get_mut(&service) else { return Ok(()) };
        let snapshot = self.snapshots.current(&self.caller, &service, &self.zone)?;
        if snapshot.policy != followed.snapshot.policy {
            self.subscriptions[Kind::Listener as usize].is_due = true;
        }
        if snapshot.policy.expects_errors != followed.snapshot.policy.expects_errors {
            self.subscriptions[Kind::Cluster as usize].is_due = true;
        }
        if snapshot.endpoints != followed.snapshot.endpoints
            && !matches!(followed.delivery, Delivery::Unwanted | Delivery::Withheld)
        {
            followed.delivery = Delivery::Due;
            self.subscriptions[Kind::Endpoints as usize].is_due = true;
        }
        (followed.snapshot, followed.revision) = (snapshot, Some(revision));
        if matches!(followed.delivery, Delivery::Unwanted | Delivery::Accepted) {
            self.applying.extend(followed.start_applying(&service));
        }
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.applying
            .front()
            .map(|applying| applying.until)
            .into_iter()
            .chain(self.withheld_until)
            .min()
    }

    fn on_deadline(&mut self) {
        let now = Instant::now();
        while let Some(applied) = self.applying.pop_front_if(|applying| applying.until <= now) {
            self.watch.acknowledge(&applied.service, applied.revision);
        }
        if self.withheld_until.take_if(|until| *until <= now).is_some() {
            self.shift_deliveries(Delivery::Withheld, Delivery::Due);
            self.subscriptions[Kind::Endpoints as usize].is_due = true;
        }
    }

    fn due_response(&mut self) -> Option<DiscoveryResponse> {
        Kind::ALL.into_iter().find_map(|kind| {
            let is_due = std::mem::take(&mut self.subscriptions[kind as usize].is_due);
            let resources = Some(kind).filter(|_| is_due).map(|kind| self.resources(kind));
            let resources = resources.filter(|resources| !resources.is_empty())?;
            self.nonce += 1;
            let (nonce, type_url) = (self.nonce.to_string(), kind.type_url().into());
            Some(DiscoveryResponse { version_info: nonce.clone(), resources, type_url, nonce })
        })
    }

    /// A listener or cluster that is left out counts as deleted, so all are sent. Of endpoints, only the changed are.
    fn resources(&mut self, kind: Kind) -> Vec<Bytes> {
        let names = self.subscriptions[kind as usize].names.iter();
        match kind {
            Kind::Listener => Vec::from_iter(names.map(|name| {
                let service = ServiceName::new(name);
                self.followed[&service].snapshot.policy.listener(name, &service).to_resource()
            })),
            Kind::Cluster => Vec::from_iter(names.map(|name| {
                let policy = &self.followed[&ServiceName::new(name)].snapshot.policy;
                endpoints::cluster(name, self.detects_outliers && !policy.expects_errors)
                    .to_resource()
            })),
            Kind::Endpoints => {
                let due = self.followed.values_mut().filter(|it| it.delivery == Delivery::Due);
                Vec::from_iter(due.map(|followed| {
                    followed.delivery = Delivery::Sent(self.nonce + 1);
                    followed.snapshot.endpoints.clone()
                }))
            }
        }
    }
}

impl Followed {
    fn start_applying(&mut self, service: &ServiceName) -> Option<Applying> {
        let (revision, until) = (self.revision.take()?, Instant::now() + TIME_TO_APPLY);
        Some(Applying { service: service.clone(), revision, until })
    }
}
