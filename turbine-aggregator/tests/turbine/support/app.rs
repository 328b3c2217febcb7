//! Stands in for a Java application.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{Router, body::Body, response::Response, routing::get};
use futures_util::stream;
use muster_proto::hystrix::event_stream;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct App {
    pub(crate) port: u16,
    _serving: AbortOnDropHandle<()>,
}

impl App {
    pub(crate) async fn serve(routes: Router) -> Result<Self> {
        Self::serve_on(0, routes).await
    }

    pub(crate) async fn serve_on(port: u16, routes: Router) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        let port = listener.local_addr()?.port();
        let serving = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Ok(Self { port, _serving: AbortOnDropHandle::new(serving) })
    }

    /// Repeats these records on its Hystrix stream.
    pub(crate) async fn hystrix(records: &[Value]) -> Result<Self> {
        Self::serve(Self::repeating("/actuator/hystrix.stream", records)).await
    }

    pub(crate) fn repeating(path: &str, records: &[Value]) -> Router {
        let text: String = records.iter().map(|record| format!("data: {record}\n\n")).collect();
        Self::streaming(path, move |_| text.clone())
    }

    /// Sends the text of each round, ten times a second.
    pub(crate) fn streaming(
        path: &str,
        round: impl Fn(u64) -> String + Send + Sync + 'static,
    ) -> Router {
        let round = Arc::new(round);
        let respond = async move || -> Response {
            let rounds = stream::unfold((0, round), async |(number, round)| {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Some((Ok::<_, Infallible>(round(number)), (number + 1, round)))
            });
            event_stream(Body::from_stream(rounds))
        };
        Router::new().route(path, get(respond))
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

/// A Hystrix command whose calls all succeeded in `millis`, on a host whose clock is decades behind.
pub(crate) fn record(name: &str, calls: u32, millis: u32) -> Value {
    let percentiles = ["0", "25", "50", "75", "90", "95", "99", "99.5", "100"];
    json!({
        "type": "HystrixCommand",
        "name": name,
        "group": "Stock",
        "currentTime": 1_000,
        "isCircuitBreakerOpen": false,
        "requestCount": calls,
        "rollingCountSuccess": calls,
        "latencyExecute_mean": millis,
        "latencyExecute": Value::from_iter(percentiles.map(|key| (key, millis))),
        "propertyValue_metricsRollingStatisticalWindowInMilliseconds": 10_000,
        "propertyValue_executionIsolationThreadPoolKeyOverride": null,
        "reportingHosts": 1,
    })
}
