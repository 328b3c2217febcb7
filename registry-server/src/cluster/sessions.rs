//! Chitchat's transport: authenticated gRPC streams in place of UDP.
//!
//! Each stream is a session with one peer. Chitchat names its partners by socket address, so each session is given a
//! made-up one. All rounds of gossip are started from here. Those that chitchat starts by its own timer go to
//! [`NO_ADDRESS`], and are dropped.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use chitchat::{
    ChitchatConfig, ChitchatHandle, ChitchatMessage, Deserializable, Serializable, spawn_chitchat,
    transport::{Socket, Transport},
};
use futures_util::FutureExt;
use muster_proto::cluster::{GossipFrame, Identity, gossip_frame::Frame};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tonic::Streaming;

use super::{
    error::{PeerError, next_message},
    messages::{self, MAY_BE_TRUNCATED},
};
use crate::registry::Registry;

/// The address that every node gives chitchat as its own.
pub(super) const NO_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0);

/// Every session carries a round with each beacon, so one that is quiet for this long is broken.
pub(super) const SESSION_TIMEOUT: Duration = Duration::from_secs(5);

/// Pushes may fill half of it. A session has one round under way in each direction, which is at most three messages.
const BACKLOG: usize = 32;

struct Session {
    peer: u64,
    /// This node opened it.
    dialled: bool,
    outbound: mpsc::Sender<GossipFrame>,
    round: Round,
    progress: Progress,
}

/// Whether a peer can use a push, for which it must have been sent all that came before.
#[derive(PartialEq, Eq)]
enum Progress {
    Behind,
    /// Chitchat is working out what the peer lacks. These pushes may be too late for that, and are sent after it.
    CatchingUp(Vec<Bytes>),
    UpToDate,
}

/// One round at a time is what makes catching up back off: the busier the nodes, the more each round carries.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Idle,
    UnderWay,
    /// There are changes that the round under way may have missed.
    UnderWayAndDue,
}

impl Session {
    /// Says whether there was room. `sent_at` is this node's wall clock, or 0.
    fn send(&self, message: Bytes, sent_at: u64) -> bool {
        let frame = GossipFrame { frame: Some(Frame::Message(message)), sent_at };
        self.outbound.try_send(frame).is_ok()
    }
}

#[derive(Default)]
struct Table {
    open: BTreeMap<SocketAddr, Session>,
    ever_opened: u128,
}

impl Table {
    /// The sessions to send on: for each peer, the one that this node opened, or else those that the peer opened.
    fn preferred(&mut self) -> impl Iterator<Item = (SocketAddr, &mut Session)> {
        let dialled: Vec<_> =
            self.open.values().filter(|it| it.dialled).map(|it| it.peer).collect();
        self.open.iter_mut().filter_map(move |(address, session)| {
            let is_used = session.dialled || !dialled.contains(&session.peer);
            if !is_used {
                session.progress = Progress::Behind;
            }
            is_used.then_some((*address, session))
        })
    }
}

/// The open sessions, and the chitchat task that they feed.
pub(super) struct Sessions {
    table: Mutex<Table>,
    inbound: mpsc::Sender<(SocketAddr, ChitchatMessage)>,
    task: OnceLock<ChitchatHandle>,
    registry: Registry,
}

impl Sessions {
    /// Starts chitchat, with no session yet.
    pub(super) async fn start(
        config: ChitchatConfig,
        registry: Registry,
    ) -> anyhow::Result<Arc<Self>> {
        let (inbound, received) = mpsc::channel(BACKLOG);
        let sessions =
            Arc::new(Self { table: Mutex::default(), inbound, task: OnceLock::new(), registry });
        let socket = SessionSocket { sessions: sessions.clone(), received };
        let transport = SingleSocket(Mutex::new(Some(socket)));
        _ = sessions.task.set(spawn_chitchat(config, Vec::new(), &transport).await?);
        Ok(sessions)
    }

    pub(super) fn task(&self) -> &ChitchatHandle {
        self.task.get().expect("it is set before any session opens")
    }

    /// Opens a session at once. The future carries gossip over it until that fails, and says why.
    pub(super) fn open(
        &self,
        peer: Identity,
        dialled: bool,
        outbound: mpsc::Sender<GossipFrame>,
        mut frames: Streaming<GossipFrame>,
    ) -> impl Future<Output = PeerError> {
        let (round, progress) = (Round::Idle, Progress::Behind);
        let guard = self.insert(Session { peer: peer.id, dialled, outbound, round, progress });
        self.start_rounds();
        let received = async move {
            // Otherwise only its address would move in here, and the session would close at once.
            let guard = guard;
            loop {
                let (Frame::Message(mut bytes), sent_at) = next_frame(&mut frames).await? else {
                    return Err(PeerError::OutOfOrder("a second hello"));
                };
                if sent_at > 0 {
                    self.registry.with(|state| state.note_clock(&peer.url, sent_at));
                }
                if messages::has_digest(&bytes) {
                    bytes = messages::complete_digest(bytes, &*self.task().chitchat().lock().await);
                }
                let message =
                    ChitchatMessage::deserialize(&mut &*bytes).map_err(PeerError::Unreadable)?;
                self.inbound
                    .send((guard.address, message))
                    .await
                    .map_err(|_| PeerError::Stopped)?;
            }
        };
        received.map(|Err(error): Result<Infallible, PeerError>| error)
    }

