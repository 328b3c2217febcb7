use http_body_util::BodyExt;
use muster_sdk::breaker::{Breaker, Breakers, Outcome};
use prometheus_client::{encoding::text, registry::Registry};
use serde_json::{Value, json};
use tokio::time::{Instant, advance};

use crate::{breaker::record, ms};

/// 9,900 successes of 10 ms, then 100 timeouts of 1 s.
async fn busy(name: &str) -> (Breaker, Breakers) {
    let breaker = Breaker::builder(name).group("stock").build().unwrap();
    for (calls, took, outcome) in [(9_900, 10, Outcome::Success), (100, 1_000, Outcome::Timeout)] {
        let permits: Vec<_> = (0..calls).map(|_| breaker.try_acquire().unwrap()).collect();
        advance(ms(took)).await;
        permits.into_iter().for_each(|permit| permit.finish(outcome));
    }
    let breakers = Breakers::default();
    breakers.insert(&breaker);
    (breaker, breakers)
}

#[tokio::test(start_paused = true)]
async fn recent_figures_roll_off_and_totals_stay() {
    let (breaker, _) = busy("get").await;
    let latency = breaker.stats().recent_latency;
    assert!(latency.percentile(99.0).abs_diff(ms(10)) < ms(10) / 60);
    assert!(latency.percentile(99.5).abs_diff(ms(1_000)) < ms(1_000) / 60);
    assert_eq!(latency.sum(), ms(199_000));

    advance(ms(9_000)).await;
    let stats = breaker.stats();
    assert_eq!(
        (stats.recent.success, stats.recent.timeout, stats.recent_latency.count()),
        (0, 100, 10_000)
    );

    advance(ms(60_000)).await;
    record(&breaker, Outcome::Success, 1);
    let stats = breaker.stats();
    assert_eq!((stats.recent.calls(), stats.recent_latency.count()), (1, 1));
    assert_eq!((stats.total.calls(), stats.total_latency.count()), (10_001, 10_001));
}

#[tokio::test(start_paused = true)]
async fn prometheus_gets_counts_state_and_histogram() {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(busy("a\"b\n").await.1));
    let mut page = String::new();
    text::encode(&mut page, &registry).unwrap();
    let page = page.replace(r#"name="a\"b\n",group="stock""#, "NAME");
    for line in [
        r#"muster_breaker_calls_total{NAME,outcome="success"} 9900"#,
        r#"muster_breaker_calls_total{NAME,outcome="timeout"} 100"#,
        r#"muster_breaker_state{NAME,state="closed"} 1"#,
        r#"muster_breaker_state{NAME,state="open"} 0"#,
        r#"muster_breaker_in_flight{NAME} 0"#,
        r#"muster_breaker_call_duration_seconds_sum{NAME} 199.0"#,
        r#"muster_breaker_call_duration_seconds_bucket{le="0.025",NAME} 9900"#,
        r#"muster_breaker_call_duration_seconds_bucket{le="+Inf",NAME} 10000"#,
    ] {
        assert!(page.lines().any(|found| found == line), "{line} is not in\n{page}");
    }
}

/// The dashboard drops a record that lacks any of these.
const REQUIRED: [(&str, &str); 3] = [
    (
        "",
        "type name group isCircuitBreakerOpen errorPercentage errorCount requestCount \
      currentConcurrentExecutionCount latencyExecute_mean latencyExecute latencyTotal_mean latencyTotal",
    ),
    (
        "rollingCount",
        "CollapsedRequests ExceptionsThrown Failure FallbackFailure FallbackRejection FallbackSuccess \
      ResponsesFromCache SemaphoreRejected ShortCircuited Success ThreadPoolRejected Timeout",
    ),
    (
        "propertyValue_",
        "circuitBreakerRequestVolumeThreshold circuitBreakerSleepWindowInMilliseconds \
      circuitBreakerErrorThresholdPercentage circuitBreakerForceOpen circuitBreakerForceClosed \
      executionIsolationStrategy executionIsolationThreadTimeoutInMilliseconds \
      executionIsolationThreadInterruptOnTimeout executionIsolationSemaphoreMaxConcurrentRequests \
      fallbackIsolationSemaphoreMaxConcurrentRequests metricsRollingStatisticalWindowInMilliseconds \
      requestCacheEnabled requestLogEnabled",
    ),
];

#[tokio::test(start_paused = true)]
async fn recent_calls_over_their_window_give_a_steady_rate() {
    let breaker = Breaker::builder("steady").build().unwrap();
    for call in 0..600 {
        breaker.call(async { anyhow::Ok(()) }).await.unwrap();
        tokio::time::advance(std::time::Duration::from_millis(50)).await;
        let stats = breaker.stats();
        let rate = stats.recent.success as f64 / stats.window.as_secs_f64();
        assert!(call < 200 || (rate - 20.0).abs() < 0.01, "{rate} a second after {call} calls");
    }
}

#[tokio::test(start_paused = true)]
async fn the_hystrix_stream_has_what_the_dashboard_needs_twice_a_second() {
    let response = busy("get\n").await.1.hystrix_stream();
    assert_eq!(response.headers()["content-type"], "text/event-stream;charset=UTF-8");
    let mut body = Box::pin(response.into_body());
    let began = Instant::now();
    body.frame().await.unwrap().unwrap();
    let frame = body.frame().await.unwrap().unwrap().into_data().unwrap();
    assert_eq!(began.elapsed(), ms(500));

    let line = str::from_utf8(&frame)
        .unwrap()
        .strip_prefix("ping: \n\ndata: ")
        .unwrap()
        .strip_suffix("\n\n")
        .unwrap();
    assert!(!line.contains('\n'));
    let record: Value = serde_json::from_str(line).unwrap();
    for (prefix, names) in REQUIRED {
        names.split(' ').for_each(|name| {
            assert!(!record[format!("{prefix}{name}")].is_null(), "{prefix}{name}")
        });
    }
    let figures = [
        "requestCount",
        "errorCount",
        "errorPercentage",
        "rollingCountTimeout",
        "latencyExecute_mean",
    ];
    assert_eq!(figures.map(|name| record[name].clone()), [10_000, 100, 1, 100, 20]);
    let percentiles = json!({ "0": 10, "25": 10, "50": 10, "75": 10, "90": 10, "95": 10, "99": 10, "99.5": 1008, "100": 1008 });
    assert_eq!(record["latencyExecute"], percentiles);
}
