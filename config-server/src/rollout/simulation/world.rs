//! A fleet, its config servers, two registry nodes and a repository, in memory and on a clock of their own.

use std::{
    collections::HashMap,
    time::{Duration, Instant, SystemTime},
};

use fastrand::Rng;
use muster_proto::{
    config::Commit,
    rollout::{Action, Pin, Report, RolloutState, Track},
    turbine::{InstanceTotals, Total},
};
use prost::Message;

use crate::rollout::{
    Facts, Health, Judge, Policy, Reports, Seat, hash,
    track::{self, Head, Verdict},
};

pub(super) const TICK: Duration = Duration::from_millis(500);

/// What a commit does to an instance that is sent it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Harm {
    #[default]
    None,
    IsRejected,
    FailsCalls,
    /// It fails every call, and after five of them its callers send it only one now and then.
    IsEjected,
    TakesDown,
    Crashes,
}

/// The application's two keys. Only the first can do harm.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Values {
    pub(super) first: (u32, Harm),
    pub(super) second: u32,
}

#[derive(Default)]
pub(super) struct Server {
    id: u64,
    pub(super) track: Track,
    /// The head as of its last fetch.
    head: usize,
    judge: (u32, Judge),
    reports: Reports,
    /// Ticks until it runs again, and until it reaches the registry again.
    pub(super) stopped_for: u32,
    pub(super) cut_off_for: u32,
}

pub(super) struct Instance {
    pub(super) commit: usize,
    sent: Option<Values>,
    watch: Option<(usize, Seat)>,
    pub(super) health: Health,
    /// Ticks until a crashed one is started again.
    crashed_for: u32,
    /// How much more often than the average its calls fail anyway.
    pub(super) frailty: f64,
    burst_for: u32,
    harmed_for: u32,
    pub(super) totals: InstanceTotals,
}

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) now: Instant,
    policy: Policy,
    /// Every commit that there has been, by number.
    pub(super) commits: Vec<Values>,
    pub(super) head: usize,
    pub(super) held: Option<usize>,
    nodes: [Track; 2],
    pub(super) servers: Vec<Server>,
    pub(super) instances: Vec<Instance>,
    /// Calls for each instance and tick. With none there is no aggregator.
    pub(super) traffic: u64,
    pub(super) is_noisy: bool,
    /// Whether the nodes are slow to exchange records, and reports get lost.
    pub(super) is_lossy: bool,
    outage_for: u32,
    /// Each track that was taken back.
    pub(super) taken_back: Vec<Track>,
}

fn pins(commit: usize) -> Vec<Pin> {
    let commit = Some(Commit { id: format!("{commit:040}"), ..Commit::default() });
    vec![Pin { commit, ..Pin::default() }]
}

pub(super) fn number(pins: &[Pin]) -> usize {
    pins[0].id().parse().unwrap()
}

fn merge(kept: &mut Track, other: &Track) {
    let order = |track: &Track| (track::rank(track), track.encode_to_vec());
    if kept != other && order(other) > order(kept) {
        kept.clone_from(other);
    }
}

impl World {
    pub(super) fn new(seed: u64, servers: usize, instances: usize, wait: Duration) -> Self {
        let track = track::enrol(None, pins(0), SystemTime::UNIX_EPOCH);
        let server = |id| Server { id, track: track.clone(), ..Server::default() };
        let mut world = Self {
            rng: Rng::with_seed(seed),
            now: Instant::now(),
            policy: Policy { wait, ..Policy::default() },
            commits: vec![Values::default()],
            head: 0,
            held: None,
            servers: (0..servers as u64).map(server).collect(),
            nodes: [track.clone(), track],
            instances: Vec::new(),
            traffic: 10,
            is_noisy: false,
            is_lossy: false,
            outage_for: 0,
            taken_back: Vec::new(),
        };
        (0..instances).for_each(|_| world.add_instance());
        world.tick();
        world
    }

    pub(super) fn track(&self) -> &Track {
        &self.nodes[0]
    }

    pub(super) fn push(&mut self, values: Values) {
        self.head = self.commits.len();
        self.commits.push(values);
    }

