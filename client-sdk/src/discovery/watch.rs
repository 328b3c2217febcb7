//! One watch of the registry, which reconnects by itself.

use std::{
    collections::BTreeSet,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use muster_net::{Link, Liveness, NotGrpc, Rotation, Servers};
use muster_proto::registry::{
    self as proto, registry_client::RegistryClient, watch_request::Request,
    watch_response::Response,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::timeout,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use super::{Problem, eureka::Mirror};
use crate::{boilerplate::partial_debug, polling};

const PING_INTERVAL: Duration = Duration::from_secs(3);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// Room for a service of 100,000 instances with ordinary metadata.
const MAX_UPDATE_BYTES: usize = 256 << 20;

/// A stream of the registry's changes, for a program that needs more than a [`Roster`](super::Roster) gives.
///
/// It connects at the first subscription, moves to another node when its own fails or goes silent, and never ends.
/// Poll it steadily, since that also sends its pings.
///
/// ```no_run
/// use futures_util::StreamExt;
/// use muster_proto::registry::Watcher;
/// use muster_sdk::discovery::{Watch, WatchEvent};
///
/// # async fn example(servers: muster_net::Servers) {
/// let identity = Watcher { name: "census".into(), id: "census-1".into(), observer: true };
/// let mut watch = Watch::new(servers, identity);
/// watch.subscriptions().add(Watch::ALL);
/// while let Some(event) = watch.next().await {
///     match event {
///         WatchEvent::Update(update, _) => println!("{} has changed", update.service),
///         WatchEvent::CaughtUp => break,
///         _ => {}
///     }
/// }
/// # }
/// ```
pub struct Watch {
    subscriptions: Subscriptions,
    events: BoxStream<'static, WatchEvent>,
}

/// What a [`Watch`] reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum WatchEvent {
    /// A node has accepted the watch, and a snapshot of each followed service comes next.
    Connected,
    /// A service's snapshot or changes. A watcher that is no observer must acknowledge it, or drains wait.
    Update(proto::ServiceUpdate, Acknowledgement),
    /// With [`Watch::ALL`]: the list is complete. A service that had no update since `Connected` is not registered.
    CaughtUp,
    /// The node will not serve one subscription.
    Refused(proto::Refusal),
    /// One attempt to connect failed, or the open stream broke. The watch tries again when it is next polled.
    Failed(Status),
    /// Every node has been tried, and none serves the watch. It goes on trying.
    Lost(Problem),
}

/// The answer to one update.
#[derive(Debug)]
pub struct Acknowledgement {
    message: proto::Acknowledgement,
    /// A revision means nothing on a later stream.
    stream: mpsc::WeakUnboundedSender<proto::WatchRequest>,
}

/// The services that a [`Watch`] follows. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Subscriptions(Arc<SharedSubscriptions>);

#[derive(Debug, Default)]
struct SharedSubscriptions {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Debug, Default)]
struct State {
    services: BTreeSet<String>,
    /// The open stream's requests. It is unbounded, but each request answers an update, a tick or a subscription, and a
    /// stream that stalls is given up.
    requests: Option<mpsc::UnboundedSender<proto::WatchRequest>>,
    closed: bool,
}

impl Watch {
    /// The name that subscribes to every service that the caller may discover.
    pub const ALL: &str = "*";

    /// A watch that follows nothing yet.
    pub fn new(servers: Servers, identity: proto::Watcher) -> Self {
        Self::with_open_timeout(servers, identity, Liveness::OPEN_TIMEOUT)
    }

    /// Like [`new`](Self::new), but a server that has no gRPC is polled as a real Eureka, until it has. Each update
    /// from there is a snapshot, with the removals that Eureka reported.
    pub fn or_eureka(servers: Servers, identity: proto::Watcher) -> Self {
        Self::start(servers, identity, Liveness::OPEN_TIMEOUT, true)
    }

    /// Like [`new`](Self::new), with the time that a node may take to accept the watch. `new` allows 5 seconds.
    pub fn with_open_timeout(
        servers: Servers,
        identity: proto::Watcher,
        open_timeout: Duration,
    ) -> Self {
        Self::start(servers, identity, open_timeout, false)
    }

    fn start(
        servers: Servers,
        identity: proto::Watcher,
        open_timeout: Duration,
        may_poll: bool,
    ) -> Self {
        let subscriptions = Subscriptions::default();
        let driver = Driver {
            rotation: servers.rotation(),
            servers,
            identity,
            subscriptions: subscriptions.clone(),
            open_timeout,
            may_poll,
            session: None,
            failure: None,
            lost: None,
        };
        let next = async |mut driver: Driver| Some((driver.next().await?, driver));
        Self { subscriptions, events: stream::unfold(driver, next).boxed() }
    }

