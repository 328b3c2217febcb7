//! Chitchat's transport: gRPC streams, called lines here, in place of UDP.
//!
//! Chitchat names its partners by socket address, so each line is given a made-up one. All rounds of gossip are started
//! from here. Those that chitchat starts by its own timer go to an address that is no line's, and are dropped.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{Ipv6Addr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, bail};
use async_trait::async_trait;
use bytes::Bytes;
use chitchat::{
    ChitchatHandle, ChitchatMessage, Deserializable, Serializable,
    transport::{Socket, Transport},
};
use futures_util::FutureExt;
use muster_proto::cluster::{GossipFrame, Identity, gossip_frame::Frame};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::timeout};
use tonic::Streaming;

use super::digest;
use crate::{model::NodeId, registry::wall_clock};

/// The address that every node gives chitchat as its own.
pub(super) const NOWHERE: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0);

/// Every line carries a round with each beacon, so one that is quiet for this long is broken.
pub(super) const LINE_TIMEOUT: Duration = Duration::from_secs(5);

/// Pushes may fill half of it. A line has one round under way in each direction, which is at most three messages.
const LINE_BACKLOG: usize = 32;

/// Chitchat stops a message at the first value that would take it past 64 kB, and a value can be nearly that large. So
/// even a message of this size may have more behind it.
const MAY_BE_CUT: usize = 4 * 1024;

#[derive(Debug)]
struct Line {
    node: NodeId,
    /// This node opened it.
    dialled: bool,
    outbound: mpsc::Sender<GossipFrame>,
    round: Round,
    pace: Pace,
}

/// Whether the other end of a line can use a push, for which it must have been sent all that came before.
#[derive(Debug, PartialEq, Eq)]
enum Pace {
    Behind,
    /// Chitchat is working out what it lacks. These pushes may be too late for that, and wait to follow it.
    CatchingUp(Vec<Bytes>),
    InStep,
}

/// One round at a time is what makes catching up back off: the busier the nodes, the more each round carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Round {
    Idle,
    UnderWay,
    /// There is news that the one under way may have missed.
    UnderWayAndDue,
}

pub(super) struct Switchboard {
    lines: Mutex<Lines>,
    inbound: mpsc::Sender<(SocketAddr, ChitchatMessage)>,
    engine: OnceLock<ChitchatHandle>,
}

#[derive(Default)]
struct Lines {
    open: BTreeMap<SocketAddr, Line>,
    ever_opened: u128,
}

impl Lines {
    /// For each linked node, the line that this node opened to it, or else those that it opened.
    fn leading_out(&mut self) -> impl Iterator<Item = (SocketAddr, &mut Line)> {
        let dialled: Vec<_> =
            self.open.values().filter(|line| line.dialled).map(|line| line.node).collect();
        self.open.iter_mut().filter_map(move |(address, line)| {
            let is_used = line.dialled || !dialled.contains(&line.node);
            if !is_used {
                line.pace = Pace::Behind;
            }
            is_used.then_some((*address, line))
        })
    }
}

impl Line {
    /// Says whether there was room.
    fn send(&self, message: Bytes) -> bool {
        // Every round tells the time in each direction, and the many pushes need not.
        let sent_at = if digest::is_in(&message) { wall_clock() } else { 0 };
        self.outbound
            .try_send(GossipFrame { frame: Some(Frame::Message(message)), sent_at })
            .is_ok()
    }
}

impl Switchboard {
    /// A switchboard, and the transport to start chitchat with.
    pub(super) fn new() -> (Arc<Self>, impl Transport) {
        let (inbound, receiver) = mpsc::channel(LINE_BACKLOG);
        let switchboard =
            Arc::new(Self { lines: Mutex::default(), inbound, engine: OnceLock::new() });
        (switchboard.clone(), Plug(Mutex::new(Some(Port { switchboard, inbound: receiver }))))
    }

    pub(super) fn connect_engine(&self, engine: ChitchatHandle) {
        _ = self.engine.set(engine);
    }

    pub(super) fn stop_engine(&self) {
        self.engine.get().inspect(|engine| engine.abort());
    }

    /// The outbound half of a new line, with this node's hello already in it.
    pub(super) fn greet(
        own: &Identity,
    ) -> (mpsc::Sender<GossipFrame>, mpsc::Receiver<GossipFrame>) {
        let (sender, receiver) = mpsc::channel(LINE_BACKLOG);
        _ = sender.try_send(GossipFrame { frame: Some(Frame::Hello(own.clone())), sent_at: 0 });
        (sender, receiver)
    }