    pub(super) fn add_instance(&mut self) {
        let totals =
            InstanceTotals { instance_id: self.rng.u64(..).to_string(), ..Default::default() };
        self.instances.push(Instance {
            commit: 0,
            sent: None,
            watch: None,
            health: Health::Up,
            crashed_for: 0,
            frailty: 0.7 + 0.6 * self.rng.f64(),
            burst_for: 0,
            harmed_for: 0,
            totals,
        });
    }

    /// It keeps only what is on its disk.
    pub(super) fn restart(&mut self, index: usize, stopped_for: u32) {
        let Server { track, head, .. } = std::mem::take(&mut self.servers[index]);
        let id = self.rng.u64(..);
        self.servers[index] = Server { id, track, head, stopped_for, ..Server::default() };
        for instance in &mut self.instances {
            instance.watch.take_if(|(server, _)| *server == index);
        }
    }

    pub(super) fn command(&mut self, action: Action) {
        let node = &mut self.nodes[self.rng.usize(..2)];
        if let Some(next) = track::command(node, action, "ops", SystemTime::UNIX_EPOCH) {
            merge(node, &next);
        }
    }

    /// The instances that run on values which `matches`.
    pub(super) fn running(&self, matches: impl Fn(&Values) -> bool) -> usize {
        let live =
            self.instances.iter().filter(|it| it.health != Health::Out && it.crashed_for == 0);
        live.filter(|instance| matches(&self.commits[instance.commit])).count()
    }

    pub(super) fn tick(&mut self) {
        self.now += TICK;
        self.outage_for = self.outage_for.saturating_sub(1);
        if self.is_noisy && self.rng.u32(..200) == 0 {
            self.outage_for = self.rng.u32(1..20);
        }
        (0..self.instances.len()).for_each(|index| self.run_instance(index));
        for index in 0..self.servers.len() {
            self.run_server(index);
            if !self.is_lossy || self.rng.u32(..4) == 0 {
                let [a, b] = &mut self.nodes;
                merge(a, b);
                merge(b, a);
            }
        }
    }

    fn run_instance(&mut self, index: usize) {
        let (rng, instance) = (&mut self.rng, &mut self.instances[index]);
        if instance.health == Health::Out || instance.crashed_for > 0 {
            instance.crashed_for = instance.crashed_for.saturating_sub(1);
            instance.watch = None;
            return;
        }
        let server = rng.usize(..self.servers.len());
        if instance.watch.is_none() && self.servers[server].stopped_for == 0 {
            let (is_running, track) = (instance.sent.is_some(), &self.servers[server].track);
            let version =
                if is_running { format!("{:040}", instance.commit) } else { String::new() };
            let seat = Seat::new(&instance.totals.instance_id, &version, is_running, Some(track));
            assert!(
                is_running || !seat.is_canary(track),
                "an instance started on a commit on trial"
            );
            (instance.watch, instance.sent) = (Some((server, seat)), None);
        }
        if let Some((server, seat)) = &mut instance.watch {
            let track = &self.servers[*server].track;
            let tried =
                track::trial(track).filter(|_| self.held.is_none() && seat.is_canary(track));
            let commit =
                self.held.unwrap_or_else(|| number(tried.map_or(&track.settled, |it| &it.to)));
            let values = self.commits[commit];
            let is_new = instance.sent.replace(values) != Some(values);
            seat.served(tried.map(|_| track.generation), is_new.then(String::new));
            if is_new && values.first.1 == Harm::IsRejected {
                seat.answered("", Err("it does not bind".into()), &[]);
            } else if is_new {
                seat.answered("", Ok(()), &[]);
                instance.commit = commit;
            }
        }
        if instance.sent.is_none() {
            return;
        }
        let harm = self.commits[instance.commit].first.1;
        instance.health = if harm == Harm::TakesDown { Health::Down } else { Health::Up };
        if harm == Harm::Crashes && rng.u32(..4) == 0 {
            (instance.health, instance.crashed_for) = (Health::Lapsed, rng.u32(1..30));
            (instance.watch, instance.sent, instance.commit) = (None, None, 0);
        }
        instance.burst_for = instance.burst_for.saturating_sub(1);
        if self.is_noisy && rng.u32(..1000) == 0 {
            instance.burst_for = rng.u32(1..=3);
        }
        let share = match harm {
            Harm::FailsCalls | Harm::IsEjected => 1.0,
            _ if instance.burst_for > 0 => 0.5,
            _ if self.outage_for > 0 => 0.2,
            _ => 0.01 * instance.frailty,
        };
        instance.harmed_for += u32::from(harm == Harm::IsEjected);
        let calls = match (harm, instance.harmed_for) {
            (Harm::IsEjected, 1) => 5,
            (Harm::IsEjected, ticks) => u64::from(ticks % 60 == 0),
            _ => rng.u64(0..=2 * self.traffic),
        };
        let served = instance.totals.served.get_or_insert(Total::default());
        served.calls += calls;
        served.failures += (0..calls).filter(|_| rng.f64() < share).count() as u64;
    }

