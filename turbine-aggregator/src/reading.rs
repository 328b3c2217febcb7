//! What one instance reports about one command. Reports, Hystrix streams and Prometheus pages are all turned into this
//! form, so the rest of the aggregator handles only one.

use std::time::Duration;

use muster_proto::{
    ServiceName,
    hystrix::Policy,
    turbine::{BreakerState, Counts, Problem, ProblemKind, Skipped},
};

/// The most commands, and the most thread pools, that one instance may have.
pub(crate) const MAX_COMMANDS: usize = 1_000;
/// Hystrix names a Feign command by the method's whole signature.
pub(crate) const MAX_NAME_BYTES: usize = 512;
/// The time that latencies cover, in Hystrix and in the SDK.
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
            Group::Label(name) => name.len(),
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
}

/// How long the calls of the last minute ran.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timing {
    /// How many there were. Above zero.
    pub(crate) calls: f64,
    pub(crate) mean_ms: f64,
    pub(crate) shape: Shape,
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
    /// What was wrong with the part that is left out.
    pub(crate) problem: Option<Problem>,
}

pub(crate) fn problem(kind: ProblemKind, message: impl Into<String>) -> Problem {
    Problem { kind: kind.into(), message: message.into() }
}

/// Applies `combine` to each pair of counts.
pub(crate) fn zip_counts(a: &Counts, b: &Counts, combine: impl Fn(u64, u64) -> u64) -> Counts {
    Counts {
        success: combine(a.success, b.success),
        failure: combine(a.failure, b.failure),
        timeout: combine(a.timeout, b.timeout),
        rejected: combine(a.rejected, b.rejected),
        short_circuited: combine(a.short_circuited, b.short_circuited),
        ignored: combine(a.ignored, b.ignored),
        fallback_success: combine(a.fallback_success, b.fallback_success),
        fallback_failure: combine(a.fallback_failure, b.fallback_failure),
    }
}

pub(crate) fn capped(counts: &Counts) -> Counts {
    zip_counts(counts, counts, |count, _| count.min(u32::MAX.into()))
}

pub(crate) fn error_percent(counts: &Counts) -> f64 {
    counts.errors() as f64 * 100.0 / counts.calls().max(1) as f64
}
