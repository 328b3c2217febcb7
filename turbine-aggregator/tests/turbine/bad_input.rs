//! A bad source is shown as such, and the others do not notice.

use std::convert::Infallible;

use anyhow::Result;
use axum::{Router, body::Body, routing::get};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use muster_proto::{
    hystrix::event_stream,
    turbine::{CommandReport, Histogram, ProblemKind, View},
};
use serde_json::json;
use tonic::Code;

use crate::support::{App, Reporting, Turbine, record, report, settings, successes};

const STREAM: &str = "/actuator/hystrix.stream";

/// Reads `routes` beside a sound application, and returns the view once the problem shows.
async fn beside_a_sound_source(routes: Router, kind: ProblemKind, says: &str) -> Result<View> {
    let (bad, good) = (App::serve(routes).await?, App::hystrix(&[record("pay", 5, 1)]).await?);
    let sources = [("bad", &bad), ("good", &good)];
    let sources = sources.map(|(service, app)| json!({ "service": service, "url": app.url() }));
    let turbine = Turbine::start(json!({ "sources": sources })).await?;
    let shown = |view: &View| view.services.first().is_some_and(|bad| bad.problems == 1);
    let view = turbine.until(|view| shown(view) && successes(view, "pay") == Some(5)).await?;
    let problem = view.instances[0].problem.as_ref().unwrap();
    assert!(problem.kind() == kind && problem.message.contains(says), "{problem:?}");
    assert_eq!(view.instances[1].problem, None);
    Ok(view)
}

/// 128 MiB, as fast as it is taken.
fn flood(path: &str, piece: &str, as_events: bool) -> Router {
    let chunk = Bytes::from(piece.repeat((1 << 16) / piece.len()));
    let respond = async move || {
        let body = Body::from_stream(stream::repeat(Ok::<_, Infallible>(chunk)).take(2048));
        if as_events { event_stream(body) } else { http::Response::new(body) }
    };
    Router::new().route(path, get(respond))
}

#[tokio::test]
async fn a_malformed_record_is_left_out_and_the_rest_of_its_stream_is_read() -> Result<()> {
    let mut wrong_type = record("typed", 1, 1);
    wrong_type["rollingCountSuccess"] = "many".into();
    let mut merged = record("merged", 1, 1);
    merged["reportingHosts"] = 3.into();
    for (bad, says) in [
        ("{\"type\":".to_owned(), "not JSON"),
        (format!("{{\"deep\":{}", "[".repeat(10_000)), "not JSON"),
        (wrong_type.to_string(), "wrong type"),
        (merged.to_string(), "already merged"),
        (record("", 1, 1).to_string(), "a name is empty"),
    ] {
        let text = format!("data: {bad}\n\ndata: {}\r\n\r\n", record("sound", 9, 1));
        let routes = App::streaming(STREAM, move |_| text.clone());
        let view = beside_a_sound_source(routes, ProblemKind::Malformed, says).await?;
        assert_eq!((view.commands.len(), successes(&view, "sound")), (2, Some(9)));
    }
    Ok(())
}

#[tokio::test]
async fn a_line_without_end_is_cut_off() -> Result<()> {
    let routes = flood(STREAM, "data: ", true);
    beside_a_sound_source(routes, ProblemKind::OverLimit, "a line of over 64 KiB").await.map(drop)
}

#[tokio::test]
async fn a_flood_is_cut_off() -> Result<()> {
    let comment = format!(": {}\n", "x".repeat(30_000));
    let routes = flood(STREAM, &comment, true);
    beside_a_sound_source(routes, ProblemKind::OverLimit, "over 48 MiB").await?;
    let routes = flood("/actuator/prometheus", &comment, false);
    beside_a_sound_source(routes, ProblemKind::OverLimit, "over 16 MiB").await.map(drop)
}

#[tokio::test]
async fn ever_new_names_stop_at_the_limit() -> Result<()> {
    let routes = App::streaming(STREAM, |round| {
        let name =
            |number| json!({ "type": "HystrixCommand", "name": format!("{round}/{number}") });
        (0..400).map(|number| format!("data: {}\n\n", name(number))).collect()
    });
    let view = beside_a_sound_source(routes, ProblemKind::OverLimit, "over 1000 commands").await?;
    assert_eq!(view.commands.len(), 1000 + 1);
    Ok(())
}

#[tokio::test]
async fn a_bad_report_is_refused_or_shown() -> Result<()> {
    let turbine = Turbine::start(json!({})).await?;
    let nameless = Reporting::open(turbine.client(), ("shop", ""), Vec::new()).await;
    assert_eq!(nameless.err().map(|status| status.code()), Some(Code::InvalidArgument));

    let lopsided = Histogram { micros: vec![1, 2], counts: vec![1], sum_micros: 0 };
    let mut huge = report("huge", u32::MAX, 4_000_000);
    huge.counts.as_mut().unwrap().failure = u64::MAX;
    let commands = vec![
        CommandReport { latency: Some(lopsided), ..report("lopsided", 1, 1) },
        CommandReport { window_ms: 0, ..report("timeless", 1, 1) },
        huge,
    ];
    let _first = Reporting::open(turbine.client(), ("shop", "a"), commands.clone()).await?;
    let _second = Reporting::open(turbine.client(), ("shop", "b"), commands).await?;
    let view = turbine.until(|view| view.services.iter().any(|it| it.problems == 2)).await?;
    assert_eq!(view.commands.len(), 1);
    assert_eq!(turbine.stream("").await?.round().await?["huge"]["errorPercentage"], 2 * 50);
    Ok(())
}

#[tokio::test]
async fn a_bad_setting_is_named() -> Result<()> {
    for (given, says) in [
        (json!({ "drop_after": "1s" }), "drop_after must be at least stale_after"),
        (
            json!({ "rules": [{ "service": "a", "user": "ann" }] }),
            "rules[0]: give either user with",
        ),
        (json!({ "rules": [{ "service": "a", "stream_path": "x" }] }), "a path begins with /"),
        (json!({ "rules": [{ "cluster": "a" }] }), "it needs `service`"),
    ] {
        let error = muster_turbine::start(settings(given)?).await.unwrap_err();
        assert!(format!("{error:#}").contains(says), "{error:#}");
    }
    Ok(())
}
