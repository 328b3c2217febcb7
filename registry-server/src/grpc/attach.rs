//! One `Attach` stream, which holds one instance's lease.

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

use super::{drain_timeout, read_instance, write_nodes};
use crate::{
    cluster::{Cluster, Drain},
    model::{InstanceKey, Stamp, wire},
    registry::{NodeUrls, Registry},
};

pub(super) struct Session {
    registry: Registry,
    cluster: Arc<Cluster>,
    caller: Caller,
    requests: Streaming<AttachRequest>,
    nodes: watch::Receiver<NodeUrls>,
    last_heard: Instant,
    /// The stamp names the lease, and changes with each registration.
    lease: Option<(InstanceKey, Stamp)>,
    drain: Option<Box<Drain>>,
}

impl Session {
    pub(super) fn new(
        registry: Registry,
        cluster: Arc<Cluster>,
        caller: Caller,
        requests: Streaming<AttachRequest>,
    ) -> Self {
        let mut nodes = registry.nodes();
        nodes.mark_changed();
        Self {
            registry,
            cluster,
            caller,
            requests,
            nodes,
            last_heard: Instant::now(),
            lease: None,
            drain: None,
        }
    }

    /// The next reply, or `None` when the stream is over.
    pub(super) async fn next(&mut self) -> Result<Option<AttachResponse>, tonic::Status> {
        let response = loop {
            let timeout = self.registry.rules().ping_timeout();
            let request = tokio::select! {
                biased;
                Ok(()) = self.nodes.changed(), if self.lease.is_some() => {
                    break Response::Nodes(write_nodes(&self.registry, &self.nodes.borrow_and_update()));
                }
                Some(progress) = OptionFuture::from(self.drain.as_mut().map(|drain| drain.next())) => {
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
                    let (key, stamp) = self.lease()?;
                    if self.registry.with(|state| state.ping(key, *stamp)) {
                        break Response::Pong(Ping {});
                    }
                    return Err(superseded());
                }
                Request::Drain(drain) => self.start_drain(drain)?,
                Request::Detach(_) => {
                    let (key, stamp) = self.lease()?;
                    self.registry.with(|state| state.detach(key, *stamp));
                    return Ok(None);
                }
            }
        };
        Ok(Some(AttachResponse { response: Some(response) }))
    }

    fn register(&mut self, request: proto::Registration) -> Result<Attached, tonic::Status> {
        let (key, registration) = read_instance(&self.caller, request.instance)?;
        if let Some((held, _)) = self.lease.as_ref().filter(|(held, _)| *held != key) {
            return Err(tonic::Status::invalid_argument(format!(
                "this stream holds {held}; open another for {key}"
            )));
        }
        let stamp = self
            .registry
            .with(|state| state.attach(&key, registration, request.last_stamp.map(Into::into)))?;
        self.lease = Some((key, stamp));
        Ok(Attached {
            stamp: Some(stamp.into()),
            ping_interval: wire::write_span(self.registry.rules().leases.ping_interval),
        })
    }

    fn start_drain(&mut self, request: proto::StartDrain) -> Result<(), tonic::Status> {
        let timeout = drain_timeout(request.timeout)?;
        let (key, stamp) = self.lease()?.clone();
        let stamp =
            self.registry.with(|state| state.start_draining(&key, stamp)).ok_or_else(superseded)?;
        self.drain = Some(Box::new(self.cluster.drain(key.clone(), stamp, timeout)));
        self.lease = Some((key, stamp));
        Ok(())
    }

    fn lease(&self) -> Result<&(InstanceKey, Stamp), tonic::Status> {
        self.lease
            .as_ref()
            .ok_or_else(|| tonic::Status::invalid_argument("the first request must be `register`"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some((key, stamp)) = &self.lease {
            self.registry.with(|state| state.disconnect(key, *stamp));
        }
    }
}

fn superseded() -> tonic::Status {
    tonic::Status::aborted("a cancel, or another registration with this id, has ended the lease")
}
