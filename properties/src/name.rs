//! Spring's relaxed names: `max-items`, `maxItems`, `max_items` and `MAX_ITEMS` are one name.

/// One step of a key: `a`, `[0]` and `[x.y]` in `a[0][x.y]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment<'a> {
    /// Without the brackets.
    pub(crate) text: &'a str,
    pub(crate) bracketed: bool,
}

impl Segment<'_> {
    /// The list index that this stands for. One too large to count is still an index, which no list reaches.
    pub(crate) fn index(self) -> Option<usize> {
        let numeric = !self.text.is_empty() && self.text.bytes().all(|byte| byte.is_ascii_digit());
        numeric.then(|| self.text.parse().unwrap_or(usize::MAX))
    }
}

/// The first segment of `key`, and the rest of it.
pub(crate) fn split_first(key: &str) -> Option<(Segment<'_>, &str)> {
    if key.is_empty() {
        return None;
    }
    let (segment, rest) = match key
        .strip_prefix('[')
        .and_then(|inner| Some(inner.split_at(closing(inner, b"[]")?)))
    {
        Some((text, rest)) => (Segment { text, bracketed: true }, &rest[1..]),
        None if key.starts_with('[') => (Segment { text: key, bracketed: false }, ""),
        None => {
            let (text, rest) = key.split_at(key.find(['.', '[']).unwrap_or(key.len()));
            (Segment { text, bracketed: false }, rest)
        }
    };
    Some((segment, rest.strip_prefix('.').unwrap_or(rest)))
}

/// The offset of the bracket that closes one opened just before `text`.
pub(crate) fn closing(text: &str, [left, right]: &[u8; 2]) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i32::from(byte == *left) - i32::from(byte == *right);
        open == 0
    })
}

pub(crate) fn segments(mut key: &str) -> impl Iterator<Item = Segment<'_>> {
    std::iter::from_fn(move || {
        let (segment, rest) = split_first(key)?;
        key = rest;
        Some(segment)
    })
}

/// The characters that tell one name from another.
pub(crate) fn significant(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '-' | '_')).map(|c| c.to_ascii_lowercase())
}

/// Whether two single names are the same.
pub(crate) fn same(a: &str, b: &str) -> bool {
    significant(a).eq(significant(b))
}

/// One spelling for all the keys that mean the same: `a.maxItems[0]` becomes `a.maxitems.0`.
pub fn canonical(key: &str) -> String {
    let mut canonical = String::with_capacity(key.len());
    for (count, segment) in segments(key).enumerate() {
        if count > 0 {
            canonical.push('.');
        }
        canonical.extend(significant(segment.text));
    }
    canonical
}

/// What is left of `key` after `name`, if it starts with it. The dots in a name such as `com.example` may be
/// written in brackets or as steps of the key.
pub(crate) fn strip<'a>(mut key: &'a str, mut name: &str) -> Option<&'a str> {
    loop {
        let (segment, rest) = split_first(key)?;
        if same(segment.text, name) {
            return Some(rest);
        }
        let (head, tail) = name.split_once('.')?;
        if !same(segment.text, head) {
            return None;
        }
        (key, name) = (rest, tail);
    }
}

/// [`strip`] for an environment variable, where an underscore may be a dot, a hyphen or nothing.
pub(crate) fn strip_variable<'a>(variable: &'a str, name: &str) -> Option<&'a str> {
    let is_separator = |c: char| !c.is_alphanumeric();
    let mut rest = variable;
    for word in name.split('.') {
        for wanted in word.chars().filter(|c| c.is_alphanumeric()) {
            rest = rest
                .trim_start_matches(is_separator)
                .strip_prefix(|c: char| c.eq_ignore_ascii_case(&wanted))?;
        }
        if rest.starts_with(char::is_alphanumeric) {
            return None;
        }
    }
    (rest.len() < variable.len()).then(|| rest.trim_start_matches(is_separator))
}

/// What is left of `key` after all of `prefix`.
pub(crate) fn strip_prefix<'a>(key: &'a str, prefix: &str) -> Option<&'a str> {
    segments(prefix).try_fold(key, |rest, segment| strip(rest, segment.text))
}

/// The key of the outermost list that `key` is in: `a.b` for `a.b[2].c[0]`.
pub fn list_of(key: &str) -> Option<&str> {
    let mut rest = key;
    loop {
        let (segment, after) = split_first(rest)?;
        if segment.bracketed && segment.index().is_some() {
            return Some(&key[..key.len() - rest.len()]);
        }
        rest = after;
    }
}
