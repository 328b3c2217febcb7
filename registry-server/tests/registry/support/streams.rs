//! The client's side of `Attach` and `Watch`, message by message.

use anyhow::{Context, Result};
use muster_harness::PATIENCE;
use muster_proto::registry::{
    Acknowledgement, AttachRequest, AttachResponse, DrainProgress, Registration, ServiceUpdate,
    StartDrain, WatchRequest, WatchResponse, Watcher, attach_request, attach_response,
    watch_request, watch_response,
};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::{Client, instance, span};

pub(crate) struct Duplex<Out, In> {
    requests: mpsc::UnboundedSender<Out>,
    responses: Streaming<In>,
}

impl<Out, In> Duplex<Out, In> {
    /// The next response that `pick` takes.
    pub(crate) async fn until<T>(&mut self, mut pick: impl FnMut(In) -> Option<T>) -> Result<T> {
        loop {
            let response =
                timeout(PATIENCE, self.responses.message()).await??.context("the stream ended")?;
            if let Some(picked) = pick(response) {
                return Ok(picked);
            }
        }
    }

    /// How the stream ends.
    pub(crate) async fn end(&mut self) -> Result<tonic::Status> {
        loop {
            match timeout(PATIENCE, self.responses.message()).await? {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(tonic::Status::ok("")),
                Err(status) => return Ok(status),
            }
        }
    }
}

pub(crate) type Attachment = Duplex<AttachRequest, AttachResponse>;

impl Attachment {
    pub(crate) fn send(&self, request: attach_request::Request) {
        _ = self.requests.send(AttachRequest { request: Some(request) });
    }

    pub(crate) fn drain(&self, timeout: std::time::Duration) {
        self.send(attach_request::Request::Drain(StartDrain { timeout: span(timeout) }));
    }

    /// The next report of a drain that `wanted` accepts.
    pub(crate) async fn progress(
        &mut self,
        wanted: impl Fn(&DrainProgress) -> bool,
    ) -> Result<DrainProgress> {
        self.until(|reply| match reply.response {
            Some(attach_response::Response::Drain(progress)) => Some(progress).filter(&wanted),
            _ => None,
        })
        .await
    }
}

pub(crate) type Watch = Duplex<WatchRequest, WatchResponse>;

impl Watch {
    pub(crate) fn send(&self, request: watch_request::Request) {
        _ = self.requests.send(WatchRequest { request: Some(request) });
    }

    pub(crate) async fn update(&mut self) -> Result<ServiceUpdate> {
        self.until(|reply| match reply.response {
            Some(watch_response::Response::Update(update)) => Some(update),
            _ => None,
        })
        .await
    }

    pub(crate) fn acknowledge(&self, update: &ServiceUpdate) {
        let (service, revision) = (update.service.clone(), update.revision);
        self.send(watch_request::Request::Acknowledge(Acknowledgement { service, revision }));
    }

    /// Waits until the node names this many nodes.
    pub(crate) async fn nodes(&mut self, count: usize) -> Result<Vec<String>> {
        self.until(|reply| match reply.response {
            Some(watch_response::Response::Nodes(nodes)) if nodes.urls.len() == count => {
                Some(nodes.urls)
            }
            _ => None,
        })
        .await
    }
}

impl Client {
    pub(crate) async fn open_attach(&self) -> Result<Attachment> {
        let (requests, outbound) = mpsc::unbounded_channel();
        let responses =
            self.registry().attach(UnboundedReceiverStream::new(outbound)).await?.into_inner();
        Ok(Duplex { requests, responses })
    }

    /// Registers over a stream. It sends no pings.
    pub(crate) async fn attach(&self, id: &str) -> Result<Attachment> {
        let mut stream = self.open_attach().await?;
        stream.send(attach_request::Request::Register(Registration {
            instance: Some(instance(id)),
            last_stamp: None,
        }));
        let attached = |reply: AttachResponse| {
            matches!(reply.response, Some(attach_response::Response::Attached(_))).then_some(())
        };
        stream.until(attached).await?;
        Ok(stream)
    }

    pub(crate) async fn open_watch(&self) -> Result<Watch> {
        let (requests, outbound) = mpsc::unbounded_channel();
        let responses =
            self.registry().watch(UnboundedReceiverStream::new(outbound)).await?.into_inner();
        Ok(Duplex { requests, responses })
    }

    /// Follows a service as the caller `shop (id)`.
    pub(crate) async fn watch(&self, id: &str, service: &str) -> Result<Watch> {
        let watch = self.open_watch().await?;
        watch.send(watch_request::Request::Watcher(Watcher {
            name: "shop".into(),
            id: id.into(),
            observer: false,
        }));
        watch.send(watch_request::Request::Subscribe(service.into()));
        Ok(watch)
    }
}
