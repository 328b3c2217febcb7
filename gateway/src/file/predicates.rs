//! The built-in predicates, by the names and with the arguments that Spring gives them.

use std::ops::Range;

use anyhow::{Context, ensure};
use http::{HeaderName, header::COOKIE};
use jiff::Timestamp;

use super::{
    definition::arguments,
    factories::Factories,
    values::{Moment, Network, Parsed, Verb},
};
use crate::{
    exchange::last_forwarded_for,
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
        let patterns = patterns.iter().chain(&pattern).map(|text| Pattern::path(text));
        let patterns = patterns.collect::<anyhow::Result<Vec<_>>>()?;
        // Generators write `Path=,` for a service that has no paths yet, and Spring starts with it.
        if patterns.is_empty() {
            given.warnings.push("it has no pattern, so the route matches nothing".to_owned());
        }
        Ok(Condition::Path { patterns, any_ending: match_trailing_slash != Some(false) })
    });
    factories.predicates.add("Host", |given| {
        arguments!(given, ["patterns[]"], { #[serde(alias = "pattern")] patterns: Vec<String>, });
        let with_ports =
            patterns.iter().filter(|it| !given.options.host_includes_port && !it.ends_with("**"));
        let patterns = with_ports.map(|it| format!("{it}:*")).chain(patterns.clone());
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
        .predicate("XForwardedRemoteAddr", |given| {
            arguments!(given, ["sources[]"], { sources: Vec<Network>, max_trusted_index: Option<u32>, });
            if max_trusted_index.is_some_and(|it| it != 1) {
                let warning = "`maxTrustedIndex` is ignored, as in Spring; RemoteAddr passes over all trusted proxies";
                given.warnings.push(warning.to_owned());
            }
            // Otherwise the header is dropped, and every client would have the address of the proxy.
            ensure!(
                given.options.has_trusted_proxies,
                "X-Forwarded-For is believed only from a trusted proxy. Name the proxies in front of the gateway, as in:\n\
                 spring.cloud.gateway.trusted-proxies: 10.1.0.0/16"
            );
            let nets = each(sources, |Network(network)| Ok(network))?;
            Ok(move |request: &RequestHead<'_>| {
                let client = last_forwarded_for(request.headers).unwrap_or(request.client);
                nets.iter().any(|it| it.contains(&client))
            })
        })
        .predicate("Version", |given| {
            arguments!(given, ["version"], { version: String, });
            let versioning = given.options.versioning.clone().context(
                "no key says where a request has its version. For a header, add:\n\
                 spring.webflux.apiversion.use.header: X-API-Version",
            )?;
            versioning.predicate(&version)
        })
        .predicate("CloudFoundryRouteService", |given| {
            arguments!(given, [], {});
            let names = ["x-cf-forwarded-url", "x-cf-proxy-signature", "x-cf-proxy-metadata"];
            Ok(move |request: &RequestHead<'_>| names.iter().all(|it| request.headers.contains_key(*it)))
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
            arguments!(given, ["name", "regexp"], { name: String, regexp: Option<Parsed<Regex>>, });
            Ok(move |request: &RequestHead<'_>| {
                let lines = request.headers.get_all(COOKIE).into_iter();
                let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
                pairs
                    .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='))
                    .any(|(key, value)| key == name && regexp.as_ref().is_none_or(|it| it.0.matches(value.trim_matches('"'), request.budget)))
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
