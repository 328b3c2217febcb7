//! What hedging does for the slowest calls when one instance in ten stalls now and then, and what it costs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{Router, routing::get, serve::ListenerExt};
use futures_util::future::try_join_all;
use muster_net::Address;
use muster_sdk::{balance::Rule, call::Hedge, discovery::Roster, http::HttpClient};
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    plan::Plan,
    report::{MUSTER, Report, Target, quantile},
};

const CALLERS: usize = 32;
const STALL: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Service {
    is_stalling: AtomicBool,
    attempts: AtomicU64,
}

struct Measured {
    millis: Vec<f64>,
    more_attempts: f64,
}

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let (service, mut instances) = (Arc::<Service>::default(), JoinSet::new());
    let mut addresses = Vec::new();
    for index in 0..10 {
        let (socket, service) = (TcpListener::bind("127.0.0.1:0").await?, service.clone());
        addresses.push(Address::from(socket.local_addr()?));
        let answer = async move || {
            service.attempts.fetch_add(1, Relaxed);
            let stalls = index == 0 && service.is_stalling.load(Relaxed) && fastrand::u8(..100) < 5;
            let usual = Duration::from_micros(fastrand::u64(4_000..8_000));
            sleep(if stalls { usual + STALL } else { usual }).await;
        };
        let socket = socket.tap_io(|io| drop(io.set_nodelay(true)));
        instances.spawn(axum::serve(socket, Router::new().route("/", get(answer))).into_future());
    }

    let report = reports.push_mut(Report::new(
        "Hedging: ten instances take 4 to 8 ms, and one stalls for 200 ms on 5 % of its calls",
        &[MUSTER, "Floor, without hedging"],
    ));
    // The default rule steers away from the instance after each stall, and round robin shows hedging alone.
    for rule in [Rule::BetterOfTwo, Rule::RoundRobin] {
        let measure = async |is_stalling, hedge| {
            service.is_stalling.store(is_stalling, Relaxed);
            let builder = HttpClient::builder("stock", Roster::fixed(addresses.clone()));
            let client = builder.balance(|it| it.rule(rule.clone())).hedge(hedge).client();
            call(&client, &service, 1_600).await?;
            call(&client, &service, plan.pick(24_000, 3_200)).await
        };
        let healthy = quantile(&measure(false, Hedge::Off).await?.millis, 0.99);
        let both = [measure(true, Hedge::Auto).await?, measure(true, Hedge::Off).await?];
        let tails = both.each_ref().map(|it| quantile(&it.millis, 0.999));
        report.figure(&format!("{rule:?}: p99 while all are healthy, ms"), [vec![healthy]]);
        report.figure(&format!("{rule:?}: p99.9, ms"), tails.map(|it| vec![it]));
        let ratios = tails.map(|it| vec![it / healthy]);
        report
            .figure(&format!("{rule:?}: p99.9, times the healthy p99"), ratios)
            .target(Target::AtMost(3.0));
        let more = both.map(|it| vec![it.more_attempts]);
        report.figure(&format!("{rule:?}: more attempts, %"), more).target(Target::AtMost(5.0));
    }
    Ok(())
}

async fn call(client: &HttpClient, service: &Service, calls: usize) -> Result<Measured> {
    let before = service.attempts.load(Relaxed);
    let each = try_join_all((0..CALLERS).map(async |_| {
        let mut millis = Vec::new();
        for _ in 0..calls / CALLERS {
            let began = Instant::now();
            client.get("/").send().await?.bytes().await?;
            millis.push(began.elapsed().as_secs_f64() * 1e3);
        }
        anyhow::Ok(millis)
    }));
    let millis = each.await?.concat();
    let attempts = (service.attempts.load(Relaxed) - before) as f64;
    Ok(Measured { more_attempts: (attempts / millis.len() as f64 - 1.0) * 100.0, millis })
}
