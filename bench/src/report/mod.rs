//! Figures side by side, as Markdown tables, a file and a chart.
//!
//! A contender's name is its family, and perhaps a comma and a variant: `Eureka, tuned`. A report's
//! first contender is its subject. Its peers are the others, bar Muster's variants and the floors.

mod chart;
mod file;
mod markdown;
mod row;

use anyhow::Result;

pub(crate) use self::{
    file::record,
    row::{Row, Target},
};
use crate::{
    load::Round,
    servers::{Contender, mebibytes},
};

pub(crate) use crate::servers::MUSTER;

/// Our libraries doing no work.
pub(crate) const FLOOR: &str = "Floor";

/// The subject and the peer of a report on growth.
pub(crate) const TENFOLD: &str = "Ten times the size";
pub(crate) const USUAL: &str = "Usual size";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Table {
    Cpu,
    Cost,
    Latency,
    Rate,
}

impl Table {
    const ALL: [Self; 4] = [Self::Cpu, Self::Cost, Self::Latency, Self::Rate];

    fn heading(self) -> &'static str {
        match self {
            Self::Cpu => "CPU per operation, µs",
            Self::Cost => "Figure",
            Self::Latency => "Latency, ms",
            Self::Rate => "Operations per second",
        }
    }
}

/// The figures of some contenders. Print it with `{}`.
#[derive(Debug)]
pub(crate) struct Report {
    title: String,
    contenders: Vec<String>,
    rows: Vec<(Table, Row)>,
    failures: Vec<String>,
}

impl Report {
    /// `contenders` begins with the subject. Any others get their columns as they appear.
    pub(crate) fn new(title: impl Into<String>, contenders: &[&str]) -> Self {
        let contenders = contenders.iter().map(ToString::to_string).collect();
        Self { title: title.into(), contenders, rows: Vec::new(), failures: Vec::new() }
    }

    /// The row of a figure of which less is better, with its unit in the label.
    pub(crate) fn row(&mut self, label: &str) -> &mut Row {
        self.row_in(Table::Cost, label)
    }

    /// Fills such a row in the order of the report's contenders. Those at the end may be left out.
    pub(crate) fn figure(&mut self, label: &str, samples: impl Into<Vec<Vec<f64>>>) -> &mut Row {
        self.fill(Table::Cost, label, samples.into())
    }

    /// Like [`Self::figure`], for operations per second.
    pub(crate) fn rate(&mut self, label: &str, samples: impl Into<Vec<Vec<f64>>>) -> &mut Row {
        self.fill(Table::Rate, label, samples.into())
    }

    /// Sets one contender's samples in a [row](Self::row), or notes why it has none.
    pub(crate) fn sampled(
        &mut self,
        label: &str,
        contender: &str,
        samples: Result<Vec<f64>>,
    ) -> &mut Row {
        let samples = self.or_note(label, contender, samples);
        self.row(label).set(contender, samples)
    }

    /// Adds a row of resident memory, in MiB.
    pub(crate) fn memory<'a>(
        &mut self,
        label: &str,
        servers: impl IntoIterator<Item = &'a Contender>,
    ) -> &mut Row {
        let label = format!("{label}, MiB");
        for server in servers {
            self.sampled(&label, server.name(), mebibytes(server).map(|it| vec![it]));
        }
        self.row(&label)
    }

    /// Sets one contender's CPU time, latency and throughput for an operation, or notes why it has none.
    pub(crate) fn load(&mut self, label: &str, contender: &str, rounds: Result<Vec<Round>>) {
        let rounds = self.or_note(label, contender, rounds);
        self.cpu_row(label).set(contender, rounds.iter().map(Round::cpu_micros_each));
        self.row_in(Table::Rate, label).set(contender, rounds.iter().map(Round::per_second));
        for (name, quantile) in [("median", 0.5), ("p99", 0.99)] {
            let millis = rounds.iter().map(|round| round.latency_millis(quantile));
            self.row_in(Table::Latency, &format!("{label}: {name}")).set(contender, millis);
        }
    }

    pub(crate) fn cpu_row(&mut self, label: &str) -> &mut Row {
        self.row_in(Table::Cpu, label)
    }

    pub(crate) fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    fn or_note<T>(&mut self, label: &str, contender: &str, outcome: Result<Vec<T>>) -> Vec<T> {
        outcome.unwrap_or_else(|error| {
            self.failures.push(format!("**{label} failed for {contender}:** {error:#}"));
            Vec::new()
        })
    }

    fn fill(&mut self, table: Table, label: &str, samples: Vec<Vec<f64>>) -> &mut Row {
        let contenders = self.contenders.clone();
        let cells = contenders.iter().zip(samples);
        cells.fold(self.row_in(table, label), |row, (contender, samples)| {
            row.set(contender, samples)
        })
    }

    fn row_in(&mut self, table: Table, label: &str) -> &mut Row {
        match self.rows.iter().position(|(its, row)| *its == table && row.label == label) {
            Some(index) => &mut self.rows[index].1,
            None => &mut self.rows.push_mut((table, Row::new(label, &self.contenders[0]))).1,
        }
    }
}

/// The sample at quantile `q`, from 0 to 1. There must be one.
pub(crate) fn quantile(samples: &[f64], q: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * q).round() as usize]
}

/// About three significant digits, which is more than a rerun will repeat.
fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        0.01.. => 3,
        _ => 4,
    };
    format!("{value:.decimals$}")
}
