//! The clients outside the fleet, which never rest: the gateways' callers, browsers, a shopper, a publisher, the Eureka client and readers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use muster_harness::{echo::EchoClient, eventually, http, text_of};
use muster_sdk::Muster;
use muster_tests::application;
use parking_lot::Mutex;
use reqwest::{Client, header::ACCEPT};
use tokio::time::sleep;
use tonic::transport::Endpoint;

use crate::{
    calls::{PACE, Tally, echo_request, keep_calling},
    eureka::Legacy,
    fleet::{Entrance, Fleet},
    login::{self, Browser},
    member::Kind,
    ticks,
};

const READ_PACE: Duration = Duration::from_secs(1);

/// For the calls that cost a JVM its time.
const GUESTS_PACE: Duration = Duration::from_millis(250);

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
    pub(crate) starter_calls: Mutex<Tally>,
    /// The starter repeats no call that may have been sent, so its failures are excused while this is set.
    pub(crate) may_lose_a_backend: AtomicBool,
    pub(crate) session_calls: Mutex<Tally>,
    /// One for each gateway, if there is a provider.
    pub(crate) browsers: Vec<Browser>,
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
            starter_calls: Mutex::default(),
            may_lose_a_backend: false.into(),
            session_calls: Mutex::default(),
            browsers: fleet
                .entrances
                .keys()
                .filter(|_| fleet.has(Kind::Provider))
                .map(|_| Browser::new())
                .collect(),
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
        let muster = application("publisher", &self.registry.join(",")).connect().await?;
        let (events, http) = (muster.events(), http());
        let guests = self.browsers.iter().zip(&self.entrances);
        let guests = guests.map(|(browser, (name, it))| self.call_guests(name, it, browser, &http));
        let calls = self.entrances.iter().map(|(name, it)| self.call_through(name, it, &http));
        let others = async {
            tokio::join!(
                ticks::keep_publishing(&events, &self.last_tick),
                keep_shopping(&muster),
                self.legacy.keep_talking_to(&self.registry),
                join_all(self.reads.iter().map(|(url, accept)| keep_reading(&http, url, accept))),
            );
            Ok(())
        };
        tokio::try_join!(try_join_all(calls), try_join_all(guests), others).map(drop)
    }

    /// Each browser logs in at another gateway than the one that it then stays with, so only the shared key lets it in.
    pub(crate) async fn log_in(&self) -> Result<()> {
        for (browser, (_, entrance)) in
            self.browsers.iter().zip(self.entrances.iter().cycle().skip(1))
        {
            eventually("a login", async || browser.log_in(&entrance.url()).await).await?;
        }
        Ok(())
    }

    /// Checks once that each gateway honours its browser's session, and no stranger, and that it reaches the starter.
    pub(crate) async fn ensure_guests_are_served(&self) -> Result<()> {
        for (browser, (name, entrance)) in self.browsers.iter().zip(&self.entrances) {
            let served = async {
                browser.call(&entrance.url(), "").await?;
                login::ensure_strangers_are_refused(&entrance.url()).await?;
                call_starter(&http(), entrance, "ready").await
            };
            served.await.with_context(|| format!("at {name}"))?;
        }
        Ok(())
    }

    async fn call_guests(
        &self,
        name: &str,
        entrance: &Entrance,
        browser: &Browser,
        http: &Client,
    ) -> Result<()> {
        let (with_session, by_starter) =
            (format!("through {name} with a session"), format!("through {name} and the starter"));
        tokio::try_join!(
            keep_calling(&with_session, GUESTS_PACE, &self.session_calls, async |text: &str| {
                while_open(entrance, browser.call(&entrance.url(), text)).await
            }),
            keep_calling(&by_starter, GUESTS_PACE, &self.starter_calls, async |text: &str| {
                match while_open(entrance, call_starter(http, entrance, text)).await {
                    Err(_) if self.may_lose_a_backend.load(Ordering::SeqCst) => Ok(None),
                    reply => reply,
                }
            }),
        )
        .map(drop)
    }

    /// These clients never retry, so whatever the gateway lets fail is seen.
    async fn call_through(&self, name: &str, entrance: &Entrance, http: &Client) -> Result<()> {
        let grpc = EchoClient::new(Endpoint::new(entrance.url())?.connect_lazy());
        let (over_grpc, over_http) =
            (format!("through {name} over gRPC"), format!("through {name} over HTTP"));
        tokio::try_join!(
            keep_calling(&over_grpc, PACE, &self.gateway_calls, async |text: &str| {
                let call =
                    async { Ok(grpc.clone().say(echo_request(text)).await?.into_inner().text) };
                while_open(entrance, call).await
            }),
            keep_calling(&over_http, PACE, &self.gateway_calls, async |text: &str| {
                while_open(entrance, text_of(http.get(format!("{}/hello?{text}", entrance.url()))))
                    .await
            }),
        )
        .map(drop)
    }
}

/// The gateway finds the Spring application in the registry, and that in turn finds a backend.
async fn call_starter(http: &Client, entrance: &Entrance, text: &str) -> Result<String> {
    let request = http.post(format!("{}/call/client/{}", entrance.url(), Kind::Backend.service()));
    text_of(request.header("content-type", "text/plain").body(text.to_owned())).await
}

/// Gives rollouts the calls that they are judged by. A bad commit is meant to fail some.
async fn keep_shopping(muster: &Muster) {
    let shop = muster.http(Kind::Shop.service()).attempts(1).client();
    loop {
        _ = shop.get("/buy").send().await;
        sleep(PACE).await;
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
