//! What one instance reports about one command. Reports, Hystrix streams and Prometheus pages are all turned into this
//! form, so the rest of the aggregator handles only one.

use std::time::Duration;

use muster_proto::{
    ServiceName,
    hystrix::{PERCENTILES, Policy},
    turbine::{
        self as proto, Attempts, BreakerState, Counts, Histogram, Problem, ProblemKind, Skipped,
    },
};

/// The most commands, and the most thread pools, that one instance may have.
pub(crate) const MAX_COMMANDS: usize = 1_000;
/// Hystrix names a Feign command by the method's whole signature.
pub(crate) const MAX_NAME_BYTES: usize = 512;
/// The time that latencies cover, in Hystrix and in a report that has no interval.
pub(crate) const LATENCY_WINDOW: Duration = Duration::from_secs(60);

pub(crate) fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    pub(crate) group: Group,
    /// `Unspecified` for calls that go through no breaker.
    pub(crate) state: BreakerState,
    /// Each fits 32 bits, so that no sum overflows.
    pub(crate) counts: Counts,
    /// The time that `counts` cover. Never zero.
    pub(crate) window: Duration,
    pub(crate) in_flight: u32,
    pub(crate) timing: Option<Timing>,
    /// Only Hystrix reports it.
    pub(crate) policy: Option<Policy>,
    /// Other commands of the instance count the same calls.
    pub(crate) counted_elsewhere: bool,
    /// The calls since its last reading, if the source can tell. It is taken out before the reading is kept.
    pub(crate) interval: Option<Box<Interval>>,
}

impl Reading {
    /// The calls of a window, and of the `interval` with which that ends.
    pub(crate) fn of(window: proto::Interval, interval: proto::Interval) -> Self {
        let Interval { length, counts, timing } = window.into();
        Self {
            counts,
            window: length,
            timing,
            interval: Some(Box::new(interval.into())),
            ..Self::default()
        }
    }

    /// Whether its breaker refuses calls.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, BreakerState::Open | BreakerState::HalfOpen | BreakerState::ForcedOpen)
    }
}

/// The calls that ended within some time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Interval {
    /// Zero if the source has only just begun to count.
    pub(crate) length: Duration,
    pub(crate) counts: Counts,
    pub(crate) timing: Option<Timing>,
}

impl From<proto::Interval> for Interval {
    fn from(proto::Interval { length_ms, counts, latency }: proto::Interval) -> Self {
        let (length, counts) =
            (Duration::from_millis(length_ms.into()), capped(&counts.unwrap_or_default()));
        Self { length, counts, timing: Timing::of(latency.unwrap_or_default(), &counts, length) }
    }
}

/// What a command adds to a link, so that calls which two commands see are counted once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    All,
    /// Its breaker's state, and the calls that the breaker refused.
    Refusals,
    /// Only its breaker's state.
    State,
}

/// A value that can say how much memory it takes.
pub(crate) trait MemorySize: Sized {
    fn bytes(&self) -> usize {
        size_of::<Self>()
    }
}

impl MemorySize for Pool {}

impl MemorySize for Reading {
    fn bytes(&self) -> usize {
        let group = match &self.group {
            Group::Callee(name) => name.len(),
            Group::Label(name) | Group::Client(name) => name.len(),
            Group::None => 0,
        };
        let histogram = match &self.timing {
            Some(Timing { shape: Shape::Histogram(buckets), .. }) => size_of_val(&**buckets),
            _ => 0,
        };
        size_of::<Self>() + group + histogram
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Group {
    #[default]
    None,
    /// The service that the command calls.
    Callee(ServiceName),
    /// Whatever a Java application calls its group. Feign makes it the name of the service.
    Label(String),
    /// What Micrometer calls an HTTP client: a host, or the class of a Feign client.
    Client(String),
}

/// How long the calls of some time ran.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timing {
    /// How many there were. Above zero.
    pub(crate) calls: f64,
    pub(crate) mean_ms: f64,
    pub(crate) shape: Shape,
    /// The time that it covers.
    pub(crate) window: Duration,
}

impl Timing {
    /// A histogram that has a sum but no buckets is of all the `counts` that ran.
    pub(crate) fn of(histogram: Histogram, counts: &Counts, window: Duration) -> Option<Self> {
        let Histogram { micros, counts: buckets, sum_micros } = histogram;
        let (calls, shape) = match buckets.iter().copied().map(u64::from).sum() {
            0 if sum_micros == 0 => return None,
            0 => {
                (counts.success + counts.failure + counts.timeout + counts.ignored, Shape::Unknown)
            }
            calls => (calls, Shape::Histogram(micros.into_iter().zip(buckets).collect())),
        };
        // No longer than a bucket can be, or one absurd sum would be the whole fleet's mean.
        let mean_ms = (sum_micros as f64 / calls as f64).min(u32::MAX.into()) / 1e3;
        (calls > 0).then_some(Self { calls: calls as f64, mean_ms, shape, window })
    }

    /// Gives each time in microseconds, with the calls that took it. Hystrix's calls are laid out at its percentiles.
    ///
    /// Calls are given in thousandths, so that half a percent of a whole number of calls is whole.
    #[inline]
    pub(crate) fn lay_out(&self, mut add: impl FnMut(u32, f64)) {
        match &self.shape {
            Shape::Unknown => {}
            Shape::Histogram(buckets) => {
                buckets.iter().for_each(|&(micros, calls)| add(micros, f64::from(calls) * 1e3));
            }
            Shape::Percentiles(micros) => {
                for (index, micros) in micros.iter().enumerate() {
                    let percent = PERCENTILES[index] - PERCENTILES[index.saturating_sub(1)];
                    add(*micros, percent * 10.0 * self.calls);
                }
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    Unknown,
    /// Microseconds, and how many calls took that long.
    Histogram(Box<[(u32, u32)]>),
    /// Microseconds at each of Hystrix's percentiles.
    Percentiles([u32; 9]),
}

/// The figures of a Hystrix thread pool, in the order of [`Pool::FIELDS`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pool(pub(crate) [u64; 13]);

impl Pool {
    /// The classic dashboard wants each of these summed: it divides the two settings by the number of hosts.
    pub(crate) const FIELDS: [&str; 13] = [
        "currentActiveCount",
        "currentCompletedTaskCount",
        "currentCorePoolSize",
        "currentLargestPoolSize",
        "currentMaximumPoolSize",
        "currentPoolSize",
        "currentQueueSize",
        "currentTaskCount",
        "rollingCountThreadsExecuted",
        "rollingMaxActiveThreads",
        "rollingCountCommandRejections",
        "propertyValue_queueSizeRejectionThreshold",
        "propertyValue_metricsRollingStatisticalWindowInMilliseconds",
    ];
}

/// What has just arrived from one instance. Each reading replaces the earlier one of its name.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) commands: Vec<(String, Reading)>,
    pub(crate) pools: Vec<(String, Pool)>,
    pub(crate) skipped: Option<Vec<Skipped>>,
    pub(crate) served: Option<Reading>,
    pub(crate) attempts: Vec<Attempts>,
    /// What was wrong with the part that is left out.
    pub(crate) problem: Option<Problem>,
}

pub(crate) fn problem(kind: ProblemKind, message: impl Into<String>) -> Problem {
    Problem { kind: kind.into(), message: message.into() }
}

pub(crate) fn capped(counts: &Counts) -> Counts {
    counts.zip(counts, |count, _| count.min(u32::MAX.into()))
}
