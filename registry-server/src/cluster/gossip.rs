//! Sets chitchat up, and publishes this node's facts through it.
//!
//! In chitchat each node writes only its own versioned keys, and peers repair their copies in rounds of gossip. Rounds
//! alone would be slow, so each change is also pushed to the peers at once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use chitchat::{Chitchat, ChitchatConfig, ChitchatId, FailureDetectorConfig};
use muster_proto::cluster::Identity;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    beacon::{self, Checksum},
    intake::Intake,
    keys,
    messages::Push,
    sessions::{NO_ADDRESS, Sessions},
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
const BURST: Duration = Duration::from_millis(250);

/// How many facts to take under the core's lock at a time.
const BATCH: usize = 1024;

pub(super) struct Gossip {
    pub(super) engine: Arc<tokio::sync::Mutex<Chitchat>>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) intake: Arc<Intake>,
    registry: Registry,
    checksum: Mutex<Checksum>,
    pub(super) facts_published: AtomicU64,
}

pub(super) fn chitchat_id(node: &Identity) -> ChitchatId {
    ChitchatId::new(node.url.as_str(), node.id, NO_ADDRESS)
}

/// `relay_for` is how long a dead node's state is passed on. Chitchat's verdict on who is dead is used for nothing else.
pub(super) fn config(own: ChitchatId, relay_for: Duration) -> ChitchatConfig {
    ChitchatConfig {
        chitchat_id: own,
        cluster_id: PROTOCOL.into(),
        gossip_interval: COLLECTION_INTERVAL,
        listen_addr: NO_ADDRESS,
        seed_nodes: Vec::new(),
        failure_detector_config: FailureDetectorConfig {
            dead_node_grace_period: 2 * relay_for.max(Duration::from_secs(60)),
            ..Default::default()
        },
        marked_for_deletion_grace_period: WITHDRAWAL_LIFE,
        catchup_callback: None,
        // Chitchat would copy the whole state of every node that passed this, after every change.
        extra_liveness_predicate: Some(Box::new(|_| false)),
    }
}

impl Gossip {
    pub(super) async fn start(own: &Identity, registry: Registry) -> anyhow::Result<Self> {
        let intake = Arc::new(Intake::new(registry.clone(), NodeId(own.id)));
        let (on_reset, on_key) = (intake.clone(), intake.clone());
        let mut config = config(chitchat_id(own), registry.rules().hold());
        config.catchup_callback = Some(Box::new(move || on_reset.on_reset()));
        let sessions = Sessions::start(config, registry.clone()).await?;
        let engine = sessions.task().chitchat();
        engine.lock().await.subscribe_event("", move |event| on_key.on_key(event)).forever();
        let (checksum, facts_published) = Default::default();
        Ok(Self { engine, sessions, intake, registry, checksum, facts_published })
    }

    /// Publishes each change at once. Rounds at intervals relay what other nodes publish, and make up for any lost push.
    pub(super) async fn keep_publishing(&self) {
        let (mut paused_until, mut next_round) = (Instant::now(), Instant::now());
        loop {
            self.publish(&mut *self.engine.lock().await);
            if next_round <= Instant::now() {
                next_round = Instant::now() + BEACON_INTERVAL;
                self.sessions.start_rounds();
            }
            paused_until = paused_until.max(Instant::now()) + PAUSE;
            let pause = paused_until.saturating_duration_since(Instant::now() + BURST);
            if !pause.is_zero() {
                sleep(pause).await;
            }
            _ = timeout_at(next_round, self.registry.facts_waiting()).await;
        }
    }

    /// Writes the core's unpublished facts and a beacon after them, and sends them on.
    pub(super) fn publish(&self, engine: &mut Chitchat) {
        let (own, mut checksum) = (engine.self_node_state(), self.checksum.lock());
        let mut push = Push::after(own);
        loop {
            let facts = self.registry.with(|state| state.take_facts(BATCH));
            self.facts_published.fetch_add(facts.len() as u64, Ordering::Relaxed);
            for (key, value) in facts.iter().map(keys::encode) {
                checksum.write(own, &key, value);
                push.add(own, &key);
            }
            if facts.len() < BATCH {
                break;
            }
        }
        checksum.write_beacon(own);
        push.add(own, beacon::KEY);
        self.sessions.push(push.finish().as_ref());
    }

    /// Gives peers what is left, waiting only briefly for any that is slow.
    pub(super) async fn flush(&self) {
        self.publish(&mut *self.engine.lock().await);
        let delivered = async {
            // A round's last message is not answered, so it takes a second round to show that it arrived.
            for _ in 0..2 {
                self.sessions.start_rounds();
                while !self.sessions.are_idle() {
                    sleep(Duration::from_millis(2)).await;
                }
            }
        };
        _ = timeout(Duration::from_secs(1), delivered).await;
    }
}

impl Drop for Gossip {
    fn drop(&mut self) {
        self.sessions.task().abort();
    }
}
