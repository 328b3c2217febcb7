//! Seeded property tests.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;

use muster_properties::{Environment, Format, Layer, Placeholders, Typed, Unknown, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value as Json;

use crate::parse;

/// Trees whose leaves and keys survive flattening: nothing empty, and no two keys that are one relaxed name.
fn tree() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        "[ -#%-~é中]{1,8}".prop_map(Json::from)
    ];
    leaf.prop_recursive(4, 40, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 1..4).prop_map(Json::from),
            prop::collection::btree_map("[a-z]{1,4}", inner, 1..4).prop_map(Json::from_iter),
        ]
    })
}

/// Text made of the pieces that the parsers treat specially.
fn noise() -> impl Strategy<Value = String> {
    let pieces = "a|b|1|0x|:|: |=|- |\n|\r|  |\t|[|]|{|}|,|&x |*x|<<|!!int |? |'|\"|\\|\\u|#|---|${|.|>|é|<properties>|<entry key='a'>|</entry>";
    prop::collection::vec(prop::sample::select(pieces.split('|').collect::<Vec<_>>()), 0..30)
        .prop_map(|pieces| pieces.concat())
}

fn escaped(text: &str) -> String {
    text.encode_utf16().fold(String::new(), |mut out, unit| {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_alphanumeric() => out.push(byte.into()),
            Ok(byte) if byte.is_ascii_punctuation() || byte == b' ' => {
                out.extend(['\\', byte.into()])
            }
            _ => write!(out, "\\u{unit:04x}").unwrap(),
        }
        out
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_tree_survives_flattening_and_binding(tree in tree()) {
        let file = parse(format!("root: {tree}"), Format::Yaml).unwrap();
        let environment = Environment::new(file.documents().map(|document| Layer::new("tree", document.clone())));
        prop_assert_eq!(environment.bind::<Json>("root").unwrap(), tree);
    }

    #[test]
    fn escaped_properties_read_back(
        entries in prop::collection::btree_map("[a-z#!=:][a-z =:\\\\é😀]{0,5}[a-z]", any::<String>(), 1..5),
        separator in "[ \t]?[=: ] ?",
        line_end in "\n|\r|\r\n",
    ) {
        let text: String = entries.iter().map(|(key, value)| [escaped(key), separator.clone(), escaped(value), line_end.clone()].concat()).collect();
        let file = parse(text, Format::Properties).unwrap();
        let read = file.documents().flat_map(|document| document.iter());
        prop_assert_eq!(read.map(|(key, found)| (key.clone(), found.value.to_string())).collect::<BTreeMap<_, _>>(), entries);
    }

    #[test]
    fn a_printed_double_reads_back(number in prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL) {
        let printed = Value::new("", Typed::Float(number)).to_string();
        prop_assert_eq!(Value::plain(&printed).typed().clone(), Typed::Float(number));
    }

    #[test]
    fn noise_parses_alike_however_it_was_saved(text in noise()) {
        for format in [Format::Yaml, Format::Properties, Format::Xml] {
            let outcome = |text: String| parse(text, format).ok().map(|file| crate::json(&file));
            let text = text.replace('\r', "\n");
            prop_assert_eq!(outcome(format!("\u{feff}{}", text.replace('\n', "\r\n"))), outcome(text));
        }
    }

    #[test]
    fn unknown_placeholders_change_nothing(text in noise()) {
        let text = text.replace([':', '\\'], "");
        prop_assert_eq!(Placeholders::new(|_| None::<Cow<str>>, Unknown::Keep).resolve(&text).unwrap(), &*text);
    }
}
