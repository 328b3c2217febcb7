//! The dashboard beside real Spring applications.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{Router, http::StatusCode};
use futures_util::{FutureExt, future::BoxFuture};
use muster_harness::{
    Browser, Launch, Server, eventually, eventually_within, http,
    spring::{App, Jvm, Release, java_in},
};
use muster_sdk::Muster;
use muster_tests::application;
use tokio::{
    task::JoinSet,
    time::{interval, sleep},
};

use super::{check_on_a_phone, confirm, dashboard, serve};

/// Each caller makes this many calls a second, of which every fifth fails.
const RATE: f64 = 40.0;
const ERROR_PERCENT: f64 = 20.0;
/// How long the traffic lasts at most.
const LONGEST: Duration = Duration::from_secs(600);
/// A stack trace for each failed call would take the CPU that the calls need.
const QUIET: &str = "--logging.level.root=OFF";

/// A service on the SDK that counts its calls, and fails every `nth`.
struct Callee {
    calls: Arc<AtomicUsize>,
    _running: (JoinSet<()>, Muster),
}

async fn callee(name: &str, registry: &Server, nth: usize) -> Result<Callee> {
    let muster = application(name, &registry.url()).connect().await?;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let answer = async move || match (counter.fetch_add(1, Relaxed) + 1) % nth {
        0 => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
        _ => (StatusCode::OK, "done"),
    };
    Ok(Callee { calls, _running: (serve(&muster, Router::new().fallback(answer)).await?, muster) })
}

/// Makes calls at [`RATE`], however long each takes.
async fn steadily(call: impl Fn(usize) -> BoxFuture<'static, ()>) {
    let (mut pace, mut calls) = (interval(Duration::from_secs_f64(1.0 / RATE)), JoinSet::new());
    for number in 0..RATE as usize * LONGEST.as_secs() as usize {
        pace.tick().await;
        calls.spawn(call(number));
        while calls.try_join_next().is_some() {}
    }
}

