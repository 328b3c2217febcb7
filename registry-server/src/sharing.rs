//! Exchanges records and journal entries with the other nodes, and settles which node speaks for the cluster.
//!
//! Each node opens a stream to each peer, and both ends send all that they have and then each change. The streams are
//! apart from gossip, so a node from before they existed only refuses them.
//!
//! One node, the *speaker*, opens and closes problems, writes the journal's entries about instances and sends alerts, so
//! that each happens once. No vote is taken: each side of a partition has a speaker, and alerts may then come twice.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures_util::StreamExt;
use muster_net::ReconnectBackoff;
use muster_proto::cluster::{
    ShareFrame, ShareHello,
    memory_client::MemoryClient,
    memory_server::{Memory, MemoryServer},
};
use muster_sdk::task;
use muster_server_kit::{Caller, Replies, Server, until_stopping};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Request, Streaming};

use crate::{
    cluster::{Cluster, PeerError, answer, next_message},
    journal::Log,
    model::NodeId,
    records::{Cursor, Records},
    registry::Registry,
    rpc::Reply,
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A peer that has sent nothing for this long no longer speaks for this node.
const SILENCE: Duration = Duration::from_secs(5);
/// How long a starting node waits for peers that it has not reached.
const START_TIMEOUT: Duration = Duration::from_secs(3);
const START_REVIEW: Duration = Duration::from_millis(20);
/// The pause after a change is sent, which lets the next frame carry more.
const PAUSE: Duration = Duration::from_millis(5);
/// With the largest record on top, this is still below gRPC's usual limit on a message.
const FRAME_BYTES: usize = 512 * 1024;

pub(crate) struct Sharing {
    own: ShareHello,
    cluster: Arc<Cluster>,
    records: Records,
    log: Arc<Log>,
    /// The open streams, by a number of this node's own. Two nodes that can dial each other have two.
    sessions: Mutex<BTreeMap<u64, Session>>,
    stopping: CancellationToken,
}

struct Session {
    peer: ShareHello,
    caught_up: bool,
}

impl Sharing {
    /// `alerts` says whether this node has somewhere to send alerts.
    pub(crate) fn new(
        server: &Server,
        node: NodeId,
        alerts: bool,
        cluster: &Arc<Cluster>,
        records: &Records,
        log: &Arc<Log>,
    ) -> Arc<Self> {
        Arc::new(Self {
            own: ShareHello {
                node: node.0,
                started_at: records.now(),
                alerts,
                days: BTreeMap::new(),
            },
            cluster: cluster.clone(),
            records: records.clone(),
            log: log.clone(),
            sessions: Mutex::default(),
            stopping: server.stopping(),
        })
    }

    /// Starts to share and to save. Every table must have been opened.
    pub(crate) fn mount(self: Arc<Self>, server: &mut Server, registry: &Registry) {
        server.grpc(MemoryServer::new(Service(self.clone())));
        server.spawn(self.records.clone().keep_saving());
        let (records, log) = (self.records.clone(), self.log.clone());
        server.spawn(async move {
            // Until then the node's clock has not been compared with its peers', and must not age the journal.
            records.caught_up().await;
            log.keep_saving(move || records.now()).await;
        });
        if self.cluster.nodes().len() == 1 {
            self.records.mark_caught_up();
        }
        server.spawn(self.clone().catch_up(registry.clone()));
        server.spawn(self.clone().keep_dialling(registry.clone()));
        server.on_stop(async move { _ = tokio::join!(self.records.save(), self.log.save()) });
    }

    /// Whether this node is the speaker: of those that can send alerts, or else of all, the one that has run longest. So
    /// a node that restarts takes nothing over.
    pub(crate) fn is_speaker(&self) -> bool {
        let rank = |node: &ShareHello| (!node.alerts, node.started_at, node.node);
        self.records.is_caught_up()
            && !self.stopping.is_cancelled()
            && self
                .sessions
                .lock()
                .values()
                .all(|it| it.caught_up && rank(&self.own) < rank(&it.peer))
    }

    async fn catch_up(self: Arc<Self>, registry: Registry) {
        _ = registry.serving().wait_for(|serving| *serving).await;
        let deadline = Instant::now() + START_TIMEOUT;
        let is_over = || {
            let peers = self.cluster.nodes().len() - 1;
            let sessions = self.sessions.lock();
            let heard: HashMap<_, _> = sessions.values().map(|it| (it.peer.node, it)).collect();
            heard.values().all(|it| it.caught_up)
                && (heard.len() >= peers || deadline <= Instant::now())
        };
        while !is_over() {
            sleep(START_REVIEW).await;
        }
        self.records.mark_caught_up();
    }

    async fn keep_dialling(self: Arc<Self>, registry: Registry) {
        let (mut nodes, mut dialling) = (registry.nodes(), HashMap::new());
        loop {
            let mut neighbours = self.cluster.neighbours();
            neighbours.retain(|neighbour| neighbour.may_be_alive);
            // By run and not by URL, so that a node that has restarted is dialled at once.
            dialling.retain(|node, _| neighbours.iter().any(|neighbour| neighbour.node == *node));
            for neighbour in neighbours {
                dialling.entry(neighbour.node).or_insert_with(|| {
                    let dial = self.clone().keep_sharing_with(neighbour.url);
                    AbortOnDropHandle::new(task::spawn("shares records with a peer", dial))
                });
            }
            let wait = if dialling.is_empty() { Duration::MAX } else { HEARTBEAT };
            _ = timeout(wait, nodes.changed()).await;
        }
    }

    async fn keep_sharing_with(self: Arc<Self>, url: Arc<str>) {
        let mut backoff = ReconnectBackoff::default();
        let sharing = async {
            loop {
                let began = Instant::now();
                let Err(error) = self.dial(&url).await;
                tracing::debug!(peer = %url, "not sharing records: {}", String::from(error));
                if began.elapsed() > SILENCE {
                    backoff = ReconnectBackoff::default();
                }
                sleep(backoff.next_wait()).await;
            }
        };
        self.stopping.run_until_cancelled(sharing).await;
    }

    async fn dial(&self, url: &str) -> Result<Infallible, PeerError> {
        let (outbound, frames) = mpsc::channel(1);
        // A connection of its own, so that a large journal does not hold up gossip.
        let mut client = MemoryClient::new(self.cluster.link_to(url)?.fresh());
        self.share(answer(SILENCE, client.share(ReceiverStream::new(frames))).await?, outbound)
            .await
    }

    async fn share(
        &self,
        mut inbound: Streaming<ShareFrame>,
        outbound: mpsc::Sender<ShareFrame>,
    ) -> Result<Infallible, PeerError> {
        let send = async |frame| outbound.send(frame).await.map_err(|_| PeerError::Closed);
        let (mut additions, days) = (self.log.additions(), self.log.days());
        let hello = Some(ShareHello { days: days.clone(), ..self.own.clone() });
        send(ShareFrame { hello, ..ShareFrame::default() }).await?;
        let first = next_message(SILENCE, &mut inbound).await?.ok_or(PeerError::Closed)?;
        let mut peer = first.hello.ok_or(PeerError::OutOfOrder("records before its hello"))?;
        if peer.node == self.own.node {
            return Err(PeerError::OutOfOrder("this node's own hello"));
        }
        let peer_days = std::mem::take(&mut peer.days);
        let session = OpenSession::new(self, peer);

        let receiving = async {
            while let Some(frame) = next_message(SILENCE, &mut inbound).await? {
                frame.records.into_iter().for_each(|record| self.records.take(record));
                self.log.take(frame.entries, self.records.now());
                if frame.caught_up {
                    session.mark_caught_up();
                }
            }
            Err(PeerError::Closed)
        };
        let sending = async {
            let (mut changes, mut cursor) = (self.records.changes(), Cursor::default());
            let mut entries: Box<dyn Iterator<Item = _> + Send> = Box::new(
                days.into_iter()
                    .filter(|(day, checksum)| peer_days.get(day) != Some(checksum))
                    .flat_map(|(day, _)| self.log.entries_of(day)),
            );
            loop {
                let mut records = self.records.changed_since(&mut cursor).into_iter();
                loop {
                    let (records, entries) = (fill_frame(&mut records), fill_frame(&mut entries));
                    // The last frame is empty, and so serves as the heartbeat too.
                    let caught_up = records.is_empty() && entries.is_empty();
                    send(ShareFrame { hello: None, records, entries, caught_up }).await?;
                    if caught_up {
                        break;
                    }
                }
                sleep(PAUSE).await;
                let mut added = Vec::new();
                tokio::select! {
                    // After a loss, a new stream compares the journals again.
                    batch = additions.recv() => added.extend_from_slice(&batch.map_err(|_| PeerError::Closed)?),
                    _ = timeout(HEARTBEAT, changes.changed()) => {}
                }
                while !additions.is_empty() {
                    added.extend_from_slice(&additions.try_recv().map_err(|_| PeerError::Closed)?);
                }
                entries = Box::new(added.into_iter());
            }
        };
        tokio::select! {
            ended = receiving => ended,
            ended = sending => ended,
        }
    }
}

/// Takes as many items as one frame should carry.
fn fill_frame<T: Message>(items: &mut impl Iterator<Item = T>) -> Vec<T> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    while bytes < FRAME_BYTES
        && let Some(item) = items.next()
    {
        bytes += item.encoded_len();
        taken.push(item);
    }
    taken
}