    /// Waits for the other end's hello.
    pub(super) async fn hello(frames: &mut Streaming<GossipFrame>) -> anyhow::Result<Identity> {
        match next_frame(frames).await?.0 {
            Frame::Hello(identity) => Ok(identity),
            Frame::Message(_) => bail!("it did not say hello first"),
        }
    }

    /// Opens a line at once. The future carries gossip over it until that fails, and says why. `note_clock` is given each
    /// reading of the other end's wall clock.
    pub(super) fn carry(
        &self,
        node: NodeId,
        dialled: bool,
        outbound: mpsc::Sender<GossipFrame>,
        mut frames: Streaming<GossipFrame>,
        note_clock: impl Fn(u64),
    ) -> impl Future<Output = anyhow::Error> {
        let line =
            self.open(Line { node, dialled, outbound, round: Round::Idle, pace: Pace::Behind });
        self.start_rounds();
        let carried = async move {
            // Otherwise only its address would move in here, and the line would close at once.
            let line = line;
            loop {
                let (Frame::Message(bytes), sent_at) = next_frame(&mut frames).await? else {
                    bail!("it said hello twice")
                };
                if sent_at > 0 {
                    note_clock(sent_at);
                }
                let bytes = self.excuse_from_omitted_nodes(bytes).await;
                let message = ChitchatMessage::deserialize(&mut &*bytes)
                    .context("its gossip cannot be read")?;
                self.inbound
                    .send((line.address, message))
                    .await
                    .ok()
                    .context("gossip has stopped")?;
            }
        };
        carried.map(|Err(error): anyhow::Result<Infallible>| error)
    }

    /// See [`digest`].
    async fn excuse_from_omitted_nodes(&self, message: Bytes) -> Bytes {
        let Some(engine) = self.engine.get().filter(|_| digest::is_in(&message)) else {
            return message;
        };
        let engine = engine.chitchat();
        let engine = engine.lock().await;
        let withheld: Vec<_> = engine.scheduled_for_deletion_nodes().collect();
        // Not only the dead ones: a node that has just started takes seconds to tell which those are.
        let others = engine.node_states().keys().filter(|it| *it != engine.self_chitchat_id());
        let relayed: Vec<_> = others.filter(|it| !withheld.contains(it)).collect();
        if relayed.is_empty() { message } else { digest::with_all_of(message, &relayed) }
    }

    /// Starts a round with each linked node.
    pub(super) fn start_rounds(&self) {
        for (address, line) in self.lines.lock().leading_out() {
            self.start_round(address, line);
        }
    }

    /// Sends each linked node a [push](super::push), or starts a round with it if it is behind or there is no push.
    pub(super) fn push(&self, push: Option<&Bytes>) {
        for (address, line) in self.lines.lock().leading_out() {
            self.push_on(address, line, push.cloned());
        }
    }

    fn push_on(&self, address: SocketAddr, line: &mut Line, push: Option<Bytes>) {
        let has_room = line.outbound.capacity() > LINE_BACKLOG / 2;
        match (&mut line.pace, push) {
            (Pace::InStep, Some(push)) if has_room => _ = line.send(push),
            (Pace::CatchingUp(waiting), Some(push)) => waiting.push(push),
            _ => {
                line.pace = Pace::Behind;
                self.start_round(address, line);
            }
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.lines.lock().open.values().all(|line| line.round == Round::Idle)
    }

    fn open(&self, line: Line) -> OpenLine<'_> {
        let mut lines = self.lines.lock();
        lines.ever_opened += 1;
        let address = (Ipv6Addr::from_bits(lines.ever_opened), 1).into();
        lines.open.insert(address, line);
        OpenLine { switchboard: self, address }
    }

    fn start_round(&self, address: SocketAddr, line: &mut Line) {
        if line.round != Round::Idle {
            line.round = Round::UnderWayAndDue;
        } else if self.engine.get().is_some_and(|engine| engine.gossip(address).is_ok()) {
            line.round = Round::UnderWay;
        }
    }
}

