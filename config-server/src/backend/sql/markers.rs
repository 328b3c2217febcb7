//! The `?` marks of a JDBC query, which PostgreSQL wants as `$1`, `$2` and so on.

use super::url::Dialect;

/// The query as the database takes it, and how many parameters it has. Quotes and comments are passed over.
pub(super) fn translate(query: &str, dialect: Dialect) -> (String, usize) {
    let is_postgres = dialect == Dialect::Postgres;
    let mut rest = query.trim().trim_end_matches(';');
    let (mut translated, mut count) = (String::new(), 0);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str, from: usize| {
            rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len())
        };
        let length = match first {
            // This is how JDBC writes PostgreSQL's operator `?`.
            '?' if is_postgres && rest.starts_with("??") => {
                rest = &rest[1..];
                1
            }
            '?' => {
                count += 1;
                translated += &if is_postgres { format!("${count}") } else { "?".into() };
                rest = &rest[1..];
                continue;
            }
            '\'' | '"' if !is_postgres => escaped_length(rest),
            '\'' if matches!(last_word(&translated), "e" | "E") => escaped_length(rest),
            '\'' | '"' | '`' => through(&rest[..1], 1),
            '-' if rest.starts_with("--") => through("\n", 2),
            '#' if !is_postgres => through("\n", 1),
            '/' if rest.starts_with("/*") => through("*/", 2),
            '$' if is_postgres && last_word(&translated).is_empty() => {
                let tag = rest[1..].split_once('$').map(|(tag, _)| tag);
                let tag = tag.filter(|tag| last_word(tag) == *tag);
                tag.map_or(1, |tag| through(&rest[..tag.len() + 2], tag.len() + 2))
            }
            _ => first.len_utf8(),
        };
        translated += &rest[..length];
        rest = &rest[length..];
    }
    (translated, count)
}

fn last_word(text: &str) -> &str {
    text.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// The length of the quoted text at the start, in which a backslash escapes.
fn escaped_length(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            _ if byte == text.as_bytes()[0] => return at + 1,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_marks_outside_quotes_and_comments_count() {
        let query = r#"select 'it''s?', "a?", E'\'?', $x$ ? $x$, a$b, j ?? 'k' /* ? */ -- ?
                       where a=? and b='\' and c=?;"#;
        let expected = query.replace("??", "?").replace("a=?", "a=$1").replace("c=?;", "c=$2");
        assert_eq!(translate(query, Dialect::Postgres), (expected, 2));
        let query = "select `a?`, '\\'?' # ?\nwhere a=?";
        assert_eq!(translate(query, Dialect::MySql), (query.into(), 1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_query_without_marks_is_left_as_it_is(query in r#"[-'"`$/*#\\eé\n]{0,12}"#) {
            for dialect in [Dialect::Postgres, Dialect::MySql] {
                prop_assert_eq!(translate(&query, dialect), (query.trim().to_owned(), 0));
            }
        }
    }
}
