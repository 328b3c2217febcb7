//! Keeps an instance registered through a stream to whichever registry node answers. The stream is its lease. A server
//! that has no streams is taken for a real Eureka.

use std::time::Duration;

use muster_net::{Link, Liveness, NotGrpc, Rotation, Servers};
use muster_proto::registry::{
    self as proto, attach_request::Request, attach_response::Response,
    registry_client::RegistryClient,
};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::{
    discovery::{self, Instance, Registration, RegistrationState, eureka::EurekaLease},
    polling,
};

/// Each step of leaving gets this long, so that a dead registry cannot delay an exit.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
const MIN_PING_INTERVAL: Duration = Duration::from_millis(50);

/// Registers, follows the changes, and deregisters when the lease ends.
pub(super) async fn run(servers: Servers, registration: Registration) {
    let (rotation, ended) = (servers.rotation(), registration.clone().ended());
    let mut attachment = Attachment {
        servers,
        rotation,
        registration,
        is_refused: false,
        stamp: None,
        stream: None,
        eureka: EurekaLease::default(),
    };
    tokio::select! {
        biased;
        () = ended => {}
        () = attachment.stay_attached() => {}
    }
    attachment.leave().await;
}

struct Attachment {
    servers: Servers,
    rotation: Rotation,
    registration: Registration,
    is_refused: bool,
    stamp: Option<proto::Stamp>,
    stream: Option<(Requests, Streaming<proto::AttachResponse>)>,
    eureka: EurekaLease,
}

/// Unbounded, but each request answers a tick or a change of the instance, and a stream that stalls is given up.
type Requests = mpsc::UnboundedSender<proto::AttachRequest>;

fn send(requests: &Requests, request: Request) {
    // If the stream has ended, its responses report that.
    _ = requests.send(proto::AttachRequest { request: Some(request) });
}

/// What the current stream has been told.
#[derive(Default)]
struct Sent {
    instance: Option<Instance>,
    drain_deadline: Option<Instant>,
}

impl Attachment {
    async fn stay_attached(&mut self) {
        use Code::{InvalidArgument, OutOfRange, PermissionDenied, Unauthenticated};
        use RegistrationState::{Refused, Unreachable};
        loop {
            let link = self.rotation.next().await;
            let Err(mut failure) = self.attach(&link).await;
            self.stream = None;
            if NotGrpc::caused(&failure) {
                match self.eureka.keep(&link, &mut self.registration, &mut self.rotation).await {
                    Ok(()) => {
                        self.rotation.prefer(link);
                        continue;
                    }
                    Err(other) => failure = other,
                }
            }
            if NotGrpc::caused(&failure) {
                self.rotation.slow_down(polling::INTERVAL.get());
            }
            let reason = failure.message().to_owned();
            tracing::debug!(registry = %link.url(), reason, "the lease's stream ended");
            if self.rotation.round_is_over() {
                let refusals = [Unauthenticated, PermissionDenied, InvalidArgument, OutOfRange];
                self.is_refused = refusals.contains(&failure.code());
                let state = if self.is_refused { Refused(reason) } else { Unreachable(reason) };
                self.registration.report(state);
            }
        }
    }

    async fn attach(&mut self, link: &Link) -> Result<std::convert::Infallible, Status> {
        let (requests, outbound) = mpsc::unbounded_channel();
        let mut sent = Sent::default();
        self.send_changes(&requests, &mut sent);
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
                                self.eureka.hand_over();
                                self.registration.drain_takes(Duration::ZERO);
                                self.registration.report(RegistrationState::Listed);
                                tracing::info!(registry = %link.url(), id = self.registration.instance().id, "registered");
                            }
                        }
                        Some(Response::Drain(proto::DrainProgress { waiting_for, finished, .. })) => {
                            self.registration.report(RegistrationState::Draining { waiting_for, finished });
                        }
                        Some(Response::Nodes(nodes)) => self.servers.learn(link, &nodes.urls, nodes.vouched),
                        Some(Response::Pong(_)) | None => {}
                    }
                }
                true = self.registration.changed() => self.send_changes(&requests, &mut sent),
                due = liveness.ping_due(&self.servers, link) => send(&requests, due.map(|()| Request::Ping(proto::Ping {}))?),
            }
        }
    }

    fn send_changes(&self, requests: &Requests, sent: &mut Sent) {
        let (deadline, instance) =
            (self.registration.drain_deadline(), self.registration.instance());
        if let (Some(_), Some(sent)) = (deadline, &mut sent.instance) {
            // The request for a drain changes the status by itself.
            sent.status = discovery::Status::Draining;
        }
        if sent.instance.replace(instance.clone()).as_ref() != Some(&instance) {
            let instance = instance.into_listing(self.registration.service()).instance;
            let registration = proto::Registration { instance, last_stamp: self.stamp };
            send(requests, Request::Register(registration));
        }
        if let Some(deadline) = deadline
            && sent.drain_deadline.replace(deadline) != Some(deadline)
        {
            let timeout = deadline.saturating_duration_since(Instant::now()).try_into().ok();
            send(requests, Request::Drain(proto::StartDrain { timeout }));
        }
    }

    async fn leave(mut self) {
        let was_listed = self.stamp.is_some() || self.eureka.may_be_listed();
        if self.is_refused && !was_listed {
            return;
        }
        let id = self.registration.instance().id;
        let key =
            proto::InstanceKey { service: self.registration.service().to_string(), id: id.clone() };
        if self.detach().await
            || self.eureka.cancel(&self.registration, self.servers.links(), LEAVE_TIMEOUT).await
            || self.cancel(key).await
        {
            tracing::info!(id, "deregistered");
        } else if was_listed {
            tracing::warn!(id, "no registry took the deregistration; the lease will lapse");
        }
    }

    async fn detach(&mut self) -> bool {
        let Some((requests, mut responses)) = self.stream.take() else { return false };
        send(&requests, Request::Detach(proto::Detach {}));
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