    fn run_server(&mut self, index: usize) {
        let server = &mut self.servers[index];
        server.cut_off_for = server.cut_off_for.saturating_sub(1);
        server.stopped_for = server.stopped_for.saturating_sub(1);
        if server.stopped_for > 0 {
            return;
        }
        let is_connected = server.cut_off_for == 0;
        if is_connected {
            merge(&mut self.nodes[index % 2], &server.track);
            merge(&mut server.track, &self.nodes[index % 2]);
        }
        if !self.is_lossy || self.rng.u32(..8) == 0 {
            server.head = self.head;
        }
        let track = server.track.clone();
        // As the controller does, it fetches before it acts on its head.
        let followed = self.follow(&track, self.servers[index].head).and_then(|_| {
            self.servers[index].head = self.head;
            self.follow(&track, self.head)
        });
        if let Some(next) = followed.filter(|_| is_connected) {
            assert!(track::rank(&next) > track::rank(&track));
            merge(&mut self.nodes[index % 2], &next);
        } else if let Some(verdict) = self.judge(index, &track, is_connected) {
            assert!(is_connected || matches!(verdict, Verdict::TakeBack(_)), "{verdict:?}");
            let next = track::apply(&track, verdict, SystemTime::UNIX_EPOCH);
            assert!(track::rank(&next) > track::rank(&track));
            if track::state(&next) == RolloutState::TakenBack {
                self.taken_back.push(next.clone());
            }
            if is_connected {
                merge(&mut self.nodes[index % 2], &next);
            }
            self.servers[index].track = next;
        }
    }

    fn follow(&self, track: &Track, head: usize) -> Option<Track> {
        if let Some(held) = self.held {
            return track::hold(track, pins(held), SystemTime::UNIX_EPOCH);
        }
        let (newest, settled) = (self.commits[head], self.commits[number(&track.settled)]);
        let tried = track.rollout.as_ref().map_or(settled, |it| self.commits[number(&it.to)]);
        let head = Head {
            pins: pins(head),
            policy: Some(Ok(self.policy.clone())),
            settled_policy: Some(Ok(self.policy.clone())),
            has_settled_values: newest == settled,
            has_tried_values: newest == tried,
            revises_tried: (tried.first != settled.first && newest.first != tried.first)
                || (tried.second != settled.second && newest.second != tried.second),
        };
        track::follow(track, &head, SystemTime::UNIX_EPOCH)
    }

    fn judge(&mut self, index: usize, track: &Track, is_connected: bool) -> Option<Verdict> {
        let rollout = track::trial(track)?;
        let watches = self.instances.iter().filter_map(|instance| instance.watch.as_ref());
        let seats = watches.filter(|(server, _)| *server == index).map(|(_, seat)| seat);
        let report = Report { server: self.servers[index].id, ..Seat::report(seats, track) };
        for (other, server) in self.servers.iter_mut().enumerate() {
            let is_lost = self.is_lossy && self.rng.u32(..10) == 0;
            let arrives = is_connected && server.cut_off_for == 0 && !is_lost;
            if other == index || arrives {
                server.reports.insert(report.clone(), self.now);
            }
        }
        let registered = self.instances.iter().filter(|_| is_connected);
        let health: HashMap<_, _> =
            registered.map(|it| (hash(rollout, &it.totals.instance_id), it.health)).collect();
        let totals = Vec::from_iter(self.instances.iter().map(|instance| instance.totals.clone()));
        let Server { judge, reports, .. } = &mut self.servers[index];
        if judge.0 != track.generation {
            *judge = (track.generation, Judge::default());
        }
        let facts = Facts {
            reports: reports.fresh(track.generation, self.now).collect(),
            is_connected,
            health: &health,
            totals: (self.traffic > 0).then_some(&totals),
        };
        judge.1.judge(track, &facts, self.now)
    }
}
