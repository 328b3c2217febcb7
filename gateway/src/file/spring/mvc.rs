//! Restates the MVC gateway's routes in the terms of the WebFlux one, where its names and arguments differ.

use muster_properties::canonical_key;

use super::RouteKeys;
use crate::file::definition::Definition;

/// A filter, an argument as the MVC gateway names it, and the WebFlux one's name.
const RENAMED: [(&str, &str, &str); 3] = [
    ("RedirectTo", "uri", "url"),
    ("RewriteLocationResponseHeader", "protocolsregex", "protocols"),
    ("SetStatus", "statuscode", "status"),
];

pub(super) fn restate(route: &mut RouteKeys) {
    // They are named after Java methods, so either case of the first letter works.
    for definition in route.predicates.iter_mut().chain(&mut route.filters) {
        if let Some(first) = definition.name.get_mut(..1) {
            first.make_ascii_uppercase();
        }
    }
    for mut filter in std::mem::take(&mut route.filters) {
        if let Some((_, old, new)) = RENAMED.iter().find(|(name, ..)| *name == filter.name) {
            let value = take(&mut filter, old).pop();
            filter.arguments.named.extend(value.map(|value| ((*new).to_owned(), value)));
        }
        match &*filter.name {
            // A body is kept where it is needed, a route has its id, and the context path is off already.
            "AdaptCachedBody" | "RouteId" | "StripContextPath" => {}
            "Uri" => {
                route.uri = take(&mut filter, "uri").pop().or(filter.arguments.positional.pop())
            }
            "PreserveHost" => {
                route.filters.push(Definition { name: "PreserveHostHeader".into(), ..filter });
            }
            "Retry" => route.filters.push(retry(filter)),
            "AddRequestHeader" | "AddRequestParameter" | "AddResponseHeader" => {
                route.filters.extend(for_each_value(filter));
            }
            _ => route.filters.push(filter),
        }
    }
}

/// Removes the named argument, or the items of a list of that name.
fn take(filter: &mut Definition, name: &str) -> Vec<String> {
    let is_it = |key: &String, _: &mut String| canonical_key(key).split('.').next() == Some(name);
    filter.arguments.named.extract_if(.., is_it).map(|(_, value)| value).collect()
}

fn retry(mut filter: Definition) -> Definition {
    take(&mut filter, "cachebody");
    let given = &mut filter.arguments;
    // The short form has a series where WebFlux has a status. Files written for WebFlux stay as they are.
    if given
        .positional
        .get(1)
        .is_some_and(|it| matches!(&*canonical_key(it), "clienterror" | "servererror"))
    {
        let names = ["retries", "series", "methods"].map(str::to_owned);
        let count = given.positional.len().min(names.len());
        given.named.extend(names.into_iter().zip(given.positional.drain(..count)));
    }
    filter
}

fn for_each_value(mut filter: Definition) -> Vec<Definition> {
    let values = take(&mut filter, "values");
    let with = |value: &str| {
        let mut one = filter.clone();
        one.arguments.named.insert("value".to_owned(), value.trim().to_owned());
        one
    };
    match &*values {
        [] => vec![filter],
        [joined] => joined.split(',').map(with).collect(),
        listed => listed.iter().map(|value| with(value)).collect(),
    }
}
