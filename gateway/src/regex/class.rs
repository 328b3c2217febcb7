//! Sets of characters, and the ones that Java has names for.

use anyhow::Context;
use regex_syntax::hir::{self, ClassUnicode, ClassUnicodeRange, HirKind};

pub(super) const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// What `\p{Name}` means for POSIX's names, as the first and last character of each range.
const POSIX: [(&str, &str); 13] = [
    ("Lower", "az"),
    ("Upper", "AZ"),
    ("ASCII", "\0\x7f"),
    ("Alpha", "azAZ"),
    ("Digit", "09"),
    ("Alnum", "azAZ09"),
    ("Punct", "!/:@[`{~"),
    ("Graph", "!~"),
    ("Print", " ~"),
    ("Blank", "  \t\t"),
    ("Cntrl", "\0\x1f\x7f\x7f"),
    ("XDigit", "09afAF"),
    ("Space", "  \t\r"),
];

/// A set that is ready for matching.
pub(super) struct Class {
    /// A bit for each ASCII character, which saves a search of the ranges.
    ascii: u128,
    all: ClassUnicode,
}

impl Class {
    pub(super) fn new(all: ClassUnicode) -> Self {
        let codes = all.iter().flat_map(|it| u32::from(it.start())..=u32::from(it.end()).min(127));
        Self { ascii: codes.fold(0, |bits, code| bits | 1 << code), all }
    }

    pub(super) fn contains(&self, c: char) -> bool {
        if c.is_ascii() {
            return self.ascii >> u32::from(c) & 1 == 1;
        }
        let ranges = self.all.ranges();
        ranges.get(ranges.partition_point(|it| it.end() < c)).is_some_and(|it| it.start() <= c)
    }
}

/// Java ignores the case only of ASCII's letters.
pub(super) fn range(first: char, last: char, any_case: bool) -> ClassUnicode {
    let letters = ('a'..='z').chain('A'..='Z').filter(|c| any_case && (first..=last).contains(c));
    let cases = letters.flat_map(|c| [c.to_ascii_lowercase(), c.to_ascii_uppercase()]);
    let cases = cases.map(|c| ClassUnicodeRange::new(c, c));
    ClassUnicode::new(cases.chain([ClassUnicodeRange::new(first, last)]))
}

pub(super) fn negated_if(negated: bool, mut set: ClassUnicode) -> ClassUnicode {
    if negated {
        set.negate();
    }
    set
}

pub(super) fn dot(takes_line_ends: bool) -> ClassUnicode {
    let left_out = LINE_ENDS.into_iter().filter(|_| !takes_line_ends);
    negated_if(true, ClassUnicode::new(left_out.map(|c| ClassUnicodeRange::new(c, c))))
}

/// The set for an escape such as `\d` or `\W`.
pub(super) fn predefined(letter: char) -> Option<ClassUnicode> {
    let ends = match letter.to_ascii_lowercase() {
        'd' => "09",
        's' => "  \t\r",
        'w' => "azAZ09__",
        'h' => {
            "  \t\t\u{a0}\u{a0}\u{1680}\u{1680}\u{180e}\u{180e}\u{2000}\u{200a}\u{202f}\u{202f}\u{205f}\u{205f}\
             \u{3000}\u{3000}"
        }
        'v' => "\n\r\u{85}\u{85}\u{2028}\u{2029}",
        _ => return None,
    };
    Some(negated_if(letter.is_ascii_uppercase(), from_ends(ends)))
}

/// The set for `\p{name}`: one of POSIX's, or one of Unicode's categories or scripts.
pub(super) fn property(name: &str) -> anyhow::Result<ClassUnicode> {
    if let Some((_, ends)) = POSIX.iter().find(|(known, _)| *known == name) {
        return Ok(from_ends(ends));
    }
    let query = match (name.split_once('='), name.strip_prefix("Is")) {
        (Some(("sc" | "script" | "gc" | "general_category", _)), _) => Some(name.to_owned()),
        (None, Some(script)) if script.len() > 2 => Some(format!("sc={script}")),
        (None, category) => {
            Some(category.unwrap_or(name)).filter(|it| it.len() <= 2).map(|it| format!("gc={it}"))
        }
        _ => None,
    };
    let parsed = query.and_then(|query| regex_syntax::parse(&format!(r"\p{{{query}}}")).ok());
    let set = parsed.and_then(|parsed| match parsed.into_kind() {
        HirKind::Class(hir::Class::Unicode(set)) => Some(set),
        _ => None,
    });
    set.with_context(|| format!(r"\p{{{name}}} is not supported"))
}

fn from_ends(ends: &str) -> ClassUnicode {
    let ends: Vec<_> = ends.chars().collect();
    ClassUnicode::new(ends.chunks(2).map(|pair| ClassUnicodeRange::new(pair[0], pair[1])))
}
