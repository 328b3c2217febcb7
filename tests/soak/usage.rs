//! Whether the long-lived processes' memory, tasks and descriptors stay flat.
//!
//! A fault raises them for a while, and a leak raises their floor. So the lowest sample in the last quarter of the run
//! is compared with the lowest in the second. The first quarter is for caches and pools to fill.

use std::{
    fs::File,
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{fleet::Fleet, member::Kind};

const FIGURES: [&str; 3] = ["KiB", "tasks", "descriptors"];
type Figures = [u64; FIGURES.len()];

/// How far a floor may rise.
const SPARE: Figures = [4 << 10, 12, 12];
/// Each burst leaves a few live blocks on the allocator's pages, which then cannot be given back. So memory may also
/// rise by this share.
const FRAGMENTATION_PERCENT: Figures = [50, 0, 0];
/// In a shorter run, faults still strike for the first time, which opens connections and takes memory that is then
/// kept. A quarter also has too few samples to find the floor. So only a gross leak can be told.
const LONG_RUN: Duration = Duration::from_secs(20 * 60);
const SPARE_IN_A_SHORT_RUN: Figures = [96 << 10, 40, 20];

pub(crate) struct Usage {
    started: Instant,
    /// For each moment, the figures of each kind's elder.
    samples: Vec<Vec<Figures>>,
    /// How many there were when the faults ended.
    rounds: usize,
    csv: File,
}

impl Usage {
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        let mut csv = File::create(folder.join("usage.csv"))?;
        writeln!(csv, "seconds,process,{}", FIGURES.join(","))?;
        Ok(Self { started: Instant::now(), samples: Vec::new(), rounds: 0, csv })
    }

    pub(crate) async fn sample_after_round(&mut self, fleet: &Fleet) -> Result<()> {
        self.rounds += 1;
        self.sample(fleet).await
    }

    async fn sample(&mut self, fleet: &Fleet) -> Result<()> {
        let mut sample = Vec::new();
        for elder in Kind::CORE.map(Kind::elder) {
            let server = fleet.get(elder);
            let (tasks, kib, descriptors) = (
                server.metric("muster_tasks").await?,
                server.own_memory()? >> 10,
                server.descriptors()?,
            );
            writeln!(
                self.csv,
                "{},{elder},{kib},{tasks},{descriptors}",
                self.started.elapsed().as_secs()
            )?;
            sample.push([kib, tasks, descriptors]);
        }
        self.samples.push(sample);
        Ok(())
    }

    /// Takes a further sample, since the last fault's traces may still be fading, and judges.
    pub(crate) async fn ensure_flat(&mut self, fleet: &Fleet) -> Result<()> {
        self.sample(fleet).await?;
        let spare = if self.started.elapsed() >= LONG_RUN { SPARE } else { SPARE_IN_A_SHORT_RUN };
        for (process, kind) in Kind::CORE.into_iter().enumerate() {
            for (figure, name) in FIGURES.into_iter().enumerate() {
                let (early, late) = self.floors(process, figure);
                let spare = spare[figure].max(early * FRAGMENTATION_PERCENT[figure] / 100);
                ensure!(
                    late <= early + spare,
                    "{} grew from {early} to {late} {name}",
                    kind.elder()
                );
            }
        }
        Ok(())
    }

    fn floors(&self, process: usize, figure: usize) -> (u64, u64) {
        let floor = |samples: &[Vec<Figures>]| {
            samples
                .iter()
                .map(|sample| sample[process][figure])
                .min()
                .expect("a run has four rounds or more")
        };
        let quarter = self.rounds / 4;
        (floor(&self.samples[quarter..2 * quarter]), floor(&self.samples[self.rounds - quarter..]))
    }

    pub(crate) fn print(&self, fleet: &Fleet) -> Result<()> {
        println!(
            "| Never killed | MiB, early and late | Tasks | Descriptors | CPU |\n|---|---|---|---|---|"
        );
        for (process, elder) in Kind::CORE.map(Kind::elder).into_iter().enumerate() {
            let [memory, tasks, descriptors] = [0, 1, 2].map(|figure| self.floors(process, figure));
            let [early, late] = [memory.0, memory.1].map(|kib| kib as f64 / 1024.0);
            let cpu = 100.0 * fleet.get(elder).cpu_time()?.div_duration_f64(self.started.elapsed());
            println!(
                "| {elder} | {early:.1}, {late:.1} | {}, {} | {}, {} | {cpu:.1} % |",
                tasks.0, tasks.1, descriptors.0, descriptors.1
            );
        }
        Ok(())
    }
}
