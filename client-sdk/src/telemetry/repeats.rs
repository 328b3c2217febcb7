//! Sums up log lines that repeat.
//!
//! A dead backend or a misbehaving client can cause a line with every request. Those lines would fill the disk and hide
//! all others, so in each period only the first few are written, and one line at its end says how many more there were.
//! An application's own lines are left alone, since only it knows which of them matter.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{Level, Metadata};

const PERIOD: Duration = Duration::from_secs(10);
/// Lower than a statement's limit, so that one repeated line does not hide the statement's other lines.
const COPIES_OF_A_LINE: u64 = 5;
const WARNINGS_OF_A_STATEMENT: u64 = 50;
/// Higher, since a large fleet's ordinary starts and stops are logged at this level.
const NOTICES_OF_A_STATEMENT: u64 = 2000;
/// Muster's crates, and the libraries that log what a peer sends them.
const SUMMED_TARGETS: [&str; 4] = ["muster", "chitchat", "rustls", "russh"];

#[derive(Clone, Debug, Default)]
pub(super) struct Repeats(Arc<Mutex<Option<Period>>>);

#[derive(Debug)]
struct Period {
    end: Instant,
    hasher: RandomState,
    /// By the hash of the statement's place in the source.
    statements: HashMap<u64, Statement>,
    /// A thread is waiting to sum up the period at its end.
    will_be_summed: bool,
}

#[derive(Debug, Default)]
struct Statement {
    is_warning: bool,
    written: u64,
    /// By the hash of the line.
    lines: HashMap<u64, Copies>,
    /// The lines that came after the statement had written all that it may.
    others: LeftOut,
}

#[derive(Debug, Default)]
struct Copies {
    written: u64,
    left_out: LeftOut,
}

#[derive(Debug, Default)]
struct LeftOut {
    count: u64,
    first: String,
}

impl Repeats {
    /// Whether the lines of this statement are summed up. Whoever asks for `DEBUG` wants every line.
    pub(super) fn applies_to(statement: &Metadata<'_>) -> bool {
        let target = statement.target();
        *statement.level() <= Level::INFO
            && target != module_path!()
            && SUMMED_TARGETS.iter().any(|prefix| target.starts_with(prefix))
    }

    /// Whether to write `line`, which has neither its time nor its trace ids. If not, it is counted.
    pub(super) fn admits(&self, statement: &Metadata<'_>, line: &str) -> bool {
        let (now, mut current) = (Instant::now(), self.0.lock());
        current.take_if(|period| now >= period.end && !period.will_be_summed);
        let period = current.get_or_insert_with(|| Period {
            end: now + PERIOD,
            hasher: RandomState::new(),
            statements: HashMap::new(),
            will_be_summed: false,
        });
        let place = period.hasher.hash_one((statement.target(), statement.line()));
        let tally = period.statements.entry(place).or_default();
        tally.is_warning = *statement.level() <= Level::WARN;
        let admitted = tally.admits(period.hasher.hash_one(line), line);
        if !admitted && !period.will_be_summed {
            let (repeats, rest) = (self.clone(), period.end - now);
            let summing = thread::Builder::new().spawn(move || {
                thread::sleep(rest);
                repeats.sum_up();
            });
            period.will_be_summed = summing.is_ok();
        }
        admitted
    }

    /// Ends the period, and logs what was left out of it.
    pub(super) fn sum_up(&self) {
        let Some(period) = self.0.lock().take() else { return };
        for statement in period.statements.into_values() {
            let copies = statement.lines.into_values().map(|copies| copies.left_out);
            for LeftOut { count, first } in copies.chain([statement.others]) {
                match (count, statement.is_warning) {
                    (0, _) => {}
                    (_, true) => tracing::warn!("left out {count} more lines like this: {first}"),
                    (_, false) => tracing::info!("left out {count} more lines like this: {first}"),
                }
            }
        }
    }
}

impl Statement {
    fn admits(&mut self, hash: u64, line: &str) -> bool {
        let limit = if self.is_warning { WARNINGS_OF_A_STATEMENT } else { NOTICES_OF_A_STATEMENT };
        let left_out = match self.lines.get_mut(&hash) {
            Some(copies) if copies.written == COPIES_OF_A_LINE => &mut copies.left_out,
            _ if self.written == limit => &mut self.others,
            _ => {
                self.written += 1;
                self.lines.entry(hash).or_default().written += 1;
                return true;
            }
        };
        if left_out.count == 0 {
            left_out.first = line.to_owned();
        }
        left_out.count += 1;
        false
    }
}
