//! Java's regular expressions, with a bound on the work that they do for one request.
//!
//! Rust's engines either lack look-around, or bound only the number of backtracks and not the work between them. So
//! `parse` reads Java's syntax, `program` compiles it, and `search` runs that, counting every step. What these cannot
//! match exactly as Java does is refused when it is read.

mod class;
mod parse;
mod program;
mod replacement;
mod search;

use std::{borrow::Cow, cell::Cell, str::FromStr};

use anyhow::{Context, ensure};

pub(crate) use self::replacement::Replacement;
use self::{parse::Group, program::Program, search::Search};
use crate::refusal::Refusal;

/// The steps that one request may take beyond [`STEPS_PER_BYTE`]. They last a few milliseconds.
const SPARE_STEPS: usize = 500_000;
/// What each text adds to a budget, so that a long text or a long list of routes does not use it up.
const STEPS_PER_BYTE: usize = 32;

pub(crate) struct Regex {
    program: Program,
    /// By number. Group 0 is the whole match.
    groups: Vec<Group>,
}

/// The steps that a request's matches may still take. Once they are used up, nothing matches, so a result counts only
/// if [`check`](Self::check) passes after it.
pub(crate) struct Budget(Cell<usize>);

/// The groups of one match.
pub(crate) struct Captures<'a>(Search<'a>);

impl Default for Budget {
    fn default() -> Self {
        Self(Cell::new(SPARE_STEPS))
    }
}

impl Budget {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        if self.0.get() == 0 { Err(Refusal::BAD_REQUEST) } else { Ok(()) }
    }

    fn allow_for(&self, text: &str) {
        if self.0.get() > 0 {
            self.0.set(self.0.get().min(SPARE_STEPS) + STEPS_PER_BYTE * (text.len() + 1));
        }
    }

    /// Returns whether any are left.
    fn spend(&self, steps: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(steps));
        self.0.get() > 0
    }
}

impl FromStr for Regex {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (tree, groups) = parse::parse(text)?;
        Ok(Self { program: Program::compile(&tree, groups.len())?, groups })
    }
}

impl Regex {
    /// An expression that matches only `text`.
    pub(crate) fn quote(text: &str) -> String {
        text.chars().map(|c| format!(r"\x{{{:x}}}", u32::from(c))).collect()
    }

    /// Whether it matches all of `text`.
    pub(crate) fn matches(&self, text: &str, budget: &Budget) -> bool {
        self.captures(text, budget).is_some()
    }

    /// The groups, if it matches all of `text`.
    pub(crate) fn captures<'a>(
        &'a self,
        text: &'a str,
        budget: &'a Budget,
    ) -> Option<Captures<'a>> {
        let mut search = Search::new(&self.program, text, budget);
        search.matches_all().then_some(Captures(search))
    }

    /// Java's `replaceAll`. The result is borrowed only if nothing matched.
    pub(crate) fn replace_all<'a>(
        &self,
        text: &'a str,
        replacement: &Replacement,
    ) -> Result<Cow<'a, str>, Refusal> {
        let budget = Budget::default();
        let mut search = Search::new(&self.program, text, &budget);
        let (mut replaced, mut copied, mut from) = (None::<String>, 0, 0);
        while let Some(found) = search.find(from) {
            let replaced = replaced.get_or_insert_default();
            replaced.push_str(&text[copied..found.start]);
            let before = replaced.len();
            replacement.write(&search, replaced);
            budget.spend(replaced.len() - before);
            let next_char = || text[found.end..].chars().next().map_or(1, char::len_utf8);
            (copied, from) =
                (found.end, found.end + if found.is_empty() { next_char() } else { 0 });
        }
        budget.check()?;
        Ok(replaced.map_or(text.into(), |replaced| (replaced + &text[copied..]).into()))
    }

    pub(crate) fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().filter_map(|group| group.name.as_deref())
    }

    /// The number of the group that has this name or number.
    pub(crate) fn group(&self, name: &str) -> anyhow::Result<usize> {
        find_group(&self.groups, name)
    }
}

impl Captures<'_> {
    /// Empty if the group took no part in the match.
    pub(crate) fn text(&self, group: usize) -> &str {
        self.0.group(group).unwrap_or_default()
    }
}

fn find_group(groups: &[Group], name: &str) -> anyhow::Result<usize> {
    let number = match name.parse() {
        Ok(number) => Some(number).filter(|number| *number < groups.len()),
        Err(_) => groups.iter().position(|group| group.name.as_deref() == Some(name)),
    };
    let number = number.with_context(|| format!("the expression has no group `{name}`"))?;
    ensure!(
        groups[number].is_exact,
        "the text of group `{name}` cannot be used, since Java may keep it from an attempt that failed. Move the \
         group out of the look-around, atomic group or repetition that it is in"
    );
    Ok(number)
}

#[cfg(test)]
mod tests;
