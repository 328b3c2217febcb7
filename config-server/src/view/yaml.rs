//! Writes a tree as block-style YAML 1.1, laid out as Spring's SnakeYAML does it.

use std::borrow::Cow;

use muster_properties::{Typed, Value};

use super::{ViewError, tree::Node};

/// A line is folded at the first space past this column.
const WIDTH: usize = 80;
const MAX_BYTES: usize = 64 << 20;

pub(super) fn write(root: &Node<'_>) -> Result<Vec<u8>, ViewError> {
    let mut out = String::new();
    block(&mut out, root, if matches!(root, Node::Leaf(_)) { 2 } else { 0 });
    if out.len() > MAX_BYTES {
        return Err(ViewError::Limit { limit: MAX_BYTES, what: "bytes" });
    }
    Ok(out.into_bytes())
}

/// Indents a line. Nothing else can make a view much larger than its values, so this stops at the limit.
fn pad(out: &mut String, indent: usize) {
    if out.len() <= MAX_BYTES {
        out.extend(std::iter::repeat_n(' ', indent));
    }
}

/// Writes a node whose first line has been begun.
fn block(out: &mut String, node: &Node<'_>, indent: usize) {
    let begin_line = |out: &mut String, number: usize, indent: usize| {
        pad(out, if number == 0 { 0 } else { indent });
    };
    match node {
        Node::Null => out.push_str("null\n"),
        Node::Leaf(value) => scalar(out, value, indent),
        Node::List(items) => {
            for (number, item) in items.iter().enumerate() {
                begin_line(out, number, indent);
                out.push_str("- ");
                block(out, item, indent + 2);
            }
        }
        Node::Map(entries) if entries.is_empty() => out.push_str("{}\n"),
        Node::Map(entries) => {
            for (number, (name, child)) in entries.iter().enumerate() {
                begin_line(out, number, indent);
                key(out, name, indent);
                let child_indent = if matches!(child, Node::List(_)) { indent } else { indent + 2 };
                if matches!(child, Node::Map(_) | Node::List(_)) {
                    out.push('\n');
                    begin_line(out, 1, child_indent);
                } else {
                    out.push(' ');
                }
                block(out, child, child_indent);
            }
        }
    }
}

fn key(out: &mut String, name: &str, indent: usize) {
    // Readers look only so far ahead for the colon.
    if name.len() > 128 {
        out.push_str("? ");
        out.push_str(&quoted(name));
        out.push('\n');
        pad(out, indent);
    } else {
        out.push_str(&quoted(name));
    }
    out.push(':');
}

fn scalar(out: &mut String, value: &Value, indent: usize) {
    let text = value.written();
    match value.typed() {
        Typed::Text if suits_a_block(text) => return literal(out, text, indent),
        Typed::Text => fold(out, &quoted(text), indent),
        Typed::Float(number) if number.is_nan() => out.push_str(".NaN"),
        Typed::Float(number) if number.is_infinite() => {
            out.push_str(if *number < 0.0 { "-.inf" } else { ".inf" })
        }
        _ => out.push_str(&value.to_string()),
    }
    out.push('\n');
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFD}'..='\u{FFFF}')
}

fn suits_a_block(text: &str) -> bool {
    text.contains('\n')
        && text.split('\n').all(|line| !line.ends_with(' ') && !line.contains(needs_escape))
}

fn literal(out: &mut String, text: &str, indent: usize) {
    let indentation = if text.starts_with([' ', '\n']) { "2" } else { "" };
    let ending = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    out.extend(["|", indentation, ending, "\n"]);
    for line in text.lines() {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.extend([line, "\n"]);
    }
}

