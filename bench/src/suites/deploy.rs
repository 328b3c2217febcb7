//! What a deploy and a crash cost the callers of a Spring service, with each discovery client on its defaults.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use muster_harness::{
    Launch, Server, Signal, eventually_within, free_port, installed,
    spring::{self, Jvm},
};
use tokio::{
    sync::Mutex,
    time::{MissedTickBehavior, interval, sleep},
};

use crate::{
    plan::Plan,
    report::{MUSTER, Report, Target},
    servers::start,
};

/// Five calls a second.
const PACE: Duration = Duration::from_millis(200);
/// While the first call to a new instance is awaited.
const QUICK_PACE: Duration = Duration::from_millis(10);
/// A stale instance fails every other call, so this long without a failure shows that it is gone.
const QUIET: Duration = Duration::from_secs(3);
/// Eureka may never drop a killed instance of a small fleet, so the count ends here.
const LIMIT: Duration = Duration::from_secs(240);

/// A registry, and how an application is pointed at it.
struct Stack {
    name: &'static str,
    registry: Launch,
    module: &'static str,
    arguments: Vec<String>,
    java_options: String,
    rounds: usize,
}

#[derive(Default)]
struct Samples {
    first_call_ms: Vec<f64>,
    stop_seconds: Vec<f64>,
    /// Failed calls, and the seconds up to the last of them.
    replaced: [Vec<f64>; 2],
    killed: [Vec<f64>; 2],
}

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let [muster, eureka, nacos, nacos_grpc] =
        [free_port()?, free_port()?, free_port()?, free_port()?];
    let nacos_server = Launch::program("r-nacos", installed("rnacos/bin/rnacos")?)
        .env("RNACOS_SDK_HOST", "127.0.0.1")
        .env("RNACOS_HTTP_PORT", "{port}")
        .env("RNACOS_GRPC_PORT", nacos_grpc.to_string())
        .env("RNACOS_HTTP_CONSOLE_PORT", "0")
        .env("RNACOS_DATA_DIR", "{dir}")
        .ready_path("/nacos/v1/ns/instance/list?serviceName=any");
    let offset = i32::from(nacos_grpc) - i32::from(nacos);
    let mut stacks = vec![Stack {
        name: MUSTER,
        registry: Launch::muster("muster-registry")?.port(muster),
        module: "eureka",
        arguments: vec![default_zone(muster)],
        java_options: String::new(),
        rounds: plan.rounds(),
    }];
    if plan.pick(true, false) {
        stacks.push(Stack {
            name: "Eureka",
            registry: spring::eureka_server(Jvm::QuickStart)?.port(eureka),
            module: "eureka",
            arguments: vec![default_zone(eureka), "--muster.enabled=false".into()],
            java_options: String::new(),
            // A round takes six minutes.
            rounds: 1,
        });
        stacks.push(Stack {
            name: "r-nacos",
            registry: nacos_server.port(nacos),
            module: "nacos",
            arguments: vec![format!("--spring.cloud.nacos.server-addr=127.0.0.1:{nacos}")],
            java_options: format!("-Duser.home={{dir}} -Dnacos.server.grpc.port.offset={offset}"),
            rounds: 2,
        });
    }

    // The stacks mostly wait, so they run together, and take turns at whatever needs the cores.
    let (names, cores) = (stacks.iter().map(|it| it.name).collect::<Vec<_>>(), Mutex::new(()));
    let measured =
        futures_util::future::try_join_all(stacks.into_iter().map(|it| measure(it, &cores)));
    let samples = measured.await?;
    let column = |pick: fn(&Samples) -> &Vec<f64>| -> Vec<_> {
        samples.iter().map(|it| pick(it).clone()).collect()
    };
    let report =
        reports.push_mut(Report::new("A Spring service's deploy, at 5 calls a second", &names));
    report
        .figure("Replaced by SIGTERM: failed calls", column(|it| &it.replaced[0]))
        .target(Target::AtMost(0.0));
    report.figure("Replaced by SIGTERM: calls fail for, s", column(|it| &it.replaced[1]));
    report
        .figure("Replaced by SIGTERM: it stops in, s", column(|it| &it.stop_seconds))
        .target(Target::AtMost(1.0));
    report
        .figure("One of two killed: failed calls", column(|it| &it.killed[0]))
        .target(Target::AtMost(1.0));
    report.figure("One of two killed: calls fail for, s", column(|it| &it.killed[1]));
    report
        .figure("From ready to the first call, ms", column(|it| &it.first_call_ms))
        .target(Target::AtMost(100.0));
    Ok(())
}

