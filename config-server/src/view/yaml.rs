//! Writes a tree as block-style YAML that reads back the same under YAML 1.1 and 1.2.

use std::fmt::Write;

use muster_properties::{Typed, Value};

use super::tree::Node;

pub(super) fn write(root: &Node<'_>) -> Vec<u8> {
    let mut out = String::new();
    block(&mut out, root, 0);
    out.into_bytes()
}

/// Writes a node whose first line has been begun.
fn block(out: &mut String, node: &Node<'_>, indent: usize) {
    let begin_line = |out: &mut String, number: usize, indent: usize| {
        out.extend(std::iter::repeat_n(' ', if number == 0 { 0 } else { indent }));
    };
    match node {
        Node::Null => out.push_str("null\n"),
        Node::Leaf(value) => {
            scalar(out, value);
            out.push('\n');
        }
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
                let child_indent = if matches!(child, Node::Map(_)) { indent + 2 } else { indent };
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
        text(out, name);
        let _ = write!(out, "\n{:indent$}", "");
    } else {
        text(out, name);
    }
    out.push(':');
}

fn scalar(out: &mut String, value: &Value) {
    match value.typed() {
        Typed::Text => text(out, value.written()),
        Typed::Float(number) if number.is_nan() => out.push_str(".NaN"),
        Typed::Float(number) if number.is_infinite() => {
            out.push_str(if *number < 0.0 { "-.inf" } else { ".inf" })
        }
        _ => out.push_str(&value.to_string()),
    }
}

fn text(out: &mut String, text: &str) {
    let needs_escape = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFD}'..='\u{FFFF}')
    };
    if text.contains(needs_escape) {
        out.push('"');
        for c in text.chars() {
            let _ = match c {
                '\n' | '\r' | '\t' | '"' | '\\' => write!(out, "{}", c.escape_default()),
                _ if needs_escape(c) => write!(out, "\\u{:04X}", u32::from(c)),
                _ => out.write_char(c),
            };
        }
        out.push('"');
    } else if is_plain(text) {
        out.push_str(text);
    } else {
        out.extend(["'", &text.replace('\'', "''"), "'"]);
    }
}

/// Whether `text` reads back as the same string without quotes. When in doubt, it does not.
fn is_plain(text: &str) -> bool {
    const WORDS: [&str; 14] = [
        "", "~", "null", "true", "false", "yes", "no", "on", "off", "<<", "=", ".inf", "+.inf",
        ".nan",
    ];
    let is_syntax = text.starts_with(|c| "-?:,[]{}#&*!|>'\"%@` ".contains(c))
        || text.starts_with("...")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #");
    // Numbers in any base, times and dates. None has two dots, as versions and IP addresses do.
    let is_numeric = text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '.'))
        && text.chars().all(|c| c.is_ascii_hexdigit() || "xo_.:+- TtZ".contains(c))
        && text.matches('.').count() < 2;
    !is_syntax && !is_numeric && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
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
        assert_eq!(String::from_utf8(write(&build(&values).unwrap())).unwrap(), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn text_reads_back_unchanged(
            name in r"[a-c0-1 :#'-]{1,4}|a{200}",
            text in r#"[0-9a-fxXeEn_.:+ \n\t#'"\\~{},&*!|>%@`é\u{85}\u{2028}\u{FFFD}-]{0,6}|(?i:no|null|\.inf|-\.inf)"#,
        ) {
            let key = format!("top.{name}");
            let values = IndexMap::from([(key.as_str(), Value::text(text.as_str()))]);
            let file = File::parse(&write(&build(&values).unwrap()), Format::Yaml, Charset::Utf8).unwrap();
            let read = file.documents().next().unwrap();
            prop_assert_eq!(read.get(&key).map(|property| &property.value), Some(&Value::text(text)));
        }
    }
}
