//! Spring's patterns for paths and hosts (`*`, `?`, `**`, `{name}`, `{name:regex}` and `{*name}`).

use std::{borrow::Cow, sync::Arc};

use anyhow::{Context, bail, ensure};
use muster_proto::ServiceName;

use crate::{
    path::encode_segments,
    regex::{Budget, Regex},
};

/// What a pattern captured, decoded.
pub(crate) struct Variable {
    pub(crate) name: Arc<str>,
    pub(crate) text: String,
    /// For `{*name}`, the text as a path, in which a slash within a segment is still an escape.
    pub(crate) encoded: Option<String>,
    /// On a route for every service, the service that the text names.
    pub(crate) service: Option<ServiceName>,
}

impl Variable {
    /// As a route's last variable, it says which service the request goes to.
    pub(crate) fn for_service(name: &str) -> Self {
        Self { name: "".into(), text: name.to_owned(), encoded: None, service: Some(name.into()) }
    }
}

pub(crate) struct Pattern {
    text: String,
    parts: Vec<Part>,
}

/// All but the last two match exactly one segment.
enum Part {
    Literal(String),
    Any,
    Named(Arc<str>),
    /// With each variable's name and group.
    Mixed(Box<Regex>, Vec<(Arc<str>, usize)>),
    Many,
    Rest(Arc<str>),
}

impl Pattern {
    pub(crate) fn path(text: &str) -> anyhow::Result<Self> {
        let mut pattern = Self::new(text, text.strip_prefix('/').unwrap_or(text), '/')?;
        // A request's doubled slashes are merged, so a pattern's must be too.
        let last = pattern.parts.pop();
        pattern.parts.retain(|part| !matches!(part, Part::Literal(text) if text.is_empty()));
        pattern.parts.extend(last);
        Ok(pattern)
    }

    /// It must be matched against a host in lower case.
    pub(crate) fn host(text: &str) -> anyhow::Result<Self> {
        Self::new(text, text, '.')
    }

    fn new(text: &str, body: &str, separator: char) -> anyhow::Result<Self> {
        let mut depth = 0;
        let pieces = body.split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == separator && depth == 0
        });
        let parts = pieces.map(|piece| Part::new(piece, separator == '.'));
        let parts: Vec<_> =
            parts.collect::<Result<_, _>>().with_context(|| format!("in `{text}`"))?;
        let early_rest = parts.iter().rev().skip(1).any(|part| matches!(part, Part::Rest(_)));
        ensure!(!early_rest, "in `{text}`: {{*name}} must come last");
        Ok(Self { text: text.to_owned(), parts })
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn captures(&self, name: &str) -> bool {
        self.parts.iter().any(|part| match part {
            Part::Named(own) | Part::Rest(own) => **own == *name,
            Part::Mixed(_, names) => names.iter().any(|(own, _)| **own == *name),
            _ => false,
        })
    }

    /// The segments that every match begins with. `None` stands for any one.
    pub(crate) fn leading_steps(&self) -> Vec<Option<&str>> {
        self.parts.iter().map_while(Part::step).collect()
    }

    /// The same from the other end.
    pub(crate) fn trailing_steps(&self) -> Vec<Option<&str>> {
        self.parts.iter().rev().map_while(Part::step).collect()
    }

    /// A path that ends with a slash has an empty last segment. With `any_ending` it also matches as if it had not.
    pub(crate) fn matches_path(
        &self,
        path: &[Cow<'_, str>],
        any_ending: bool,
        variables: &mut Vec<Variable>,
        budget: &Budget,
    ) -> bool {
        self.matches(path, variables, budget)
            || matches!(path, [rest @ .., last] if any_ending && last.is_empty() && self.matches(rest, variables, budget))
    }

    /// Adds to `variables` only if it matches.
    pub(crate) fn matches(
        &self,
        segments: &[impl AsRef<str>],
        variables: &mut Vec<Variable>,
        budget: &Budget,
    ) -> bool {
        let before = variables.len();
        let (mut part, mut segment) = (0, 0);
        // Only the latest `**` ever needs to take more, so the work is at most parts times segments.
        let mut resume = None;
        loop {
            match (self.parts.get(part), segments.get(segment)) {
                (None, None) => return true,
                (Some(Part::Many), _) if part + 1 == self.parts.len() => return true,
                (Some(Part::Many), _) => {
                    part += 1;
                    resume = Some((part, segment, variables.len()));
                }
                (Some(Part::Rest(name)), _) => {
                    let rest = &segments[segment..];
                    let text = rest.iter().flat_map(|it| ["/", it.as_ref()]).collect();
                    let encoded = Some(encode_segments(rest));
                    variables.push(Variable { name: name.clone(), text, encoded, service: None });
                    return true;
                }
                (Some(one), Some(text)) if one.matches(text.as_ref(), variables, budget) => {
                    (part, segment) = (part + 1, segment + 1);
                }
                _ => match &mut resume {
                    Some((after_many, start, kept)) if *start < segments.len() => {
                        *start += 1;
                        (part, segment) = (*after_many, *start);
                        variables.truncate(*kept);
                    }
                    _ => {
                        variables.truncate(before);
                        return false;
                    }
                },
            }
        }
    }
}

