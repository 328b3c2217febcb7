//! Whole clusters of real cores over a seeded network that loses, delays and partitions, with skewed clocks, crashes and
//! restarts. What must hold is checked after every step.
//!
//! `MUSTER_SEEDS=17..18` reruns one seed, and a wider range searches further than CI does.

mod checks;
mod client;
mod clocks;
mod network;
mod node;

use std::{ops::Range, time::Duration};

use anyhow::Result;
use fastrand::Rng;

use self::{
    checks::{Knowledge, Write},
    client::Client,
    network::Network,
    node::Machine,
};
use super::Rules;
use crate::settings::{Leases, SelfPreservation};

/// Times are in milliseconds since the simulation began.
type Millis = u64;

const STEP: Millis = 500;
const HOLD: Millis = 30_000;
const GRACE: Millis = 3_000;
const CHAOS: Millis = 90_000;
/// Long enough for a lease to run out, be preserved, and be relayed once more.
const SETTLING: Millis = 2 * HOLD + 25_000;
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
    now: Millis,
    /// Nothing goes wrong but the clients, so stricter things hold.
    calm: bool,
    /// Whether nodes read each other's clocks. Those of an older version, and those with no direct link, do not.
    tell_time: bool,
    /// The first machine's clock may be years out, and may jump.
    wild_clock: bool,
    machines: Vec<Machine>,
    network: Network,
    clients: Vec<Client>,
    /// The edits that any node has acknowledged.
    acknowledged: Knowledge,
    /// The same as a list, with each edit's client and field.
    edits_made: Vec<(usize, usize, Write)>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let calm = seed.is_multiple_of(8);
        let machines: Vec<_> = (0..rng.usize(2..=4))
            .map(|index| Machine::new(index, rng.i64(0..clocks::MAX_USUAL_SKEW)))
            .collect();
        let network = Network::new(if calm { 0.0 } else { rng.f64() * 0.3 });
        let clients = (0..CLIENTS).map(Client::new).collect();
        let mut world = Self {
            rng,
            now: 0,
            calm,
            tell_time: !seed.is_multiple_of(5),
            wild_clock: seed % 3 == 1,
            machines,
            network,
            clients,
            acknowledged: Knowledge::default(),
            edits_made: Vec::new(),
        };
        world.set_wild_clock();
        world.start_stopped_machines();
        world
    }

    fn run(&mut self) -> Result<()> {
        while self.now < CHAOS {
            if !self.calm {
                self.inject_faults();
            }
            if self.wild_clock && self.rng.u8(..40) == 0 {
                self.set_wild_clock();
            }
            self.step(true)?;
        }
        self.network = Network::new(0.0);
        self.start_stopped_machines();
        while self.now < CHAOS + SETTLING {
            self.step(false)?;
        }
        self.check_settled()?;

        let published = self.facts_published();
        for _ in 0..20 {
            self.step(false)?;
        }
        anyhow::ensure!(
            self.facts_published() == published,
            "steady renewals changed what is replicated"
        );
        Ok(())
    }

    fn step(&mut self, eventful: bool) -> Result<()> {
        self.now += STEP;
        self.machines.iter_mut().for_each(|machine| machine.advance(self.now));
        for index in 0..CLIENTS {
            self.run_client(index, eventful);
        }
        if eventful && self.rng.u8(..6) == 0 {
            self.edit()?;
        }
        for machine in &mut self.machines {
            machine.publish();
            machine.save(self.now, self.rng.bool());
        }
        self.gossip()?;
        self.tell_time();
        self.check_clocks()?;
        self.check()
    }

    fn inject_faults(&mut self) {
        let count = self.machines.len();
        let (one, other) = (self.rng.usize(..count), self.rng.usize(..count));
        match self.rng.u8(..120) {
            0..3 => self.network.cut(one, other),
            3..5 => (0..count).for_each(|other| {
                self.network.cut(one, other);
                self.network.cut(other, one);
            }),
            5..7 => self.network.heal(),
            7..9 => self.machines[one].crash(),
            9 if self.rng.u8(..3) == 0 => self.machines.iter_mut().for_each(Machine::crash),
            10..24 => self.start(one),
            _ => {}
        }
    }

    fn start_stopped_machines(&mut self) {
        (0..self.machines.len()).for_each(|index| self.start(index));
    }

    fn start(&mut self, index: usize) {
        if self.machines[index].node.is_none() {
            let linked = |other: &usize| {
                self.network.is_open(index, *other) && self.network.is_open(*other, index)
            };
            let peer = (0..self.machines.len())
                .filter(linked)
                .find(|other| self.machines[*other].node.is_some());
            let offer = peer.and_then(|peer| self.machines[peer].offer(self.now));
            self.machines[index].start(self.now, self.rng.u64(..), offer);
        }
    }

    fn facts_published(&self) -> u64 {
        self.machines
            .iter()
            .filter_map(|machine| machine.node.as_ref())
            .map(|node| node.facts_published)
            .sum()
    }
}

fn seeds() -> Range<u64> {
    let given = std::env::var("MUSTER_SEEDS").unwrap_or_else(|_| "0..300".into());
    let (from, to) = given.split_once("..").expect("MUSTER_SEEDS is a range, such as 0..1000");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn clusters_keep_their_promises_under_faults() {
    std::thread::scope(|threads| {
        for half in 0..2 {
            threads.spawn(move || {
                for seed in seeds().skip(half).step_by(2) {
                    let mut world = World::new(seed);
                    // Waiting for tombstones takes as long as twenty whole runs.
                    let lingers = seed % 150 == 1;
                    let outcome = world
                        .run()
                        .and_then(|()| if lingers { world.outlast_tombstones() } else { Ok(()) });
                    if let Err(error) = outcome {
                        panic!("seed {seed}, at {} ms: {error:#}", world.now);
                    }
                }
            });
        }
    });
}