/// Checks that the medians of some readings of a rate and an error percentage are within 2 % of the truth.
async fn shows(browser: &mut Browser, url: &str, [rate, errors]: [String; 2]) -> Result<()> {
    browser.open(url).await?;
    let read = format!(
        "{}.map((it) => parseFloat(document.querySelector(it)?.textContent))",
        serde_json::json!([rate, errors])
    );
    eventually_within(
        Duration::from_secs(90),
        &format!("the figures of {rate} at {url}"),
        async || {
            let mut readings: Vec<[f64; 2]> = Vec::new();
            for _ in 0..7 {
                readings.push(
                    serde_json::from_value(browser.evaluate(&read).await?).context("no figures")?,
                );
                sleep(Duration::from_millis(300)).await;
            }
            for (at, truth) in [RATE, ERROR_PERCENT].into_iter().enumerate() {
                readings.sort_by(|a, b| a[at].total_cmp(&b[at]));
                ensure!((readings[3][at] / truth - 1.0).abs() <= 0.02, "they read {readings:?}");
            }
            Ok(())
        },
    )
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_matches_known_traffic_from_every_kind_of_application() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let _turbine =
        Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]).start().await?;
    let dashboard = dashboard(&registry.url())?.start().await?;
    let links = [("plain", "stock"), ("legacy", "bank"), ("modern", "mail"), ("native", "search")];
    let mut callees = Vec::new();
    for (_, name) in links {
        callees.push(callee(name, &registry, 5).await?);
    }
    let eureka = format!("--eureka.client.service-url.defaultZone={}/eureka/", registry.url());
    let spring = |launch: Launch, name| {
        launch
            .arg(format!("--spring.application.name={name}"))
            .arg(&eureka)
            .arg(QUIET)
            .ready_path("/actuator/health")
            .spawn()
    };
    let mut plain = spring(java_in(".", "micrometer", Jvm::QuickStart)?, "plain")?;
    let mut modern = spring(java_in("turbine", "resilience4j-app", Jvm::QuickStart)?, "modern")?;
    let mut legacy = App::new(Release::Hoxton, "legacy")
        .registry(&registry.url())
        .eager()
        .launch()?
        .arg(QUIET)
        .spawn()?;
    tokio::try_join!(plain.ready(), modern.ready(), legacy.ready())?;
    // A JVM's first call is slow, and a crowd of calls behind it would open a breaker.
    for (caller, path) in [(&plain, "/stock/200"), (&modern, "/run/mail"), (&legacy, "/call/bank")]
    {
        eventually("a first call", async || caller.get_text(path).await).await?;
    }

    let (client, mut traffic) = (http(), JoinSet::new());
    let [plain_url, modern_url, legacy_url] = [&plain, &modern, &legacy].map(Server::url);
    let urls: [Box<dyn Fn(usize) -> String + Send>; 3] = [
        Box::new(move |_| format!("{plain_url}/stock/200")),
        Box::new(move |number| format!("{modern_url}/run/mail?fail={}", number % 5 == 0)),
        Box::new(move |_| format!("{legacy_url}/call/bank")),
    ];
    for url in urls {
        let client = client.clone();
        traffic.spawn(steadily(move |number| client.get(url(number)).send().map(drop).boxed()));
    }
    let native = application("native", &registry.url()).connect().await?;
    let search = native.http("search").client();
    traffic.spawn(steadily(move |_| search.get("/").send().map(drop).boxed()));

    let (mut browser, base) = (Browser::start()?, dashboard.url());
    let row = |row: &str| [".rate", ".errors"].map(|cell| format!("tr[data-key='{row}'] {cell}"));
    let headlines = || ["Rate", "Errors"].map(|name| format!(".stat[data-key={name}] b"));
    for (caller, callee) in links {
        let tile = [".headline b", ".errors"].map(|part| format!(".tile {part}"));
        for (page, cells) in [
            ("/map".to_owned(), row(&format!("{caller} {callee}"))),
            (format!("/calls?service={caller}&callee={callee}"), headlines()),
            (format!("/service?name={caller}&side=made"), headlines()),
            (format!("/service?name={callee}"), headlines()),
            (format!("/breakers?service={caller}&sort=rate"), tile),
            ("/problems".to_owned(), row(callee)),
        ] {
            shows(&mut browser, &(base.clone() + &page), cells).await?;
        }
    }
    let pages = [
        "/",
        "/map?service=stock",
        "/sources",
        "/service?name=plain",
        "/breaker?service=modern&command=mail",
    ];
    check_on_a_phone(&mut browser, &dashboard, &pages).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spring_caller_lets_go_of_an_instance_that_is_drained_or_taken_out() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let dashboard = dashboard(&registry.url())?.start().await?;
    let chosen = callee("stock", &registry, usize::MAX).await?;
    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/service?name=stock").await?;
    browser.click("[data-key=Instances] th a").await?;
    let _other = callee("stock", &registry, usize::MAX).await?;
    let caller = App::new(Release::Current, "caller")
        .registry(&registry.url())
        .eager()
        .launch()?
        .start()
        .await?;
    // The caller takes its two instances in turn, so a few calls tell whether it still has the chosen one.
    let is_called = async || {
        let before = chosen.calls.load(Relaxed);
        for _ in 0..10 {
            caller.get_text("/call/stock").await?;
        }
        anyhow::Ok(chosen.calls.load(Relaxed) > before)
    };
    let until = async |called: bool| {
        eventually("the caller to follow", async || {
            ensure!(is_called().await? == called, "it has not yet");
            Ok(())
        })
        .await
    };
    until(true).await?;

    confirm(&mut browser, "Take out of service").await?;
    until(false).await?;
    confirm(&mut browser, "Restore").await?;
    until(true).await?;

    confirm(&mut browser, "Drain").await?;
    browser.sees(".result", "Waiting for").await?;
    browser.call(serde_json::json!(["reload"])).await?;
    eventually_within(Duration::from_secs(180), "the drain to end", async || {
        browser.sees(".result .good", "every caller has let go").await
    })
    .await?;
    ensure!(!is_called().await?, "a drained instance was called");
    browser.sees("[data-key='Recent changes']", "Drain").await?;
    browser.check_console(&[]).await
}
