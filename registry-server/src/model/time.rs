//! Time as the core is handed it, and the hybrid logical clock that orders writes across nodes.

use std::{
    fmt,
    ops::{Add, Sub},
    time::Duration,
};

/// A reading of this process's monotonic clock, in milliseconds. Every deadline is one of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub(crate) i64);

impl Tick {
    /// A deadline that never comes.
    pub(crate) const NEVER: Self = Self(i64::MAX);

    /// The time from `earlier` to `self`, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Tick {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

impl Sub<Duration> for Tick {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }
}

/// The present, by both clocks.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Now {
    pub(crate) tick: Tick,
    /// Milliseconds since the Unix epoch. It may jump, so no age or deadline depends on it.
    pub(crate) wall: u64,
}

impl Now {
    /// What the wall clock reads at `tick`.
    pub(crate) fn wall_at(self, tick: Tick) -> u64 {
        self.wall.saturating_add_signed(tick.0.saturating_sub(self.tick.0))
    }
}

/// One run of one node. A restarted node has a new id, so it is never confused with its earlier self.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub(crate) u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A reading of the hybrid logical clock. No two writes on one subject share one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Stamp {
    /// Wall-clock milliseconds, above a counter of [`COUNTER_BITS`].
    pub(crate) time: u64,
    pub(crate) node: NodeId,
}

const COUNTER_BITS: u32 = 16;

/// The counter goes on rising while the wall clock is at most a second behind it, and otherwise starts again.
const COUNTER_LEAD: u64 = 1000 << COUNTER_BITS;

/// A stamp that is less than an hour ahead is simply counted on from, since the clock will soon have passed it.
const SMALL_LEAD_MILLIS: u64 = 60 * 60 * 1000;

/// About 50 days. See [`Clock::mint_in_time_order`].
const LEAD_STEP_MILLIS: u64 = 1 << 32;

impl Stamp {
    /// About when the stamp was minted, in milliseconds since the Unix epoch. It is later than that if the stamp had to
    /// outrank one from a clock that was ahead, so no age is read from it.
    pub(crate) fn wall(self) -> u64 {
        self.time >> COUNTER_BITS
    }
}

/// Mints stamps. Only the stamps of one instance, or one caller, are ever compared. So the clock is told which stamp to
/// outrank and remembers none, and a stamp from the future spreads no further than its subject.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    node: NodeId,
    time: u64,
}

impl Clock {
    pub(crate) fn new(node: NodeId) -> Self {
        Self { node, time: 0 }
    }

    pub(crate) fn mint(&mut self, wall: u64, after: Option<Stamp>) -> Stamp {
        let now = wall << COUNTER_BITS;
        let counts_on = self.time.checked_sub(now).is_some_and(|lead| lead < COUNTER_LEAD);
        self.time = if counts_on { self.time + 1 } else { now };
        let least = after.map_or(0, |after| after.time.saturating_add(1));
        Stamp { time: self.time.max(least), node: self.node }
    }

    /// For a write that no client repeats, so that the later of two must win even if neither knew of the other.
    ///
    /// Counting on from a stamp that is far ahead would lose their order. So the stamp is the present plus as many whole
    /// steps as it takes to pass `after`. Each node comes to the same number of steps, and the times then decide.
    pub(crate) fn mint_in_time_order(&mut self, wall: u64, after: Option<Stamp>) -> Stamp {
        let lead = after.map_or(0, |after| after.wall().saturating_sub(wall + SMALL_LEAD_MILLIS));
        let stepped = wall + lead.next_multiple_of(LEAD_STEP_MILLIS);
        let stamp = self.mint(wall, after);
        Stamp { time: stamp.time.max(stepped << COUNTER_BITS), ..stamp }
    }
}
