//! The clients outside the fleet, which never rest: the gateways' callers, a publisher, the Eureka client and readers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use muster_harness::{echo::EchoClient, http, text_of};
use muster_tests::application;
use parking_lot::Mutex;
use reqwest::{Client, header::ACCEPT};
use tokio::time::sleep;
use tonic::transport::Endpoint;

use crate::{
    calls::{Tally, echo_request, keep_calling},
    eureka::Legacy,
    fleet::{Entrance, Fleet},
    member::Kind,
    ticks,
};

const READ_PACE: Duration = Duration::from_secs(1);

const STREAM: &str = "text/event-stream";
const READS: [(Kind, &str, &str); 8] = [
    (Kind::Registry, "/events?type=muster.*", STREAM),
    (Kind::Registry, "/eureka/apps", "application/xml"),
    (Kind::Config, "/shop/default", "*/*"),
    (Kind::Aggregator, "/turbine.stream", STREAM),
    (Kind::Dashboard, "/fleet", STREAM),
    (Kind::Dashboard, "/breakers", STREAM),
    (Kind::Dashboard, "/config", STREAM),
    (Kind::Dashboard, "/map", "text/html"),
];

pub(crate) struct Load {
    pub(crate) legacy: Legacy,
    pub(crate) gateway_calls: Mutex<Tally>,
    pub(crate) last_tick: AtomicU64,
    entrances: Vec<(String, Arc<Entrance>)>,
    registry: Vec<String>,
    /// A URL, and what to accept.
    reads: Vec<(String, &'static str)>,
}

impl Load {
    pub(crate) fn new(fleet: &Fleet) -> Self {
        let read =
            |(kind, path, accept): (Kind, _, _)| (fleet.get(kind.elder()).url() + path, accept);
        Self {
            legacy: Legacy::new(),
            gateway_calls: Mutex::default(),
            last_tick: 0.into(),
            entrances: fleet
                .entrances
                .iter()
                .map(|(member, it)| (member.to_string(), it.clone()))
                .collect(),
            registry: fleet.urls_of(Kind::Registry, 1),
            reads: READS.map(read).into(),
        }
    }

    /// It ends only when a call fails.
    pub(crate) async fn run(&self) -> Result<()> {
        let events = application("publisher", &self.registry.join(",")).connect().await?.events();
        let http = http();
        let calls = self.entrances.iter().map(|(name, it)| self.call_through(name, it, &http));
        let others = async {
            tokio::join!(
                ticks::keep_publishing(&events, &self.last_tick),
                self.legacy.keep_talking_to(&self.registry),
                join_all(self.reads.iter().map(|(url, accept)| keep_reading(&http, url, accept))),
            );
            Ok(())
        };
        tokio::try_join!(try_join_all(calls), others).map(drop)
    }

    /// These clients never retry, so whatever the gateway lets fail is seen.
    async fn call_through(&self, name: &str, entrance: &Entrance, http: &Client) -> Result<()> {
        let grpc = EchoClient::new(Endpoint::new(entrance.url())?.connect_lazy());
        let (over_grpc, over_http) =
            (format!("through {name} over gRPC"), format!("through {name} over HTTP"));
        tokio::try_join!(
            keep_calling(&over_grpc, &self.gateway_calls, async |text: &str| {
                let call =
                    async { Ok(grpc.clone().say(echo_request(text)).await?.into_inner().text) };
                while_open(entrance, call).await
            }),
            keep_calling(&over_http, &self.gateway_calls, async |text: &str| {
                while_open(entrance, text_of(http.get(format!("{}/hello?{text}", entrance.url()))))
                    .await
            }),
        )
        .map(drop)
    }
}

/// Makes the call if the entrance is open, and excuses its failure if that has closed meanwhile.
async fn while_open(
    entrance: &Entrance,
    call: impl Future<Output = Result<String>>,
) -> Result<Option<String>> {
    let is_open = || entrance.open.load(Ordering::SeqCst);
    if !is_open() {
        return Ok(None);
    }
    match call.await {
        Err(_) if !is_open() => Ok(None),
        reply => reply.map(Some),
    }
}

/// Reads a page or a stream to its end, again and again. It is only load, so failures do not count.
async fn keep_reading(http: &Client, url: &str, accept: &str) {
    loop {
        if let Ok(mut response) = http.get(url).header(ACCEPT, accept).send().await {
            while let Ok(Some(_)) = response.chunk().await {}
        }
        sleep(READ_PACE).await;
    }
}