/// Breaks a long line at lone spaces, which a reader puts back.
fn fold(out: &mut String, text: &str, indent: usize) {
    let width = |text: &str| text.encode_utf16().count();
    let mut column = width(out.rsplit('\n').next().unwrap_or_default());
    let mut words = text.split(' ').peekable();
    while let Some(word) = words.next() {
        out.push_str(word);
        column += width(word);
        let Some(next) = words.peek() else { break };
        let is_lone = ![word, *next].iter().any(|word| matches!(*word, "" | "'"));
        if column > WIDTH && is_lone && !text.starts_with('"') {
            out.push('\n');
            pad(out, indent);
            column = indent;
        } else {
            out.push(' ');
            column += 1;
        }
    }
}

/// `text` on one line, in the lightest quotes under which it reads back the same.
fn quoted(text: &str) -> Cow<'_, str> {
    if text.contains(needs_escape) {
        let escaped = text.chars().map(|c| match c {
            '\n' | '\r' | '\t' | '"' | '\\' => c.escape_default().to_string(),
            _ if needs_escape(c) => format!("\\u{:04X}", u32::from(c)),
            _ => c.to_string(),
        });
        format!("\"{}\"", String::from_iter(escaped)).into()
    } else if is_plain(text) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', "''")).into()
    }
}

fn is_plain(text: &str) -> bool {
    let is_syntax = text.starts_with(|c| ",[]{}#&*!|>'\"%@` ".contains(c))
        || matches!(text.split(' ').next(), Some("" | "-" | "?" | ":"))
        || text.starts_with("---")
        || text.starts_with("...")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || text == "<<";
    // Spring Boot leaves dates as text, but other readers do not.
    let is_date = matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', ..])
        && text.matches('-').count() >= 2
        && text.chars().all(|c| c.is_ascii_digit() || "-:.+ TtZ".contains(c));
    // Nor do they leave `089` alone, though it is no octal number.
    let digits = text.trim_start_matches(['-', '+']);
    let is_number =
        digits.starts_with('0') && digits.chars().all(|c| c.is_ascii_digit() || c == '_');
    !is_syntax && !is_date && !is_number && Value::plain(text) == Value::text(text)
}

#[cfg(test)]
mod tests {
    use indexmap::IndexMap;
    use muster_properties::{Charset, File, Format};
    use proptest::prelude::*;

    use super::*;
    use crate::view::tree::build;

    #[test]
    fn the_layout_is_snakeyamls() {
        let keys = ["a.b", "a.c[0].d", "a.c[0].e", "a.c[1][0]", "a.c[1][1]", "on"];
        let values = keys.into_iter().map(|key| (key, Value::text("8080"))).collect();
        let expected = "a:\n  b: '8080'\n  c:\n  - d: '8080'\n    e: '8080'\n  - - '8080'\n    - '8080'\n'on': '8080'\n";
        assert_eq!(write(&build(&values).unwrap()).unwrap(), expected.as_bytes());
    }

    #[test]
    fn indentation_cannot_multiply_a_view_without_end() {
        let key = ["a"; 200].join(".");
        let values = IndexMap::from([(key.as_str(), Value::text("x\n".repeat(MAX_BYTES / 400)))]);
        assert!(matches!(write(&build(&values).unwrap()), Err(ViewError::Limit { .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn text_reads_back_unchanged(
            name in r"[a-c0-1 :#'-]{1,4}|a{200}",
            text in r#"[0-9a-fxXeEn_.:+ \n\t#'"\\~{},&*!|>%@`é\u{85}\u{2028}\u{FFFD}-]{0,6}|[a \n]{0,8}|x{70}[a '?-]{0,30}|(?i:no|null|\.inf|-\.inf)"#,
        ) {
            let key = format!("top.{name}");
            let values = IndexMap::from([(key.as_str(), Value::text(text.as_str()))]);
            let file = File::parse(&write(&build(&values).unwrap()).unwrap(), Format::Yaml, Charset::Utf8).unwrap();
            let read = file.documents().next().unwrap();
            prop_assert_eq!(read.get(&key).map(|property| &property.value), Some(&Value::text(text)));
        }
    }
}
