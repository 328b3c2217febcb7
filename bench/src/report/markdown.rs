//! A report as Markdown tables.

use std::{
    collections::BTreeSet,
    fmt::{self, Display, Formatter},
};

use super::{Report, Row, Table, number};

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n## {}", self.title)?;
        Table::ALL.into_iter().try_for_each(|table| self.table(out, table))?;
        self.failures.iter().try_for_each(|failure| writeln!(out, "\n{failure}"))
    }
}

impl Report {
    fn table(&self, out: &mut Formatter<'_>, table: Table) -> fmt::Result {
        let rows: Vec<_> = self.rows.iter().filter(|it| it.0 == table).map(|it| &it.1).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let mut contenders: Vec<_> = self.contenders.iter().collect();
        for cell in rows.iter().flat_map(|row| &row.cells) {
            if !contenders.contains(&&cell.contender) {
                contenders.push(&cell.contender);
            }
        }
        let mut columns = vec![column(table.heading(), &rows, |row| Some(row.label.clone()))];
        for name in contenders {
            let text = |row: &Row| Some(row.cells.iter().find(|it| it.contender == *name)?.text());
            columns.push(column(name, &rows, text));
        }
        if table != Table::Rate {
            let peers: BTreeSet<_> = rows.iter().filter_map(|row| Some(row.share()?.1)).collect();
            let peer = peers.first().filter(|_| peers.len() == 1).unwrap_or(&"best peer");
            columns.push(column(&format!("÷ {peer}"), &rows, |row| Some(number(row.share()?.0))));
        }
        columns.push(column("Target", &rows, |row| Some(row.verdicts())));
        columns.retain(|cells| cells[2..].iter().any(|cell| !cell.is_empty()));
        for line in 0..rows.len() + 2 {
            write!(out, "\n|")?;
            columns.iter().try_for_each(|cells| write!(out, " {} |", cells[line]))?;
        }
        writeln!(out)
    }
}

/// A heading, its rule, and a cell for each row.
fn column(heading: &str, rows: &[&Row], cell: impl Fn(&Row) -> Option<String>) -> Vec<String> {
    let cells = rows.iter().map(|row| cell(row).unwrap_or_default());
    [heading.into(), "---".into()].into_iter().chain(cells).collect()
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use crate::report::{FLOOR, MUSTER, Report, Target};

    #[test]
    fn verdicts_use_the_best_peer_and_never_the_floor() {
        let mut report = Report::new("Start", &[MUSTER, "Peer, defaults", "Peer, tuned", FLOOR]);
        report
            .figure("Memory", [vec![12.0, 10.0, 30.0], vec![200.0], vec![100.0], vec![10.0]])
            .target(Target::Share(0.1))
            .target(Target::ShareOf(FLOOR, 1.25))
            .target(Target::ShareOf("Absent", 1.0));
        report.figure("Time", [vec![1.5]]).target(Target::AtMost(2.0));
        report.sampled("Time", "Peer, tuned", Err(anyhow!("it hung")));
        let expected = "
## Start

| Figure | Muster | Peer, defaults | Peer, tuned | Floor | ÷ Peer | Target |
| --- | --- | --- | --- | --- | --- | --- |
| Memory | 12.0 (10.0–30.0) | 200 | 100 | 10.0 | 0.12 | ≤ 0.10 × Peer: **missed** at 0.12; ≤ 1.25 × Floor: met at 1.20 |
| Time | 1.50 |  | **failed** |  |  | ≤ 2: met |

**Time failed for Peer, tuned:** it hung
";
        assert_eq!(report.to_string(), expected);
        assert!(report.has_failures());
    }
}
