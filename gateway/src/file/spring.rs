//! Spring Cloud Gateway's keys.

use anyhow::{Context, ensure};
use http::header::FORWARDED;
use indexmap::IndexMap;
use muster_properties::Reader;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    Reading,
    definition::Definition,
    filters::Chain,
    policies::Policies,
    predicates, proxies,
    uri::{self, Uri},
    values::Limit,
};
use crate::{
    cors::{Cors, CorsKeys},
    filter::{Filter, RequestEdit},
    proxy::{Backend, ClientPlan, Folder, Forwarding, Limits, Retry, Target, Upstream, path},
    table::{Pattern, Predicate, Route, ServiceNames},
};

/// Where the keys have been over the years, the newest first.
pub(super) const PREFIXES: [&str; 4] = [
    "spring.cloud.gateway.server.webflux",
    "spring.cloud.gateway.server.webmvc",
    "spring.cloud.gateway.mvc",
    "spring.cloud.gateway",
];

/// Keys that only a gateway on WebFlux has. The others, and Zuul, run in a servlet container.
pub(crate) const WEBFLUX_KEYS: [&str; 3] = [
    "spring.cloud.gateway.server.webflux",
    "spring.cloud.gateway.routes",
    "spring.cloud.gateway.discovery",
];

pub(super) struct Spring {
    /// One list for each prefix that has one.
    routes: Vec<Vec<RouteKeys>>,
    default_filters: Vec<Definition>,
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
        Ok(Self {
            routes: under_each(|key| reader.get_keeping_unknown(key), "routes")?,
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

    pub(super) fn routes(&self, reading: &mut Reading<'_, '_>) -> anyhow::Result<Vec<Route>> {
        let all = self.routes.iter().flatten().enumerate();
        all.filter(|(_, keys)| keys.enabled != Some(false))
            .map(|(place, keys)| {
                let id = keys.id.clone().unwrap_or_else(|| format!("route-{}", place + 1));
                self.route(&id, keys, reading).with_context(|| format!("route `{id}`"))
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
        let predicates = keys.predicates.iter().map(|definition| {
            reading.part(id, "predicate", definition, |warnings| {
                predicates::read(definition, warnings)
            })
        });
        let predicates = predicates.collect::<anyhow::Result<Vec<_>>>()?;
        let (filters, retry) = self.filters(id, &predicates, &keys.filters, reading)?;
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
        let mut route = Route::new(id, predicates, filters, target);
        route.order = keys.order.unwrap_or_default();
        route.cors = cors.clone().map(Cors::new).transpose()?;
        Ok(route)
    }

    /// The default filters and the route's own take turns, since Spring numbers each list from 1 and sorts by that.
    fn filters(
        &self,
        route: &str,
        predicates: &[Predicate],
        own: &[Definition],
        reading: &mut Reading<'_, '_>,
    ) -> anyhow::Result<(Vec<Filter>, Option<Retry>)> {
        // A route's own Retry replaces a default one, wherever they stand.
        let is_retry = |definition: &Definition| definition.name == "Retry";
        let defaults = self.default_filters.iter().enumerate();
        let defaults =
            defaults.filter(|(_, default)| !(is_retry(default) && own.iter().any(is_retry)));
        let mut numbered: Vec<_> = defaults.chain(own.iter().enumerate()).collect();
        numbered.sort_by_key(|(number, _)| *number);
        let mut chain = Chain {
            reader: reading.reader,
            route,
            predicates,
            policies: &self.policies,
            filters: Vec::new(),
            retry: None,
        };
        for (_, definition) in numbered {
            reading
                .part(route, "filter", definition, |warnings| chain.add(definition, warnings))?;
        }
        Ok((chain.filters, chain.retry))
    }

    /// The one route that stands for every registered service. `--service-routes` counts only if it is `free` to.
    pub(super) fn service_route(
        &self,
        reading: &mut Reading<'_, '_>,
        free: bool,
    ) -> anyhow::Result<Option<Route>> {
        const ID: &str = "services";
        let enabled = setting(reading.reader, "discovery.locator.enabled")? == Some(true);
        let lower_case = setting(reading.reader, "discovery.locator.lower-case-service-id")?;
        if !(enabled || free && reading.surroundings.service_routes) {
            return Ok(None);
        }
        let names =
            ServiceNames { upper_case: !lower_case.unwrap_or(!enabled), ignored: Vec::new() };
        let predicates = vec![Predicate::path("/{service}/**")?, Predicate::Service(names)];
        let (mut filters, retry) =
            self.filters(ID, &predicates, &[], reading).context("the services' routes")?;
        let name = reading.table.base.len();
        filters.insert(filters.len().min(1), Filter::Request(RequestEdit::Strip(name..name + 1)));
        let plan = ClientPlan { backend: Backend::Captured, limits: self.limits, retry };
        Ok(Some(Route::new(ID, predicates, filters, Target::Upstream(Upstream::new(plan)))))
    }
}

impl Reading<'_, '_> {
    /// Names a predicate or filter in its errors and warnings.
    fn part<T>(
        &mut self,
        route: &str,
        kind: &str,
        definition: &Definition,
        read: impl FnOnce(&mut Vec<String>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        // If the `=` was forgotten, what follows the name may be a secret.
        let name = definition.name.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let mut warnings = Vec::new();
        let part = read(&mut warnings).with_context(|| format!("{kind} `{name}`"))?;
        let named =
            warnings.iter().map(|warning| format!("route `{route}`: {kind} `{name}`: {warning}"));
        self.table.warnings.extend(named);
        Ok(part)
    }
}