    /// Starts a round with each peer.
    pub(super) fn start_rounds(&self) {
        for (address, session) in self.table.lock().preferred() {
            self.start_round(address, session);
        }
    }

    /// Sends each peer a [push](messages::Push), or starts a round with it if it is behind or there is no push.
    pub(super) fn push(&self, push: Option<&Bytes>) {
        for (address, session) in self.table.lock().preferred() {
            self.push_on(address, session, push.cloned());
        }
    }

    pub(super) fn are_idle(&self) -> bool {
        self.table.lock().open.values().all(|session| session.round == Round::Idle)
    }

    fn push_on(&self, address: SocketAddr, session: &mut Session, push: Option<Bytes>) {
        let has_room = session.outbound.capacity() > BACKLOG / 2;
        match (&mut session.progress, push) {
            (Progress::UpToDate, Some(push)) if has_room => _ = session.send(push, 0),
            (Progress::CatchingUp(waiting), Some(push)) => waiting.push(push),
            _ => {
                session.progress = Progress::Behind;
                self.start_round(address, session);
            }
        }
    }

    fn insert(&self, session: Session) -> SessionGuard<'_> {
        let mut table = self.table.lock();
        table.ever_opened += 1;
        let address = (Ipv6Addr::from_bits(table.ever_opened), 1).into();
        table.open.insert(address, session);
        SessionGuard { sessions: self, address }
    }

    fn start_round(&self, address: SocketAddr, session: &mut Session) {
        if session.round != Round::Idle {
            session.round = Round::UnderWayAndDue;
        } else if self.task().gossip(address).is_ok() {
            session.round = Round::UnderWay;
        }
    }
}

/// The outbound half of a new session, with this node's hello already in it.
pub(super) fn greet(own: &Identity) -> (mpsc::Sender<GossipFrame>, mpsc::Receiver<GossipFrame>) {
    let (sender, receiver) = mpsc::channel(BACKLOG);
    _ = sender.try_send(GossipFrame { frame: Some(Frame::Hello(own.clone())), sent_at: 0 });
    (sender, receiver)
}

/// Waits for the peer's hello.
pub(super) async fn hello(frames: &mut Streaming<GossipFrame>) -> Result<Identity, PeerError> {
    match next_frame(frames).await?.0 {
        Frame::Hello(identity) => Ok(identity),
        Frame::Message(_) => Err(PeerError::OutOfOrder("gossip before its hello")),
    }
}

/// The next frame, and its `sent_at`.
async fn next_frame(frames: &mut Streaming<GossipFrame>) -> Result<(Frame, u64), PeerError> {
    let frame = next_message(SESSION_TIMEOUT, frames).await?;
    frame.and_then(|frame| Some((frame.frame?, frame.sent_at))).ok_or(PeerError::Closed)
}

/// Removes a session from the table when its task ends or is dropped.
struct SessionGuard<'a> {
    sessions: &'a Sessions,
    address: SocketAddr,
}

impl Drop for SessionGuard<'_> {
    fn drop(&mut self) {
        self.sessions.table.lock().open.remove(&self.address);
    }
}

/// Gives chitchat the one socket that it opens.
struct SingleSocket(Mutex<Option<SessionSocket>>);

#[async_trait]
impl Transport for SingleSocket {
    async fn open(&self, _: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        Ok(Box::new(self.0.lock().take().context("the transport is already open")?))
    }
}

/// It runs in chitchat's one task, so a round started here begins only once the present message has been dealt with.
struct SessionSocket {
    sessions: Arc<Sessions>,
    received: mpsc::Receiver<(SocketAddr, ChitchatMessage)>,
}

#[async_trait]
impl Socket for SessionSocket {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        if to == NO_ADDRESS {
            return Ok(());
        }
        let (sessions, bytes) = (&self.sessions, message.serialize_to_vec());
        let ends_round = matches!(message, ChitchatMessage::Ack { .. });
        let may_be_truncated = bytes.len() > MAY_BE_TRUNCATED;
        // Every round tells the time in each direction, so the many pushes need not.
        let wall_clock = || sessions.registry.with(|state| state.now().wall);
        let sent_at = if messages::has_digest(&bytes) { wall_clock() } else { 0 };
        let open = &mut sessions.table.lock().open;
        let Some(session) = open.get_mut(&to) else { return Ok(()) };
        if !session.send(bytes.into(), sent_at) {
            // Dropping the sender ends the stream, and whoever dialled it will dial again.
            open.remove(&to);
        } else if ends_round && may_be_truncated {
            if session.progress != Progress::UpToDate {
                session.progress = Progress::Behind;
            }
            sessions.start_round(to, session);
        } else if let (true, Progress::CatchingUp(waiting)) = (ends_round, &mut session.progress) {
            let waiting = std::mem::take(waiting);
            session.progress = Progress::UpToDate;
            waiting.into_iter().for_each(|push| sessions.push_on(to, session, Some(push)));
        }
        Ok(())
    }

    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        let (from, message) = self.received.recv().await.context("the sessions have gone")?;
        if matches!(message, ChitchatMessage::SynAck { .. })
            && let Some(session) = self.sessions.table.lock().open.get_mut(&from)
        {
            if session.progress == Progress::Behind {
                session.progress = Progress::CatchingUp(Vec::new());
            }
            let due = std::mem::replace(&mut session.round, Round::Idle) == Round::UnderWayAndDue;
            if due || message.serialized_len() > MAY_BE_TRUNCATED {
                self.sessions.start_round(from, session);
            }
        }
        Ok((from, message))
    }
}
