//! A filter's text, with `{name}` for what a route's `Path` or `Host` captured.

use std::borrow::Cow;

use anyhow::ensure;
use percent_encoding::utf8_percent_encode;

use crate::{path, pattern::Variable, predicate::Condition};

pub(crate) struct Template {
    /// Each variable's name, and the text before it.
    placeholders: Vec<(String, String)>,
    tail: String,
}

impl Template {
    /// Braces around anything but a plain name are text, so JSON needs no escapes.
    pub(crate) fn new(text: &str, conditions: &[Condition]) -> anyhow::Result<Self> {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        let mut pieces = text.split('{');
        let (mut placeholders, mut tail) =
            (Vec::new(), pieces.next().unwrap_or_default().to_owned());
        for piece in pieces {
            match piece.split_once('}').filter(|(name, _)| is_name(name)) {
                Some((name, after)) => {
                    let captured = conditions.iter().any(|condition| condition.captures(name));
                    ensure!(captured, "no Path or Host of the route captures {{{name}}}");
                    placeholders
                        .push((name.to_owned(), std::mem::replace(&mut tail, after.to_owned())));
                }
                None => tail.extend(["{", piece]),
            }
        }
        Ok(Self { placeholders, tail })
    }

    /// A template for a path, which is filled with [`fill_path`](Self::fill_path).
    pub(crate) fn path(text: &str, conditions: &[Condition]) -> anyhow::Result<Self> {
        Ok(Self::new(text, conditions)?.map_text(path::encode_written))
    }

    pub(crate) fn literal(text: &str) -> Self {
        Self { placeholders: Vec::new(), tail: text.to_owned() }
    }

    /// Rewrites the text around the variables.
    pub(crate) fn map_text(mut self, rewrite: impl Fn(&str) -> String) -> Self {
        for text in self.placeholders.iter_mut().map(|(_, text)| text).chain([&mut self.tail]) {
            *text = rewrite(text);
        }
        self
    }

    pub(crate) fn is_literal(&self) -> bool {
        self.placeholders.is_empty()
    }

    pub(crate) fn fill_path(&self, variables: &[Variable]) -> String {
        self.fill(variables, |variable| match &variable.encoded {
            Some(encoded) => encoded.into(),
            None => utf8_percent_encode(&variable.text, path::SEGMENT).into(),
        })
    }

    /// `write` encodes a variable for where the text is going. One that only another pattern captures is empty.
    pub(crate) fn fill(
        &self,
        variables: &[Variable],
        write: fn(&Variable) -> Cow<'_, str>,
    ) -> String {
        let mut filled = String::new();
        for (name, before) in &self.placeholders {
            filled.push_str(before);
            filled.extend(variables.iter().rfind(|variable| *variable.name == **name).map(write));
        }
        filled + &self.tail
    }
}
