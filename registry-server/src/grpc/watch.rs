//! One `Watch` stream. It passes subscriptions and acknowledgements to the registry, and sends updates as they are read.

use std::time::Duration;

use futures_util::future::OptionFuture;
use muster_proto::registry::{
    CaughtUp, Ping, Refusal, Removal, ServiceUpdate, WatchRequest, WatchResponse, Watcher,
    watch_request::Request, watch_response::Response,
};
use muster_server_kit::Caller;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tonic::{Status, Streaming};

use crate::{
    edge::{Api, ChangeKind, Update, Watch},
    model::{parse_service, parse_service_or_all, wire},
    registry::NodeUrls,
    rpc::write_nodes,
    streams,
};

/// How long a watcher may take to say who it is, and how long one that pings may then be quiet.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Session {
    api: Api,
    caller: Caller,
    requests: Streaming<WatchRequest>,
    nodes: watch::Receiver<NodeUrls>,
    watch: Option<Watch>,
    last_heard: Instant,
    pings: bool,
}

impl Session {
    pub(super) fn new(api: Api, caller: Caller, requests: Streaming<WatchRequest>) -> Self {
        let (mut nodes, last_heard) = (api.nodes(), Instant::now());
        nodes.mark_changed();
        Self { api, caller, requests, nodes, watch: None, last_heard, pings: false }
    }

    fn answer(&mut self, request: Request) -> Result<Option<Response>, Status> {
        match (request, &self.watch) {
            (Request::Watcher(Watcher { name, id, observer }), None) => {
                let name = if name.is_empty() { self.caller.to_string() } else { name };
                let id = if id.is_empty() { format!("{:016x}", fastrand::u64(..)) } else { id };
                self.watch = Some(self.api.watch(&self.caller, &name, &id, observer)?);
            }
            (Request::Watcher(_), Some(_)) | (_, None) => {
                return Err(Status::invalid_argument("`watcher` must come first, once"));
            }
            (Request::Subscribe(service), Some(watch)) => {
                let outcome = parse_service_or_all(&service).and_then(|name| watch.subscribe(name));
                return Ok(outcome.err().map(Status::from).map(|refusal| {
                    let (reason, code) = (refusal.message().into(), refusal.code().into());
                    Response::Refusal(Refusal { service, reason, code })
                }));
            }
            // A name that could not have been subscribed to needs nothing undone.
            (Request::Unsubscribe(service), Some(watch)) => {
                if let Ok(service) = parse_service_or_all(&service) {
                    watch.unsubscribe(service);
                }
            }
            (Request::Acknowledge(applied), Some(watch)) => {
                watch.acknowledge(&parse_service(&applied.service)?, applied.revision);
            }
            (Request::Ping(_), Some(_)) => {
                self.pings = true;
                return Ok(Some(Response::Pong(Ping {})));
            }
        }
        Ok(None)
    }
}

impl streams::Session for Session {
    type Reply = WatchResponse;

    async fn next(&mut self) -> Result<Option<WatchResponse>, Status> {
        let response = loop {
            let update = self.watch.as_ref().map(Watch::next_update);
            let request = tokio::select! {
                biased;
                Ok(()) = self.nodes.changed(), if self.watch.is_some() => {
                    break Response::Nodes(write_nodes(self.api.rules(), &self.nodes.borrow_and_update()));
                }
                request = self.requests.message() => request?,
                Some(update) = OptionFuture::from(update) => break write_update(update),
                () = sleep_until(self.last_heard + IDLE_TIMEOUT), if self.pings || self.watch.is_none() => {
                    return Err(Status::deadline_exceeded(format!("no message came for {IDLE_TIMEOUT:?}")));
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
