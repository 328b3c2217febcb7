//! Reads Spring Cloud Gateway's keys into routes, under each of the prefixes that its versions have used.

mod builder;
mod egress;
mod expression;
mod forwarding;
mod locator;
mod mvc;
mod options;
mod versions;

use std::sync::Arc;

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use muster_properties::Reader;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

pub(super) use self::options::Options;
use self::{
    builder::{Builder, Draft},
    locator::LocatorKeys,
};
use super::{
    Reading, Surroundings,
    definition::Definition,
    policies::Policies,
    proxies,
    stand_ins::StandIns,
    uri::{self, Uri},
    values::Limit,
};
use crate::{
    client::{Backend, ClientPlan, Transport},
    cors::{Cors, CorsKeys},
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
    locator: Option<LocatorKeys>,
    builder: Arc<Builder>,
    transport: Transport,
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

fn lists_of_routes(reader: &Reader<'_>) -> anyhow::Result<Vec<Vec<RouteKeys>>> {
    let mut lists = Vec::new();
    for prefix in PREFIXES {
        let mut list: Option<Vec<_>> = reader.get_keeping_unknown(&format!("{prefix}.routes"))?;
        if prefix.ends_with("mvc") {
            let by_id: Option<IndexMap<String, RouteKeys>> =
                reader.get_keeping_unknown(&format!("{prefix}.routes-map"))?;
            for (id, mut keys) in by_id.into_iter().flatten() {
                keys.id.get_or_insert(id);
                list.get_or_insert_default().push(keys);
            }
            list.iter_mut().flatten().for_each(mvc::restate);
        }
        lists.extend(list);
    }
    lists.extend(reader.get_keeping_unknown(ADDED_ROUTES)?);
    Ok(lists)
}

impl Spring {
    pub(super) fn read(reading: &mut Reading<'_, '_>) -> anyhow::Result<Self> {
        reading.table.forwarding.trusted = proxies::read(reading)?;
        for problem in options::unsupported(reading.reader)? {
            reading.problems.add(problem, None);
        }
        let egress = egress::read(reading.reader, reading.surroundings)?;
        let (reader, table) = (reading.reader, &mut reading.table);
        ensure!(
            setting(reader, "enabled")? != Some(false),
            "spring.cloud.gateway.enabled is false"
        );
        forwarding::read(reader, &mut table.forwarding)?;
        if WEBFLUX_KEYS.iter().any(|key| matches!(reader.get(key), Ok(Some(IgnoredAny)))) {
            let base = reader.get::<String>("spring.webflux.base-path")?.unwrap_or_default();
            table.base = base.split('/').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        }
        let rules: Vec<IndexMap<String, CorsKeys>> =
            under_each(|key| reader.get(key), "globalcors.cors-configurations")?;
        for (pattern, keys) in rules.into_iter().flatten() {
            match Cors::new(keys) {
                Ok(cors) => table.cors.push((Pattern::path(&pattern)?, cors)),
                Err(error) => {
                    reading.problems.add(format!("the CORS rule for {pattern}: {error:#}"), None)
                }
            }
        }
        let connect = setting(reader, "httpclient.connect-timeout")?
            .or(setting(reader, "http-client.connect-timeout")?);
        let response = setting(reader, "httpclient.response-timeout")?
            .or(setting(reader, "http-client.read-timeout")?);
        let default_filters: Vec<Vec<_>> =
            under_each(|key| reader.get_keeping_unknown(key), "default-filters")?;
        let factories = &reading.surroundings.factories;
        let builder = Builder {
            predicates: factories.predicates.clone(),
            filters: factories.filters.clone(),
            default_filters: default_filters.into_iter().flatten().collect(),
            stand_ins: StandIns::read(reader)?,
            policies: Policies::read(reader)?,
            options: Options::read(
                reader,
                reading.surroundings.classpath.clone(),
                table.forwarding.trusted.is_some(),
            )?,
        };
        Ok(Self {
            routes: lists_of_routes(reader)?,
            locator: LocatorKeys::read(reader)?,
            builder: builder.into(),
            transport: Transport {
                connect: connect.map(Limit::for_connecting).transpose()?.flatten(),
                response: response.and_then(|Limit(limit)| limit),
                egress,
            },
        })
    }

    /// Whether there is a list of routes, even an empty one.
    pub(super) fn lists_routes(&self) -> bool {
        !self.routes.is_empty()
    }

    pub(super) fn routes(&self, reading: &mut Reading<'_, '_>) -> Vec<Route> {
        let Builder { stand_ins, default_filters, options, .. } = &*self.builder;
        let filters = self.routes.iter().flatten().flat_map(|keys| &keys.filters);
        let filters = filters.chain(self.locator.iter().flat_map(LocatorKeys::filters));
        reading.table.warnings.extend(stand_ins.unused(filters.chain(default_filters)));
        let (all, surroundings) = (self.routes.iter().flatten().enumerate(), reading.surroundings);
        let routes =
            all.filter(|(_, keys)| keys.enabled != Some(false)).filter_map(|(place, keys)| {
                let id = keys.id.clone().unwrap_or_else(|| format!("route-{}", place + 1));
                self.draft(&id, reading, |draft| self.route(keys, draft, surroundings))
            });
        options.versioning.clone().map(|it| it.refusing_route()).into_iter().chain(routes).collect()
    }

    /// Builds a route, and records its warnings and problems.
    fn draft(
        &self,
        id: &str,
        reading: &mut Reading<'_, '_>,
        build: impl FnOnce(&mut Draft<'_>) -> anyhow::Result<Route>,
    ) -> Option<Route> {
        let reader = reading.reader;
        let value_of = |key: &str| reader.get::<String>(key).ok().flatten();
        let mut draft = self.builder.draft(id, &value_of);
        let route = build(&mut draft);
        reading.table.warnings.extend(draft.warnings);
        for problem in draft.problems {
            reading.note_in::<()>(id, Err(problem));
        }
        reading.note_in(id, route)
    }

    fn route(
        &self,
        keys: &RouteKeys,
        draft: &mut Draft<'_>,
        surroundings: &Surroundings,
    ) -> anyhow::Result<Route> {
        ensure!(
            !keys.predicates.is_empty(),
            "it has no predicates; for every request, write Path=/**"
        );
        let (id, conditions) = (draft.id, draft.conditions(&keys.predicates));
        let chain = draft.chain(&conditions, &keys.filters);
        let Metadata { connect_timeout, response_timeout, cors, fallback_file } = &keys.metadata;
        let transport = Transport {
            connect: connect_timeout.map_or(Ok(self.transport.connect), Limit::for_connecting)?,
            response: response_timeout.map_or(self.transport.response, |Limit(limit)| limit),
            egress: self.transport.egress.clone(),
        };
        let target = match uri::read(keys.uri.as_deref().context("it has no uri")?)? {
            Uri::Remote(backend, path) => {
                if path.len() > 1 {
                    let warning = "the path in its uri is ignored, as in Spring; PrefixPath or SetPath would send it";
                    draft.warnings.push(format!("route `{id}`: {warning}"));
                }
                Target::Upstream(Upstream::new(ClientPlan {
                    backend,
                    transport: transport.clone(),
                    retry: chain.retry.clone(),
                }))
            }
            Uri::Forward(path) => Target::Forward(Some(path::encode_written(&path))),
            Uri::Folder(folder) => Target::Folder(Folder {
                root: surroundings.folder(&folder)?,
                fallback_file: fallback_file
                    .as_deref()
                    .map(|file| format!("/{}", path::encode_written(file))),
            }),
            Uri::Nothing => Target::Nothing,
        };
        let filters = self.builder.finish(chain, &transport, matches!(target, Target::Upstream(_)));
        let mut route = Route::new(id, conditions, filters, target);
        route.order = keys.order.unwrap_or_default();
        route.cors = cors.clone().map(Cors::new).transpose()?;
        Ok(route)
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
        let lower_case = lower_case.unwrap_or(!enabled);
        if !(enabled || !has_zuul && reading.surroundings.service_routes) {
            return Ok(None);
        }
        if let Some(keys) = self.locator.clone() {
            return Ok(self.draft(ID, reading, |draft| {
                keys.route(lower_case, &self.builder, self.transport.clone(), draft)
            }));
        }
        let name = reading.table.base.len();
        Ok(self.draft(ID, reading, |draft| {
            let names = ServiceNames { upper_case: !lower_case, ignored: Vec::new() };
            let conditions = vec![Condition::path("/{service}/**")?, Condition::Service(names)];
            let mut chain = draft.chain(&conditions, &[]);
            chain
                .filters
                .insert(chain.filters.len().min(1), Box::new(edits::strip(name..name + 1)));
            let (backend, transport, retry) =
                (Backend::Captured, self.transport.clone(), chain.retry.clone());
            let target = Target::Upstream(Upstream::new(ClientPlan { backend, transport, retry }));
            Ok(Route::new(
                ID,
                conditions,
                self.builder.finish(chain, &self.transport, true),
                target,
            ))
        }))
    }
}