pub(super) fn default_zone(port: u16) -> String {
    format!("--eureka.client.service-url.defaultZone=http://127.0.0.1:{port}/eureka/")
}

pub(super) fn application(module: &str, name: &str, jvm: Jvm) -> Result<Launch> {
    Ok(spring::java_in("deploy_apps", module, jvm)?
        .arg(format!("--spring.application.name={name}")))
}

/// When the application said that it was ready.
pub(super) async fn ready_at(app: &Server) -> Result<SystemTime> {
    let line = app.logged("ready at ").await?;
    let millis = line.rsplit(' ').next().context("the line is empty")?.trim().parse()?;
    Ok(SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
}

async fn measure(stack: Stack, cores: &Mutex<()>) -> Result<Samples> {
    let launch = |name| {
        let launch = application(stack.module, name, Jvm::QuickStart)?.args(&stack.arguments);
        anyhow::Ok(launch.env("JDK_JAVA_OPTIONS", &stack.java_options))
    };
    let turn = cores.lock().await;
    let _registry = start(stack.registry).await?;
    let (mut shop, front) = (start(launch("shop")?).await?, start(launch("front")?).await?);
    drop(turn);
    eventually_within(LIMIT, "a first call", async || front.get_text("/call").await).await?;

    let mut samples = Samples::default();
    for signal in [Signal::TERM, Signal::KILL].repeat(stack.rounds) {
        let turn = cores.lock().await;
        let mut next = launch("shop")?.spawn()?;
        next.keep_quiet();
        let port = next.port();
        let starting = async {
            next.ready().await?;
            sleep(QUIET).await;
            drop(turn);
            ready_at(&next).await
        };
        let (ready, called) = tokio::try_join!(starting, first_call(&front, port))?;
        samples
            .first_call_ms
            .push(called.duration_since(ready).unwrap_or_default().as_secs_f64() * 1e3);

        let turn = cores.lock().await;
        shop.signal(signal)?;
        let signalled = Instant::now();
        let stopping = async {
            sleep(QUIET).await;
            drop(turn);
        };
        let (ended, ()) = tokio::join!(count_failures(&front, &mut shop, signalled), stopping);
        let (stopped_in, failures) = ended?;
        let row = if signal == Signal::TERM { &mut samples.replaced } else { &mut samples.killed };
        row[0].push(failures.len() as f64);
        row[1].push(failures.last().map_or(0.0, Duration::as_secs_f64));
        samples.stop_seconds.extend((signal == Signal::TERM).then_some(stopped_in.as_secs_f64()));
        shop = next;
    }
    Ok(samples)
}

/// When the first call that the instance on `port` answered was made.
async fn first_call(front: &Server, port: u16) -> Result<SystemTime> {
    let began = Instant::now();
    loop {
        ensure!(began.elapsed() < LIMIT, "the new instance got no call");
        let made = SystemTime::now();
        if front.get_text("/call").await.is_ok_and(|answer| answer == port.to_string()) {
            return Ok(made);
        }
        // Slow stacks need no fine measure, and must not take the cores from the others.
        sleep(if began.elapsed() < Duration::from_secs(20) { QUICK_PACE } else { PACE }).await;
    }
}

/// Calls until the instance has exited and the failures have ended. Returns the times of both, from `signalled`.
async fn count_failures(
    front: &Server,
    leaving: &mut Server,
    signalled: Instant,
) -> Result<(Duration, Vec<Duration>)> {
    let exited = std::cell::Cell::new(None);
    let exiting = async {
        leaving.exited().await?;
        exited.set(Some(signalled.elapsed()));
        anyhow::Ok(signalled.elapsed())
    };
    let calling = async {
        let (mut ticks, mut failures) = (interval(PACE), Vec::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if front.get_text("/call").await.is_err() {
                failures.push(signalled.elapsed());
            }
            let last =
                exited.get().map(|exit: Duration| failures.last().map_or(exit, |it| exit.max(*it)));
            if last.is_some_and(|last| signalled.elapsed() > last + QUIET)
                || signalled.elapsed() > LIMIT
            {
                return Ok(failures);
            }
        }
    };
    tokio::try_join!(exiting, calling)
}
