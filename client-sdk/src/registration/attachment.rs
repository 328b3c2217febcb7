//! Holds a lease by a stream to whichever registry node answers.

use std::time::Duration;

use futures_util::future::BoxFuture;
use muster_net::{Link, Liveness, Rotation, Servers};
use muster_proto::registry::{
    self as proto, attach_request::Request, attach_response::Response,
    registry_client::RegistryClient,
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use super::{Registrar, Standing, Wish};

/// Each step of leaving gets this long, so that a dead registry cannot hold up an exit.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
const MIN_PING_INTERVAL: Duration = Duration::from_millis(50);

impl Registrar for Servers {
    fn hold(
        &self,
        wishes: watch::Receiver<Wish>,
        standing: watch::Sender<Standing>,
    ) -> BoxFuture<'static, ()> {
        Box::pin(
            Attachment {
                servers: self.clone(),
                rotation: self.rotation(),
                wishes,
                standing,
                stamp: None,
                stream: None,
            }
            .run(),
        )
    }
}

struct Attachment {
    servers: Servers,
    rotation: Rotation,
    wishes: watch::Receiver<Wish>,
    standing: watch::Sender<Standing>,
    stamp: Option<proto::Stamp>,
    stream: Option<(Requests, Streaming<proto::AttachResponse>)>,
}

/// Unbounded, but each request answers a tick or a change of wish, and a stream that stalls is given up.
#[derive(Clone)]
struct Requests(mpsc::UnboundedSender<proto::AttachRequest>);

impl Requests {
    fn send(&self, request: Request) {
        // A stream that has ended says so on its other half.
        _ = self.0.send(proto::AttachRequest { request: Some(request) });
    }
}

impl Attachment {
    async fn run(mut self) {
        let mut wishes = self.wishes.clone();
        tokio::select! {
            biased;
            () = async { while wishes.changed().await.is_ok() {} } => {}
            () = self.stay_attached() => {}
        }
        self.leave().await;
    }

    async fn stay_attached(&mut self) {
        loop {
            let link = self.rotation.next().await;
            let Err(failure) = self.attach(&link).await;
            self.stream = None;
            tracing::debug!(registry = %link.url(), reason = failure.message(), "the lease's stream ended");
            if self.rotation.round_is_over() {
                self.report(&failure);
            }
        }
    }

    fn report(&self, failure: &Status) {
        let reason = failure.message().to_owned();
        let standing = match failure.code() {
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::InvalidArgument
            | Code::OutOfRange => Standing::Refused(reason),
            _ => Standing::Unreachable(reason),
        };
        let kind = std::mem::discriminant(&standing);
        if std::mem::discriminant(&self.standing.send_replace(standing)) != kind {
            tracing::warn!(reason = failure.message(), "cannot register; trying again");
        }
    }

    async fn attach(&mut self, link: &Link) -> Result<std::convert::Infallible, Status> {
        let (requests, outbound) = mpsc::unbounded_channel();
        let requests = Requests(requests);
        let mut sent = self.send_wish(&requests, None);
        let mut client = RegistryClient::new(link.clone());
        let opened =
            timeout(Liveness::OPEN_TIMEOUT, client.attach(UnboundedReceiverStream::new(outbound)));
        let responses =
            opened.await.map_err(|_| Liveness::silent(&self.servers, link))??.into_inner();
        self.stream = Some((requests.clone(), responses));
        let mut liveness = Liveness::new(Liveness::OPEN_TIMEOUT);
        let mut listed = false;
        loop {
            let (_, responses) = self.stream.as_mut().expect("it was just set");
            tokio::select! {
                response = responses.message() => {
                    let response = response?.ok_or_else(|| Status::unavailable("the registry ended the stream"))?;
                    liveness.heard();
                    match response.response {
                        Some(Response::Attached(attached)) => {
                            self.stamp = attached.stamp;
                            if !std::mem::replace(&mut listed, true) {
                                let interval = attached.ping_interval.and_then(|interval| interval.try_into().ok());
                                liveness = Liveness::new(interval.unwrap_or(Liveness::OPEN_TIMEOUT).max(MIN_PING_INTERVAL));
                                self.rotation.reached();
                                self.standing.send_replace(Standing::Listed);
                                tracing::info!(registry = %link.url(), id = sent.instance.id, "registered");
                            }
                        }
                        Some(Response::Drain(progress)) => _ = self.standing.send_replace(Standing::Draining(progress)),
                        Some(Response::Nodes(nodes)) => self.servers.learn(link, &nodes.urls, nodes.vouched),
                        Some(Response::Pong(_)) | None => {}
                    }
                }
                Ok(()) = self.wishes.changed() => sent = self.send_wish(&requests, Some(&sent)),
                due = liveness.ping_due(&self.servers, link) => requests.send(due.map(|()| Request::Ping(proto::Ping {}))?),
            }
        }
    }

    /// Sends what the current wish changes from `sent`, and returns it.
    fn send_wish(&mut self, requests: &Requests, sent: Option<&Wish>) -> Wish {
        let wish = self.wishes.borrow_and_update().clone();
        if sent.is_none_or(|sent| sent.instance != wish.instance) {
            let mut instance = wish.instance.clone();
            if wish.drain_until.is_some() {
                // Or a reconnect would show it as up for a moment, and a caller might pick it again.
                instance.set_status(proto::Status::Draining);
            }
            requests.send(Request::Register(proto::Registration {
                instance: Some(instance),
                last_stamp: self.stamp,
            }));
        }
        if let Some(deadline) = wish.drain_until
            && sent.is_none_or(|sent| sent.drain_until != wish.drain_until)
        {
            let timeout = deadline.saturating_duration_since(Instant::now()).try_into().ok();
            requests.send(Request::Drain(proto::StartDrain { timeout }));
        }
        wish
    }

    async fn leave(mut self) {
        let instance = self.wishes.borrow().instance.clone();
        if matches!(*self.standing.borrow(), Standing::Refused(_)) && self.stamp.is_none() {
            return;
        }
        let key = proto::InstanceKey { service: instance.service, id: instance.id.clone() };
        if self.detach().await || self.cancel(key).await {
            tracing::info!(id = instance.id, "deregistered");
        } else if self.stamp.is_some() {
            tracing::warn!(
                id = instance.id,
                "no registry took the deregistration; the lease will lapse"
            );
        }
    }

    async fn detach(&mut self) -> bool {
        let Some((requests, mut responses)) = self.stream.take() else { return false };
        requests.send(Request::Detach(proto::Detach {}));
        let ended = async {
            while responses.message().await?.is_some() {}
            Ok::<_, Status>(())
        };
        matches!(timeout(LEAVE_TIMEOUT, ended).await, Ok(Ok(())))
    }

    async fn cancel(&self, key: proto::InstanceKey) -> bool {
        for link in self.servers.links() {
            let request = proto::CancelRequest { key: Some(key.clone()), last_stamp: self.stamp };
            if let Ok(Ok(_)) =
                timeout(LEAVE_TIMEOUT, RegistryClient::new(link).cancel(request)).await
            {
                return true;
            }
        }
        false
    }
}