    /// What it follows.
    pub fn subscriptions(&self) -> &Subscriptions {
        &self.subscriptions
    }

    /// Ends the subscriptions, and waits briefly for the registry to take note. The registry takes a watch that is only
    /// dropped for a caller that is cut off, and drains would wait for it.
    pub async fn close(mut self) {
        {
            let mut state = self.subscriptions.0.state.lock();
            for service in std::mem::take(&mut state.services) {
                state.send(Request::Unsubscribe(service));
            }
            state.closed = true;
            if state.requests.take().is_none() {
                return;
            }
        }
        _ = timeout(CLOSE_TIMEOUT, async { while self.next().await.is_some() {} }).await;
    }
}

impl Stream for Watch {
    type Item = WatchEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<WatchEvent>> {
        self.events.poll_next_unpin(cx)
    }
}

partial_debug!(Watch);

impl Acknowledgement {
    /// Tells the registry that no more calls are on their way to an instance that the update took out of traffic.
    pub fn send(self) {
        if let Some(stream) = self.stream.upgrade() {
            let request = Some(Request::Acknowledge(self.message));
            _ = stream.send(proto::WatchRequest { request });
        }
    }
}

impl Subscriptions {
    /// Follows `service`, or asks for it again. Either way a snapshot or a refusal comes.
    pub fn add(&self, service: &str) {
        let mut state = self.0.state.lock();
        state.services.insert(service.to_owned());
        state.send(Request::Subscribe(service.to_owned()));
        self.0.added.notify_one();
    }

    /// Stops following `service`. Updates that are already on their way still arrive.
    pub fn remove(&self, service: &str) {
        let mut state = self.0.state.lock();
        state.services.remove(service);
        state.send(Request::Unsubscribe(service.to_owned()));
    }
}

impl State {
    /// With no stream open it is dropped: the next stream begins with all the subscriptions.
    fn send(&self, request: Request) {
        if let Some(requests) = &self.requests {
            _ = requests.send(proto::WatchRequest { request: Some(request) });
        }
    }
}

struct Driver {
    servers: Servers,
    rotation: Rotation,
    identity: proto::Watcher,
    subscriptions: Subscriptions,
    open_timeout: Duration,
    may_poll: bool,
    session: Option<Source>,
    /// The failure that was just reported, which may have ended a round of all the nodes.
    failure: Option<Status>,
    /// What was last logged about having no registry, so that an outage is not logged at every try.
    lost: Option<Code>,
}

enum Source {
    Stream(Box<Session>),
    Eureka(Box<Mirror>),
}

/// One stream to one node.
struct Session {
    link: Link,
    requests: mpsc::WeakUnboundedSender<proto::WatchRequest>,
    responses: Streaming<proto::WatchResponse>,
    liveness: Liveness,
}

impl Driver {
    /// `None` once the watch is closed and its stream has ended.
    async fn next(&mut self) -> Option<WatchEvent> {
        if let Some(failure) = self.failure.take()
            && self.rotation.round_is_over()
        {
            return Some(WatchEvent::Lost(self.problem_of(&failure)));
        }
        let event = match self.session.take() {
            None => self.connect().await,
            Some(Source::Stream(session)) => self.read(session).await,
            Some(Source::Eureka(mirror)) => self.poll(mirror).await,
        };
        let failure = match event {
            Ok(event) => return Some(event),
            Err(failure) => failure,
        };
        tracing::debug!(reason = failure.message(), "the watch ended");
        self.failure = Some(failure.clone());
        let mut state = self.subscriptions.0.state.lock();
        state.requests = None;
        (!state.closed).then_some(WatchEvent::Failed(failure))
    }

    async fn connect(&mut self) -> Result<WatchEvent, Status> {
        let shared = &self.subscriptions.0;
        // An application that calls nobody opens no stream.
        while shared.state.lock().services.is_empty() {
            shared.added.notified().await;
        }
        let link = self.rotation.next().await;
        self.session = Some(match self.open(link.clone()).await {
            Err(failure) if self.may_poll && NotGrpc::caused(&failure) => {
                let mirror = Mirror::open(link.clone(), self.begin_requests().1).await;
                let mirror =
                    mirror.inspect_err(|_| self.rotation.slow_down(polling::INTERVAL.get()))?;
                tracing::info!(registry = %link.url(), "the registry has no streams; polling it as Eureka");
                Source::Eureka(Box::new(mirror))
            }
            opened => Source::Stream(Box::new(opened?)),
        });
        Ok(WatchEvent::Connected)
    }

