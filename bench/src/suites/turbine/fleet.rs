//! Busy instances: every one of their commands has changed each time that they tell of it, twice a second.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use axum::{Router, body::Body, routing::get};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use muster_harness::Server;
use muster_net::{Dialer, Link};
use muster_proto::{
    hystrix::{Policy, Record, event_stream},
    registry::{Instance, RegisterRequest, registry_client::RegistryClient},
    turbine::{self as proto, turbine_client::TurbineClient},
};
use tokio::{
    net::TcpListener,
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};

pub(super) const COMMANDS: usize = 20;
/// The successes of each command of each instance.
pub(super) const CALLS: u64 = 1_000;
/// What calls that take from 2 to 20 ms fill.
const BUCKETS: u32 = 100;
const PERIOD: Duration = Duration::from_millis(500);

/// It stops when dropped.
pub(crate) struct Fleet(#[expect(dead_code, reason = "it owns the tasks")] JoinSet<Result<()>>);

impl Fleet {
    /// Registered instances that each serve a Hystrix stream.
    pub(super) async fn streaming(registry: &Server, size: usize, services: usize) -> Result<Self> {
        let mut tasks = JoinSet::new();
        let (publish, events) = watch::channel(Vec::new());
        tasks.spawn(async move {
            let publishing = rounds(0).for_each(|round| {
                publish.send_replace(
                    (0..COMMANDS).map(|command| event(command, services, round)).collect(),
                );
                std::future::ready(())
            });
            publishing.await;
            Ok(())
        });
        let mut client = RegistryClient::new(link(registry)?);
        for index in 0..size {
            let events = events.clone();
            let respond = async move || {
                let events = rounds(index).flat_map(move |_| stream::iter(events.borrow().clone()));
                event_stream(Body::from_stream(events.map(Ok::<_, Infallible>)))
            };
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let instance = Instance {
                service: format!("service-{}", index % services),
                id: format!("instance-{index}"),
                host: "127.0.0.1".to_owned(),
                ip: "127.0.0.1".to_owned(),
                port: listener.local_addr()?.port().into(),
                ..Instance::default()
            };
            let routes = Router::new().route("/actuator/hystrix.stream", get(respond));
            tasks.spawn(async { Ok(axum::serve(listener, routes).await?) });
            let lease = Some(Duration::from_secs(3600).try_into()?);
            client
                .register(RegisterRequest { instance: Some(instance), lease, last_stamp: None })
                .await?;
        }
        Ok(Self(tasks))
    }

    /// Instances that each report on a connection of their own, as the SDK does.
    pub(crate) fn reporting(turbine: &Server, size: usize, services: usize) -> Result<Self> {
        let mut tasks = JoinSet::new();
        for index in 0..size {
            let mut reporter = Some(proto::Reporter {
                service: format!("service-{}", index % services),
                instance_id: format!("instance-{index}"),
                process_id: format!("process-{index}"),
            });
            let reports = rounds(index).map(move |round| proto::ReportRequest {
                reporter: reporter.take(),
                commands: (0..COMMANDS).map(|command| report(command, services, round)).collect(),
                served: Some(report(0, services, round)),
                ..Default::default()
            });
            let mut client = client(turbine)?;
            tasks.spawn(async move {
                client.report(reports).await?.into_inner().message().await?;
                Ok(())
            });
        }
        Ok(Self(tasks))
    }
}

pub(super) fn client(turbine: &Server) -> Result<TurbineClient<Link>> {
    Ok(TurbineClient::new(link(turbine)?))
}

fn link(server: &Server) -> Result<Link> {
    Ok(Link::new(server.url().parse()?, Dialer::default()))
}

/// Counts the periods, which begin at another moment for each instance.
fn rounds(instance: usize) -> impl Stream<Item = u32> + Send {
    let start = Instant::now() + Duration::from_millis(instance as u64 * 37 % 500);
    stream::iter(0..).then(move |round| async move {
        sleep_until(start + PERIOD * round).await;
        round
    })
}

fn counts(round: u32) -> proto::Counts {
    proto::Counts { success: CALLS, failure: (round % 7).into(), ..Default::default() }
}

fn event(command: usize, services: usize, round: u32) -> Bytes {
    let millis = |millis: u32| Duration::from_millis((millis + round % 5).into());
    let record = Record {
        name: &format!("command-{command}"),
        group: &format!("service-{}", command % services),
        hosts: 1,
        breakers: 1,
        open: 0,
        forced_open: false,
        forced_closed: false,
        counts: counts(round),
        window: Duration::from_secs(10),
        in_flight: (round % 3).into(),
        mean: millis(6),
        percentiles: [2, 4, 5, 7, 10, 12, 16, 18, 20].map(millis),
        policy: Policy { thread_pool: true, ..Policy::default() },
    };
    record.to_string().into()
}

/// Each command is a link to another of the `services`, as far as there are enough of them.
fn report(command: usize, services: usize, round: u32) -> proto::CommandReport {
    let histogram = |every: usize, calls: u32| {
        let buckets = (round % every as u32..BUCKETS).step_by(every);
        proto::Histogram {
            micros: buckets.clone().map(|bucket| 2_000 + bucket * 180).collect(),
            counts: buckets.map(|bucket| calls + (bucket + round) % 2).collect(),
            sum_micros: 60_000_000 / every as u64,
        }
    };
    let interval = proto::Interval {
        length_ms: PERIOD.as_millis() as u32,
        counts: Some(proto::Counts { success: CALLS / 20, ..Default::default() }),
        latency: Some(histogram(3, 1)),
    };
    proto::CommandReport {
        name: format!("command-{command}"),
        callee: format!("service-{}", command % services),
        state: proto::BreakerState::Closed.into(),
        counts: Some(counts(round)),
        window_ms: 10_000,
        in_flight: (round % 3).into(),
        latency: Some(histogram(1, 10)),
        interval: Some(interval),
        counted_elsewhere: false,
    }
}
