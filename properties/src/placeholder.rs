//! `${key}` and `${key:default}`.

use std::borrow::Cow;
use std::fmt;

use crate::name::closing;

/// References within references. Far more than anyone writes, and far less than a thread's stack holds.
const MAX_DEPTH: usize = 128;
/// Bytes that one resolver may scan or copy on behalf of placeholders.
const MAX_WORK: usize = 32 << 20;
/// The work charged for a look-up, so that a bomb of empty values runs out too.
const LOOKUP_WORK: usize = 64;

/// What to do with a placeholder that has neither a value nor a default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// Leave it as written.
    Keep,
    /// Fail.
    Fail,
    /// Leave it in the text itself, but fail if it is in a value that the text refers to. Spring's YAML and JSON
    /// views do this.
    FailWhenNested,
}

/// Why placeholders do not resolve.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlaceholderError {
    /// This key's value refers back to it.
    #[error("the placeholder `${{{0}}}` is circular")]
    Circular(String),
    /// This key has no value.
    #[error("the placeholder `${{{0}}}` has no value and no default")]
    Unknown(String),
    /// References are nested too deeply.
    #[error("placeholders are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    /// References multiply beyond reason.
    #[error("placeholders expand to more than {} MiB", MAX_WORK >> 20)]
    TooLarge,
}

/// Resolves placeholders with Spring's rules.
///
/// Keys and defaults may hold placeholders themselves. `\${key}` is the literal text `${key}`, and `\:` is a colon
/// within a key. All calls share one limit on work, so make one resolver for each job.
pub struct Placeholders<F> {
    lookup: F,
    unknown: Unknown,
    work: usize,
    /// The keys whose values are being resolved, outermost first.
    open: Vec<String>,
}

impl<F> fmt::Debug for Placeholders<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Placeholders").field("unknown", &self.unknown).finish_non_exhaustive()
    }
}

impl<'a, F: Fn(&str) -> Option<Cow<'a, str>>> Placeholders<F> {
    /// A resolver that finds values with `lookup`.
    pub fn new(lookup: F, unknown: Unknown) -> Self {
        Self { lookup, unknown, work: 0, open: Vec::new() }
    }

    pub(crate) fn on_unknown(&mut self, unknown: Unknown) {
        self.unknown = unknown;
    }

    /// Replaces the placeholders in `text`, which is returned borrowed if it has none.
    pub fn resolve<'t>(&mut self, text: &'t str) -> Result<Cow<'t, str>, PlaceholderError> {
        if !text.contains("${") {
            return Ok(Cow::Borrowed(text));
        }
        self.open.clear();
        let mut resolved = String::with_capacity(text.len());
        self.expand(text, 0, &mut resolved)?;
        Ok(Cow::Owned(resolved))
    }

    fn expand(
        &mut self,
        mut text: &str,
        depth: usize,
        out: &mut String,
    ) -> Result<(), PlaceholderError> {
        if depth > MAX_DEPTH {
            return Err(PlaceholderError::TooDeep);
        }
        while let Some((before, after)) = text.split_once("${") {
            let end = closing(after, b"{}");
            self.charge(end.unwrap_or(after.len()))?;
            text = match (end, before.strip_suffix('\\')) {
                (Some(end), None) => {
                    out.push_str(before);
                    self.substitute(&after[..end], depth + 1, out)?;
                    &after[end + 1..]
                }
                // It is escaped or never closed, and so is plain text.
                (end, unescaped) => {
                    out.extend([end.and(unescaped).unwrap_or(before), "${"]);
                    after
                }
            };
        }
        out.push_str(text);
        Ok(())
    }

    /// Writes the value of the placeholder whose text between the braces is `inner`.
    fn substitute(
        &mut self,
        inner: &str,
        depth: usize,
        out: &mut String,
    ) -> Result<(), PlaceholderError> {
        let (key, default) = split_default(inner);
        // A key such as `host:port` is found without an escape.
        if default.is_some() && self.write_value(inner, depth, out)? {
            return Ok(());
        }
        let mut resolved_key = String::new();
        self.expand(&key.replace("\\:", ":"), depth, &mut resolved_key)?;
        if self.write_value(&resolved_key, depth, out)? {
            return Ok(());
        }
        if let Some(default) = default {
            return self.expand(default, depth, out);
        }
        let is_nested = !self.open.is_empty();
        if self.unknown == Unknown::Fail || (self.unknown == Unknown::FailWhenNested && is_nested) {
            return Err(PlaceholderError::Unknown(resolved_key));
        }
        out.extend(["${", &resolved_key, "}"]);
        Ok(())
    }

    /// Writes the resolved value of `key`, and says whether it has one.
    fn write_value(
        &mut self,
        key: &str,
        depth: usize,
        out: &mut String,
    ) -> Result<bool, PlaceholderError> {
        let value = (self.lookup)(key);
        self.charge(LOOKUP_WORK + value.as_deref().map_or(0, str::len))?;
        let Some(value) = value else { return Ok(false) };
        if self.open.iter().any(|open| open == key) {
            return Err(PlaceholderError::Circular(key.to_owned()));
        }
        self.open.push(key.to_owned());
        self.expand(&value, depth, out)?;
        self.open.pop();
        Ok(true)
    }

    fn charge(&mut self, work: usize) -> Result<(), PlaceholderError> {
        self.work += work;
        if self.work > MAX_WORK { Err(PlaceholderError::TooLarge) } else { Ok(()) }
    }
}

/// Splits at the first colon that is neither escaped nor inside a nested placeholder.
fn split_default(inner: &str) -> (&str, Option<&str>) {
    let bytes = inner.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        at += match &bytes[at..] {
            [b':', ..] => return (&inner[..at], Some(&inner[at + 1..])),
            [b'\\', b':', ..] => 2,
            [b'$', b'{', ..] => 2 + closing(&inner[at + 2..], b"{}").unwrap_or(0),
            _ => 1,
        };
    }
    (inner, None)
}
