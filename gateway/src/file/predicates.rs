//! The built-in predicates, by the names and with the arguments that Spring gives them.

use std::ops::Range;

use anyhow::ensure;
use http::{HeaderName, header::COOKIE};
use jiff::Timestamp;

use super::{
    definition::arguments,
    factories::Factories,
    values::{Moment, Network, Parsed, Verb},
};
use crate::{
    headers::list_items,
    pattern::Pattern,
    predicate::{Condition, Predicate, RequestHead, Weight},
    regex::Regex,
};

pub(super) fn add_to(mut factories: Factories) -> Factories {
    factories.predicates.add("Path", |given| {
        given.raw.name_switch(given.raw.positional.len().saturating_sub(1), "matchTrailingSlash");
        arguments!(given, ["patterns[]"], {
            #[serde(default)] patterns: Vec<String>,
            pattern: Option<String>,
            #[serde(alias = "match_optional_trailing_separator")] match_trailing_slash: Option<bool>,
        });
        let patterns = each(patterns.into_iter().chain(pattern), |text| Pattern::path(&text))?;
        Ok(Condition::Path { patterns, any_ending: match_trailing_slash != Some(false) })
    });
    factories.predicates.add("Host", |given| {
        arguments!(given, ["patterns[]"], { #[serde(alias = "pattern")] patterns: Vec<String>, });
        Ok(Condition::Host(each(patterns, |text| Pattern::host(&text))?))
    });
    factories.predicates.add("Weight", |given| {
        arguments!(given, ["group", "weight"], { group: String, weight: u32, });
        Ok(Condition::Weight(Weight::new(group, weight)))
    });
    factories
        .predicate("Method", |given| {
            arguments!(given, ["methods[]"], { #[serde(alias = "method")] methods: Vec<Verb>, });
            let methods = each(methods, |Verb(method)| Ok(method))?;
            Ok(move |request: &RequestHead<'_>| methods.contains(request.method))
        })
        .predicate("RemoteAddr", |given| {
            arguments!(given, ["sources[]"], { sources: Vec<Network>, });
            let nets = each(sources, |Network(network)| Ok(network))?;
            Ok(move |request: &RequestHead<'_>| nets.iter().any(|it| it.contains(&request.client)))
        })
        .predicate("Header", |given| {
            arguments!(given, ["header", "regexp"], { header: Parsed<HeaderName>, regexp: Option<Parsed<Regex>>, });
            Ok(move |request: &RequestHead<'_>| match &regexp {
                Some(regexp) => list_items(request.headers, &header.0).any(|it| regexp.0.matches(it, request.budget)),
                None => request.headers.contains_key(&header.0),
            })
        })
        .predicate("Query", |given| {
            arguments!(given, ["param", "regexp"], { param: String, regexp: Option<Parsed<Regex>>, });
            Ok(move |request: &RequestHead<'_>| {
                form_urlencoded::parse(request.query.as_bytes()).any(|(key, value)| {
                    key == param && regexp.as_ref().is_none_or(|it| it.0.matches(&value, request.budget))
                })
            })
        })
        .predicate("Cookie", |given| {
            arguments!(given, ["name", "regexp"], { name: String, regexp: Parsed<Regex>, });
            Ok(move |request: &RequestHead<'_>| {
                let lines = request.headers.get_all(COOKIE).into_iter();
                let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
                pairs
                    .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='))
                    .any(|(key, value)| key == name && regexp.0.matches(value.trim_matches('"'), request.budget))
            })
        })
        .predicate("After", |given| {
            arguments!(given, ["datetime"], { datetime: Moment, });
            Ok(during(datetime.0..Timestamp::MAX))
        })
        .predicate("Before", |given| {
            arguments!(given, ["datetime"], { datetime: Moment, });
            Ok(during(Timestamp::MIN..datetime.0))
        })
        .predicate("Between", |given| {
            arguments!(given, ["datetime1", "datetime2"], { datetime1: Moment, datetime2: Moment, });
            ensure!(datetime1.0 < datetime2.0, "the first time must be before the second");
            Ok(during(datetime1.0..datetime2.0))
        })
}

fn during(times: Range<Timestamp>) -> impl Predicate {
    move |_: &RequestHead<'_>| times.contains(&Timestamp::now())
}

fn each<A, B>(
    items: impl IntoIterator<Item = A>,
    read: impl FnMut(A) -> anyhow::Result<B>,
) -> anyhow::Result<Vec<B>> {
    let items = items.into_iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!items.is_empty(), "it needs at least one value");
    Ok(items)
}
