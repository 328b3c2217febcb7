//! How long and how often things are measured.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::{
    load::{Load, Round, Until},
    report::{Report, Row, quantile},
};

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Plan {
    /// Shows in seconds that every row works. The figures mean little: inputs are small, and no JVM is warm
    #[arg(long)]
    short: bool,
    /// Leaves out the Java peers, whose warm-ups take most of the time
    #[arg(long)]
    without_jvms: bool,
}

impl Plan {
    /// The first value in a full run, and the second in a short one.
    pub(crate) fn pick<T>(self, full: T, short: T) -> T {
        if self.short { short } else { full }
    }

    pub(crate) fn jvms(self) -> bool {
        !self.without_jvms
    }

    pub(crate) fn rounds(self) -> usize {
        self.pick(3, 1)
    }

    fn round_time(self) -> Duration {
        Duration::from_millis(self.pick(700, 150))
    }

    /// Drives each JVM with its loads in turn, unmeasured, for the 100 s that it needs to reach its best.
    ///
    /// The JVMs warm up together. One connection each leaves the cores to their compilers, and the last
    /// fifth has them all, so that contended paths are compiled too.
    pub(crate) async fn warm_up(self, jvms: &[Vec<Load<'_>>]) -> Result<()> {
        let (time, started) = (Duration::from_secs(self.pick(100, 1)), Instant::now());
        let turn = Until::Elapsed(self.round_time() / 2);
        let warm = async |loads: &Vec<Load<'_>>| {
            for load in loads.iter().cycle().take_while(|_| started.elapsed() < time) {
                match started.elapsed() < time * 4 / 5 {
                    true => load.run_on(1, turn).await?,
                    false => load.run(turn).await?,
                };
            }
            anyhow::Ok(())
        };
        try_join_all(jvms.iter().map(warm)).await.map(drop)
    }

    /// Measures the loads in turns, so that a change in the machine's mood falls on all alike, and
    /// returns the row of their CPU time. A load that fails is reported, and the others go on.
    pub(crate) async fn compare<'r, 'l>(
        self,
        report: &'r mut Report,
        label: &str,
        loads: impl IntoIterator<Item = Load<'l>>,
    ) -> &'r mut Row {
        let mut entries: Vec<(Load<'_>, Result<Vec<Round>>)> = Vec::new();
        for load in loads {
            let lead_in = load.run(Until::Elapsed(self.round_time() / 7)).await;
            entries.push((load, lead_in.map(|_| Vec::new())));
        }
        for _ in 0..self.rounds() {
            for (load, outcome) in &mut entries {
                let Ok(rounds) = outcome else { continue };
                match load.run(Until::Elapsed(self.round_time())).await {
                    Ok(round) => rounds.push(round),
                    Err(error) => *outcome = Err(error),
                }
            }
        }
        for (load, outcome) in entries {
            report.load(label, load.contender(), outcome);
        }
        report.cpu_row(label)
    }

    /// Takes one sample in each round.
    pub(crate) async fn sample(
        self,
        mut measure: impl AsyncFnMut() -> Result<f64>,
    ) -> Result<Vec<f64>> {
        let mut samples = Vec::new();
        for _ in 0..self.rounds() {
            samples.push(measure().await?);
        }
        Ok(samples)
    }

    /// How often to do what a full run does `times` times.
    pub(crate) fn times(self, times: usize) -> usize {
        self.pick(times, times.div_ceil(5))
    }

    /// Takes several samples in each round, and keeps their median.
    pub(crate) async fn medians(
        self,
        times: usize,
        mut measure: impl AsyncFnMut() -> Result<f64>,
    ) -> Result<Vec<f64>> {
        self.sample(async || {
            let mut samples = Vec::new();
            for _ in 0..self.times(times) {
                samples.push(measure().await?);
            }
            Ok(quantile(&samples, 0.5))
        })
        .await
    }

    /// Says what the figures were measured on, and how to read them.
    pub(crate) fn caption(self) -> Result<String> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: "));
        let method = self.pick(
            "Each figure is the median of its rounds, with the lowest and highest in brackets",
            "This is a short run, on cold JVMs: do not quote its figures",
        );
        Ok(format!(
            "Measured on {} cores of {}, shared by the driver and the servers, over loopback. {method}.",
            thread::available_parallelism()?,
            model.unwrap_or(std::env::consts::ARCH),
        ))
    }
}

/// The milliseconds since a moment.
pub(crate) fn millis_since(moment: Instant) -> f64 {
    moment.elapsed().as_secs_f64() * 1e3
}
