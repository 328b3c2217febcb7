//! Runs whole clusters under seeded faults, on an in-memory network and tokio's paused clock.
//!
//! The nodes run the real state, chitchat, links, joins, pushes and drains. Their connections are delayed, cut and broken,
//! their wall clocks are wrong, and they stop, crash and restart. The invariants in [`checks`] are checked at every step.
//!
//! `MUSTER_SEEDS=17..18` reruns one seed, and a wider range searches further. Tokio and chitchat order simultaneous events
//! at random, so a failure may take several runs of its seed to come back.

mod checks;
mod client;
mod clocks;
mod drains;
mod network;
mod node;

use std::{collections::BTreeMap, ops::Range, sync::atomic::Ordering, time::Duration};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use self::{
    checks::{Knowledge, Published, Write},
    client::Client,
    drains::Drain,
    network::Network,
    node::Machine,
};
use super::Rules;
use crate::{
    model::NodeId,
    settings::{Leases, SelfPreservation},
};

/// Times are in milliseconds since the simulation began.
type Millis = u64;

/// The true wall clock at that beginning.
const EPOCH: u64 = 1_700_000_000_000;
const STEP: Millis = 200;
const HOLD: Millis = 10_000;
const GRACE: Millis = 3_000;
const CHAOS: Millis = 36_000;
/// The longest wait for a condition: time for a lease to run out, be preserved and be relayed, or a tombstone's review.
const DEADLINE: Millis = 90_000;
const CLIENTS: usize = 6;

fn rules() -> Rules {
    let millis = Duration::from_millis;
    Rules {
        leases: Leases { ping_interval: millis(1_000), grace: millis(GRACE), ..Leases::default() },
        self_preservation: SelfPreservation {
            hold: millis(HOLD),
            min_instances: 3,
            ..SelfPreservation::default()
        },
        ..Rules::default()
    }
}

struct World {
    rng: Rng,
    began: Instant,
    /// Nothing goes wrong but the clients, so the checks are stricter.
    calm: bool,
    /// The first machine's clock may be years out, and may jump.
    wild_clock: bool,
    /// Nodes name only the first machine in `peers`, and learn of the others from it.
    one_seed_node: bool,
    /// Some records are so large that catching up takes several gossip messages.
    large_records: bool,
    /// A registry must be given a data folder, though these write nothing to it.
    folder: TempDir,
    machines: Vec<Machine>,
    network: Network,
    clients: Vec<Client>,
    drains: Vec<Drain>,
    drains_succeeded: usize,
    /// What each node's later beacons stand for, by the version of its last write at the time.
    published: BTreeMap<(NodeId, u64), Published>,
    /// The edits that any node has acknowledged.
    acknowledged: Knowledge,
    /// The same as a list, with each edit's client and field.
    edits_made: Vec<(usize, usize, Write)>,
}

impl World {
    fn new(seed: u64) -> Self {
        // Nodes draw their backoffs from the thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let machines: Vec<_> = (0..rng.usize(2..=4)).map(|_| Machine::default()).collect();
        for machine in &machines {
            machine.skew.store(rng.i64(clocks::USUAL_SKEWS), Ordering::Relaxed);
        }
        Self {
            rng,
            began: Instant::now(),
            calm: seed.is_multiple_of(8),
            wild_clock: seed % 3 == 1,
            one_seed_node: seed % 5 == 3,
            large_records: seed % 7 == 2,
            folder: TempDir::new().unwrap(),
            machines,
            network: Network::default(),
            clients: (0..CLIENTS).map(Client::new).collect(),
            drains: Vec::new(),
            drains_succeeded: 0,
            published: BTreeMap::new(),
            acknowledged: Knowledge::default(),
            edits_made: Vec::new(),
        }
    }

    fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as u64
    }

    async fn run(&mut self) -> Result<()> {
        self.network.set_loss(if self.calm { 0.0 } else { self.rng.f64() * 0.02 });
        self.set_wild_clock();
        self.start_all().await?;
        while self.now() < CHAOS {
            if !self.calm {
                self.inject_fault().await?;
            }
            if self.rng.u8(..40) == 0 {
                self.set_wild_clock();
            }
            self.step(true).await?;
            self.check_clocks()?;
        }

        self.network.set_loss(0.0);
        self.network.heal();
        self.start_all().await?;
        self.start_client(0, 0);
        self.settle().await?;

        // A drain may wait in vain for the callers of a dead node, but only until those are forgotten.
        (self.drains, self.drains_succeeded) = (Vec::new(), 0);
        self.until(|world| {
            if world.drains.is_empty() && world.drains_succeeded == 0 {
                world.drain(0, 0)?;
            }
            ensure!(world.drains_succeeded > 0, "no drain succeeds in a healthy cluster");
            Ok(())
        })
        .await?;
        self.outlast_tombstones().await
    }

    /// Waits until the views are right, and nothing is published for longer than it takes every client to renew.
    async fn settle(&mut self) -> Result<()> {
        let mut last_change = (self.now(), 0);
        self.until(|world| {
            let published = world.nodes().map(|(_, node)| node.cluster.facts_published()).sum();
            let settled = world.check_settled();
            if settled.is_err() || published != last_change.1 {
                last_change = (world.now(), published);
            }
            settled?;
            let is_steady = world.now() > last_change.0 + client::RENEWAL_INTERVAL + 2 * STEP;
            ensure!(is_steady, "steady renewals change what is replicated");
            Ok(())
        })
        .await
    }

    /// Every tombstone goes in its time, whatever its stamp. That is over an hour, which is skipped as if every machine
    /// had been suspended.
    async fn outlast_tombstones(&mut self) -> Result<()> {
        (0..CLIENTS).for_each(|index| self.cancel(index, 0));
        self.settle().await?;
        tokio::time::advance(rules().tombstone_life() + Duration::from_secs(1)).await;
        self.until(|world| {
            for (_, node) in world.nodes() {
                let kept = node.registry.with(|it| it.keys_where(|it| it.tombstone().is_some()));
                ensure!(kept.is_empty(), "the tombstones of {kept:?} have outlasted their time");
            }
            Ok(())
        })
        .await
    }

    /// Takes uneventful steps until `condition` is met.
    async fn until(&mut self, mut condition: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let deadline = self.now() + DEADLINE;
        loop {
            self.step(false).await?;
            let outcome = condition(self);
            if outcome.is_ok() || self.now() > deadline {
                return outcome;
            }
        }
    }

    async fn step(&mut self, eventful: bool) -> Result<()> {
        sleep(Duration::from_millis(STEP)).await;
        (0..CLIENTS).for_each(|index| self.run_client(index, eventful));
        if eventful && self.rng.u8(..6) == 0 {
            self.edit_at_random()?;
        }
        self.follow_beacons().await;
        // Background writes lag.
        self.machines.iter_mut().filter(|_| self.rng.bool()).for_each(Machine::save);
        self.check_drains()?;
        self.check_nodes(eventful)
    }

    async fn inject_fault(&mut self) -> Result<()> {
        let count = self.machines.len();
        let (one, other) = (self.rng.usize(..count), self.rng.usize(..count));
        match self.rng.u8(..120) {
            0..2 => self.network.cut((one, other)),
            2 => [(one, other), (other, one)].into_iter().for_each(|it| self.network.cut(it)),
            3..5 => (0..count).for_each(|other| {
                self.network.cut((one, other));
                self.network.cut((other, one));
            }),
            5..7 => self.network.heal(),
            7..9 => self.machines[one].crash(),
            9 if self.rng.u8(..3) == 0 => self.machines.iter_mut().for_each(Machine::crash),
            10 => self.machines[one].stop(),
            11..27 => self.start(one).await?,
            _ => {}
        }
        Ok(())
    }

    async fn start_all(&mut self) -> Result<()> {
        for index in 0..self.machines.len() {
            self.start(index).await?;
            // Its last node may still be stopping.
            while self.machines[index].node.is_none() {
                self.step(false).await?;
                self.start(index).await?;
            }
        }
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(seed: u64) -> Result<()> {
    let mut world = World::new(seed);
    let outcome = tokio::select! {
        outcome = world.run() => outcome,
        panic = muster_net::task::panicked() => Err(panic.into()),
    };
    outcome.with_context(|| format!("at {} ms", world.now()))
}

fn seeds() -> Range<u64> {
    let given = std::env::var("MUSTER_SEEDS").unwrap_or_else(|_| "0..16".into());
    let (from, to) = given.split_once("..").expect("MUSTER_SEEDS is a range, such as 0..1000");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn clusters_keep_their_invariants_under_faults() {
    let fails = |seed: &u64| {
        let outcome = std::panic::catch_unwind(|| simulate(*seed).unwrap());
        outcome.inspect_err(|_| eprintln!("that was seed {seed}")).is_err()
    };
    let failed: Vec<_> = std::thread::scope(|threads| {
        let run = move |half| Vec::from_iter(seeds().skip(half).step_by(2).filter(fails));
        let halves = [0, 1].map(|half| threads.spawn(move || run(half)));
        halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
