//! Reads the syntax of `java.util.regex.Pattern` into a tree.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use regex_syntax::hir::ClassUnicode;

use super::{
    Regex,
    class::{self, Class},
    find_group,
};

/// How deep groups and classes may be nested, which bounds all recursion.
const MAX_DEPTH: usize = 50;

pub(super) enum Node {
    Char(char),
    Class(Arc<Class>),
    Anchor(Anchor),
    BackReference(usize),
    Sequence(Vec<Node>),
    Alternatives(Vec<Node>),
    Capture(usize, Box<Node>),
    Repeat {
        body: Box<Node>,
        min: usize,
        max: Option<usize>,
        is_greedy: bool,
    },
    /// A part that is never backtracked into once it has matched.
    Atomic(Atomic, Box<Node>),
}

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    End,
    LineStart,
    LineEnd,
    /// The end, or a line's end that is the last thing in the text.
    LastLineEnd,
    WordBoundary {
        negated: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Atomic {
    Group,
    LookAhead {
        negated: bool,
    },
    /// With the fewest and the most characters that it can match.
    LookBehind {
        negated: bool,
        min: usize,
        max: usize,
    },
}

pub(super) struct Group {
    pub(super) name: Option<String>,
    /// Whether its text is always Java's. In some places Java does not undo a capture when it backtracks.
    pub(super) is_exact: bool,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    any_case: bool,
    dot_all: bool,
    multiline: bool,
}

struct Parser<'a> {
    rest: &'a str,
    flags: Flags,
    depth: usize,
    groups: Vec<Group>,
    /// The names or numbers that back-references use.
    references: Vec<String>,
}

pub(super) fn parse(text: &str) -> anyhow::Result<(Node, Vec<Group>)> {
    let mut parser = Parser {
        rest: &without_quotes(text),
        flags: Flags::default(),
        depth: 0,
        groups: vec![Group { name: None, is_exact: true }],
        references: Vec::new(),
    };
    let tree = parser.alternatives()?;
    ensure!(parser.rest.is_empty(), "a `)` has no `(`");
    // A repetition that was read after a reference may have made its group inexact.
    for name in &parser.references {
        find_group(&parser.groups, name)?;
    }
    Ok((Node::Capture(0, tree.into()), parser.groups))
}

