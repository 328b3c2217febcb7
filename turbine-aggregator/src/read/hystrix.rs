//! Parses the records of a Java application's Hystrix stream. A bad record is left out, and shown as a problem.

use std::{borrow::Cow, collections::HashMap, time::Duration};

use muster_proto::{
    hystrix::Policy,
    turbine::{BreakerState, Counts, ProblemKind},
};
use serde::Deserialize;
use serde_json::Value;

use crate::reading::{
    Batch, Group, LATENCY_WINDOW, Pool, Reading, Shape, Timing, is_name, problem,
};

const USUAL_WINDOW: Duration = Duration::from_secs(10);

/// Adds what a line of the stream holds to `batch`. Lines without data are pings and the gaps between events.
pub(super) fn read_line(line: &[u8], batch: &mut Batch) {
    let Some(json) = line.strip_prefix(b"data:").filter(|json| !json.is_empty()) else { return };
    if let Err(fault) = read_record(json, batch) {
        let message = format!("a record of its Hystrix stream is left out, because {fault}");
        batch.problem = Some(problem(ProblemKind::Malformed, message));
    }
}

/// The messages never quote the record, which may hold anything.
#[derive(Debug, thiserror::Error)]
enum InvalidRecord {
    #[error("it is not UTF-8")]
    Utf8(#[from] std::str::Utf8Error),
    #[error("{}", if .0.is_data() { "a field has the wrong type" } else { "it is not JSON" })]
    Json(#[from] serde_json::Error),
    #[error("it is already merged, as a Turbine's are; read the applications themselves")]
    Merged,
}

fn read_record(json: &[u8], batch: &mut Batch) -> Result<(), InvalidRecord> {
    let json = std::str::from_utf8(json)?;
    let record: Record = serde_json::from_str(json)?;
    if record.reporting_hosts.0 > 1 {
        return Err(InvalidRecord::Merged);
    }
    match &*record.r#type {
        "HystrixCommand" => batch.commands.push((record.name.to_string(), record.reading())),
        "HystrixThreadPool" => {
            let fields: HashMap<&str, Value> = serde_json::from_str(json)?;
            let figure = |key| fields.get(key).and_then(Value::as_u64).unwrap_or(0);
            batch.pools.push((record.name.into_owned(), Pool(Pool::FIELDS.map(figure))));
        }
        _ => {}
    }
    Ok(())
}

/// Hystrix's gauges can dip below zero.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "f64")]
struct Number(u32);

impl From<f64> for Number {
    fn from(number: f64) -> Self {
        Self(number as u32)
    }
}

/// `requestCount` and `errorPercentage` are not read: they start again from zero whenever the breaker closes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    group: String,
    reporting_hosts: Number,
    is_circuit_breaker_open: bool,
    current_concurrent_execution_count: Number,
    rolling_count_success: Number,
    rolling_count_failure: Number,
    rolling_count_timeout: Number,
    rolling_count_semaphore_rejected: Number,
    rolling_count_thread_pool_rejected: Number,
    rolling_count_short_circuited: Number,
    rolling_count_bad_requests: Number,
    rolling_count_fallback_success: Number,
    rolling_count_fallback_failure: Number,
    rolling_count_fallback_rejection: Number,
    #[serde(rename = "latencyExecute_mean")]
    mean_ms: Number,
    latency_execute: Option<Percentiles>,
    #[serde(rename = "propertyValue_metricsRollingStatisticalWindowInMilliseconds")]
    window_ms: Number,
    #[serde(rename = "propertyValue_circuitBreakerForceOpen")]
    forced_open: bool,
    #[serde(rename = "propertyValue_circuitBreakerForceClosed")]
    forced_closed: bool,
    #[serde(rename = "propertyValue_circuitBreakerRequestVolumeThreshold")]
    min_calls: Number,
    #[serde(rename = "propertyValue_circuitBreakerSleepWindowInMilliseconds")]
    open_for_ms: Number,
    #[serde(rename = "propertyValue_circuitBreakerErrorThresholdPercentage")]
    failure_percent: Number,
    #[serde(rename = "propertyValue_executionIsolationThreadTimeoutInMilliseconds")]
    timeout_ms: Number,
    #[serde(rename = "propertyValue_executionIsolationSemaphoreMaxConcurrentRequests")]
    max_concurrent: Number,
    #[serde(borrow, rename = "propertyValue_executionIsolationStrategy")]
    isolation: Cow<'a, str>,
}

/// In milliseconds, or -1 if the command has percentiles switched off.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Percentiles {
    #[serde(rename = "0")]
    p0: f64,
    #[serde(rename = "25")]
    p25: f64,
    #[serde(rename = "50")]
    p50: f64,
    #[serde(rename = "75")]
    p75: f64,
    #[serde(rename = "90")]
    p90: f64,
    #[serde(rename = "95")]
    p95: f64,
    #[serde(rename = "99")]
    p99: f64,
    #[serde(rename = "99.5")]
    p99_5: f64,
    #[serde(rename = "100")]
    p100: f64,
}

impl Record<'_> {
    fn reading(self) -> Reading {
        let count = |number: Number| u64::from(number.0);
        let counts = Counts {
            success: count(self.rolling_count_success),
            failure: count(self.rolling_count_failure),
            timeout: count(self.rolling_count_timeout),
            rejected: count(self.rolling_count_semaphore_rejected)
                + count(self.rolling_count_thread_pool_rejected),
            short_circuited: count(self.rolling_count_short_circuited),
            ignored: count(self.rolling_count_bad_requests),
            fallback_success: count(self.rolling_count_fallback_success),
            fallback_failure: count(self.rolling_count_fallback_failure)
                + count(self.rolling_count_fallback_rejection),
        };
        let window = match count(self.window_ms) {
            0 => USUAL_WINDOW,
            millis => Duration::from_millis(millis),
        };
        Reading {
            timing: self.timing(&counts, window),
            state: match (self.forced_open, self.forced_closed, self.is_circuit_breaker_open) {
                (true, ..) => BreakerState::ForcedOpen,
                (_, true, _) => BreakerState::ForcedClosed,
                (.., true) => BreakerState::Open,
                _ => BreakerState::Closed,
            },
            counts,
            window,
            in_flight: self.current_concurrent_execution_count.0,
            policy: Some(Policy {
                min_calls: self.min_calls.0,
                open_for_ms: self.open_for_ms.0,
                failure_percent: self.failure_percent.0,
                timeout_ms: self.timeout_ms.0,
                max_concurrent: self.max_concurrent.0,
                thread_pool: self.isolation == "THREAD",
            }),
            group: Group::Label(if is_name(&self.group) { self.group } else { String::new() }),
            ..Reading::default()
        }
    }

    /// The record does not say how many calls its latencies cover, so its counts stand in.
    fn timing(&self, counts: &Counts, window: Duration) -> Option<Timing> {
        let Percentiles { p0, p25, p50, p75, p90, p95, p99, p99_5, p100 } =
            *self.latency_execute.as_ref()?;
        let ran = (counts.success + counts.failure + counts.timeout + counts.ignored) as f64;
        let micros = [p0, p25, p50, p75, p90, p95, p99, p99_5, p100].map(|ms| (ms * 1e3) as u32);
        (p100 > 0.0 || (p100 == 0.0 && ran > 0.0)).then(|| Timing {
            calls: (ran * LATENCY_WINDOW.div_duration_f64(window)).round().max(1.0),
            mean_ms: self.mean_ms.0.into(),
            shape: Shape::Percentiles(micros),
            window: LATENCY_WINDOW,
        })
    }
}
