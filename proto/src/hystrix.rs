//! The records of a Hystrix stream, as the classic dashboard and Turbine read them. The SDK writes them for one
//! process, and the aggregator for a whole service.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use http::{HeaderValue, Response, header};
use serde_json::Value;

use crate::turbine::Counts;

/// The percentiles that a record holds.
pub const PERCENTILES: [f64; 9] = [0.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.5, 100.0];
/// Names the process behind a stream, so that an aggregator does not count it both from there and from its reports.
pub const PROCESS_HEADER: &str = "muster-process";

/// A response of server-sent events.
pub fn event_stream<B>(body: B) -> Response<B> {
    let mut response = Response::new(body);
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream;charset=UTF-8")),
        (
            header::CACHE_CONTROL,
            HeaderValue::from_static("no-cache, no-store, max-age=0, must-revalidate"),
        ),
    ]);
    response
}

/// A `HystrixCommand` record of one or more hosts. It prints as a whole event.
#[derive(Debug)]
pub struct Record<'a> {
    pub name: &'a str,
    pub group: &'a str,
    pub hosts: u32,
    /// How many of the hosts have a breaker for these calls.
    pub breakers: u32,
    /// How many of those are open.
    pub open: u32,
    pub forced_open: bool,
    pub forced_closed: bool,
    pub counts: Counts,
    pub window: Duration,
    pub in_flight: u64,
    pub mean: Duration,
    /// At each of [`PERCENTILES`].
    pub percentiles: [Duration; 9],
    pub policy: Policy,
}

/// The settings that a record carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub min_calls: u32,
    pub open_for_ms: u32,
    pub failure_percent: u32,
    pub timeout_ms: u32,
    pub max_concurrent: u32,
    /// Calls are isolated by a thread pool, and not by a semaphore.
    pub thread_pool: bool,
}

/// The dashboard drops a record that lacks a field, so a field that Muster does not measure is zero. It divides the error
/// percentage and each latency by the number of hosts, so those are multiplied by it.
impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { counts, policy, .. } = self;
        let hosts = u64::from(self.hosts);
        let open = match (self.open, self.breakers - self.open) {
            // The dashboard shows any text as it is, after the word "Circuit".
            (0, 0) => Value::from("none"),
            (0, _) => Value::from(false),
            (_, 0) => Value::from(true),
            (open, closed) => Value::from(format!(r#"{{"true":{open},"false":{closed}}}"#)),
        };
        let mean = millis(self.mean) * hosts;
        let percentiles = PERCENTILES.iter().zip(self.percentiles);
        let percentiles: Vec<_> =
            percentiles.map(|(key, time)| format!(r#""{key}":{}"#, millis(time) * hosts)).collect();
        let percentiles = format!("{{{}}}", percentiles.join(","));
        let error_percentage = u128::from(counts.errors()) * u128::from(100 * hosts)
            / u128::from(counts.calls().max(1));
        let failed = counts.errors() + counts.ignored + counts.short_circuited;
        // The dashboard shows timeouts only for commands that run in a pool.
        let pooled = policy.thread_pool || counts.timeout > 0;
        let (strategy, pool_rejected) =
            if pooled { (r#""THREAD""#, counts.rejected) } else { (r#""SEMAPHORE""#, 0) };
        f.write_str(r#"data: {"type":"HystrixCommand""#)?;
        let mut fields = |prefix: &str, fields: &[(&str, &dyn fmt::Display)]| {
            fields.iter().try_for_each(|(key, value)| write!(f, r#","{prefix}{key}":{value}"#))
        };
        fields(
            "",
            &[
                ("name", &Value::from(self.name)),
                ("group", &Value::from(self.group)),
                ("threadPool", &Value::from(self.group)),
                ("currentTime", &millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())),
                ("reportingHosts", &hosts),
                ("isCircuitBreakerOpen", &open),
                ("errorPercentage", &error_percentage),
                ("errorCount", &counts.errors()),
                ("requestCount", &counts.calls()),
                ("currentConcurrentExecutionCount", &self.in_flight),
                ("latencyExecute_mean", &mean),
                ("latencyExecute", &percentiles),
                ("latencyTotal_mean", &mean),
                ("latencyTotal", &percentiles),
            ],
        )?;
        fields(
            "rollingCount",
            &[
                ("BadRequests", &counts.ignored),
                ("CollapsedRequests", &0),
                ("ExceptionsThrown", &failed.saturating_sub(counts.fallback_success)),
                ("Failure", &counts.failure),
                ("FallbackFailure", &counts.fallback_failure),
                ("FallbackRejection", &0),
                ("FallbackSuccess", &counts.fallback_success),
                ("ResponsesFromCache", &0),
                ("SemaphoreRejected", &(counts.rejected - pool_rejected)),
                ("ShortCircuited", &counts.short_circuited),
                ("Success", &counts.success),
                ("ThreadPoolRejected", &pool_rejected),
                ("Timeout", &counts.timeout),
            ],
        )?;
        fields(
            "propertyValue_",
            &[
                ("circuitBreakerRequestVolumeThreshold", &policy.min_calls),
                ("circuitBreakerSleepWindowInMilliseconds", &policy.open_for_ms),
                ("circuitBreakerErrorThresholdPercentage", &policy.failure_percent),
                ("circuitBreakerForceOpen", &self.forced_open),
                ("circuitBreakerForceClosed", &self.forced_closed),
                ("circuitBreakerEnabled", &(self.breakers > 0)),
                ("executionIsolationStrategy", &strategy),
                ("executionIsolationThreadTimeoutInMilliseconds", &policy.timeout_ms),
                ("executionTimeoutInMilliseconds", &policy.timeout_ms),
                ("executionIsolationThreadInterruptOnTimeout", &true),
                ("executionIsolationSemaphoreMaxConcurrentRequests", &policy.max_concurrent),
                ("fallbackIsolationSemaphoreMaxConcurrentRequests", &0),
                ("metricsRollingStatisticalWindowInMilliseconds", &millis(self.window)),
                ("requestCacheEnabled", &false),
                ("requestLogEnabled", &false),
            ],
        )?;
        f.write_str("}\n\n")
    }
}

fn millis(duration: Duration) -> u64 {
    (duration.as_secs_f64() * 1e3).round() as u64
}
