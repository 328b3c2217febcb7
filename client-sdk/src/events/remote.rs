//! Publishing and subscribing through the registry. Both move to another node when one fails, but an event is never
//! sent twice, and a break in the stream reaches the subscribers as a gap.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use muster_net::{Link, Liveness, NeverSent, NotGrpc, Rotation, ServerUrl, Servers};
use muster_proto::events::{
    Envelope, Gap, HEARTBEAT_INTERVAL, PublishRequest, Receipt, Subscribed, Target,
    delivery::Delivery, events_client::EventsClient,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Request, Status};

use super::{Bus, Inbox, PublishError, inbox::StreamFailure};
use crate::polling;

/// Covers connecting, and the node's own wait for a peer that has gone silent.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct RemoteBus {
    servers: Servers,
    /// Nodes that have failed, the latest last, which is the order in which they get another try.
    failed: Mutex<Vec<ServerUrl>>,
}

impl RemoteBus {
    pub(crate) fn new(servers: Servers) -> Self {
        Self { servers, failed: Mutex::default() }
    }

    /// Moves on to the next node only while the event is sure not to have left.
    async fn send(&self, message: PublishRequest) -> Result<Receipt, PublishError> {
        let mut links = self.servers.links();
        {
            let mut failed = self.failed.lock();
            failed.retain(|url| links.iter().any(|link| link.url() == url));
            links.sort_by_key(|link| failed.iter().position(|url| url == link.url()));
        }
        let mut reasons = Vec::new();
        for link in links {
            let (mut request, never_sent) = (Request::new(message.clone()), NeverSent::default());
            request.extensions_mut().insert(never_sent.clone());
            let mut client = EventsClient::new(link.clone());
            let status = match timeout(PUBLISH_TIMEOUT, client.publish(request)).await {
                Ok(Ok(receipt)) => return Ok(receipt.into_inner()),
                Ok(Err(status)) => status,
                Err(_) => Liveness::silent(&self.servers, &link),
            };
            match PublishError::from_status(&status) {
                PublishError::Unavailable(reason) => reasons.push(reason),
                refusal => return Err(refusal),
            }
            let mut failed = self.failed.lock();
            failed.retain(|url| url != link.url());
            failed.push(link.url().clone());
            if !never_sent.is_set() {
                break;
            }
        }
        Err(PublishError::Unavailable(reasons.join("; ")))
    }
}

impl Bus for RemoteBus {
    fn publish(
        &self,
        event: Envelope,
        target: Target,
    ) -> BoxFuture<'_, Result<Receipt, PublishError>> {
        Box::pin(self.send(PublishRequest { event: event.encode(), target: Some(target) }))
    }

    fn feed(&self, inbox: Arc<Inbox>) -> BoxFuture<'static, ()> {
        let (servers, rotation) = (self.servers.clone(), self.servers.rotation());
        Box::pin(
            Subscriber { servers, rotation, inbox, gap: None, last_refusal: String::new() }.run(),
        )
    }
}

struct Subscriber {
    servers: Servers,
    rotation: Rotation,
    inbox: Arc<Inbox>,
    /// Delivered only once the next stream is open, so that a subscriber that then reloads its state misses nothing more.
    gap: Option<Gap>,
    /// The last refusal that was logged.
    last_refusal: String,
}

#[derive(Deserialize)]
struct Head {
    #[serde(rename = "type")]
    event_type: String,
}

impl Subscriber {
    async fn run(mut self) {
        _ = self.inbox.versions().wait_for(|version| *version > 0).await;
        // One node's refusal counts for the round, or a node that is down would keep the instance from registering.
        let mut refusal = None;
        loop {
            let link = self.rotation.next().await;
            let Err(failure) = self.follow(&link).await;
            tracing::debug!(registry = %link.url(), reason = failure.message(), "the event stream ended");
            let reason = failure.message().to_owned();
            // A real Eureka carries no events, and the instance must be listed there all the same.
            if NotGrpc::caused(&failure) {
                self.rotation.slow_down(polling::INTERVAL.get());
                refusal = Some(format!("{} is no Muster registry", link.url()));
            } else if failure.code() != Code::Unavailable {
                refusal = Some(reason.clone());
            }
            if !self.rotation.round_is_over() {
                continue;
            }
            self.gap.get_or_insert_with(|| Gap { missed: 0, reason: reason.clone() });
            if let Some(refusal) = refusal.take() {
                self.log_refusal(refusal);
                self.inbox.report(StreamFailure::Refused);
            } else {
                self.inbox.report(StreamFailure::Unreachable(reason));
            }
        }
    }

    async fn follow(&mut self, link: &Link) -> Result<Infallible, Status> {
        let mut versions = self.inbox.versions();
        // Unbounded, but a request is sent only once the last has been answered.
        let (requests, outbound) = mpsc::unbounded_channel();
        let inbox = self.inbox.clone();
        let ask = |version: u64| {
            _ = requests.send(inbox.interest().unwrap_or_default());
            Some(version)
        };
        let version = *versions.borrow_and_update();
        let mut asked = ask(version);
        let mut client = EventsClient::new(link.clone());
        let opening = client.subscribe(UnboundedReceiverStream::new(outbound));
        let opened = timeout(Liveness::OPEN_TIMEOUT, opening).await;
        let mut deliveries =
            opened.map_err(|_| Liveness::silent(&self.servers, link))??.into_inner();
        let mut in_force = false;
        let failure = loop {
            let silent_at = Instant::now() + 3 * HEARTBEAT_INTERVAL;
            let delivery = tokio::select! {
                biased;
                Ok(()) = versions.changed(), if asked.is_none() => {
                    let version = *versions.borrow_and_update();
                    asked = ask(version);
                    continue;
                }
                delivery = deliveries.message() => delivery,
                () = sleep_until(silent_at) => Err(Liveness::silent(&self.servers, link)),
            };
            match delivery.map(|delivery| delivery.map(|it| it.delivery)) {
                Ok(Some(Some(Delivery::Event(json)))) => match serde_json::from_slice(&json) {
                    Ok(Head { event_type }) => _ = inbox.deliver(&event_type, &json),
                    Err(error) => {
                        break Status::internal(format!("an event is malformed: {error}"));
                    }
                },
                Ok(Some(Some(Delivery::Gap(gap)))) => inbox.deliver_gap(&gap),
                Ok(Some(Some(Delivery::Subscribed(subscribed)))) => {
                    in_force = true;
                    self.on_subscribed(link, subscribed);
                    inbox.confirm(asked.take().unwrap_or_default());
                }
                // `None` is a message from a later version of the contract.
                Ok(Some(Some(Delivery::Heartbeat(_)) | None)) => {}
                Ok(None) => break Status::unavailable("the registry ended the stream"),
                Err(failure) => break failure,
            }
        };
        if in_force {
            let reason = format!("the stream from {} broke", link.url());
            self.gap = Some(Gap { missed: 0, reason });
            // The node had accepted the stream, so no code counts as a refusal.
            return Err(Status::unavailable(failure.message()));
        }
        Err(failure)
    }

    fn on_subscribed(&mut self, link: &Link, subscribed: Subscribed) {
        self.rotation.reached();
        self.servers.learn(link, &subscribed.nodes, subscribed.nodes_vouched);
        self.log_refusal(subscribed.refusal);
        if let Some(gap) = self.gap.take() {
            self.inbox.deliver_gap(&gap);
        }
    }

    fn log_refusal(&mut self, refusal: String) {
        if !refusal.is_empty() && refusal != self.last_refusal {
            tracing::warn!("this application gets no events that are sent to it: {refusal}");
        }
        self.last_refusal = refusal;
    }
}