/// Turns `\Q...\E` into escapes, as Java does before it parses.
fn without_quotes(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((before, escaped)) = text.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (quoted, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            plain.push_str(&Regex::quote(quoted));
            text = after;
        } else {
            let (first, after) = escaped.split_at(escaped.ceil_char_boundary(1));
            plain.extend([r"\", first]);
            text = after;
        }
    }
    plain + text
}

impl Node {
    fn of(set: ClassUnicode) -> Self {
        Self::Class(Class::new(set).into())
    }

    /// The fewest characters that it can match, and the most if there is a limit.
    pub(super) fn lengths(&self) -> (usize, Option<usize>) {
        match self {
            Self::Char(_) | Self::Class(_) => (1, Some(1)),
            Self::BackReference(_) => (0, None),
            Self::Capture(_, body) | Self::Atomic(Atomic::Group, body) => body.lengths(),
            Self::Anchor(_) | Self::Atomic(..) => (0, Some(0)),
            Self::Sequence(nodes) => nodes.iter().map(Self::lengths).fold((0, Some(0)), |a, b| {
                (a.0.saturating_add(b.0), a.1.zip(b.1).and_then(|(a, b)| a.checked_add(b)))
            }),
            Self::Alternatives(nodes) => {
                nodes.iter().map(Self::lengths).fold((usize::MAX, Some(0)), |a, b| {
                    (a.0.min(b.0), a.1.zip(b.1).map(|(a, b)| a.max(b)))
                })
            }
            Self::Repeat { body, min, max, .. } => {
                let (least, most) = body.lengths();
                (least.saturating_mul(*min), most.zip(*max).and_then(|(a, b)| a.checked_mul(b)))
            }
        }
    }
}

impl<'a> Parser<'a> {
    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> anyhow::Result<char> {
        let next = self.rest.chars().next().context("the expression ends too early")?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn until(&mut self, end: char) -> anyhow::Result<&'a str> {
        let (taken, rest) =
            self.rest.split_once(end).with_context(|| format!("a `{end}` is missing"))?;
        self.rest = rest;
        Ok(taken)
    }

    fn nested<T>(&mut self, read: fn(&mut Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "the expression is nested more than {MAX_DEPTH} deep");
        read(self).inspect(|_| self.depth -= 1)
    }

    fn make_inexact(&mut self, first_group: usize) {
        self.groups[first_group..].iter_mut().for_each(|group| group.is_exact = false);
    }

    fn alternatives(&mut self) -> anyhow::Result<Node> {
        let mut alternatives = vec![self.sequence()?];
        while self.eat("|") {
            alternatives.push(self.sequence()?);
        }
        Ok(Node::Alternatives(alternatives))
    }

    fn sequence(&mut self) -> anyhow::Result<Node> {
        let mut nodes = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            let first_group = self.groups.len();
            if let Some(atom) = self.atom()? {
                nodes.push(self.repeated(atom, first_group)?);
            }
        }
        Ok(Node::Sequence(nodes))
    }

    /// `None` if it only sets flags.
    fn atom(&mut self) -> anyhow::Result<Option<Node>> {
        let Flags { dot_all, multiline, .. } = self.flags;
        Ok(Some(match self.next()? {
            '(' => return self.nested(Self::group),
            '[' => Node::of(self.nested(Self::class)?),
            '.' => Node::of(class::dot(dot_all)),
            '^' => Node::Anchor(if multiline { Anchor::LineStart } else { Anchor::Start }),
            '$' => Node::Anchor(if multiline { Anchor::LineEnd } else { Anchor::LastLineEnd }),
            '\\' => self.escape()?,
            sign @ ('*' | '+' | '?' | '{') => bail!("a `{sign}` has nothing to repeat"),
            plain => self.literal(plain),
        }))
    }

    fn literal(&self, c: char) -> Node {
        if self.flags.any_case { Node::of(class::range(c, c, true)) } else { Node::Char(c) }
    }

    /// Applies the quantifier after `body`, if there is one.
    fn repeated(&mut self, body: Node, first_group: usize) -> anyhow::Result<Node> {
        if !self.rest.starts_with(['?', '*', '+', '{']) {
            return Ok(body);
        }
        let (min, max) = match self.next()? {
            '?' => (0, Some(1)),
            '*' => (0, None),
            '+' => (1, None),
            _ => counts(self.until('}')?).context("a count must be like {2}, {2,} or {2,5}")?,
        };
        // Java has a shortcut for repeating a body of one length, which undoes only the outermost capture.
        let (least, most) = body.lengths();
        if (min, max) != (0, Some(1)) && most == Some(least) {
            let is_undone = matches!(body, Node::Capture(..)) && least > 0;
            self.make_inexact(first_group + usize::from(is_undone));
        }
        let is_greedy = !self.eat("?");
        if !(is_greedy && self.eat("+")) {
            return Ok(Node::Repeat { body: body.into(), min, max, is_greedy });
        }
        // Java does not go back into a possessive repetition's body even to reach the least count.
        self.make_inexact(first_group);
        let body = Node::Atomic(Atomic::Group, body.into()).into();
        Ok(Node::Atomic(Atomic::Group, Node::Repeat { body, min, max, is_greedy }.into()))
    }

    fn group(&mut self) -> anyhow::Result<Option<Node>> {
        let (outer_flags, first_group) = (self.flags, self.groups.len());
        let atomic = ["?>", "?=", "?!", "?<=", "?<!"].into_iter().find(|start| self.eat(start));
        let captures =
            atomic.is_none() && (self.rest.starts_with("?<") || !self.rest.starts_with('?'));
        if captures {
            let name = if self.eat("?<") { Some(self.new_name()?) } else { None };
            self.groups.push(Group { name, is_exact: true });
        } else if atomic.is_none() && self.eat("?") && self.flags()? == ')' {
            return Ok(None);
        }
        let body = self.alternatives()?;
        ensure!(self.eat(")"), "a `(` is not closed");
        self.flags = outer_flags;
        let Some(start) = atomic else {
            return Ok(Some(if captures { Node::Capture(first_group, body.into()) } else { body }));
        };
        self.make_inexact(first_group);
        let negated = start.ends_with('!');
        let kind = match (start, body.lengths()) {
            ("?>", _) => Atomic::Group,
            ("?=" | "?!", _) => Atomic::LookAhead { negated },
            (_, (min, Some(max))) => Atomic::LookBehind { negated, min, max },
            _ => bail!("a look-behind must have a greatest length"),
        };
        Ok(Some(Node::Atomic(kind, body.into())))
    }

    fn new_name(&mut self) -> anyhow::Result<String> {
        let name = self.until('>')?;
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_plain, "a group's name must be a letter, and then letters or digits");
        let is_taken = self.groups.iter().any(|group| group.name.as_deref() == Some(name));
        ensure!(!is_taken, "two groups are named `{name}`");
        Ok(name.to_owned())
    }

    /// Sets the flags of `(?i)` or `(?i-s:`, and returns the character that ends them.
    fn flags(&mut self) -> anyhow::Result<char> {
        let mut is_on = true;
        loop {
            match self.next()? {
                '-' if is_on => is_on = false,
                'i' => self.flags.any_case = is_on,
                's' => self.flags.dot_all = is_on,
                'm' => self.flags.multiline = is_on,
                end @ (')' | ':') => return Ok(end),
                flag => bail!("the flag `{flag}` is not supported; `i`, `m` and `s` are"),
            }
        }
    }

    /// What follows a backslash outside a class.
    fn escape(&mut self) -> anyhow::Result<Node> {
        let anchors = [
            ("A", Anchor::Start),
            ("z", Anchor::End),
            ("Z", Anchor::LastLineEnd),
            ("b", Anchor::WordBoundary { negated: false }),
            ("B", Anchor::WordBoundary { negated: true }),
        ];
        if let Some((_, anchor)) = anchors.into_iter().find(|(letter, _)| self.eat(letter)) {
            return Ok(Node::Anchor(anchor));
        }
        let name = if self.eat("k<") {
            self.until('>')?
        } else if self.rest.starts_with(|c| ('1'..='9').contains(&c)) {
            let (number, rest) = split_group_number(self.rest, self.groups.len());
            self.rest = rest;
            number
        } else {
            return match self.escaped_set()? {
                Some(set) => Ok(Node::of(set)),
                None => self.escaped_char().map(|c| self.literal(c)),
            };
        };
        ensure!(!self.flags.any_case, "a back-reference that ignores case is not supported");
        self.references.push(name.to_owned());
        find_group(&self.groups, name).map(Node::BackReference)
    }

    fn escaped_set(&mut self) -> anyhow::Result<Option<ClassUnicode>> {
        let negated = self.eat("P");
        if !(negated || self.eat("p")) {
            let set = self.rest.chars().next().and_then(class::predefined);
            return Ok(set.inspect(|_| self.rest = &self.rest[1..]));
        }
        ensure!(!self.flags.any_case, r"a \p class that ignores case is not supported");
        let name = if self.eat("{") { self.until('}')?.to_owned() } else { self.next()?.into() };
        Ok(Some(class::negated_if(negated, class::property(&name)?)))
    }

    fn escaped_char(&mut self) -> anyhow::Result<char> {
        let code = match self.next()? {
            't' => Some(0x09),
            'n' => Some(0x0a),
            'r' => Some(0x0d),
            'f' => Some(0x0c),
            'a' => Some(0x07),
            'e' => Some(0x1b),
            'c' => Some(u32::from(self.next()?) ^ 0x40),
            'x' if self.eat("{") => u32::from_str_radix(self.until('}')?, 16).ok(),
            'x' => self.digits(16, 2, 2),
            'u' => self.digits(16, 4, 4),
            '0' => self.digits(8, 1, if self.rest < "4" { 3 } else { 2 }),
            other if other.is_ascii_alphanumeric() => bail!(r"\{other} is not supported here"),
            other => Some(other.into()),
        };
        code.and_then(char::from_u32).context("an escape does not stand for a character")
    }

    fn digits(&mut self, radix: u32, fewest: usize, most: usize) -> Option<u32> {
        let count = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok().filter(|_| count >= fewest)
    }

    /// What follows a `[`.
    fn class(&mut self) -> anyhow::Result<ClassUnicode> {
        let negated = self.eat("^");
        let mut set = self.members(true)?;
        while self.eat("&&") {
            set.intersect(&self.members(false)?);
        }
        ensure!(self.eat("]"), "a `[` is not closed");
        Ok(class::negated_if(negated, set))
    }

    /// A class's members up to its end or a `&&`. The very first may be a `]`.
    fn members(&mut self, are_first: bool) -> anyhow::Result<ClassUnicode> {
        let is_at_end =
            |rest: &str| rest.is_empty() || rest.starts_with(']') || rest.starts_with("&&");
        ensure!(
            !is_at_end(self.rest) || are_first && self.rest.starts_with(']'),
            "a class, or one side of its `&&`, is empty"
        );
        let mut set = ClassUnicode::empty();
        loop {
            ensure!(are_first || !self.rest.starts_with('&'), r"after `&&`, write `&` as `\&`");
            set.union(&self.member()?);
            if is_at_end(self.rest) {
                return Ok(set);
            }
        }
    }

    fn member(&mut self) -> anyhow::Result<ClassUnicode> {
        let first = match self.next()? {
            '[' => return self.nested(Self::class),
            '\\' => match self.escaped_set()? {
                Some(set) => return Ok(set),
                None => self.escaped_char()?,
            },
            plain => plain,
        };
        let mut last = first;
        if !self.rest.starts_with("-]") && !self.rest.starts_with("-[") && self.eat("-") {
            last = if self.eat(r"\") { self.escaped_char()? } else { self.next()? };
            ensure!(first <= last, "a range in a class runs backwards");
        }
        Ok(class::range(first, last, self.flags.any_case))
    }
}

fn counts(text: &str) -> Option<(usize, Option<usize>)> {
    let number = |text: &str| text.parse::<usize>().ok().filter(|_| !text.starts_with('+'));
    let (min, max) = text.split_once(',').unwrap_or((text, text));
    let min = number(min)?;
    Some((min, if max.is_empty() { None } else { Some(number(max).filter(|max| *max >= min)?) }))
}

/// Splits off the digit that `text` begins with, and as in Java each further one with which it is still a group's number.
pub(super) fn split_group_number(text: &str, groups: usize) -> (&str, &str) {
    let is_group = |end: &usize| {
        text.get(..*end).and_then(|it| it.parse().ok()).is_some_and(|it: usize| it < groups)
    };
    text.split_at((2..).take_while(is_group).last().unwrap_or(1))
}
