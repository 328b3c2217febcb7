use std::borrow::Cow;

use muster_properties::{Format, PlaceholderError, Placeholders, Unknown, merge};

use crate::parse;

fn resolve(text: &str, unknown: Unknown) -> Result<String, PlaceholderError> {
    let lookup = |key: &str| {
        let level = |prefix| key.strip_prefix(prefix).and_then(|level| level.parse::<u32>().ok());
        Some(match key {
            "a" => "1".into(),
            "key" => "a".into(),
            "via" => "<${a}>".into(),
            "host:port" => "both".into(),
            "holed" => "${missing}".into(),
            "ping" => "${pong}".into(),
            "pong" => "${ping}".into(),
            "bomb0" => "".into(),
            _ if key.starts_with("bomb") => {
                format!("${{bomb{}}}", level("bomb")? - 1).repeat(10).into()
            }
            _ => Cow::Owned(format!("${{chain{}}}", level("chain")? + 1)),
        })
    };
    Placeholders::new(lookup, unknown).resolve(text).map(Cow::into_owned)
}

#[test]
fn springs_forms() {
    for (text, expected) in [
        ("${a}${via} ${a:2}", "1<1> 1"),
        ("${PORT:8080} ${x:} ${x:http://h:1/{id}}", "8080  http://h:1/{id}"),
        ("${x:${y:${a}}} ${${key}} ${${x:key}:no}", "1 1 a"),
        (r"\${a} \${x:${a}} $a ${a", "${a} ${x:1} $a ${a"),
        (r"${host:port} ${host\:port:no}", "both both"),
        ("${missing} ${holed} ${x.${a}}", "${missing} ${missing} ${x.1}"),
    ] {
        assert_eq!(resolve(text, Unknown::Keep).unwrap(), expected);
    }
}

#[test]
fn unknown_keys_fail_when_asked_to() {
    let missing = Err(PlaceholderError::Unknown("missing".to_owned()));
    assert_eq!(resolve("${missing}", Unknown::Fail), missing);
    assert_eq!(resolve("${missing}", Unknown::FailWhenNested).unwrap(), "${missing}");
    assert_eq!(resolve("${holed}", Unknown::FailWhenNested), missing);
}

#[test]
fn cycles_and_bombs_are_refused() {
    assert_eq!(
        resolve("${ping}", Unknown::Keep),
        Err(PlaceholderError::Circular("ping".to_owned()))
    );
    assert_eq!(resolve("${chain0}", Unknown::Keep), Err(PlaceholderError::TooDeep));
    assert_eq!(
        resolve(&("${".repeat(1000) + &"}".repeat(1000)), Unknown::Keep),
        Err(PlaceholderError::TooDeep)
    );
    assert_eq!(resolve("${bomb20}", Unknown::Keep), Err(PlaceholderError::TooLarge));
    assert_eq!(resolve(&"${".repeat(1_000_000), Unknown::Keep), Err(PlaceholderError::TooLarge));
}

#[test]
fn a_merge_replaces_whole_lists_and_puts_them_last() {
    let file =
        parse("l: [1, 2]\na: 1\nm: [{x: 1}]\nb: 1\n---\nc: 2\na: 2\nl: [3]", Format::Yaml).unwrap();
    let merged = merge(file.documents().rev().map(|document| &**document));
    let lines: Vec<_> =
        merged.iter().map(|(key, found)| format!("{key}={}", found.value)).collect();
    assert_eq!(lines, ["a=2", "b=1", "c=2", "l[0]=3", "m[0].x=1"]);
}
