//! One line of Prometheus's text format.

use std::borrow::Cow;

#[derive(Debug, PartialEq)]
pub(super) struct Sample<'a> {
    pub(super) name: &'a str,
    labels: Vec<(&'a str, Cow<'a, str>)>,
    pub(super) value: f64,
}

impl<'a> Sample<'a> {
    /// Reads `name{key="value",...} 1.5`, and ignores any timestamp or exemplar after it.
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (name, mut rest) = line.split_once('{')?;
        let mut labels = Vec::new();
        loop {
            rest = rest.trim_start_matches([',', ' ']);
            if let Some(after) = rest.strip_prefix('}') {
                let value = after.split_ascii_whitespace().next()?.parse().ok()?;
                return Some(Self { name, labels, value });
            }
            let (key, quoted) = rest.split_once("=\"")?;
            let (value, after) = unquote(quoted)?;
            labels.push((key, value));
            rest = after;
        }
    }

    pub(super) fn add_to(&self, count: &mut u64) {
        *count = count.saturating_add(self.value as u64);
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(known, _)| *known == key).map(|(_, value)| &**value)
    }
}

/// The value up to the closing quote, and what follows that.
fn unquote(mut text: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut value = Cow::Borrowed("");
    loop {
        let (plain, rest) = text.split_at(text.find(['"', '\\'])?);
        value += plain;
        let mut characters = rest.chars();
        if characters.next() == Some('"') {
            return Some((value, characters.as_str()));
        }
        value.to_mut().push(characters.next().map(|it| if it == 'n' { '\n' } else { it })?);
        text = characters.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_escapes_a_trailing_comma_and_a_timestamp() {
        let sample = Sample::parse(r#"calls{name="a \"b\" \\ }, é",le="+Inf",} 1.0E3 17"#).unwrap();
        assert_eq!(sample.label("name"), Some(r#"a "b" \ }, é"#));
        assert_eq!((sample.name, sample.label("le"), sample.value), ("calls", Some("+Inf"), 1e3));
    }

    #[test]
    fn refuses_a_line_that_is_cut_short() {
        let line = r#"calls{name="é\"",kind="failed"} 1"#;
        for (end, _) in line.char_indices() {
            assert_eq!(Sample::parse(&line[..end]), None, "{}", &line[..end]);
        }
    }
}