/// The next frame, and its `sent_at`.
async fn next_frame(frames: &mut Streaming<GossipFrame>) -> anyhow::Result<(Frame, u64)> {
    let Ok(frame) = timeout(LINE_TIMEOUT, frames.message()).await else {
        bail!("it has sent nothing for {LINE_TIMEOUT:?}")
    };
    let frame = frame.map_err(|status| anyhow::anyhow!("the link broke: {}", status.message()))?;
    frame.and_then(|frame| Some((frame.frame?, frame.sent_at))).context("it closed the link")
}

/// Takes a line off the switchboard when its task ends or is dropped.
struct OpenLine<'a> {
    switchboard: &'a Switchboard,
    address: SocketAddr,
}

impl Drop for OpenLine<'_> {
    fn drop(&mut self) {
        self.switchboard.lines.lock().open.remove(&self.address);
    }
}

struct Plug(Mutex<Option<Port>>);

#[async_trait]
impl Transport for Plug {
    async fn open(&self, _: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        Ok(Box::new(self.0.lock().take().context("the transport is already open")?))
    }
}

/// Chitchat's end of the switchboard. It runs in the one gossip task, so a round started here begins only once the
/// present message has been dealt with.
struct Port {
    switchboard: Arc<Switchboard>,
    inbound: mpsc::Receiver<(SocketAddr, ChitchatMessage)>,
}

#[async_trait]
impl Socket for Port {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        if to == NOWHERE {
            return Ok(());
        }
        let bytes = message.serialize_to_vec();
        let (ends_round, may_be_cut) =
            (matches!(message, ChitchatMessage::Ack { .. }), bytes.len() > MAY_BE_CUT);
        let lines = &mut self.switchboard.lines.lock().open;
        let Some(line) = lines.get_mut(&to) else { return Ok(()) };
        if !line.send(bytes.into()) {
            // Dropping the sender ends the stream, and whoever dialled it will dial again.
            lines.remove(&to);
        } else if ends_round && may_be_cut {
            if line.pace != Pace::InStep {
                line.pace = Pace::Behind;
            }
            self.switchboard.start_round(to, line);
        } else if let (true, Pace::CatchingUp(waiting)) = (ends_round, &mut line.pace) {
            let waiting = std::mem::take(waiting);
            line.pace = Pace::InStep;
            waiting.into_iter().for_each(|push| self.switchboard.push_on(to, line, Some(push)));
        }
        Ok(())
    }

    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        let (from, message) = self.inbound.recv().await.context("the switchboard has gone")?;
        if matches!(message, ChitchatMessage::SynAck { .. })
            && let Some(line) = self.switchboard.lines.lock().open.get_mut(&from)
        {
            if line.pace == Pace::Behind {
                line.pace = Pace::CatchingUp(Vec::new());
            }
            let due = std::mem::replace(&mut line.round, Round::Idle) == Round::UnderWayAndDue;
            if due || message.serialized_len() > MAY_BE_CUT {
                self.switchboard.start_round(from, line);
            }
        }
        Ok((from, message))
    }
}

#[cfg(test)]
mod tests {
    use chitchat::{ChitchatConfig, ChitchatId, spawn_chitchat};

    use super::*;
    use crate::cluster::header::SYN;

    /// A round's first message, whose digest names these nodes.
    fn syn(nodes: &[&ChitchatId]) -> Bytes {
        let mut message = SYN.to_vec();
        0_u16.serialize(&mut message);
        "cluster".serialize(&mut message);
        digest::with_all_of(message.into(), nodes)
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_is_excused_from_a_node_that_this_one_has_only_just_heard_of()
    -> anyhow::Result<()> {
        let [own, other] = [1, 2].map(|id| ChitchatId::new("http://a", id, NOWHERE));
        let config = ChitchatConfig {
            chitchat_id: own,
            cluster_id: "cluster".into(),
            gossip_interval: Duration::from_secs(5),
            listen_addr: NOWHERE,
            seed_nodes: Vec::new(),
            failure_detector_config: Default::default(),
            marked_for_deletion_grace_period: Duration::from_secs(60),
            catchup_callback: None,
            extra_liveness_predicate: None,
        };
        let (switchboard, transport) = Switchboard::new();
        switchboard.connect_engine(spawn_chitchat(config, Vec::new(), &transport).await?);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(switchboard.excuse_from_omitted_nodes(syn(&[])).await, syn(&[]));

        let news = ChitchatMessage::deserialize(&mut &*syn(&[&other]))?;
        switchboard.inbound.send((NOWHERE, news)).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(switchboard.excuse_from_omitted_nodes(syn(&[])).await, syn(&[&other]));
        Ok(())
    }
}
