//! One figure for each contender, and the verdicts on the subject's.

use super::{FLOOR, MUSTER, number, quantile};

/// The most that the subject's figure should be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    AtMost(f64),
    /// This share of the best peer's figure.
    Share(f64),
    /// This share of the best figure in one family.
    ShareOf(&'static str, f64),
}

impl Target {
    /// At ten times the size, for a job that is no larger. Reruns differ by up to a quarter.
    pub(crate) const FLAT: Self = Self::Share(1.25);
    /// At ten times the size, for a job that is ten times as large.
    pub(crate) const LINEAR: Self = Self::Share(12.5);
}

/// One contender's sample from each round. There are none if it failed.
#[derive(Debug)]
pub(super) struct Cell {
    pub(super) contender: String,
    samples: Vec<f64>,
}

impl Cell {
    /// The median, the lowest and the highest.
    pub(super) fn spread(&self) -> Option<[f64; 3]> {
        (!self.samples.is_empty()).then(|| [0.5, 0.0, 1.0].map(|q| quantile(&self.samples, q)))
    }

    pub(super) fn text(&self) -> String {
        match self.spread().map(|spread| spread.map(number)) {
            None => "**failed**".into(),
            Some([only, ..]) if self.samples.len() == 1 => only,
            Some([median, low, high]) => format!("{median} ({low}–{high})"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Row {
    pub(super) label: String,
    pub(super) subject: String,
    pub(super) cells: Vec<Cell>,
    targets: Vec<Target>,
}

impl Row {
    pub(super) fn new(label: &str, subject: &str) -> Self {
        Self {
            label: label.into(),
            subject: subject.into(),
            cells: Vec::new(),
            targets: Vec::new(),
        }
    }

    pub(crate) fn set(
        &mut self,
        contender: &str,
        samples: impl IntoIterator<Item = f64>,
    ) -> &mut Self {
        self.cells
            .push(Cell { contender: contender.into(), samples: samples.into_iter().collect() });
        self
    }

    pub(crate) fn target(&mut self, target: Target) -> &mut Self {
        if !self.targets.contains(&target) {
            self.targets.push(target);
        }
        self
    }

    /// The subject's figure as a share of the best peer's, and that peer's family.
    pub(super) fn share(&self) -> Option<(f64, &str)> {
        self.share_among(|family| ![MUSTER, FLOOR, &self.subject].contains(&family))
    }

    /// A target gets no verdict when what it needs was not measured.
    pub(super) fn verdicts(&self) -> String {
        let verdicts = self.targets.iter().filter_map(|&target| {
            let ((share, family), most) = match target {
                Target::AtMost(most) => {
                    return Some(format!("≤ {most}: {}", verdict(self.own()? <= most)));
                }
                Target::Share(most) => (self.share()?, most),
                Target::ShareOf(name, most) => (self.share_among(|family| family == name)?, most),
            };
            let verdict = verdict(share <= most);
            Some(format!("≤ {} × {family}: {verdict} at {}", number(most), number(share)))
        });
        verdicts.collect::<Vec<_>>().join("; ")
    }

    fn own(&self) -> Option<f64> {
        Some(self.cells.iter().find(|cell| cell.contender == self.subject)?.spread()?[0])
    }

    fn share_among(&self, counts: impl Fn(&str) -> bool) -> Option<(f64, &str)> {
        let medians = self.cells.iter().filter_map(|cell| {
            let family = cell.contender.split(", ").next().filter(|family| counts(family))?;
            Some((cell.spread()?[0], family))
        });
        let (best, family) = medians.min_by(|one, other| one.0.total_cmp(&other.0))?;
        Some((self.own()? / best, family))
    }
}

pub(super) const MISSED: &str = "**missed**";

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { MISSED }
}
