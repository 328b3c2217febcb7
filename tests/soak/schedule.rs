//! Which faults happen together, to whom and for how long. It depends on the seed alone.

use std::{fmt, time::Duration};

use fastrand::Rng;

use crate::{
    member::{Kind, Member},
    parties::Party,
};

const FAULTS_PER_ROUND: usize = 3;

/// From a blink to longer than a lease (14 s), yet within a call's deadline (30 s).
const HOLD_MILLIS: std::ops::Range<u64> = 500..18_000;

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    Kill(Member),
    /// `SIGTERM`, and a new start once it has ended.
    Stop(Member),
    /// The same, with today's program in place of the one that it ran.
    Upgrade(Member),
    /// The same, with the last release's.
    Downgrade(Member),
    Pause(Member),
    /// Breaks the links between a registry node and these others.
    Partition(Break, Member, Vec<Member>),
    /// Breaks the links from all clients to these servers.
    CutOff(Break, Vec<Member>),
    HungRemote,
    BadCommits,
    FullDisk(Member),
    StalledReaders,
    Party(Party),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Break {
    /// Connections are closed.
    Cut,
    /// Nothing passes, and nobody is told.
    Hang,
}

/// What is done to the shops' configuration while a round's faults last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Act {
    /// A commit that must pass every step.
    Harmless,
    /// One that must be taken back, since its canary fails calls.
    FailingCalls,
    /// One that must be taken back, since its canary cannot bind it.
    Rejected,
    /// One that must stay at its first step.
    Canary,
    /// Goes back to before the harmless commit.
    Hold,
    /// The head must then pass every step.
    Release,
}

/// Each leaves the policy that the next needs.
const ACTS: [Act; Schedule::ROUNDS_PER_DECK] =
    [Act::Harmless, Act::FailingCalls, Act::Rejected, Act::Canary, Act::Hold, Act::Release];

pub(crate) struct Round {
    /// In the order in which they begin.
    pub(crate) faults: Vec<Fault>,
    pub(crate) hold: Duration,
    /// The same faults, in the order in which they end.
    pub(crate) heals: Vec<Fault>,
    /// The pause after each beginning and each end.
    pub(crate) stagger: Duration,
    pub(crate) act: Option<Act>,
}

impl Round {
    /// Ends a gateway, which no deck is sure to do. Its browser's session must outlive it.
    pub(crate) fn last() -> Self {
        let faults = vec![Fault::Kill(Member { kind: Kind::Gateway, index: 1 })];
        let (hold, stagger) = Default::default();
        Self { heals: faults.clone(), faults, hold, stagger, act: None }
    }

    /// Whether a backend may go without its callers having let go: it is killed, or stopped while the registry is in trouble.
    pub(crate) fn may_lose_a_backend(&self) -> bool {
        let troubles_the_registry = self.faults.iter().any(|fault| match fault {
            Fault::Kill(it) | Fault::Pause(it) => it.kind == Kind::Registry,
            Fault::CutOff(_, servers) => servers[0].kind == Kind::Registry,
            other => matches!(other, Fault::Partition(..)),
        });
        self.faults.iter().any(|fault| match fault {
            Fault::Kill(it) => it.kind == Kind::Backend,
            Fault::Stop(it) => it.kind == Kind::Backend && troubles_the_registry,
            _ => false,
        })
    }
}

/// Makes a fault, given the processes that this round has not yet killed, stopped or paused.
type Card = fn(&mut Rng, &mut Vec<Member>) -> Fault;

const SERVERS: &[Kind] = &[Kind::Config, Kind::Aggregator, Kind::Dashboard, Kind::Gateway];

const DECK: [Card; 18] = [
    |rng, free| Fault::Kill(take_mortal(rng, free, &[Kind::Registry])),
    |rng, free| Fault::Kill(take_mortal(rng, free, SERVERS)),
    |rng, free| Fault::Kill(take_mortal(rng, free, &Kind::APPS)),
    |rng, free| Fault::Stop(take_mortal(rng, free, &Kind::CORE)),
    |rng, free| Fault::Pause(take(rng, free, |it| !Kind::APPS.contains(&it.kind))),
    |rng, free| Fault::Pause(take(rng, free, |it| Kind::APPS.contains(&it.kind))),
    |rng, _| {
        let mut nodes = shuffled(rng, &[Kind::Registry]);
        let node = nodes.remove(0);
        // Mostly it is alone. Otherwise the third node has to relay.
        nodes.truncate(rng.usize(1..=3));
        Fault::Partition(any_break(rng), node, nodes)
    },
    |rng, _| {
        let kinds = [Kind::Registry, Kind::Registry, Kind::Config, Kind::Aggregator];
        let kind = kinds[rng.usize(..kinds.len())];
        let mut servers = shuffled(rng, &[kind]);
        servers.truncate(if rng.bool() { 1 } else { kind.count() });
        Fault::CutOff(any_break(rng), servers)
    },
    |_, _| Fault::HungRemote,
    |_, _| Fault::BadCommits,
    |rng, _| Fault::FullDisk(shuffled(rng, &[Kind::Registry, Kind::Config])[0]),
    |_, _| Fault::StalledReaders,
    |_, _| Fault::Party(Party::Crowd),
    |_, _| Fault::Party(Party::NonReaders),
    |_, _| Fault::Party(Party::Guessers),
    |_, _| Fault::Party(Party::SlowClients),
    |_, _| Fault::Party(Party::BadBackends),
    |_, _| Fault::Party(Party::ShortLivedServices),
];

