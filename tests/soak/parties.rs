//! Slow, hung and misbehaving parties, each of which tries to spend something that all share.
//!
//! They go to the elders, and each checks that it was held to its share. That nobody else suffers is seen by the steady
//! calls, the check of the logs and the views.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{
    StreamExt, TryStreamExt,
    future::{join_all, try_join_all},
    stream,
};
use muster_harness::{PATIENCE, Server, eventually, http, text_of};
use reqwest::{Client, Method, RequestBuilder};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};

use crate::{
    author::LARGE_FILE,
    eureka,
    fleet::{Fleet, OPEN_FILES, SUBSCRIPTIONS},
    member::Kind,
    socket::{get, host, send, status_of},
};

/// Together they wait for four times the memory that a server may spend on unsent replies.
const NON_READERS: usize = 64;
/// That memory, and room for the replies that are being made.
const MOST_GROWTH_MIB: u64 = 256;

/// The password of the users in `users.yml`.
const PASSWORD: &str = "U*U";
const GUESSES: usize = 200;
const GUESSES_AT_FIRST: u64 = 10;
const GUESSES_A_SECOND: u64 = 4;

/// More than a breaker needs to open.
const SLOW_CLIENTS: usize = 30;
const CALLS_TO_A_DEAD_BACKEND: usize = 1000;
const AT_ONCE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Party {
    Crowd,
    NonReaders,
    Guessers,
    SlowClients,
    BadBackends,
    ShortLivedServices,
}

impl Party {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Crowd => "crowd of connections",
            Self::NonReaders => "unread replies",
            Self::Guessers => "password guessers",
            Self::SlowClients => "slow and impatient clients",
            Self::BadBackends => "hung, dead and looping backends",
            Self::ShortLivedServices => "short-lived services",
        }
    }

    /// Does its worst, and returns the connections that it keeps open until it leaves.
    pub(crate) async fn arrive(self, fleet: &Fleet) -> Result<Vec<TcpStream>> {
        let arriving = async {
            match self {
                Self::Crowd => at_each_server(async |kind| crowd(fleet, kind).await).await,
                Self::NonReaders => {
                    at_each_server(async |kind| never_read(fleet, kind).await).await
                }
                Self::Guessers => {
                    at_each_server(async |kind| guess(elder(fleet, kind)).await).await
                }
                Self::SlowClients => slow_clients(public_port(fleet, Kind::Gateway)).await,
                Self::BadBackends => bad_backends(fleet).await,
                Self::ShortLivedServices => short_lived_services(fleet).await,
            }
        };
        let held = timeout(2 * PATIENCE, arriving).await.unwrap_or_else(|late| Err(late.into()));
        held.with_context(|| format!("with the {}", self.name()))
    }
}

async fn at_each_server(
    act: impl AsyncFn(Kind) -> Result<Vec<TcpStream>>,
) -> Result<Vec<TcpStream>> {
    let mut held = Vec::new();
    for kind in Kind::CORE.into_iter().filter(|kind| !Kind::APPS.contains(kind)) {
        held.extend(act(kind).await.with_context(|| format!("at {}", kind.elder()))?);
    }
    Ok(held)
}

fn elder(fleet: &Fleet, kind: Kind) -> &Server {
    fleet.get(kind.elder())
}

fn public_port(fleet: &Fleet, kind: Kind) -> SocketAddr {
    fleet.entrances.get(&kind.elder()).map_or(elder(fleet, kind).addr(), |entrance| entrance.addr)
}

fn client_at(number: u8) -> Result<Client> {
    Ok(Client::builder().no_proxy().local_address(host(number)).build()?)
}

async fn status(request: RequestBuilder) -> Result<u16> {
    Ok(request.send().await?.status().as_u16())
}

/// Sends `count` requests, a few at once, and returns their statuses.
async fn statuses(count: usize, request: impl Fn(usize) -> RequestBuilder) -> Result<Vec<u16>> {
    stream::iter(0..count).map(request).map(status).buffer_unordered(AT_ONCE).try_collect().await
}

/// Checks that a server still has descriptors, and takes a new client.
async fn ensure_room(fleet: &Fleet, kind: Kind) -> Result<()> {
    let path = if kind == Kind::Gateway { "/hello" } else { "/actuator/health/liveness" };
    let request = client_at(2)?.get(format!("http://{}{path}", public_port(fleet, kind)));
    text_of(request.timeout(PATIENCE)).await.context("a new client is locked out")?;
    let descriptors = elder(fleet, kind).descriptors()?;
    ensure!(descriptors < OPEN_FILES as u64 * 9 / 10, "it has {descriptors} descriptors");
    Ok(())
}

