//! Reads Spring Cloud Gateway's keys into routes, under each of the prefixes that its versions have used.

use anyhow::{Context, anyhow, ensure};
use http::header::FORWARDED;
use indexmap::IndexMap;
use muster_properties::Reader;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    Filters, Reading,
    definition::Definition,
    factories::{Arguments, FilterEntry, Named},
    policies::Policies,
    proxies,
    stand_ins::StandIns,
    uri::{self, Uri},
    values::Limit,
};
use crate::{
    client::{Backend, ClientPlan, Limits, Retry},
    cors::{Cors, CorsKeys},
    exchange::Forwarding,
    filter::edits,
    path,
    pattern::Pattern,
    predicate::{Condition, ServiceNames},
    settings::WEBFLUX_KEYS,
    table::Route,
    target::{Folder, Target, Upstream},
};

/// Where the keys have been over the years, the newest first.
pub(super) const PREFIXES: [&str; 4] = [
    "spring.cloud.gateway.server.webflux",
    "spring.cloud.gateway.server.webmvc",
    "spring.cloud.gateway.mvc",
    "spring.cloud.gateway",
];

/// Routes that go after Spring's, so that another source can add some without restating the list.
pub(super) const ADDED_ROUTES: &str = "muster.gateway.routes";

pub(super) struct Spring {
    /// One list for each prefix that has one.
    routes: Vec<Vec<RouteKeys>>,
    default_filters: Vec<Definition>,
    stand_ins: StandIns,
    limits: Limits,
    policies: Policies,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RouteKeys {
    id: Option<String>,
    uri: Option<String>,
    #[serde(default)]
    predicates: Vec<Definition>,
    #[serde(default)]
    filters: Vec<Definition>,
    order: Option<i32>,
    enabled: Option<bool>,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
struct Metadata {
    connect_timeout: Option<Limit>,
    response_timeout: Option<Limit>,
    cors: Option<CorsKeys>,
    fallback_file: Option<String>,
}

/// The value under the newest prefix that has one.
pub(super) fn setting<T: DeserializeOwned>(
    reader: &Reader<'_>,
    key: &str,
) -> anyhow::Result<Option<T>> {
    Ok(under_each(|key| reader.get(key), key)?.into_iter().next())
}

fn under_each<T, E>(get: impl Fn(&str) -> Result<Option<T>, E>, key: &str) -> Result<Vec<T>, E> {
    PREFIXES.iter().filter_map(|prefix| get(&format!("{prefix}.{key}")).transpose()).collect()
}

impl Spring {
    pub(super) fn read(reading: &mut Reading<'_, '_>) -> anyhow::Result<Self> {
        reading.table.forwarding.trusted = proxies::read(reading)?;
        let (reader, table) = (reading.reader, &mut reading.table);
        ensure!(
            setting(reader, "enabled")? != Some(false),
            "spring.cloud.gateway.enabled is false"
        );
        let is_off = |key: &str| anyhow::Ok(setting(reader, key)? == Some(false));
        table.forwarding.omitted.extend(is_off("forwarded.enabled")?.then_some(FORWARDED));
        let all_off = is_off("x-forwarded.enabled")?;
        for (word, header) in Forwarding::X_FORWARDED {
            let off = is_off(&format!("x-forwarded.{word}-enabled"))? || all_off;
            table.forwarding.omitted.extend(off.then_some(header));
        }
        if WEBFLUX_KEYS.iter().any(|key| matches!(reader.get(key), Ok(Some(IgnoredAny)))) {
            let base = reader.get::<String>("spring.webflux.base-path")?.unwrap_or_default();
            table.base = base.split('/').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        }
        let rules: Vec<IndexMap<String, CorsKeys>> =
            under_each(|key| reader.get(key), "globalcors.cors-configurations")?;
        for (pattern, keys) in rules.into_iter().flatten() {
            let cors = Cors::new(keys).with_context(|| format!("the CORS rule for {pattern}"))?;
            table.cors.push((Pattern::path(&pattern)?, cors));
        }
        let connect = setting(reader, "httpclient.connect-timeout")?
            .or(setting(reader, "http-client.connect-timeout")?);
        let response = setting(reader, "httpclient.response-timeout")?
            .or(setting(reader, "http-client.read-timeout")?);
        let default_filters: Vec<Vec<_>> =
            under_each(|key| reader.get_keeping_unknown(key), "default-filters")?;
        let mut routes = under_each(|key| reader.get_keeping_unknown(key), "routes")?;
        routes.extend(reader.get_keeping_unknown(ADDED_ROUTES)?);
        Ok(Self {
            routes,
            stand_ins: StandIns::read(reader)?,
            default_filters: default_filters.into_iter().flatten().collect(),
            limits: Limits {
                connect: connect.map(Limit::for_connecting).transpose()?.flatten(),
                response: response.and_then(|Limit(limit)| limit),
            },
            policies: Policies::read(reader)?,
        })
    }

    /// Whether there is a list of routes, even an empty one.
    pub(super) fn lists_routes(&self) -> bool {
        !self.routes.is_empty()
    }

    pub(super) fn routes(&self, reading: &mut Reading<'_, '_>) -> Vec<Route> {
        let filters = self.routes.iter().flatten().flat_map(|keys| &keys.filters);
        reading.table.warnings.extend(self.stand_ins.unused(filters.chain(&self.default_filters)));
        let all = self.routes.iter().flatten().enumerate();
        all.filter(|(_, keys)| keys.enabled != Some(false))
            .filter_map(|(place, keys)| {
                let id = keys.id.clone().unwrap_or_else(|| format!("route-{}", place + 1));
                let route = self.route(&id, keys, reading);
                reading.note_in(&id, route)
            })
            .collect()
    }

    fn route(
        &self,
        id: &str,
        keys: &RouteKeys,
        reading: &mut Reading<'_, '_>,
    ) -> anyhow::Result<Route> {
        ensure!(
            !keys.predicates.is_empty(),
            "it has no predicates; for every request, write Path=/**"
        );
        let named = &reading.surroundings.factories.predicates;
        let build = |definition| self.build(named, "predicate", definition, id, &[], reading);
        let conditions = keys.predicates.iter().filter_map(build).collect::<Vec<_>>();
        let (filters, retry) = self.filters(id, &conditions, &keys.filters, reading);
        let Metadata { connect_timeout, response_timeout, cors, fallback_file } = &keys.metadata;
        let target = match uri::read(keys.uri.as_deref().context("it has no uri")?)? {
            Uri::Remote(backend, path) => {
                if path.len() > 1 {
                    let warning = "the path in its uri is ignored, as in Spring; PrefixPath or SetPath would send it";
                    reading.table.warnings.push(format!("route `{id}`: {warning}"));
                }
                let limits = Limits {
                    connect: connect_timeout
                        .map_or(Ok(self.limits.connect), Limit::for_connecting)?,
                    response: response_timeout.map_or(self.limits.response, |Limit(limit)| limit),
                };
                Target::Upstream(Upstream::new(ClientPlan { backend, limits, retry }))
            }
            Uri::Forward(path) => Target::Forward(Some(path::encode_written(&path))),
            Uri::Folder(folder) => Target::Folder(Folder {
                root: reading.surroundings.folder(&folder)?,
                fallback_file: fallback_file
                    .as_deref()
                    .map(|file| format!("/{}", path::encode_written(file))),
            }),
            Uri::Nothing => Target::Nothing,
        };
        let mut route = Route::new(id, conditions, filters, target);
        route.order = keys.order.unwrap_or_default();
        route.cors = cors.clone().map(Cors::new).transpose()?;
        Ok(route)
    }

    /// The default filters and the route's own take turns, since Spring numbers each list from 1 and sorts by that.
    fn filters(
        &self,
        route: &str,
        conditions: &[Condition],
        own: &[Definition],
        reading: &mut Reading<'_, '_>,
    ) -> (Filters, Option<Retry>) {
        // A route's own Retry replaces a default one, wherever they stand.
        let is_retry = |definition: &Definition| definition.name == "Retry";
        let defaults = self.default_filters.iter().enumerate();
        let defaults =
            defaults.filter(|(_, default)| !(is_retry(default) && own.iter().any(is_retry)));
        let mut numbered: Vec<_> = defaults.chain(own.iter().enumerate()).collect();
        numbered.sort_by_key(|(number, _)| *number);
        let named = &reading.surroundings.factories.filters;
        let (mut filters, mut retry) = (Vec::new(), None);
        for definition in numbered.into_iter().flat_map(|(_, filter)| self.stand_ins.of(filter)) {
            match self.build(named, "filter", definition, route, conditions, reading) {
                Some(FilterEntry::Filter(filter)) => filters.push(filter),
                Some(FilterEntry::Retry(latest)) => retry = Some(latest),
                None => {}
            }
        }
        (filters, retry)
    }

    /// Builds a predicate or filter, and names it in its problem and warnings.
    fn build<T>(
        &self,
        factories: &Named<T>,
        kind: &str,
        definition: &Definition,
        route: &str,
        conditions: &[Condition],
        reading: &mut Reading<'_, '_>,
    ) -> Option<T> {
        let (reader, policies) = (reading.reader, &self.policies);
        let value_of = &|key: &str| reader.get::<String>(key).ok().flatten();
        let (raw, warnings) = (definition.arguments.clone(), Vec::new());
        let mut given = Arguments { route, raw, warnings, conditions, policies, value_of };
        // If the `=` was forgotten, what follows the name may be a secret.
        let name = definition.name.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let built = factories.build(&definition.name, &mut given);
        let named = |warning| format!("route `{route}`: {kind} `{name}`: {warning}");
        reading.table.warnings.extend(given.warnings.into_iter().map(named));
        let built =
            built.map_err(|error| match kind == "filter" && !factories.has(&definition.name) {
                true => anyhow!("{error:#}. {}", StandIns::advice(name)),
                false => error,
            });
        reading.note_in(route, built.with_context(|| format!("{kind} `{name}`")))
    }

    /// The one route that stands for every registered service. Zuul's keys have their own, so with them
    /// `--service-routes` does not count.
    pub(super) fn service_route(
        &self,
        reading: &mut Reading<'_, '_>,
        has_zuul: bool,
    ) -> anyhow::Result<Option<Route>> {
        const ID: &str = "services";
        let enabled = setting(reading.reader, "discovery.locator.enabled")? == Some(true);
        let lower_case = setting(reading.reader, "discovery.locator.lower-case-service-id")?;
        if !(enabled || !has_zuul && reading.surroundings.service_routes) {
            return Ok(None);
        }
        let names =
            ServiceNames { upper_case: !lower_case.unwrap_or(!enabled), ignored: Vec::new() };
        let conditions = vec![Condition::path("/{service}/**")?, Condition::Service(names)];
        let (mut filters, retry) = self.filters(ID, &conditions, &[], reading);
        let name = reading.table.base.len();
        filters.insert(filters.len().min(1), Box::new(edits::strip(name..name + 1)));
        let plan = ClientPlan { backend: Backend::Captured, limits: self.limits, retry };
        Ok(Some(Route::new(ID, conditions, filters, Target::Upstream(Upstream::new(plan)))))
    }
}
