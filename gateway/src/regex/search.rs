//! Runs a program on a text by backtracking, as Java does, within a budget.

use std::ops::Range;

use super::{
    Budget,
    class::LINE_ENDS,
    parse::{Anchor, Atomic},
    program::{Instruction, Program},
};

/// A search that has backtracked this often starts to remember the splits that it has tried. That makes its time
/// linear, unless the program reads its slots or has atomic parts that scan far.
const BACKTRACKS_BEFORE_MEMO: usize = 200;
const MAX_MEMO: usize = 4 << 20;

pub(super) struct Search<'a> {
    program: &'a Program,
    text: &'a str,
    budget: &'a Budget,
    slots: Vec<Option<usize>>,
    trail: Vec<Undo>,
    backtracks: usize,
    /// For each place in the text and each numbered split, whether it has been tried. Empty until it is needed.
    memo: Vec<bool>,
}

/// What backtracking does on its way back.
enum Undo {
    Resume { next: usize, at: usize },
    Restore { slot: usize, value: Option<usize> },
}

impl<'a> Search<'a> {
    pub(super) fn new(program: &'a Program, text: &'a str, budget: &'a Budget) -> Self {
        budget.allow_for(text);
        let (slots, trail) = (vec![None; program.slots], Vec::with_capacity(32));
        Self { program, text, budget, slots, trail, backtracks: 0, memo: Vec::new() }
    }

    pub(super) fn matches_all(&mut self) -> bool {
        self.run(0, 0, Some(self.text.len())).is_some()
    }

    /// The first match that begins at `from` or later.
    pub(super) fn find(&mut self, from: usize) -> Option<Range<usize>> {
        self.slots.fill(None);
        self.trail.clear();
        self.budget.spend(self.slots.len());
        // The match before may have ended here, and its splits did not fail.
        let splits = self.program.numbered_splits;
        self.memo.get_mut(from * splits..(from + 1) * splits).unwrap_or_default().fill(false);
        let text = self.text;
        let mut starts = (from..=text.len()).filter(|at| text.is_char_boundary(*at));
        starts.find_map(|start| Some(start..self.run(0, start, None)?))
    }

    pub(super) fn group(&self, number: usize) -> Option<&'a str> {
        Some(&self.text[self.slots[2 * number]?..self.slots[2 * number + 1]?])
    }

    /// Runs from the instruction `next` to a `Match`, which must be reached at `end` if that is given. Returns where
    /// the match ends.
    fn run(&mut self, mut next: usize, mut at: usize, end: Option<usize>) -> Option<usize> {
        let (program, text, floor) = (self.program, self.text, self.trail.len());
        while self.budget.spend(1) {
            let instruction = &program.instructions[next];
            next += 1;
            let ahead = || text[at..].chars().next();
            let reached = match *instruction {
                Instruction::Char(c) => (ahead() == Some(c)).then(|| at + c.len_utf8()),
                Instruction::Class(ref class) => {
                    ahead().filter(|c| class.contains(*c)).map(|c| at + c.len_utf8())
                }
                Instruction::Anchor(anchor) => anchor.holds(text.split_at(at)).then_some(at),
                Instruction::BackReference(group) => self
                    .group(group)
                    .filter(|same| self.budget.spend(same.len()) && text[at..].starts_with(same))
                    .map(|same| at + same.len()),
                Instruction::Split { number: Some(number), .. } if self.was_tried(number, at) => {
                    None
                }
                Instruction::Split { first, second, .. } => {
                    self.trail.push(Undo::Resume { next: second, at });
                    next = first;
                    Some(at)
                }
                Instruction::Jump(target) => {
                    next = target;
                    Some(at)
                }
                Instruction::Save(slot) => {
                    self.set(slot, Some(at));
                    Some(at)
                }
                Instruction::Capture { group, start } => {
                    self.set(2 * group, self.slots[start]);
                    self.set(2 * group + 1, Some(at));
                    Some(at)
                }
                Instruction::ExitIfEmpty { start, exit } => {
                    next = if self.slots[start] == Some(at) { exit } else { next };
                    Some(at)
                }
                Instruction::Atomic { kind, after } => {
                    self.run_atomic(kind, std::mem::replace(&mut next, after), at)
                }
                Instruction::Match if end.is_none_or(|end| end == at) => return Some(at),
                Instruction::Match => None,
            };
            (next, at) = match reached {
                Some(at) => (next, at),
                None => self.backtrack(floor)?,
            };
        }
        None
    }

    /// Its groups stay set even if the search later backtracks past it, which is why they are not exact.
    fn run_atomic(&mut self, kind: Atomic, first: usize, at: usize) -> Option<usize> {
        let (text, floor) = (self.text, self.trail.len());
        let reached = match kind {
            Atomic::Group => self.run(first, at, None),
            Atomic::LookAhead { negated } => {
                (self.run(first, at, None).is_some() != negated).then_some(at)
            }
            Atomic::LookBehind { negated, min, max } => {
                let budget = self.budget;
                let earlier = text[..at].char_indices().rev().map(|(start, _)| start);
                let starts = [at].into_iter().chain(earlier).take(max.saturating_add(1));
                let mut starts = starts.take_while(|_| budget.spend(1)).skip(min);
                (starts.any(|start| self.run(first, start, Some(at)).is_some()) != negated)
                    .then_some(at)
            }
        };
        self.trail.truncate(floor);
        reached
    }

    fn set(&mut self, slot: usize, value: Option<usize>) {
        let value = std::mem::replace(&mut self.slots[slot], value);
        self.trail.push(Undo::Restore { slot, value });
    }

    /// The instruction and the place of the latest choice above `floor` in the trail.
    fn backtrack(&mut self, floor: usize) -> Option<(usize, usize)> {
        self.backtracks += 1;
        if self.backtracks == BACKTRACKS_BEFORE_MEMO && !self.program.reads_slots {
            let size = self.program.numbered_splits * (self.text.len() + 1);
            if size <= MAX_MEMO && self.budget.spend(size / 64) {
                self.memo = vec![false; size];
            }
        }
        while self.trail.len() > floor {
            match self.trail.pop()? {
                Undo::Resume { next, at } => return Some((next, at)),
                Undo::Restore { slot, value } => self.slots[slot] = value,
            }
        }
        None
    }

    /// Also notes that it has been now.
    fn was_tried(&mut self, split: usize, at: usize) -> bool {
        let entry = self.memo.get_mut(at * self.program.numbered_splits + split);
        entry.is_some_and(|entry| std::mem::replace(entry, true))
    }
}

impl Anchor {
    fn holds(self, (before, after): (&str, &str)) -> bool {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let splits_crlf = before.ends_with('\r') && after.starts_with('\n');
        match self {
            Self::Start => before.is_empty(),
            Self::End => after.is_empty(),
            Self::LineStart => {
                (before.is_empty() || before.ends_with(LINE_ENDS))
                    && !after.is_empty()
                    && !splits_crlf
            }
            Self::LineEnd => (after.is_empty() || after.starts_with(LINE_ENDS)) && !splits_crlf,
            Self::LastLineEnd => {
                (matches!(after, "" | "\r\n") || after.strip_prefix(LINE_ENDS) == Some(""))
                    && !splits_crlf
            }
            Self::WordBoundary { negated } => {
                (before.ends_with(is_word) != after.starts_with(is_word)) != negated
            }
        }
    }
}
