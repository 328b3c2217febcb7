//! Driving one operation against one process, and reading what it cost.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use futures_util::future::{LocalBoxFuture, try_join_all};
use hdrhistogram::Histogram;
use muster_harness::{PATIENCE, Process};

use crate::servers::Contender;

/// The usual number of connections, each with one request in flight.
pub(crate) const CONNECTIONS: usize = 32;

/// Of a server's log, when a round fails.
const LINES_SHOWN: usize = 8;

/// When a round ends.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Until {
    Elapsed(Duration),
    Operations(u64),
}

/// What one round of a load cost.
#[derive(Debug)]
pub(crate) struct Round {
    cpu: Duration,
    elapsed: Duration,
    latency_nanos: Histogram<u64>,
}

impl Round {
    pub(crate) fn cpu_micros_each(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.latency_nanos.len() as f64
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.latency_nanos.len() as f64 / self.elapsed.as_secs_f64()
    }

    pub(crate) fn latency_millis(&self, quantile: f64) -> f64 {
        self.latency_nanos.value_at_quantile(quantile) as f64 / 1e6
    }
}

/// One operation, repeated in a closed loop on several connections.
pub(crate) struct Load<'a> {
    contender: &'a str,
    connections: usize,
    driver: Box<dyn Drive + 'a>,
}

impl<'a> Load<'a> {
    /// Each round opens its connections with `connect`, outside the measurement, and charges the
    /// operations to the CPU time of `server`.
    ///
    /// `operation` must check its reply; one failure ends the load. Its number counts up from
    /// 0 across connections and rounds.
    pub(crate) fn new<C: 'a>(
        server: &'a Contender,
        connect: impl AsyncFn() -> Result<C> + 'a,
        operation: impl AsyncFn(&mut C, u64) -> Result<()> + 'a,
    ) -> Self {
        let driver = Box::new(Driver { server, connect, operation, next: Cell::new(0) });
        Self { contender: server.name(), connections: CONNECTIONS, driver }
    }

    /// Uses this many connections in place of the usual number.
    pub(crate) fn connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    /// Puts its figures in another column than its server's.
    pub(crate) fn named(self, contender: &'a str) -> Self {
        Self { contender, ..self }
    }

    pub(crate) fn contender(&self) -> &str {
        self.contender
    }

    pub(crate) async fn run(&self, until: Until) -> Result<Round> {
        self.run_on(self.connections, until).await
    }

    pub(crate) async fn run_on(&self, connections: usize, until: Until) -> Result<Round> {
        self.driver.round(connections, until).await
    }
}

/// Erases a [`Driver`]'s types, so that unlike loads can take turns.
trait Drive {
    fn round(&self, connections: usize, until: Until) -> LocalBoxFuture<'_, Result<Round>>;
}

struct Driver<'a, Connect, Operation> {
    server: &'a Process,
    connect: Connect,
    operation: Operation,
    next: Cell<u64>,
}

impl<C, Connect, Operation> Drive for Driver<'_, Connect, Operation>
where
    Connect: AsyncFn() -> Result<C>,
    Operation: AsyncFn(&mut C, u64) -> Result<()>,
{
    fn round(&self, connections: usize, until: Until) -> LocalBoxFuture<'_, Result<Round>> {
        Box::pin(async move {
            let round = tokio::time::timeout(PATIENCE, self.measure(connections, until)).await;
            round.context("a round hung").flatten().map_err(|error| {
                let log = self.server.log_tail();
                let last =
                    log.rmatch_indices('\n').nth(LINES_SHOWN).map_or(&*log, |(at, _)| &log[at..]);
                anyhow!("{error:#}\nThe log of {} ends: {last}", self.server.name())
            })
        })
    }
}

impl<C, Connect, Operation> Driver<'_, Connect, Operation>
where
    Connect: AsyncFn() -> Result<C>,
    Operation: AsyncFn(&mut C, u64) -> Result<()>,
{
    async fn measure(&self, connections: usize, until: Until) -> Result<Round> {
        let mut connections = try_join_all((0..connections).map(|_| (self.connect)())).await?;
        let latency_nanos = RefCell::new(Histogram::new(3)?);
        let (first, cpu_before, started) =
            (self.next.get(), self.server.cpu_time()?, Instant::now());
        let finished = || match until {
            Until::Elapsed(time) => started.elapsed() >= time,
            Until::Operations(count) => self.next.get() - first >= count,
        };
        let work = async |connection: &mut C| {
            while !finished() {
                let sent = Instant::now();
                (self.operation)(connection, self.next.replace(self.next.get() + 1)).await?;
                latency_nanos.borrow_mut().record(sent.elapsed().as_nanos().try_into()?)?;
            }
            anyhow::Ok(())
        };
        try_join_all(connections.iter_mut().map(work)).await?;
        Ok(Round {
            elapsed: started.elapsed(),
            cpu: self.server.cpu_time()? - cpu_before,
            latency_nanos: latency_nanos.into_inner(),
        })
    }
}
