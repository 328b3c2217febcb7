//! One `Attach` stream. Its instance is listed while the stream is open, so a crash is noticed within seconds.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use muster_proto::registry::{
    self as proto, AttachRequest, AttachResponse, Attached, Ping, attach_request::Request,
    attach_response::Response,
};
use muster_server_kit::Caller;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tonic::Streaming;

use super::{drain_timeout, read_instance};
use crate::{
    cluster::{Cluster, Drain},
    edge::{Api, StreamLease},
    model::wire,
    registry::NodeUrls,
    rpc::write_nodes,
    streams,
};

pub(super) struct Session {
    api: Api,
    cluster: Arc<Cluster>,
    caller: Caller,
    requests: Streaming<AttachRequest>,
    nodes: watch::Receiver<NodeUrls>,
    last_heard: Instant,
    lease: Option<StreamLease>,
    drain: Option<Box<Drain>>,
}

impl Session {
    pub(super) fn new(
        api: Api,
        cluster: Arc<Cluster>,
        caller: Caller,
        requests: Streaming<AttachRequest>,
    ) -> Self {
        let mut nodes = api.nodes();
        nodes.mark_changed();
        let last_heard = Instant::now();
        Self { api, cluster, caller, requests, nodes, last_heard, lease: None, drain: None }
    }

    fn register(&mut self, request: proto::Registration) -> Result<Attached, tonic::Status> {
        let (permit, key, registration) = read_instance(&self.api, &self.caller, request.instance)?;
        if let Some(lease) = self.lease.as_ref().filter(|lease| lease.key != key) {
            let fault = format!("this stream holds {}; open another for {key}", lease.key);
            return Err(tonic::Status::invalid_argument(fault));
        }
        let lease = permit.attach(key, registration, request.last_stamp.map(Into::into))?;
        let stamp = self.lease.insert(lease).stamp;
        Ok(Attached {
            stamp: Some(stamp.into()),
            ping_interval: wire::write_span(self.api.rules().leases.ping_interval),
        })
    }

    fn start_drain(&mut self, request: proto::StartDrain) -> Result<(), tonic::Status> {
        let timeout = drain_timeout(request.timeout)?;
        let lease = self.lease()?;
        let (stamp, key) = (lease.start_draining().ok_or_else(superseded)?, lease.key.clone());
        self.drain = Some(Box::new(self.cluster.drain(key, stamp, timeout)));
        Ok(())
    }

    fn lease(&mut self) -> Result<&mut StreamLease, tonic::Status> {
        self.lease
            .as_mut()
            .ok_or_else(|| tonic::Status::invalid_argument("the first request must be `register`"))
    }
}

impl streams::Session for Session {
    type Reply = AttachResponse;

    async fn next(&mut self) -> Result<Option<AttachResponse>, tonic::Status> {
        let response = loop {
            let timeout = self.api.rules().ping_timeout();
            // A drain's future is boxed, since it would double the size of every idle stream's.
            let request = tokio::select! {
                biased;
                Ok(()) = self.nodes.changed(), if self.lease.is_some() => {
                    break Response::Nodes(write_nodes(self.api.rules(), &self.nodes.borrow_and_update()));
                }
                Some(progress) = OptionFuture::from(self.drain.as_mut().map(|drain| Box::pin(drain.next()))) => {
                    self.drain.take_if(|_| progress.finished);
                    break Response::Drain(progress);
                }
                request = self.requests.message() => request?,
                () = sleep_until(self.last_heard + timeout) => {
                    return Err(tonic::Status::deadline_exceeded(format!("no message came for {timeout:?}")));
                }
            };
            self.last_heard = Instant::now();
            let Some(request) = request else { return Ok(None) };
            match wire::required("request", request.request)? {
                Request::Register(registration) => {
                    break Response::Attached(self.register(registration)?);
                }
                Request::Ping(_) => {
                    if self.lease()?.ping() {
                        break Response::Pong(Ping {});
                    }
                    return Err(superseded());
                }
                Request::Drain(drain) => self.start_drain(drain)?,
                Request::Detach(_) => {
                    self.lease()?.detach();
                    return Ok(None);
                }
            }
        };
        Ok(Some(AttachResponse { response: Some(response) }))
    }
}

fn superseded() -> tonic::Status {
    tonic::Status::aborted("a cancel, or another registration with this id, has ended the lease")
}
