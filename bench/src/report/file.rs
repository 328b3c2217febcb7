//! The file of figures: tab-separated, with a line for each cell.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result};

use super::{
    MUSTER, Report, Table,
    chart::{self, Bar},
    number,
    row::MISSED,
};

/// The last three are on the line of a row's subject.
const HEADER: &str =
    "suite\treport\ttable\trow\tcontender\tmedian\tlowest\thighest\tbest peer\tshare\tverdicts";

/// Puts a suite's figures in place of its earlier ones, and draws the chart from the whole file. A
/// suite that measured nothing keeps what it had.
pub(crate) fn record(folder: &Path, suite: &str, reports: &[Report]) -> Result<()> {
    let new: Vec<_> = reports.iter().flat_map(|report| lines(suite, report)).collect();
    if new.is_empty() {
        return Ok(());
    }
    let path = folder.join("performance.tsv");
    let old = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => HEADER.into(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let is_own = |line: &&str| line.split('\t').next() == Some(suite);
    let mut lines: Vec<_> = old.lines().filter(|line| !is_own(line)).collect();
    let place = old.lines().position(|line| is_own(&line)).unwrap_or(lines.len());
    lines.splice(place..place, new.iter().map(String::as_str));
    let bars: Vec<_> = lines.iter().filter_map(|line| bar(line)).collect();
    fs::write(&path, lines.join("\n") + "\n")
        .and_then(|()| fs::write(path.with_extension("svg"), chart::draw(&bars)))
        .with_context(|| format!("cannot write to {}", folder.display()))
}

fn lines(suite: &str, report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for (table, row) in &report.rows {
        for cell in &row.cells {
            let Some(spread) = cell.spread() else { continue };
            let names = [suite, &report.title, table.heading(), &row.label, &cell.contender];
            let judged = if cell.contender == row.subject {
                let share = row.share().filter(|_| *table != Table::Rate);
                let (share, peer) =
                    share.map(|(share, peer)| (number(share), peer)).unwrap_or_default();
                format!("{peer}\t{share}\t{}", row.verdicts())
            } else {
                "\t\t".into()
            };
            lines.push([names.join("\t"), spread.map(number).join("\t"), judged].join("\t"));
        }
    }
    lines
}

/// The chart has every cost of Muster's that a peer has too. Latency under a closed loop would repeat CPU time.
fn bar(line: &str) -> Option<Bar<'_>> {
    let fields: Vec<_> = line.split('\t').collect();
    let [_, report, table, row, MUSTER, _, _, _, peer, share, verdicts] = fields[..] else {
        return None;
    };
    let share = share.parse().ok().filter(|share: &f64| share.is_finite())?;
    let label = if table == Table::Cpu.heading() { format!("{row}: CPU") } else { row.into() };
    let bar = Bar { group: report, label, peer, share, missed: verdicts.contains(MISSED) };
    (table != Table::Latency.heading()).then_some(bar)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rerun_replaces_only_its_own_suite() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let run = |suite: &str, ours: f64| {
            let mut report = Report::new(format!("<{suite}>"), &[MUSTER, "Peer"]);
            report.figure("Memory", [vec![ours], vec![10.0]]);
            record(folder.path(), suite, &[report])
        };
        run("first", 1.0)?;
        run("second", 20.0)?;
        run("first", 5.0)?;
        record(folder.path(), "second", &[])?;

        let figures = fs::read_to_string(folder.path().join("performance.tsv"))?;
        let shares: Vec<_> =
            figures.lines().filter_map(bar).map(|it| (it.group, it.share)).collect();
        assert_eq!(shares, [("<first>", 0.5), ("<second>", 2.0)]);
        let chart = fs::read_to_string(folder.path().join("performance.svg"))?;
        assert!(chart.contains("&lt;first&gt;") && chart.contains("2.00 × Peer"), "{chart}");
        Ok(())
    }
}
