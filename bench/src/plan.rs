//! How long and how often things are measured.

use std::{fs, thread, time::Duration};

use anyhow::Result;

use crate::load::{Load, Round, Until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    Full,
    Short,
}

impl Plan {
    /// The first value in a full run, and the second in a short one.
    pub(crate) fn pick<T>(self, full: T, short: T) -> T {
        match self {
            Self::Full => full,
            Self::Short => short,
        }
    }

    pub(crate) fn rounds(self) -> usize {
        self.pick(3, 1)
    }

    fn round_time(self) -> Duration {
        Duration::from_millis(self.pick(2000, 300))
    }

    /// Drives each load for `seconds`, unmeasured. A JVM needs 100 s in all to reach its best.
    pub(crate) async fn warm_up(self, seconds: u64, loads: &[&Load<'_>]) -> Result<()> {
        if self == Self::Full {
            eprintln!("warming up for {} s", seconds * loads.len() as u64);
            for load in loads {
                load.run(Until::Elapsed(Duration::from_secs(seconds))).await?;
            }
        }
        Ok(())
    }

    /// Measures the loads in turns, so that a change in the machine's mood falls on all alike.
    pub(crate) async fn compare<const N: usize>(
        self,
        loads: [&Load<'_>; N],
    ) -> Result<[Vec<Round>; N]> {
        for load in loads {
            load.run(Until::Elapsed(self.round_time() / 4)).await?;
        }
        let mut rounds = [const { Vec::new() }; N];
        for _ in 0..self.rounds() {
            for (load, rounds) in loads.iter().zip(&mut rounds) {
                rounds.push(load.run(Until::Elapsed(self.round_time())).await?);
            }
        }
        Ok(rounds)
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
