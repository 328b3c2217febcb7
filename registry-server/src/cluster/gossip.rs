//! The chitchat engine: how it is set up, and what this node writes into it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use chitchat::{Chitchat, ChitchatConfig, ChitchatId, FailureDetectorConfig, spawn_chitchat};
use futures_util::{FutureExt, future::BoxFuture};
use muster_proto::cluster::Identity;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    beacon::{self, Tally},
    intake::Intake,
    push::Push,
    switchboard::{NOWHERE, Switchboard},
    topics,
};
use crate::{model::NodeId, registry::Registry, state::BEACON_INTERVAL};

/// Changes with any change to the keys or values that an older node would misread.
const PROTOCOL: &str = "muster-1";

/// Chitchat's own timer only collects garbage here, and does so by looking at every key.
const COLLECTION_INTERVAL: Duration = Duration::from_secs(5);

/// How long the mark of a withdrawn key is kept. A peer that misses one is sent the whole state again.
const WITHDRAWAL_LIFE: Duration = Duration::from_secs(120);

/// The pause after each push, which lets the next carry more.
const PAUSE: Duration = Duration::from_millis(1);

/// Pauses are put off until they add up to this, so that only a steady stream of changes is slowed.
const PAUSE_CREDIT: Duration = Duration::from_millis(250);

/// How many facts to take under the core's lock at a time.
const BATCH: usize = 1024;

pub(super) struct Gossip {
    pub(super) engine: Arc<tokio::sync::Mutex<Chitchat>>,
    pub(super) switchboard: Arc<Switchboard>,
    pub(super) intake: Arc<Intake>,
    registry: Registry,
    tally: Mutex<Tally>,
    facts_published: AtomicU64,
}

pub(super) fn chitchat_id(node: &Identity) -> ChitchatId {
    ChitchatId::new(node.url.as_str(), node.id, NOWHERE)
}

impl Gossip {
    /// Starts the engine. The future completes only if that fails.
    pub(super) async fn start(
        own: &Identity,
        registry: Registry,
    ) -> anyhow::Result<(Self, BoxFuture<'static, anyhow::Result<()>>)> {
        // Chitchat relays a dead node's state for half of this. Its verdict on who is dead is used for nothing else.
        let dead_node_grace_period = 2 * registry.rules().hold().max(Duration::from_secs(60));
        let intake = Arc::new(Intake::new(registry.clone(), NodeId(own.id)));
        let (on_reset, on_key) = (intake.clone(), intake.clone());
        let config = ChitchatConfig {
            chitchat_id: chitchat_id(own),
            cluster_id: PROTOCOL.into(),
            gossip_interval: COLLECTION_INTERVAL,
            listen_addr: NOWHERE,
            seed_nodes: Vec::new(),
            failure_detector_config: FailureDetectorConfig {
                dead_node_grace_period,
                ..Default::default()
            },
            marked_for_deletion_grace_period: WITHDRAWAL_LIFE,
            catchup_callback: Some(Box::new(move || on_reset.on_reset())),
            // Chitchat would copy the whole state of every node that passed this, after every change.
            extra_liveness_predicate: Some(Box::new(|_| false)),
        };
        let (switchboard, transport) = Switchboard::new();
        let handle = spawn_chitchat(config, Vec::new(), &transport).await?;
        let (engine, ended) = (handle.chitchat(), handle.termination_watcher().boxed());
        engine.lock().await.subscribe_event("", move |event| on_key.on_key(event)).forever();
        switchboard.connect_engine(handle);
        Ok((
            Self {
                engine,
                switchboard,
                intake,
                registry,
                tally: Mutex::default(),
                facts_published: AtomicU64::new(0),
            },
            ended,
        ))
    }

    /// Publishes each change at once. Rounds at intervals relay what other nodes say, and make up for any lost push.
    pub(super) async fn keep_publishing(&self) {
        let (mut paid_until, mut next_round) = (Instant::now(), Instant::now());
        loop {
            self.publish(&mut *self.engine.lock().await);
            if next_round <= Instant::now() {
                next_round = Instant::now() + BEACON_INTERVAL;
                self.switchboard.start_rounds();
            }
            paid_until = paid_until.max(Instant::now()) + PAUSE;
            let owed = paid_until.saturating_duration_since(Instant::now() + PAUSE_CREDIT);
            if !owed.is_zero() {
                sleep(owed).await;
            }
            _ = timeout_at(next_round, self.registry.facts_waiting()).await;
        }
    }

    /// Writes the core's unpublished facts and a beacon after them, and sends them on.
    pub(super) fn publish(&self, engine: &mut Chitchat) {
        let (own, mut tally) = (engine.self_node_state(), self.tally.lock());
        let mut push = Push::after(own);
        loop {
            let facts = self.registry.with(|state| state.take_facts(BATCH));
            self.facts_published.fetch_add(facts.len() as u64, Ordering::Relaxed);
            for (key, value) in facts.iter().map(topics::encode) {
                tally.write(own, &key, value);
                push.add(own, &key);
            }
            if facts.len() < BATCH {
                break;
            }
        }
        tally.write_beacon(own);
        push.add(own, beacon::KEY);
        self.switchboard.push(push.finish().as_ref());
    }

    /// Gives peers what is left, waiting only briefly for any that is slow.
    pub(super) async fn flush(&self) {
        self.publish(&mut *self.engine.lock().await);
        let delivered = async {
            // A round's last message is not answered, so it takes a second round to show that it arrived.
            for _ in 0..2 {
                self.switchboard.start_rounds();
                while !self.switchboard.is_idle() {
                    sleep(Duration::from_millis(2)).await;
                }
            }
        };
        _ = timeout(Duration::from_secs(1), delivered).await;
    }

    pub(super) fn facts_published(&self) -> u64 {
        self.facts_published.load(Ordering::Relaxed)
    }
}

impl Drop for Gossip {
    fn drop(&mut self) {
        self.switchboard.stop_engine();
    }
}
