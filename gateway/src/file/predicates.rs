//! Each predicate's name and arguments.

use anyhow::ensure;
use http::HeaderName;
use jiff::Timestamp;

use super::{
    definition::{Definition, arguments},
    values::{Moment, Network, Parsed, Verb},
};
use crate::table::{Pattern, Predicate, Weight, Whole};

const NAMES: [&str; 11] = [
    "After",
    "Before",
    "Between",
    "Cookie",
    "Header",
    "Host",
    "Method",
    "Path",
    "Query",
    "RemoteAddr",
    "Weight",
];

pub(super) fn read(
    definition: &Definition,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Predicate> {
    let given = &definition.arguments;
    Ok(match definition.name.as_str() {
        "Path" => {
            let given =
                given.with_switch(given.positional.len().saturating_sub(1), "matchTrailingSlash");
            arguments!(given, warnings, ["patterns[]"], {
                #[serde(default)] patterns: Vec<String>,
                pattern: Option<String>,
                #[serde(alias = "match_optional_trailing_separator")] match_trailing_slash: Option<bool>,
            });
            let patterns = each(patterns.into_iter().chain(pattern), |text| Pattern::path(&text))?;
            Predicate::Path { patterns, any_ending: match_trailing_slash != Some(false) }
        }
        "Host" => {
            arguments!(given, warnings, ["patterns[]"], { #[serde(alias = "pattern")] patterns: Vec<String>, });
            Predicate::Host(each(patterns, |text| Pattern::host(&text))?)
        }
        "Method" => {
            arguments!(given, warnings, ["methods[]"], { #[serde(alias = "method")] methods: Vec<Verb>, });
            Predicate::Method(each(methods, |Verb(method)| Ok(method))?)
        }
        "RemoteAddr" => {
            arguments!(given, warnings, ["sources[]"], { sources: Vec<Network>, });
            Predicate::RemoteAddr(each(sources, |Network(network)| Ok(network))?)
        }
        "Header" => {
            arguments!(given, warnings, ["header", "regexp"], { header: Parsed<HeaderName>, regexp: Option<Parsed<Whole>>, });
            Predicate::Header(header.0, regexp.map(|it| it.0))
        }
        "Query" => {
            arguments!(given, warnings, ["param", "regexp"], { param: String, regexp: Option<Parsed<Whole>>, });
            Predicate::Query(param, regexp.map(|it| it.0))
        }
        "Cookie" => {
            arguments!(given, warnings, ["name", "regexp"], { name: String, regexp: Parsed<Whole>, });
            Predicate::Cookie(name, regexp.0)
        }
        "After" => {
            arguments!(given, warnings, ["datetime"], { datetime: Moment, });
            Predicate::Time { after: datetime.0, before: Timestamp::MAX }
        }
        "Before" => {
            arguments!(given, warnings, ["datetime"], { datetime: Moment, });
            Predicate::Time { after: Timestamp::MIN, before: datetime.0 }
        }
        "Between" => {
            arguments!(given, warnings, ["datetime1", "datetime2"], { datetime1: Moment, datetime2: Moment, });
            ensure!(datetime1.0 < datetime2.0, "the first time must be before the second");
            Predicate::Time { after: datetime1.0, before: datetime2.0 }
        }
        "Weight" => {
            arguments!(given, warnings, ["group", "weight"], { group: String, weight: u32, });
            Predicate::Weight(Weight::new(group, weight))
        }
        _ => return Err(definition.unknown(&NAMES)),
    })
}

fn each<A, B>(
    items: impl IntoIterator<Item = A>,
    read: impl FnMut(A) -> anyhow::Result<B>,
) -> anyhow::Result<Vec<B>> {
    let items = items.into_iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!items.is_empty(), "it needs at least one value");
    Ok(items)
}
