//! What the SDK's call stack adds to a bare client, and what choosing an instance costs.

use std::{cell::Cell, fs, hint::black_box, net::SocketAddr, thread, time::Duration};

use anyhow::{Result, ensure};
use axum::{routing::get, serve::ListenerExt};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::{Method, StatusCode, Uri};
use http_body_util::{BodyExt, Empty};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use muster_harness::echo::{EchoClient, EchoRequest, Echoer};
use muster_net::Address;
use muster_sdk::{
    Muster,
    balance::{Balancer, Outcome, Rule},
    discovery::Roster,
};
use tokio::{net::TcpListener, sync::Mutex, time::Instant};

use crate::{
    connection::{self, Http},
    load::CONNECTIONS,
    plan::Plan,
    report::{MUSTER, Report, Target},
    servers::running_time,
};

const GREETING: &str = "hello";

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    overhead(plan, reports).await?;
    choosing(plan, reports)
}

async fn overhead(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let addr = serve()?;
    let roster = Roster::fixed([Address::from(addr)]);
    let muster = Muster::builder("bench").discovery(move |_: &str| roster.clone());
    let muster = muster.without_config_server().connect().await?;

    let report = reports.push_mut(Report::new(
        "The default call stack: the caller's CPU for each call",
        &[MUSTER, "Floor, tonic's channel or hyper's pool", "Floor, one hyper connection each"],
    ));
    for callers in [1, CONNECTIONS] {
        let ours = EchoClient::new(muster.grpc("echo").channel());
        let bare = EchoClient::new(connection::grpc(addr).await?);
        let (mut with, mut without) = (Vec::new(), Vec::new());
        let request = || EchoRequest::new(GREETING);
        for _ in 0..plan.rounds() * 5 {
            let ours = async |_| Ok(ours.clone().say(request()).await?.into_inner().text.into());
            with.push(cpu_micros_each(plan, callers, ours).await?);
            let bare = async |_| Ok(bare.clone().say(request()).await?.into_inner().text.into());
            without.push(cpu_micros_each(plan, callers, bare).await?);
        }
        add(report, &format!("gRPC, {callers} at once"), vec![with, without]);

        let ours = muster.http("echo").client();
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let pooled = Client::builder(TokioExecutor::new()).build::<_, Empty<Bytes>>(connector);
        let uri: Uri = format!("http://{addr}/").parse()?;
        let unpooled =
            try_join_all((0..callers).map(async |_| Http::connect(addr).await.map(Mutex::new)))
                .await?;
        let mut samples = vec![Vec::new(); 3];
        for _ in 0..plan.rounds() * 5 {
            let ours = async |_| Ok(ours.get("/").send().await?.bytes().await?);
            samples[0].push(cpu_micros_each(plan, callers, ours).await?);
            let pooled = async |_| Ok(pooled.get(uri.clone()).await?.collect().await?.to_bytes());
            samples[1].push(cpu_micros_each(plan, callers, pooled).await?);
            let unpooled = async |caller: usize| {
                let request = Http::request(Method::GET, "/");
                unpooled[caller].lock().await.send(request, "", StatusCode::OK).await
            };
            samples[2].push(cpu_micros_each(plan, callers, unpooled).await?);
        }
        add(report, &format!("HTTP/1.1, {callers} at once"), samples);
    }
    Ok(())
}

/// The first samples are Muster's, and the second the bare client's from the same rounds.
fn add(report: &mut Report, label: &str, samples: Vec<Vec<f64>>) {
    let added = samples[0]
        .iter()
        .zip(&samples[1])
        .map(|(ours, bare)| (ours / bare - 1.0) * 100.0)
        .collect();
    report.figure(&format!("{label}, µs"), samples);
    report.figure(&format!("{label}, % added"), [added]).target(Target::AtMost(15.0));
}

/// Serves gRPC and HTTP on a thread of its own, so that its time is not counted as the caller's.
fn serve() -> Result<SocketAddr> {
    let socket = std::net::TcpListener::bind("127.0.0.1:0")?;
    socket.set_nonblocking(true)?;
    let addr = socket.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let routes = tonic::service::Routes::new(Echoer::new("bench").server()).into_axum_router();
    thread::spawn(move || {
        runtime.block_on(async {
            let listener = TcpListener::from_std(socket)?.tap_io(|io| drop(io.set_nodelay(true)));
            axum::serve(listener, routes.route("/", get(GREETING))).await
        })
    });
    Ok(addr)
}

async fn cpu_micros_each(
    plan: Plan,
    callers: usize,
    call: impl AsyncFn(usize) -> Result<Bytes>,
) -> Result<f64> {
    let calls = Cell::new(0u32);
    let (cpu_before, until) =
        (thread_cpu()?, Instant::now() + Duration::from_millis(plan.pick(150, 30)));
    try_join_all((0..callers).map(async |caller| {
        while Instant::now() < until {
            ensure!(call(caller).await? == GREETING, "the reply was not the greeting");
            calls.set(calls.get() + 1);
        }
        Ok(())
    }))
    .await?;
    Ok((thread_cpu()? - cpu_before).as_secs_f64() * 1e6 / f64::from(calls.get()))
}

/// User and system time. The runtime has one thread, so this includes the connections' tasks.
fn thread_cpu() -> Result<Duration> {
    // The kernel brings the figure up to date when the thread leaves its core.
    thread::yield_now();
    running_time(&fs::read_to_string("/proc/thread-self/schedstat")?)
}

fn choosing(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new(
        "Choosing an instance and reporting the outcome",
        &["1,000 instances", "10 instances"],
    ));
    let choices: u32 = plan.pick(500_000, 100_000);
    for rule in [Rule::BetterOfTwo, Rule::RoundRobin, Rule::Weighted, Rule::ConsistentHash] {
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..plan.rounds() {
            for (instances, samples) in [1000, 10].into_iter().zip(&mut samples) {
                let addresses = (1..=instances).map(|port| Address::new("127.0.0.1", port, false));
                let balancer = Balancer::builder("echo", Roster::fixed(addresses))
                    .rule(rule.clone())
                    .build()?;
                drop(balancer.choose()?);
                let before = thread_cpu()?;
                for key in 0..choices {
                    black_box(balancer.choose_by(key.to_le_bytes())?).finish(Outcome::Success);
                }
                samples.push((thread_cpu()? - before).as_secs_f64() * 1e9 / f64::from(choices));
            }
        }
        report.figure(&format!("{rule:?}, ns"), samples);
    }
    Ok(())
}
