//! The gateway's matcher for Java's regular expressions, beside another matcher.

/// The first line is the expression, and the rest is the text.
pub(crate) fn regex(input: &str) {
    let (expression, text) = input.split_once('\n').unwrap_or((input, ""));
    let Some(matches) = muster_gateway::fuzzing::regex(expression, text) else { return };
    // Beyond these the two dialects differ. In Java a `+` after a quantifier makes it possessive.
    let is_shared = |it: u8| b"abc.|()*+?{},0123".contains(&it);
    let is_special = |pair: &[u8]| {
        matches!(pair, [b'*' | b'+' | b'?' | b'}', b'+' | b'{'] | [b'(' | b'|', b'?' | b'{'])
    };
    if expression.bytes().all(is_shared)
        && !expression.starts_with('{')
        && !expression.as_bytes().windows(2).any(is_special)
        && text.bytes().all(|it| it.is_ascii_graphic())
        && let Ok(other) = regex_lite::Regex::new(&format!("^(?:{expression})$"))
    {
        assert_eq!(matches, other.is_match(text), "{expression} on {text:?}");
    }
}
