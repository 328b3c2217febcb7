use super::*;

fn replaced(regex: &str, text: &str, replacement: &str) -> anyhow::Result<String> {
    let regex: Regex = regex.parse()?;
    let replacement = Replacement::new(replacement, &regex, str::to_owned)?;
    Ok(regex.replace_all(text, &replacement)?.into_owned())
}

#[test]
fn replacements_are_javas() {
    for (regex, text, replacement, expected) in [
        (".*", "abc", "x", "xx"),
        ("", "aé", "-", "-a-é-"),
        ("/(?!api)(?<rest>.*)", "/api/a", "<${rest}>", "/api<a>"),
        ("(?<=^/v\\d{1,2})/", "/v12/a/", "_", "/v12_a/"),
        ("(a)(b)?", "a", r"$2$11\$", "a1$"),
        ("a$", "a\r\n", "b", "b\r\n"),
        ("(?i)k|é", "K\u{212a}É", "x", "x\u{212a}É"),
        (r"[a-f&&[^c]]|\p{Lu}|\Q.*\E", "bcÉ.*", "x", "xcxx"),
        (r"(\w)\1", "aab", "$1", "ab"),
        ("a*+a", "aaa", "x", "aaa"),
        ("(a|)*b", "aab", "<$1>", "<>"),
    ] {
        assert_eq!(replaced(regex, text, replacement).unwrap(), expected, "{regex}");
    }
}

#[test]
fn what_cannot_be_matched_exactly_is_refused() {
    for (regex, expected) in [
        ("(?x)a b", "flag `x`"),
        (r"\Ga", r"\G is not supported"),
        (r"\p{InGreek}", "not supported"),
        ("(?<=a*)b", "greatest length"),
        (r"(?=(a))\1", "group `1` cannot be used"),
        ("((){1000}){1000}", "too large"),
        ("a)", "has no `(`"),
        (&"(".repeat(1000), "nested"),
    ] {
        let message = replaced(regex, "", "").unwrap_err().to_string();
        assert!(message.contains(expected), "{regex}: {message}");
    }
}

#[test]
fn a_long_text_stays_within_the_budget_where_java_would_take_far_longer() {
    let text = "a".repeat(60_000);
    for regex in ["(.*)/x", "(a+)+b", "a*a*a*b", "^((?!b).)*b"] {
        assert_eq!(replaced(regex, &text, "").unwrap(), text, "{regex}");
    }
    assert_eq!(replaced("a*b|a?", &text, "").unwrap(), "");
}

#[test]
fn a_budget_that_is_used_up_stays_so() {
    let budget = Budget::default();
    let matches = |regex: &str| regex.parse::<Regex>().unwrap().matches(&"a".repeat(60), &budget);
    assert!(matches("a*") && budget.check().is_ok());
    assert!(!matches("(?!(a+)+b).*") && !matches("a*"));
    assert!(budget.check().is_err());
}
