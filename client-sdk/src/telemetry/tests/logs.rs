use futures_util::future::{join_all, pending};
use muster_net::Address;
use serde_json::{Value, json};
use tracing::{info, info_span};

use super::*;
use crate::{
    breaker::Breaker, bulkhead::BlockingPool, config::Config, discovery::Roster, http::HttpClient,
};

fn request(trace: &str) -> Context {
    receive(&header_map(&[("b3", &format!("{trace}-{SPAN}"))]))
}

#[test]
fn a_text_line_has_the_ids_and_stays_one_line() {
    let installed = Installed::new(&[]);
    let context = request(TRACE);
    info!(target: "shop", "outside");
    context.clone().in_scope(|| info!(target: "shop", user = %"a\nb", "placed\r\nERROR forged"));
    let lines: Vec<_> =
        installed.lines().iter().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect();
    let inside = format!(
        r" INFO [orders,{TRACE},{}] shop: placed\r\nERROR forged user=a\nb",
        context.span_id().unwrap()
    );
    assert_eq!(lines, [" INFO [orders,,] shop: outside", &inside]);
}

#[test]
fn a_json_line_has_the_ids_and_typed_fields() {
    let installed = Installed::new(&[("MUSTER_LOG_FORMAT", "JSON"), ("OTEL_SERVICE_NAME", "shop")]);
    let span = request(TRACE).in_scope(|| {
        let _entered = info_span!("place", order = 7).entered();
        info!(target: "shop", items = 2, traceId = "mine", "placed\n");
        Context::current().span_id().unwrap()
    });
    let mut line: Value = serde_json::from_str(&installed.lines()[0]).unwrap();
    assert!(line["timestamp"].take().as_str().unwrap().ends_with('Z'));
    let expected = json!({
        "timestamp": null, "level": "INFO", "app": "shop", "traceId": TRACE, "spanId": span.to_string(),
        "target": "shop", "message": "placed\n", "fields": { "items": 2, "traceId": "mine" }, "spans": ["place{order=7}"],
    });
    assert_eq!(line, expected);
}

/// The requests interleave on one thread, and each leaves a span entered across its awaits: the
/// mistake that mixes up ids kept by thread.
#[tokio::test]
async fn a_fallback_logs_under_its_own_requests_trace() {
    let installed = Installed::new(&[]);
    let breaker = Breaker::builder("b")
        .min_calls(99)
        .timeout(std::time::Duration::from_millis(5))
        .build()
        .unwrap();
    let pool = BlockingPool::builder("p").build().unwrap();
    let requests = (1..=20).map(|n| {
        let (trace, breaker, pool) = (format!("{n:016x}"), &breaker, &pool);
        request(&trace).scope(async move {
            let _entered = info_span!("careless").entered();
            let fallback = async |_| {
                info!("fallback of {trace}");
                let trace = trace.clone();
                pool.run(move || info!("blocking work of {trace}")).await
            };
            breaker.call_or(pending(), fallback).await.unwrap();
        })
    });
    join_all(requests).await;
    let lines = installed.lines();
    assert_eq!(lines.len(), 40);
    for line in lines {
        assert!(line.contains(&format!("[orders,{},", line.rsplit(' ').next().unwrap())), "{line}");
    }
}

#[tokio::test]
async fn only_a_misspelt_key_of_a_client_is_warned_of() {
    let yaml =
        "muster.client: { default.warmUp: 1s, stock: { attempts: 1, rule: random, atempts: 2 } }";
    let config = Config::builder().defaults(yaml).load().await.unwrap();
    let installed = Installed::new(&[]);
    let roster = Roster::fixed(Vec::<Address>::new());
    let _client = HttpClient::builder("stock", roster).config(&config).client();
    let mut warnings = installed.lines();
    warnings.retain(|line| line.contains("no setting"));
    assert!(matches!(&warnings[..], [only] if only.contains("stock.atempts")), "{warnings:?}");
}

#[tokio::test]
async fn repeats_of_our_own_lines_are_summed_up_and_an_applications_are_not() {
    let installed = Installed::new(&[]);
    let failed = |backend: u32| tracing::warn!(backend, "a call failed");
    for _ in 0..1000 {
        request(TRACE).in_scope(|| failed(0));
        tracing::warn!(target: "shop", "declined");
    }
    (1..=100).for_each(failed);
    installed.telemetry.shutdown().await;

    let lines = installed.lines();
    let count = |text: &str| lines.iter().filter(|line| line.contains(text)).count();
    assert_eq!((count("shop: declined"), count("a call failed")), (1000, 50 + 2));
    let summary = |count, backend| {
        format!(
            "left out {count} more lines like this: {}: a call failed backend={backend}",
            module_path!()
        )
    };
    assert_eq!((count(&summary(995, 0)), count(&summary(55, 46))), (1, 1));
}