impl Part {
    fn new(text: &str, lower_case: bool) -> anyhow::Result<Self> {
        let inner = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        Ok(match (text, inner.filter(|inner| !inner.contains([':', '{', '}']))) {
            ("*", _) => Self::Any,
            ("**", _) => Self::Many,
            (_, Some(name)) => match name.strip_prefix('*') {
                Some(name) => Self::Rest(name.into()),
                None => Self::Named(name.into()),
            },
            _ if text.contains(['*', '?', '{', '}']) => Self::mixed(text, lower_case)?,
            _ if lower_case => Self::Literal(text.to_ascii_lowercase()),
            _ => Self::Literal(text.to_owned()),
        })
    }

    fn mixed(mut text: &str, any_case: bool) -> anyhow::Result<Self> {
        let mut regex = String::from(if any_case { "(?si)" } else { "(?s)" });
        let mut names = Vec::new();
        while let Some(first) = text.chars().next() {
            let mut length = first.len_utf8();
            match first {
                '*' => regex.push_str(".*"),
                '?' => regex.push('.'),
                '}' => bail!("a `}}` has no `{{`"),
                '{' => {
                    let mut depth = 0;
                    let end = text.find(|c| {
                        depth += i32::from(c == '{') - i32::from(c == '}');
                        depth == 0
                    });
                    length = end.context("a `{` is not closed")? + 1;
                    let inner = &text[1..length - 1];
                    let (name, shape) = inner.split_once(':').unwrap_or((inner, ".*"));
                    // Alone, so that it cannot close the group that it is put in.
                    shape.parse::<Regex>()?;
                    regex.push_str(&format!("(?<v{}>{shape})", names.len()));
                    names.push(name.into());
                }
                _ => regex.push_str(&Regex::quote(&text[..length])),
            }
            text = &text[length..];
        }
        let regex: Regex = regex.parse()?;
        let numbered = |(place, name)| Ok((name, regex.group(&format!("v{place}"))?));
        let names = names.into_iter().enumerate().map(numbered).collect::<anyhow::Result<_>>()?;
        Ok(Self::Mixed(regex.into(), names))
    }

    fn step(&self) -> Option<Option<&str>> {
        match self {
            Self::Literal(text) => Some(Some(text)),
            Self::Many | Self::Rest(_) => None,
            _ => Some(None),
        }
    }

    fn matches(&self, segment: &str, variables: &mut Vec<Variable>, budget: &Budget) -> bool {
        let mut capture = |name: &Arc<str>, text: &str| {
            let (name, text) = (name.clone(), text.to_owned());
            variables.push(Variable { name, text, encoded: None, service: None });
        };
        match self {
            Self::Literal(text) => text == segment,
            Self::Named(_) if segment.is_empty() => false,
            Self::Named(name) => {
                capture(name, segment);
                true
            }
            Self::Mixed(regex, names) => regex.captures(segment, budget).is_some_and(|groups| {
                names.iter().for_each(|(name, group)| capture(name, groups.text(*group)));
                true
            }),
            Self::Any | Self::Many | Self::Rest(_) => true,
        }
    }
}
