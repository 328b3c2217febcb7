//! Compiles an expression's tree into instructions for a backtracking search.

use std::sync::Arc;

use anyhow::ensure;

use super::{
    class::Class,
    parse::{Anchor, Atomic, Node},
};

/// A counted repetition is written out, so a short expression can be large.
const MAX_SIZE: usize = 100_000;

pub(super) struct Program {
    pub(super) instructions: Vec<Instruction>,
    /// The places in the text that a search keeps: two for each group, and then those that it needs on the way.
    pub(super) slots: usize,
    /// How many of the splits have a number.
    pub(super) numbered_splits: usize,
    /// Whether the slots bear on what matches. If not, a split that has failed at one place will fail there again.
    pub(super) reads_slots: bool,
}

pub(super) enum Instruction {
    Char(char),
    Class(Arc<Class>),
    Anchor(Anchor),
    BackReference(usize),
    /// Tries `first`, and if that fails `second`. Those outside atomic parts are numbered.
    Split {
        first: usize,
        second: usize,
        number: Option<usize>,
    },
    Jump(usize),
    /// Notes the place in a slot.
    Save(usize),
    /// Ends a group that began at the place in the slot `start`.
    Capture {
        group: usize,
        start: usize,
    },
    /// Leaves a repetition whose last round, which began at the place in the slot `start`, matched nothing.
    ExitIfEmpty {
        start: usize,
        exit: usize,
    },
    /// Runs the instructions that follow, up to their `Match`, and goes on at `after`.
    Atomic {
        kind: Atomic,
        after: usize,
    },
    Match,
}

struct Compiler {
    program: Program,
    is_in_atomic: bool,
    size: usize,
}

impl Program {
    pub(super) fn compile(tree: &Node, groups: usize) -> anyhow::Result<Self> {
        let instructions = Vec::new();
        let program =
            Self { instructions, slots: 2 * groups, numbered_splits: 0, reads_slots: false };
        let mut compiler = Compiler { program, is_in_atomic: false, size: 0 };
        compiler.node(tree)?;
        compiler.push(Instruction::Match);
        Ok(compiler.program)
    }
}

impl Compiler {
    fn here(&self) -> usize {
        self.program.instructions.len()
    }

    fn push(&mut self, instruction: Instruction) {
        self.program.instructions.push(instruction);
    }

    /// Keeps a place for an instruction whose targets are not known yet.
    fn gap(&mut self) -> usize {
        self.push(Instruction::Match);
        self.here() - 1
    }

    fn fill_split(&mut self, gap: usize, (first, second): (usize, usize)) {
        let number = (!self.is_in_atomic).then_some(self.program.numbered_splits);
        self.program.numbered_splits += usize::from(number.is_some());
        self.program.instructions[gap] = Instruction::Split { first, second, number };
    }

    fn save(&mut self) -> usize {
        let slot = self.program.slots;
        self.program.slots += 1;
        self.push(Instruction::Save(slot));
        slot
    }

    fn node(&mut self, node: &Node) -> anyhow::Result<()> {
        self.size += 1;
        ensure!(self.size <= MAX_SIZE, "the expression is too large; lower its counts");
        match node {
            Node::Char(c) => self.push(Instruction::Char(*c)),
            Node::Class(class) => self.push(Instruction::Class(class.clone())),
            Node::Anchor(anchor) => self.push(Instruction::Anchor(*anchor)),
            Node::BackReference(group) => {
                self.program.reads_slots = true;
                self.push(Instruction::BackReference(*group));
            }
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.node(node))?,
            Node::Alternatives(nodes) => self.alternatives(nodes)?,
            Node::Capture(group, body) => {
                let start = self.save();
                self.node(body)?;
                self.push(Instruction::Capture { group: *group, start });
            }
            Node::Repeat { body, min, max, is_greedy } => {
                self.repeat(body, *min, *max, *is_greedy)?;
            }
            Node::Atomic(kind, body) => {
                let (gap, outer) = (self.gap(), std::mem::replace(&mut self.is_in_atomic, true));
                self.node(body)?;
                self.push(Instruction::Match);
                self.is_in_atomic = outer;
                self.program.instructions[gap] =
                    Instruction::Atomic { kind: *kind, after: self.here() };
            }
        }
        Ok(())
    }

    fn alternatives(&mut self, nodes: &[Node]) -> anyhow::Result<()> {
        let (last, others) = nodes.split_last().expect("there is always one alternative");
        let mut jumps = Vec::new();
        for node in others {
            let split = self.gap();
            self.node(node)?;
            jumps.push(self.gap());
            self.fill_split(split, (split + 1, self.here()));
        }
        self.node(last)?;
        for jump in jumps {
            self.program.instructions[jump] = Instruction::Jump(self.here());
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        body: &Node,
        min: usize,
        max: Option<usize>,
        is_greedy: bool,
    ) -> anyhow::Result<()> {
        let may_be_empty = body.lengths().0 == 0 && max != Some(1);
        self.program.reads_slots |= may_be_empty;
        let (mut splits, mut exits) = (Vec::new(), Vec::new());
        for round in 0..max.unwrap_or(min.saturating_add(1)) {
            splits.extend((round >= min).then(|| self.gap()));
            let start = may_be_empty.then(|| self.save());
            self.node(body)?;
            exits.extend(start.map(|start| (self.gap(), start)));
        }
        if max.is_none() {
            self.push(Instruction::Jump(splits[0]));
        }
        let exit = self.here();
        for split in splits {
            self.fill_split(split, if is_greedy { (split + 1, exit) } else { (exit, split + 1) });
        }
        for (gap, start) in exits {
            self.program.instructions[gap] = Instruction::ExitIfEmpty { start, exit };
        }
        Ok(())
    }
}
