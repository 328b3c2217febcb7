//! One `Watch` stream.

use std::{future::poll_fn, task::Poll, time::Duration};

use futures_util::future::OptionFuture;
use muster_net::client_of;
use muster_proto::registry::{
    CaughtUp, Ping, Refusal, Removal, ServiceUpdate, WatchRequest, WatchResponse, Watcher,
    watch_request::Request, watch_response::Response,
};
use muster_server_kit::{Caller, Grant};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tonic::{Status, Streaming};

use super::write_nodes;
use crate::{
    model::{check_name, parse_service, parse_service_or_all, wire},
    registry::{NodeUrls, Registry},
    state::{ChangeKind, Update, WatcherId, WatcherInfo},
};

/// How long a watcher may take to say who it is, and how long one that pings may then be quiet.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Session {
    registry: Registry,
    caller: Caller,
    requests: Streaming<WatchRequest>,
    nodes: watch::Receiver<NodeUrls>,
    watcher: Option<WatcherId>,
    last_heard: Instant,
    pings: bool,
}

impl Session {
    pub(super) fn new(
        registry: Registry,
        caller: Caller,
        requests: Streaming<WatchRequest>,
    ) -> Self {
        let mut nodes = registry.nodes();
        nodes.mark_changed();
        Self {
            registry,
            caller,
            requests,
            nodes,
            watcher: None,
            last_heard: Instant::now(),
            pings: false,
        }
    }

    /// The next reply, or `None` when the stream is over.
    pub(super) async fn next(&mut self) -> Result<Option<WatchResponse>, Status> {
        let response = loop {
            let update = self.watcher.map(|watcher| next_update(&self.registry, watcher));
            let request = tokio::select! {
                biased;
                Ok(()) = self.nodes.changed(), if self.watcher.is_some() => {
                    break Response::Nodes(write_nodes(&self.registry, &self.nodes.borrow_and_update()));
                }
                request = self.requests.message() => request?,
                Some(update) = OptionFuture::from(update) => break write_update(update),
                () = sleep_until(self.last_heard + PATIENCE), if self.pings || self.watcher.is_none() => {
                    return Err(Status::deadline_exceeded(format!("no message came for {PATIENCE:?}")));
                }
            };
            self.last_heard = Instant::now();
            let Some(request) = request else { return Ok(None) };
            if let Some(response) = self.answer(wire::required("request", request.request)?)? {
                break response;
            }
        };
        Ok(Some(WatchResponse { response: Some(response) }))
    }

    fn answer(&mut self, request: Request) -> Result<Option<Response>, Status> {
        match (request, self.watcher) {
            (Request::Watcher(watcher), None) => self.watcher = Some(self.open(watcher)?),
            (Request::Watcher(_), Some(_)) | (_, None) => {
                return Err(Status::invalid_argument("`watcher` must come first, once"));
            }
            (Request::Subscribe(service), Some(watcher)) => {
                let refusal = self.subscribe(watcher, &service).err();
                return Ok(refusal.map(|refusal| {
                    let (reason, code) = (refusal.message().into(), refusal.code().into());
                    Response::Refusal(Refusal { service, reason, code })
                }));
            }
            // A name that could not have been subscribed to needs nothing undone.
            (Request::Unsubscribe(service), Some(watcher)) => {
                if let Ok(service) = parse_service_or_all(&service) {
                    self.registry.with(|state| state.unsubscribe(watcher, service));
                }
            }
            (Request::Acknowledge(acknowledgement), Some(watcher)) => {
                let service = parse_service(&acknowledgement.service)?;
                self.registry
                    .with(|state| state.acknowledge(watcher, &service, acknowledgement.revision));
            }
            (Request::Ping(_), Some(_)) => {
                self.pings = true;
                return Ok(Some(Response::Pong(Ping {})));
            }
        }
        Ok(None)
    }

    fn open(&self, Watcher { name, id, observer }: Watcher) -> Result<WatcherId, Status> {
        let or = |text: String, default: String| if text.is_empty() { default } else { text };
        let (name, id) =
            (or(name, self.caller.to_string()), or(id, format!("{:016x}", fastrand::u64(..))));
        check_name("watcher.name", &name)?;
        check_name("watcher.id", &id)?;
        let caller = self.caller.clone();
        let may_discover = Box::new(move |service: &str| caller.may(Grant::Discover, service));
        let client = client_of(self.caller.address().ip());
        let info = WatcherInfo { id: id.into(), name: name.into(), client, observer, may_discover };
        Ok(self.registry.with(|state| state.open_watch(info))?)
    }

    fn subscribe(&self, watcher: WatcherId, service: &str) -> Result<(), Status> {
        let service = parse_service_or_all(service)?;
        match &service {
            Some(service) => self.caller.require(Grant::Discover, service)?,
            None => self.caller.require_any(Grant::Discover)?,
        }
        Ok(self.registry.with(|state| state.subscribe(watcher, service))?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(watcher) = self.watcher {
            self.registry.with(|state| state.close_watch(watcher));
        }
    }
}

fn next_update(registry: &Registry, watcher: WatcherId) -> impl Future<Output = Update> {
    poll_fn(move |context| {
        registry
            .with(|state| state.next_update(watcher, context.waker()))
            .map_or(Poll::Pending, Poll::Ready)
    })
}

fn write_update(update: Update) -> Response {
    let Update::Service { service, revision, snapshot, listings, removals } = update else {
        return Response::CaughtUp(CaughtUp {});
    };
    let removals = removals
        .into_iter()
        .map(|(id, kind)| Removal { id: id.to_string(), lapsed: kind == ChangeKind::Lapsed });
    Response::Update(ServiceUpdate {
        service: service.to_string(),
        revision,
        snapshot,
        listings: listings.iter().map(|listing| wire::write_listing(&service, listing)).collect(),
        removals: removals.collect(),
    })
}