/// Sends nonsense, and then opens more connections than the server has descriptors, on which no request is ever finished.
async fn crowd(fleet: &Fleet, kind: Kind) -> Result<Vec<TcpStream>> {
    let (from, to, mut held) = (host(3), public_port(fleet, kind), Vec::new());
    for _ in 0..200 {
        send(from, to, "\0 is no request\r\n\r\n").await?;
    }
    let beginnings = ["", "GET / HTTP/1.1\r\nhost: local", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"];
    for text in beginnings.into_iter().cycle().take(OPEN_FILES + 100) {
        held.push(send(from, to, text).await?);
    }
    ensure_room(fleet, kind).await?;
    Ok(held)
}

async fn never_read(fleet: &Fleet, kind: Kind) -> Result<Vec<TcpStream>> {
    let file = format!("/shop/default/main/{LARGE_FILE}?resolvePlaceholders=false");
    let (path, accept) = match kind {
        Kind::Registry => ("/eureka/apps", "application/xml"),
        Kind::Config => (&*file, "application/octet-stream"),
        Kind::Aggregator => ("/turbine.stream?delay=250", "text/event-stream"),
        Kind::Dashboard => ("/fleet", "text/event-stream"),
        _ => ("/endless", "*/*"),
    };
    let server = elder(fleet, kind);
    let before = server.rss()?;
    let asking = (0..NON_READERS).map(|_| get(host(4), public_port(fleet, kind), path, accept));
    let mut held = try_join_all(asking).await?;
    // Some may be refused or closed.
    let answers = join_all(held.iter_mut().map(status_of)).await;
    ensure!(answers.iter().any(|it| matches!(it, Ok(200))), "{path} answered {:?}", answers[0]);
    eventually("its memory to be bounded", async || {
        let growth = server.rss()?.saturating_sub(before) >> 20;
        ensure!(growth <= MOST_GROWTH_MIB, "it has grown by {growth} MiB");
        Ok(())
    })
    .await?;
    Ok(held)
}

async fn guess(server: &Server) -> Result<Vec<TcpStream>> {
    let (guesser, owner, began) = (client_at(5)?, client_at(6)?, Instant::now());
    let sign_in = |client: &Client, user: &str, password: &str| {
        client.get(server.url() + "/metrics").basic_auth(user, Some(password))
    };
    let guessing = statuses(GUESSES, |_| sign_in(&guesser, "ann", &fastrand::u64(..).to_string()));
    let others = async {
        text_of(sign_in(&owner, "ann", PASSWORD)).await.context("the user is locked out")?;
        text_of(sign_in(&guesser, "bob", PASSWORD)).await.context("another user is locked out")
    };
    let (answers, _) = tokio::try_join!(guessing, others)?;
    ensure!(answers.iter().all(|it| [401, 429].contains(it)), "guesses got {answers:?}");
    let checked = answers.iter().filter(|it| **it == 401).count() as u64;
    let took = began.elapsed();
    let allowed = GUESSES_AT_FIRST + GUESSES_A_SECOND * (took.as_secs() + 1);
    ensure!(checked <= allowed, "{checked} guesses were checked in {took:?}");
    Ok(Vec::new())
}

/// Their calls time out through their own fault, on a route whose breaker sees no other calls.
async fn slow_clients(gateway: SocketAddr) -> Result<Vec<TcpStream>> {
    let head = format!("POST /slow HTTP/1.1\r\nhost: {gateway}\r\n");
    for rest in
        ["content-length: 100000\r\n\r\nabc", "grpc-timeout: 100m\r\ncontent-length: 0\r\n\r\n"]
    {
        try_join_all((0..SLOW_CLIENTS).map(async |_| {
            let status =
                status_of(&mut send(host(7), gateway, &format!("{head}{rest}")).await?).await?;
            ensure!([408, 504].contains(&status), "a call with {rest:?} got {status}");
            Ok(())
        }))
        .await?;
        let honest = http().post(format!("http://{gateway}/slow")).body("whole");
        text_of(honest).await.context("the backend is blamed")?;
    }
    Ok(Vec::new())
}

async fn bad_backends(fleet: &Fleet) -> Result<Vec<TcpStream>> {
    let (gateway, client) = (public_port(fleet, Kind::Gateway), client_at(8)?);
    let call = |path| client.get(format!("http://{gateway}{path}"));
    let answers = statuses(CALLS_TO_A_DEAD_BACKEND, |_| call("/dead")).await?;
    ensure!(
        answers.iter().all(|status| *status >= 500),
        "the dead backend's calls got {answers:?}"
    );
    let looped = status(call("/loop").timeout(Duration::from_secs(30))).await?;
    ensure!(looped == 508, "a route to the gateway itself got {looped}");

    let mut held = Vec::new();
    for _ in 0..OPEN_FILES {
        held.push(get(host(8), gateway, "/hung", "*/*").await?);
    }
    ensure_room(fleet, Kind::Gateway).await?;
    Ok(held)
}

/// They come one after another, and are more than a gateway may follow at once.
///
/// The names are the same each time. A name is meant to be remembered for longer than a soak lasts, so new ones would look
/// like a leak.
async fn short_lived_services(fleet: &Fleet) -> Result<Vec<TcpStream>> {
    let (registry, backend) = (elder(fleet, Kind::Registry), elder(fleet, Kind::Backend));
    let (gateway, http) = (public_port(fleet, Kind::Gateway), http());
    for number in 0..2 * SUBSCRIPTIONS {
        let name = format!("job-short-{number}");
        let (path, url) =
            (format!("/eureka/apps/{name}"), format!("http://{gateway}/{name}/hello"));
        text_of(registry.post(&path).json(&eureka::instance(&name, "one", backend.port()))).await?;
        eventually("a route to a new service", async || text_of(http.get(&url)).await).await?;
        text_of(registry.request(Method::DELETE, &format!("{path}/one"))).await?;
    }
    Ok(Vec::new())
}
