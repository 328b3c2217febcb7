//! Java's replacement text, with `$1`, `${name}` and backslashes.

use anyhow::{Context, ensure};

use super::{Regex, parse::split_group_number, search::Search};

pub(crate) struct Replacement {
    /// Each group's number, and the text before it.
    groups: Vec<(usize, String)>,
    tail: String,
}

impl Replacement {
    /// `encode` is applied to the plain text, for where the result is going.
    pub(crate) fn new(
        java: &str,
        regex: &Regex,
        encode: fn(&str) -> String,
    ) -> anyhow::Result<Self> {
        let (mut groups, mut plain, mut chars) = (Vec::new(), String::new(), java.chars());
        while let Some(next) = chars.next() {
            match next {
                '\\' => plain.push(chars.next().context("it ends with a backslash")?),
                '$' => {
                    let (group, rest) = split_group(chars.as_str(), regex)?;
                    groups.push((regex.group(group)?, encode(&std::mem::take(&mut plain))));
                    chars = rest.chars();
                }
                _ => plain.push(next),
            }
        }
        Ok(Self { groups, tail: encode(&plain) })
    }

    pub(super) fn write(&self, found: &Search<'_>, to: &mut String) {
        for (group, before) in &self.groups {
            to.extend([before, found.group(*group).unwrap_or_default()]);
        }
        to.push_str(&self.tail);
    }
}

fn split_group<'a>(text: &'a str, regex: &Regex) -> anyhow::Result<(&'a str, &'a str)> {
    if let Some(named) = text.strip_prefix('{') {
        return named.split_once('}').context("a `{` is not closed");
    }
    ensure!(
        text.starts_with(|c: char| c.is_ascii_digit()),
        "a `$` must be followed by a group's number, or by its name in braces"
    );
    Ok(split_group_number(text, regex.groups.len()))
}
