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
    /// Milliseconds since the Unix epoch. It may jump, so no lease depends on it.
    pub(crate) wall: u64,
}

impl Now {
    /// The tick at which the wall clock read `wall`, taking a reading from the future for the present.
    pub(crate) fn tick_at(self, wall: u64) -> Tick {
        self.tick - Duration::from_millis(self.wall.saturating_sub(wall))
    }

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

/// A reading of the hybrid logical clock. No two writes share one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Stamp {
    /// Wall-clock milliseconds, above a counter of [`COUNTER_BITS`].
    pub(crate) time: u64,
    pub(crate) node: NodeId,
}

const COUNTER_BITS: u32 = 16;

/// How far ahead of our wall clock a client's echo may be. Past this it is not a stamp that any node gave out, and
/// following it would drag the whole cluster's clock along.
const MAX_ECHO_LEAD_MILLIS: u64 = 24 * 60 * 60 * 1000;

impl Stamp {
    /// About when the stamp was minted, in milliseconds since the Unix epoch.
    pub(crate) fn wall(self) -> u64 {
        self.time >> COUNTER_BITS
    }
}

/// Mints stamps that are later than every stamp this node has seen.
#[derive(Debug)]
pub(crate) struct Clock {
    latest: Stamp,
}

impl Clock {
    pub(crate) fn new(node: NodeId) -> Self {
        Self { latest: Stamp { time: 0, node } }
    }

    pub(crate) fn observe(&mut self, stamp: Stamp) {
        self.latest.time = self.latest.time.max(stamp.time);
    }

    /// Mints a stamp that also outranks `echo`, the last one that the client was given by any node.
    pub(crate) fn mint(&mut self, now: Now, echo: Option<Stamp>) -> Stamp {
        if let Some(echo) = echo.filter(|echo| echo.wall() <= now.wall + MAX_ECHO_LEAD_MILLIS) {
            self.observe(echo);
        }
        self.latest.time = self.latest.time.saturating_add(1).max(now.wall << COUNTER_BITS);
        self.latest
    }
}
