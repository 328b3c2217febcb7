//! An application on the SDK. It ends with an error as soon as a promise to it is broken.
//!
//! Each one serves, registers, watches its configuration, follows two services and subscribes to events. One whose
//! service is `caller` also calls the backends.

use std::{
    convert::Infallible,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use axum::{
    Json, Router,
    body::Body,
    extract::RawQuery,
    http::HeaderMap,
    routing::{get, post},
};
use futures_util::stream;
use muster_harness::{
    PATIENCE,
    echo::{EchoClient, Echoer},
};
use muster_sdk::{Muster, config::Live, shutdown_signal};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, time::sleep};
use tonic::service::interceptor::InterceptedService;

use crate::{
    calls::{self, Tally, echo_request, keep_calling},
    eureka,
    listing::Listing,
    member::Kind,
    ticks::{self, Heard},
};

/// Without it, a call to a paused instance would wait for it.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// The default would wait out the Eureka client's poll, which takes over a minute.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than an impatient client waits.
const SLOW_WORK: Duration = Duration::from_millis(600);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    service: String,
    id: String,
    port: u16,
}

/// What it answers at `/report`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) rosters: Listing,
    pub(crate) revision: u64,
    pub(crate) heard: Heard,
    pub(crate) calls: Tally,
    /// How many it has served for the xDS client. The last release does not say.
    #[serde(default)]
    pub(crate) xds_calls: u64,
}

pub(crate) fn followed_services() -> [&'static str; 2] {
    [Kind::Backend.service(), eureka::SERVICE]
}

#[derive(Deserialize)]
struct Settings {
    revision: u64,
}

struct App {
    muster: Muster,
    settings: Live<Settings>,
    heard: Mutex<Heard>,
    calls: Mutex<Tally>,
    xds_calls: AtomicU64,
}

pub(crate) async fn run(Arguments { service, id, port }: Arguments) -> Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    // This has the xDS client repeat a call whose backend is killed.
    let builder = Muster::builder(service).metadata("muster.idempotent", "muster.test.v1.Echo/Say");
    let muster = builder.instance_id(&id).config_wait(PATIENCE).connect().await?;
    let app = Arc::new(App {
        settings: muster.config().bind("soak")?,
        muster: muster.clone(),
        heard: Mutex::default(),
        calls: Mutex::default(),
        xds_calls: 0.into(),
    });
    let counter = app.clone();
    let count = move |request: tonic::Request<()>| {
        let agent = request.metadata().get("user-agent");
        let is_by_xds = agent.is_some_and(|it| it.as_bytes().starts_with(b"grpc-go"));
        counter.xds_calls.fetch_add(is_by_xds.into(), Ordering::Relaxed);
        Ok(request)
    };
    let ticks = muster.events().subscribe();
    let server = muster
        .server(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?)
        .grpc(InterceptedService::new(Echoer::new(&id).server(), count))
        .http(routes(app.clone()))
        .drain_timeout(DRAIN_TIMEOUT)
        .finish_timeout(DRAIN_TIMEOUT);
    tokio::select! {
        drained = server.run(shutdown_signal()) => drop(drained?),
        failure = app.call_backends(), if muster.name() == Kind::Caller.service() => failure?,
        failure = app.follow_settings() => failure?,
        () = ticks::keep_listening(ticks, &app.heard) => bail!("the subscription ended"),
    }
    muster.close().await;
    Ok(())
}

fn routes(app: Arc<App>) -> Router {
    let hello = async |RawQuery(text)| {
        sleep(calls::WORK).await;
        text.unwrap_or_default()
    };
    let echo = async |body: String| {
        sleep(calls::WORK).await;
        body
    };
    let user = async |headers: HeaderMap, RawQuery(text)| {
        let user = headers.get("x-user").and_then(|it| it.to_str().ok()).unwrap_or_default();
        user.to_owned() + &text.unwrap_or_default()
    };
    let slow = async |upload: String| {
        sleep(SLOW_WORK).await;
        upload
    };
    static CHUNK: [u8; 4096] = [b'x'; 4096];
    let endless = async || Body::from_stream(stream::repeat(Ok::<_, Infallible>(&CHUNK[..])));
    Router::new()
        .route("/hello", get(hello).post(echo))
        .route("/user", get(user))
        .route("/slow", post(slow))
        .route("/endless", get(endless))
        .route("/report", get(async move || Json(app.report())))
}

impl App {
    async fn call_backends(&self) -> Result<()> {
        let backend = Kind::Backend.service();
        // Having just started, it cannot call a healthy instance that nobody has told it of.
        self.muster
            .discover(backend)
            .wait_for(|view| view.members().len() == Kind::Backend.count())
            .await;
        let grpc = self.muster.grpc(backend).idempotent(["Say"]).attempt_timeout(ATTEMPT_TIMEOUT);
        let grpc = EchoClient::new(grpc.channel());
        let http = self.muster.http(backend).attempt_timeout(ATTEMPT_TIMEOUT).client();
        tokio::try_join!(
            keep_calling("over gRPC", calls::PACE, &self.calls, async |text: &str| {
                Ok(Some(grpc.clone().say(echo_request(text)).await?.into_inner().text))
            }),
            keep_calling("over HTTP", calls::PACE, &self.calls, async |text: &str| {
                Ok(Some(http.get(format!("/hello?{text}")).send().await?.text().await?))
            }),
        )
        .map(drop)
    }

    async fn follow_settings(&self) -> Result<()> {
        let mut settings = self.settings.clone();
        loop {
            let before = settings.get().revision;
            settings.changed().await;
            let now = settings.get().revision;
            ensure!(now >= before, "the configuration went back from revision {before} to {now}");
        }
    }

    fn report(&self) -> Report {
        let mut rosters = Listing::default();
        for service in followed_services() {
            for it in self.muster.discover(service).view().instances() {
                rosters.insert(service, &it.id, it.status.into(), it.weight, &it.metadata);
            }
        }
        let (heard, calls) = (*self.heard.lock(), *self.calls.lock());
        let xds_calls = self.xds_calls.load(Ordering::Relaxed);
        Report { rosters, revision: self.settings.get().revision, heard, calls, xds_calls }
    }
}