/// Deals rounds from a shuffled deck that has every kind of fault, and then from another.
pub(crate) struct Schedule {
    rng: Rng,
    cards: Vec<Card>,
}

impl Schedule {
    /// How many rounds it takes to have seen every kind of fault.
    pub(crate) const ROUNDS_PER_DECK: usize = DECK.len() / FAULTS_PER_ROUND;

    pub(crate) fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), cards: Vec::new() }
    }

    pub(crate) fn next_round(&mut self) -> Round {
        let Self { rng, cards } = self;
        if cards.is_empty() {
            cards.extend(DECK);
            rng.shuffle(cards);
        }
        let act = Some(ACTS[ACTS.len() - cards.len() / FAULTS_PER_ROUND]);
        let mut free = Member::all_of(&Kind::CORE).collect();
        let mut faults: Vec<_> =
            cards.drain(..FAULTS_PER_ROUND).map(|card| card(rng, &mut free)).collect();
        // Readers and parties need every server to be well when they arrive.
        faults.sort_by_key(|fault| !matches!(fault, Fault::StalledReaders | Fault::Party(_)));
        let mut heals = faults.clone();
        rng.shuffle(&mut heals);
        // The wait for a process to end must not lengthen a pause.
        heals.sort_by_key(|fault| matches!(fault, Fault::Stop(_)));
        let hold = Duration::from_millis(rng.u64(HOLD_MILLIS));
        Round { faults, hold, heals, stagger: Duration::from_millis(rng.u64(..700)), act }
    }
}

fn any_break(rng: &mut Rng) -> Break {
    if rng.bool() { Break::Cut } else { Break::Hang }
}

fn shuffled(rng: &mut Rng, kinds: &[Kind]) -> Vec<Member> {
    let mut members: Vec<_> = Member::all_of(kinds).collect();
    rng.shuffle(&mut members);
    members
}

fn take_mortal(rng: &mut Rng, free: &mut Vec<Member>, kinds: &[Kind]) -> Member {
    take(rng, free, |it| kinds.contains(&it.kind) && *it != it.kind.elder())
}

/// If earlier faults have taken all who fit, any other process that may be ended stands in.
fn take(rng: &mut Rng, free: &mut Vec<Member>, fits: impl Fn(&Member) -> bool) -> Member {
    rng.shuffle(free);
    free.sort_by_key(|it| (fits(it), *it != it.kind.elder()));
    free.pop().expect("there are more processes than faults")
}

impl Fault {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Kill(_) => "kill -9",
            Self::Stop(_) => "SIGTERM",
            Self::Upgrade(_) => "upgrade",
            Self::Downgrade(_) => "downgrade",
            Self::Pause(_) => "pause",
            Self::Partition(..) => "partition",
            Self::CutOff(..) => "clients cut off",
            Self::HungRemote => "hung git remote",
            Self::BadCommits => "bad commits",
            Self::FullDisk(_) => "full disk",
            Self::StalledReaders => "stalled readers",
            Self::Party(party) => party.name(),
        }
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Harmless => "harmless",
            Self::FailingCalls => "failing calls",
            Self::Rejected => "rejected",
            Self::Canary => "kept on a canary",
            Self::Hold => "held",
            Self::Release => "released",
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |members: &[Member]| Vec::from_iter(members.iter().map(Member::to_string)).join(", ");
        f.write_str(self.kind())?;
        match self {
            Self::Kill(member)
            | Self::Stop(member)
            | Self::Upgrade(member)
            | Self::Downgrade(member)
            | Self::Pause(member)
            | Self::FullDisk(member) => {
                write!(f, " of {member}")
            }
            Self::Partition(how, node, others) => {
                write!(f, " of {node} from {} ({how:?})", list(others))
            }
            Self::CutOff(how, servers) => write!(f, " from {} ({how:?})", list(servers)),
            Self::HungRemote | Self::BadCommits | Self::StalledReaders | Self::Party(_) => Ok(()),
        }
    }
}