    /// The requests of a new session, which begin with all the subscriptions.
    fn begin_requests(
        &self,
    ) -> (
        mpsc::WeakUnboundedSender<proto::WatchRequest>,
        mpsc::UnboundedReceiver<proto::WatchRequest>,
    ) {
        let (sender, outbound) = mpsc::unbounded_channel();
        let (requests, mut state) = (sender.downgrade(), self.subscriptions.0.state.lock());
        state.requests = Some(sender).filter(|_| !state.closed);
        state.send(Request::Watcher(self.identity.clone()));
        state.services.iter().for_each(|it| state.send(Request::Subscribe(it.clone())));
        (requests, outbound)
    }

    async fn open(&mut self, link: Link) -> Result<Session, Status> {
        let (requests, outbound) = self.begin_requests();
        let mut client =
            RegistryClient::new(link.clone()).max_decoding_message_size(MAX_UPDATE_BYTES);
        let opened = client.watch(UnboundedReceiverStream::new(outbound));
        let opened = timeout(self.open_timeout, opened).await;
        let responses = opened.map_err(|_| Liveness::silent(&self.servers, &link))??.into_inner();
        let liveness = Liveness::new(PING_INTERVAL);
        Ok(Session { link, requests, responses, liveness })
    }

    /// Keeps the mirror unless it fails, or its server has become Muster's.
    async fn poll(&mut self, mut mirror: Box<Mirror>) -> Result<WatchEvent, Status> {
        let event = match mirror.next().await? {
            Some(Response::Update(update)) => {
                // Eureka takes no acknowledgement.
                let stream = mpsc::unbounded_channel().0.downgrade();
                WatchEvent::Update(update, Acknowledgement { message: Default::default(), stream })
            }
            Some(_) => WatchEvent::CaughtUp,
            None => {
                tracing::info!(registry = %mirror.link().url(), "the registry has streams now");
                self.rotation.prefer(mirror.link().clone());
                return self.connect().await;
            }
        };
        self.reached(mirror.link());
        self.session = Some(Source::Eureka(mirror));
        Ok(event)
    }

    fn reached(&mut self, link: &Link) {
        self.rotation.reached();
        if self.lost.take().is_some() {
            tracing::info!(registry = %link.url(), "watching the registry again");
        }
    }

    /// Keeps the session unless it fails.
    async fn read(&mut self, mut session: Box<Session>) -> Result<WatchEvent, Status> {
        let Session { link, requests, responses, liveness } = &mut *session;
        let event = loop {
            let response = tokio::select! {
                response = responses.message() => response?,
                due = liveness.ping_due(&self.servers, link) => {
                    due?;
                    self.subscriptions.0.state.lock().send(Request::Ping(proto::Ping {}));
                    continue;
                }
            };
            liveness.heard();
            let ended = || Status::unavailable("the registry ended the watch");
            match response.ok_or_else(ended)?.response {
                Some(Response::Update(mut update)) => {
                    if link.url().credentials().is_none() {
                        // A node that was not given the credentials may not decide which instances get them.
                        update.listings.iter_mut().for_each(|listing| listing.vouched = false);
                    }
                    let (service, revision) = (update.service.clone(), update.revision);
                    let message = proto::Acknowledgement { service, revision };
                    let acknowledgement = Acknowledgement { message, stream: requests.clone() };
                    break WatchEvent::Update(update, acknowledgement);
                }
                Some(Response::Refusal(refusal)) => break WatchEvent::Refused(refusal),
                Some(Response::CaughtUp(_)) => break WatchEvent::CaughtUp,
                Some(Response::Nodes(nodes)) => {
                    self.servers.learn(link, &nodes.urls, nodes.vouched)
                }
                Some(Response::Pong(_)) | None => {}
            }
        };
        self.reached(link);
        self.session = Some(Source::Stream(session));
        Ok(event)
    }

    fn problem_of(&mut self, failure: &Status) -> Problem {
        let reason = failure.message();
        if self.lost.replace(failure.code()) != Some(failure.code()) {
            tracing::warn!(
                reason,
                "cannot watch the registry; keeping the last known instances and trying again"
            );
        }
        match failure.code() {
            Code::Unauthenticated | Code::PermissionDenied => Problem::Refused(reason.to_owned()),
            _ => Problem::Unreachable(reason.to_owned()),
        }
    }
}
