//! Markdown tables of figures, side by side.

use std::fmt::{self, Display, Formatter};

use crate::load::Round;

/// What a row is meant to show. In every row with a target, less is better.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// The second contender's figure is at least this many times the first's.
    Ratio(f64),
    /// The first contender's figure is at most this.
    AtMost(f64),
}

/// One line of a table: for each contender, a sample from each round.
#[derive(Debug)]
pub(crate) struct Row {
    label: String,
    samples: Vec<Vec<f64>>,
    target: Option<Target>,
}

impl Row {
    pub(crate) fn target(&mut self, target: Target) {
        self.target = Some(target);
    }

    fn median(&self, contender: usize) -> Option<f64> {
        Some(quantile(self.samples.get(contender).filter(|it| !it.is_empty())?, 0.5))
    }

    fn ratio(&self) -> Option<f64> {
        Some(self.median(1)? / self.median(0)?)
    }

    fn cell(&self, contender: usize) -> String {
        match self.samples.get(contender).map(Vec::as_slice) {
            None | Some([]) => String::new(),
            Some([only]) => number(*only),
            Some(samples) => {
                let [low, median, high] = [0.0, 0.5, 1.0].map(|q| number(quantile(samples, q)));
                format!("{median} ({low}–{high})")
            }
        }
    }

    fn verdict(&self) -> String {
        let (target, met) = match self.target {
            None => return String::new(),
            Some(Target::Ratio(least)) => {
                (format!("ratio ≥ {}", number(least)), self.ratio().is_some_and(|it| it >= least))
            }
            Some(Target::AtMost(most)) => {
                (format!("≤ {}", number(most)), self.median(0).is_some_and(|it| it <= most))
            }
        };
        format!("{target}: {}", if met { "met" } else { "**missed**" })
    }
}

/// The figures of some contenders, Muster first. Print it with `{}`.
#[derive(Debug)]
pub(crate) struct Report {
    title: String,
    contenders: Vec<String>,
    cpu: Vec<Row>,
    latency: Vec<Row>,
    throughput: Vec<Row>,
    other: Vec<Row>,
}

impl Report {
    pub(crate) fn new(title: impl Into<String>, contenders: &[&str]) -> Self {
        let [cpu, latency, throughput, other] = Default::default();
        let contenders = contenders.iter().map(ToString::to_string).collect();
        Self { title: title.into(), contenders, cpu, latency, throughput, other }
    }

    /// Adds an operation's CPU time, latency and throughput, and returns the row of its CPU time.
    pub(crate) fn load(&mut self, label: &str, rounds: &[impl AsRef<[Round]>]) -> &mut Row {
        let each = |figure: &dyn Fn(&Round) -> f64| -> Vec<Vec<f64>> {
            rounds.iter().map(|rounds| rounds.as_ref().iter().map(figure).collect()).collect()
        };
        add(&mut self.latency, &format!("{label}: median"), each(&|it| it.latency_millis(0.5)));
        add(&mut self.latency, &format!("{label}: p99"), each(&|it| it.latency_millis(0.99)));
        add(&mut self.throughput, label, each(&Round::per_second));
        add(&mut self.cpu, label, each(&Round::cpu_micros_each))
    }

    /// Adds any other figure, with its unit in the label. Contenders at the end may be left out.
    pub(crate) fn figure(&mut self, label: &str, samples: impl Into<Vec<Vec<f64>>>) -> &mut Row {
        add(&mut self.other, label, samples.into())
    }

    fn table(&self, out: &mut Formatter<'_>, heading: &str, rows: &[Row]) -> fmt::Result {
        if rows.is_empty() {
            return Ok(());
        }
        let mut columns = vec![column(heading, rows, |row| row.label.clone())];
        for (contender, name) in self.contenders.iter().enumerate() {
            columns.push(column(name, rows, |row| row.cell(contender)));
        }
        if let [first, second, ..] = self.contenders.as_slice() {
            let ratio = |row: &Row| row.ratio().map(number).unwrap_or_default();
            columns.push(column(&format!("{second} ÷ {first}"), rows, ratio));
        }
        columns.push(column("Target", rows, Row::verdict));
        columns.retain(|cells| cells[2..].iter().any(|cell| !cell.is_empty()));
        for line in 0..rows.len() + 2 {
            write!(out, "\n|")?;
            columns.iter().try_for_each(|cells| write!(out, " {} |", cells[line]))?;
        }
        writeln!(out)
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n## {}", self.title)?;
        self.table(out, "CPU per operation, µs", &self.cpu)?;
        self.table(out, "Latency, ms", &self.latency)?;
        self.table(out, "Operations per second", &self.throughput)?;
        self.table(out, "Figure", &self.other)
    }
}

fn add<'a>(rows: &'a mut Vec<Row>, label: &str, samples: Vec<Vec<f64>>) -> &'a mut Row {
    rows.push_mut(Row { label: label.into(), samples, target: None })
}

/// A heading, its rule, and a cell for each row.
fn column(heading: &str, rows: &[Row], cell: impl Fn(&Row) -> String) -> Vec<String> {
    [heading.into(), "---".into()].into_iter().chain(rows.iter().map(cell)).collect()
}

/// The sample at quantile `q`, from 0 to 1. There must be one.
pub(crate) fn quantile(samples: &[f64], q: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * q).round() as usize]
}

/// About three significant digits, which is more than a rerun will repeat.
fn number(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 4,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_shows_medians_spread_and_verdicts() {
        let mut report = Report::new("Start", &["Muster", "Peer"]);
        report.figure("Memory", [vec![12.0, 10.0, 30.0], vec![100.0]]).target(Target::Ratio(10.0));
        report.figure("Time", [vec![1.5]]).target(Target::AtMost(2.0));
        let expected = "
## Start

| Figure | Muster | Peer | Peer ÷ Muster | Target |
| --- | --- | --- | --- | --- |
| Memory | 12.0 (10.0–30.0) | 100 | 8.33 | ratio ≥ 10.0: **missed** |
| Time | 1.50 |  |  | ≤ 2.00: met |
";
        assert_eq!(report.to_string(), expected);
    }
}
