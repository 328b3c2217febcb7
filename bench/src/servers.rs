//! Starting the contenders, and reading what they use.

use std::{
    fs,
    ops::{Deref, DerefMut},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use muster_harness::{Launch, Process, Server};

/// The name of Muster's own column.
pub(crate) const MUSTER: &str = "Muster";

/// How a peer is set up. Targets are judged against whichever does better.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settings {
    Defaults,
    /// Its best ordinary settings.
    Tuned,
}

impl Settings {
    pub(crate) const BOTH: [Self; 2] = [Self::Defaults, Self::Tuned];

    pub(crate) fn name(self, peer: &str) -> String {
        match self {
            Self::Defaults => format!("{peer}, defaults"),
            Self::Tuned => format!("{peer}, tuned"),
        }
    }
}

/// A server, with the name of its column.
#[derive(Debug)]
pub(crate) struct Contender {
    name: String,
    server: Server,
    pub(crate) start_millis: f64,
}

impl Contender {
    pub(crate) async fn start(name: impl Into<String>, launch: Launch) -> Result<Self> {
        let started = Instant::now();
        let server = start(launch).await?;
        Ok(Self { name: name.into(), server, start_millis: started.elapsed().as_secs_f64() * 1e3 })
    }

    /// One of Muster's servers, logging at `WARN` as a tuned peer does.
    pub(crate) async fn muster(launch: Launch) -> Result<Self> {
        Self::start(MUSTER, quiet(launch)).await
    }

    pub(crate) async fn registry() -> Result<Self> {
        Self::muster(Launch::muster("muster-registry")?).await
    }

    pub(crate) fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

impl Deref for Contender {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Contender {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

/// Starts one of Muster's servers.
pub(crate) async fn muster(launch: Launch) -> Result<Server> {
    start(quiet(launch)).await
}

/// With either settings Tomcat keeps a connection for more than its default of 100 requests.
pub(crate) fn set_up_jvm(launch: Launch, settings: Settings) -> Launch {
    let launch = launch.arg("--server.tomcat.max-keep-alive-requests=-1");
    match settings {
        Settings::Defaults => launch,
        // The parallel collector spends no CPU on short pauses, and the others record each request.
        Settings::Tuned => launch
            .env("JDK_JAVA_OPTIONS", "-XX:+UseParallelGC -Dio.netty.leakDetection.level=disabled")
            .args(["--logging.level.root=warn", "--management.observations.enable.all=false"]),
    }
}

/// Starts a Spring server on its best ordinary settings.
pub(crate) async fn spring(launch: Launch) -> Result<Server> {
    start(set_up_jvm(launch, Settings::Tuned)).await
}

fn quiet(launch: Launch) -> Launch {
    launch.env("RUST_LOG", "warn")
}

/// Starts any server, whose log is not printed when it is dropped.
pub(crate) async fn start(launch: Launch) -> Result<Server> {
    let mut server = launch.spawn()?;
    server.keep_quiet();
    server.ready().await?;
    Ok(server)
}

/// Resident memory in MiB.
pub(crate) fn mebibytes(process: &Process) -> Result<f64> {
    Ok(process.rss()? as f64 / f64::from(1 << 20))
}

/// Each server's resident memory in MiB, as one sample.
pub(crate) fn memory<const N: usize>(servers: [&Server; N]) -> Result<Vec<Vec<f64>>> {
    servers.iter().map(|server| Ok(vec![mebibytes(server)?])).collect()
}

/// The CPU time of the living threads whose name contains `name`. Unlike [`Process::cpu_time`], it
/// is not rounded to the kernel's ticks.
pub(crate) fn thread_time(process: &Process, name: &str) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{}/task", process.pid()))? {
        let thread = thread?.path();
        // A thread may end at any moment.
        let read = |file| fs::read_to_string(thread.join(file)).ok();
        if let Some((_, stats)) = read("comm").filter(|it| it.contains(name)).zip(read("schedstat"))
        {
            total += running_time(&stats)?;
        }
    }
    Ok(total)
}

/// The CPU time in a thread's `schedstat`.
pub(crate) fn running_time(schedstat: &str) -> Result<Duration> {
    Ok(Duration::from_nanos(schedstat.split(' ').next().context("schedstat is empty")?.parse()?))
}
