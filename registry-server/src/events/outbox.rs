//! The ordered queue of events for one other node. One request is under way at a time, with all that has queued up.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use muster_net::{Link, task};
use muster_proto::events::{ForwardRequest, Forwarded, Target, relay_client::RelayClient};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{Cluster, PeerError, answer},
    model::{NodeId, wire},
};

const QUEUE: usize = 4096;
/// The most that the queued events may take. Without it, the queue of a stalled node could reach a gigabyte.
const QUEUE_BYTES: usize = 32 << 20;
/// With one event more, a request stays under gRPC's usual limit of 4 MiB.
const BATCH_BYTES: usize = 1 << 20;
/// The longest that a silent node delays a publisher. After that none waits for it until it answers again.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// What all of a node's outboxes share.
pub(super) struct Origin {
    pub(super) node: NodeId,
    pub(super) cluster: Arc<Cluster>,
    /// The number of the next request, by which a peer refuses one that has been overtaken.
    pub(super) sequence: AtomicU64,
}

pub(super) struct Outbox {
    destination: Arc<Destination>,
    queue: mpsc::Sender<Queued>,
    /// A permit for each byte.
    room: Arc<Semaphore>,
    _sender: AbortOnDropHandle<()>,
}

struct Destination {
    origin: Arc<Origin>,
    url: Arc<str>,
    health: Mutex<Health>,
}

#[derive(Clone, Copy)]
struct Health {
    /// The last request failed.
    is_down: bool,
    /// When an event was last lost, until that has been reported to the node.
    lost_at: Option<Instant>,
}

struct Queued {
    event: Forwarded,
    handed: oneshot::Sender<u32>,
    _room: OwnedSemaphorePermit,
}

impl Outbox {
    pub(super) fn open(origin: Arc<Origin>, url: Arc<str>, lost_at: Option<Instant>) -> Self {
        let health = Mutex::new(Health { is_down: false, lost_at });
        let destination = Arc::new(Destination { origin, url, health });
        let (queue, queued) = mpsc::channel(QUEUE);
        let sending = destination.clone().send_queued(queued);
        let sender = AbortOnDropHandle::new(task::spawn("relays events to a peer", sending));
        Self { destination, queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)), _sender: sender }
    }

    /// Queues the event now. The result is how many subscribers took it, if the node confirms that.
    pub(super) fn send(&self, event: Forwarded) -> impl Future<Output = Option<u32>> + use<> {
        let (handed, confirmation) = oneshot::channel();
        let mut health = self.destination.health.lock();
        // Events for a node that is down still go, since it may be back; but they are not waited for.
        let is_awaited = !health.is_down;
        let bytes = event.encoded_len().try_into().unwrap_or(u32::MAX);
        let room = self.room.clone().try_acquire_many_owned(bytes);
        if !room.is_ok_and(|_room| self.queue.try_send(Queued { event, handed, _room }).is_ok()) {
            health.lost_at = Some(Instant::now());
        }
        async move { if is_awaited { confirmation.await.ok() } else { None } }
    }

    pub(super) fn find(&self, target: Target) -> impl Future<Output = Vec<String>> + use<> {
        let destination = self.destination.clone();
        async move {
            if destination.health.lock().is_down {
                return Vec::new();
            }
            let Ok(mut client) = destination.client() else { return Vec::new() };
            let found = answer(CALL_TIMEOUT, client.find(target)).await;
            found.map(|found| found.services).unwrap_or_default()
        }
    }

    /// Every publisher has had its answer by now, so the queue holds only what was not waited for.
    pub(super) async fn close(self) {
        let Self { destination, _sender: sender, .. } = self;
        drop(sender);
        let Health { is_down, lost_at } = *destination.health.lock();
        let lost_at = is_down.then(Instant::now).or(lost_at);
        _ = timeout(CLOSE_TIMEOUT, destination.forward(Vec::new(), lost_at, true)).await;
    }
}

impl Destination {
    async fn send_queued(self: Arc<Self>, mut queue: mpsc::Receiver<Queued>) {
        loop {
            // A loss is reported even if no event follows it.
            let wait = match *self.health.lock() {
                Health { lost_at: None, .. } => Duration::MAX,
                Health { is_down: true, .. } => RETRY_INTERVAL,
                Health { is_down: false, .. } => Duration::ZERO,
            };
            let mut next = match timeout(wait, queue.recv()).await {
                Ok(None) => return,
                next => next.unwrap_or_default(),
            };
            let (mut events, mut confirmations, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some(Queued { event, handed, .. }) = next {
                bytes += event.encoded_len();
                events.push(event);
                confirmations.push(handed);
                next = if bytes < BATCH_BYTES { queue.try_recv().ok() } else { None };
            }
            let reported = self.health.lock().lost_at;
            let outcome = self.forward(events, reported, false).await;
            let mut health = self.health.lock();
            let was_down = std::mem::replace(&mut health.is_down, outcome.is_err());
            match outcome {
                Ok(counts) => {
                    health.lost_at.take_if(|lost_at| Some(*lost_at) == reported);
                    confirmations
                        .into_iter()
                        .zip(counts)
                        .for_each(|(to, count)| _ = to.send(count));
                }
                Err(error) => {
                    // Those still queued are given up too, or each of their publishers would wait its turn to fail.
                    let queued = std::iter::from_fn(|| queue.try_recv().ok()).count();
                    if confirmations.len() + queued > 0 {
                        health.lost_at = Some(Instant::now());
                    }
                    if !was_down {
                        tracing::warn!(peer = %self.url, "cannot relay events: {error}");
                    }
                }
            }
        }
    }

    async fn forward(
        &self,
        events: Vec<Forwarded>,
        lost_at: Option<Instant>,
        last: bool,
    ) -> Result<Vec<u32>, PeerError> {
        let request = ForwardRequest {
            node: self.origin.node.0,
            sequence: self.origin.sequence.fetch_add(1, Ordering::Relaxed),
            events,
            lost_ago: lost_at.and_then(|lost_at| wire::write_span(lost_at.elapsed())),
            last,
        };
        Ok(answer(CALL_TIMEOUT, self.client()?.forward(request)).await?.subscribers)
    }

    fn client(&self) -> Result<RelayClient<Link>, PeerError> {
        self.origin.cluster.link_to(&self.url).map(RelayClient::new)
    }
}
