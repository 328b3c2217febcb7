//! The breakers' figures as Hystrix streams them, for its dashboard and for Turbine.

use std::{
    convert::Infallible,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderValue, Response, header};
use http_body::{Body, Frame};
use http_body_util::StreamBody;
use serde_json::{Map, Value, json};

use super::{Breaker, Breakers, State};

const PERIOD: Duration = Duration::from_millis(500);
const PERCENTILES: [f64; 9] = [0.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.5, 100.0];

impl Breakers {
    /// The response for `/actuator/hystrix.stream`: every 500 ms, without end, one event for each
    /// breaker. Events are made as they are read, so a stalled reader costs nothing.
    pub fn hystrix_stream(
        &self,
    ) -> Response<impl Body<Data = Bytes, Error = Infallible> + Send + use<>> {
        let events =
            stream::unfold((self.clone(), Duration::ZERO), |(breakers, wait)| async move {
                tokio::time::sleep(wait).await;
                let mut text = String::from("ping: \n\n");
                text.extend(
                    breakers.list().iter().map(|breaker| format!("data: {}\n\n", command(breaker))),
                );
                Some((Ok(Frame::data(text.into())), (breakers, PERIOD)))
            });
        let mut response = Response::new(StreamBody::new(events));
        response.headers_mut().extend([
            (header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream;charset=UTF-8")),
            (
                header::CACHE_CONTROL,
                HeaderValue::from_static("no-cache, no-store, max-age=0, must-revalidate"),
            ),
        ]);
        response
    }
}

/// The dashboard drops a record that lacks a field, so what we have no counterpart of is zero.
fn command(breaker: &Breaker) -> Value {
    let (stats, settings) = (breaker.stats(), breaker.0.settings.get());
    let counts = stats.recent;
    let mean = millis(stats.recent_latency.mean());
    let percentiles: Map<_, _> = PERCENTILES
        .map(|percent| {
            (percent.to_string(), millis(stats.recent_latency.percentile(percent)).into())
        })
        .into_iter()
        .collect();
    let failed = counts.errors() + counts.ignored + counts.short_circuited;
    let max_concurrent =
        breaker.0.bulkhead.as_ref().map_or(0, |bulkhead| bulkhead.max_concurrent());
    let figures = json!({
        "type": "HystrixCommand",
        "name": stats.name,
        "group": stats.group,
        "threadPool": stats.group,
        "currentTime": millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        "reportingHosts": 1,
        "isCircuitBreakerOpen": !stats.state.is_closed(),
        "errorPercentage": counts.errors() * 100 / counts.calls().max(1),
        "errorCount": counts.errors(),
        "requestCount": counts.calls(),
        "currentConcurrentExecutionCount": stats.in_flight,
        "latencyExecute_mean": mean,
        "latencyExecute": percentiles,
        "latencyTotal_mean": mean,
        "latencyTotal": percentiles,
    });
    let rolling = json!({
        "BadRequests": counts.ignored,
        "CollapsedRequests": 0,
        "ExceptionsThrown": failed.saturating_sub(counts.fallback_success),
        "Failure": counts.failure,
        "FallbackFailure": counts.fallback_failure,
        "FallbackRejection": 0,
        "FallbackSuccess": counts.fallback_success,
        "ResponsesFromCache": 0,
        "SemaphoreRejected": counts.rejected,
        "ShortCircuited": counts.short_circuited,
        "Success": counts.success,
        "ThreadPoolRejected": 0,
        "Timeout": counts.timeout,
    });
    let properties = json!({
        "circuitBreakerRequestVolumeThreshold": settings.min_calls,
        "circuitBreakerSleepWindowInMilliseconds": millis(settings.open_for),
        "circuitBreakerErrorThresholdPercentage": settings.failure_percent,
        "circuitBreakerForceOpen": stats.state == State::ForcedOpen,
        "circuitBreakerForceClosed": stats.state == State::ForcedClosed,
        "circuitBreakerEnabled": true,
        "executionIsolationStrategy": "SEMAPHORE",
        "executionIsolationThreadTimeoutInMilliseconds": millis(settings.timeout),
        "executionTimeoutInMilliseconds": millis(settings.timeout),
        "executionIsolationThreadInterruptOnTimeout": true,
        "executionIsolationSemaphoreMaxConcurrentRequests": max_concurrent,
        "fallbackIsolationSemaphoreMaxConcurrentRequests": 0,
        "metricsRollingStatisticalWindowInMilliseconds": millis(stats.window),
        "requestCacheEnabled": false,
        "requestLogEnabled": false,
    });
    [("", &figures), ("rollingCount", &rolling), ("propertyValue_", &properties)]
        .into_iter()
        .flat_map(|(prefix, fields)| {
            let fields = fields.as_object().into_iter().flatten();
            fields.map(move |(key, value)| (format!("{prefix}{key}"), value.clone()))
        })
        .collect()
}

fn millis(duration: Duration) -> u64 {
    (duration.as_secs_f64() * 1e3).round() as u64
}