/// Lists a session until it is dropped.
struct OpenSession<'a> {
    sharing: &'a Sharing,
    number: u64,
}

impl<'a> OpenSession<'a> {
    fn new(sharing: &'a Sharing, peer: ShareHello) -> Self {
        let number = fastrand::u64(..);
        sharing.sessions.lock().insert(number, Session { peer, caught_up: false });
        Self { sharing, number }
    }

    fn mark_caught_up(&self) {
        self.sharing.sessions.lock().entry(self.number).and_modify(|it| it.caught_up = true);
    }
}

impl Drop for OpenSession<'_> {
    fn drop(&mut self) {
        self.sharing.sessions.lock().remove(&self.number);
    }
}

struct Service(Arc<Sharing>);

#[tonic::async_trait]
impl Memory for Service {
    type ShareStream = Replies<ShareFrame>;

    async fn share(&self, request: Request<Streaming<ShareFrame>>) -> Reply<Self::ShareStream> {
        Caller::of(&request).require_peer()?;
        let ((outbound, frames), sharing) = (mpsc::channel(1), self.0.clone());
        // It runs in a task, since a reply stream is not polled while its reader is behind.
        tokio::spawn(self.0.stopping.clone().run_until_cancelled_owned(async move {
            _ = sharing.share(request.into_inner(), outbound).await;
        }));
        Ok(until_stopping(ReceiverStream::new(frames).map(Ok), &self.0.stopping))
    }
}
