//! One link in a chain of traced services. It answers `/` with its upstream's reply, or else with
//! what reached it. Both processes log the same trace id.
//!
//! ```sh
//! cargo run -p muster-sdk --example traced -- back 127.0.0.1:8082 &
//! cargo run -p muster-sdk --example traced -- front 127.0.0.1:8081 http://127.0.0.1:8082/ &
//! curl -H 'baggage: tenant=7' http://127.0.0.1:8081/
//! ```
//!
//! To export the spans, add `--features otlp` and set `OTEL_EXPORTER_OTLP_ENDPOINT`.

use anyhow::{Context as _, bail};
use axum::{Router, extract::State, routing::get};
use http::Uri;
use muster_sdk::{
    CallError,
    context::{Context, InboundLayer},
    discovery::Roster,
    http::HttpClient,
    net::Address,
    shutdown_signal,
    telemetry::Telemetry,
};
use tokio::net::TcpListener;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone)]
struct Upstream {
    client: HttpClient,
    path: String,
}

impl Upstream {
    fn at(url: &str) -> anyhow::Result<Self> {
        let uri: Uri = url.parse()?;
        let (scheme, host) =
            uri.scheme().zip(uri.authority()).context("the URL is not absolute")?;
        let address: Address = format!("{scheme}://{host}").parse()?;
        let client = HttpClient::builder("upstream", Roster::fixed([address])).client();
        Ok(Self { client, path: uri.path_and_query().map_or("/", |path| path.as_str()).to_owned() })
    }
}

#[tracing::instrument(skip_all)]
async fn answer(State(upstream): State<Option<Upstream>>) -> Result<String, CallError> {
    tracing::info!("answering");
    match upstream {
        Some(Upstream { client, path }) => client.get(path).send().await?.text().await,
        None => Ok(format!(
            "tenant {}\n",
            Context::current().baggage("tenant").unwrap_or("unknown".into())
        )),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (name, listen, upstream) = match &arguments[..] {
        [name, listen] => (name, listen, None),
        [name, listen, url] => (name, listen, Some(Upstream::at(url)?)),
        _ => bail!("usage: traced NAME ADDRESS [UPSTREAM_URL]"),
    };
    let telemetry = Telemetry::from_env(name)?;
    telemetry.subscriber().init();

    // `muster.server(..)` has this layer built in. Any other server adds it like this.
    let routes =
        Router::new().route("/", get(answer)).with_state(upstream).layer(InboundLayer::new());
    let stop = shutdown_signal();
    axum::serve(TcpListener::bind(listen).await?, routes)
        .with_graceful_shutdown(async { drop(stop.await) })
        .await?;
    telemetry.shutdown().await;
    Ok(())
}
