//! Spring's keys outside the routes that set up its stock filters and predicates, or that act on every route.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use http::{HeaderName, Method, StatusCode};
use indexmap::IndexMap;
use muster_properties::{DataSize, Reader};
use muster_sdk::call::ErrorKind;
use serde::Deserialize;

use super::{setting, under_each, versions::Versioning};
use crate::{
    cors::{Cors, CorsKeys},
    exchange::Exchange,
    file::{
        Filters, classpath::Classpath, definition::RawArguments, filters::SecureHeaderKeys,
        values::Parsed,
    },
    filter::{Filter, Flow, Next, cache::Store, edits::HeaderEdit, on_request},
    refusal::Refusal,
};

/// Spring's caches have no limit unless they are given one.
const DEFAULT_CACHE_SIZE: u64 = 64 << 20;
const DEFAULT_MAX_JSON: u64 = 256 << 10;
const LARGEST_JSON: u64 = 64 << 20;

/// An application switches one of these off only to route with a class of its own.
const ROUTING_FILTERS: [&str; 6] = [
    "forward-path",
    "forward-routing",
    "netty-routing",
    "netty-write-response",
    "reactive-load-balancer-client",
    "route-to-request-url",
];

pub(in crate::file) struct Options {
    pub(in crate::file) classpath: Classpath,
    pub(in crate::file) secure_headers: SecureHeaderKeys,
    pub(in crate::file) original_status_header: Option<HeaderName>,
    pub(in crate::file) host_includes_port: bool,
    pub(in crate::file) has_trusted_proxies: bool,
    /// The most that a filter may read of a body.
    pub(in crate::file) max_json: usize,
    pub(in crate::file) versioning: Option<Arc<Versioning>>,
    cache: CacheKeys,
    /// For the routes that have no cache of their own.
    pub(super) global_cache: Option<Arc<Store>>,
    hop_by_hop: Vec<HeaderName>,
    has_websockets: bool,
    websocket_origins: Option<Arc<Cors>>,
    uses_404: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CacheKeys {
    enabled: bool,
    size: Option<DataSize>,
    time_to_live: Option<Duration>,
    #[serde(rename = "request.no-cache-strategy")]
    no_cache_strategy: Option<NoCacheStrategy>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum NoCacheStrategy {
    UpdateCacheEntry,
    SkipUpdateCacheEntry,
}

#[derive(Deserialize)]
struct Switch {
    #[serde(rename = "enabled")]
    _enabled: Option<bool>,
}

impl Options {
    pub(super) fn read(
        reader: &Reader<'_>,
        classpath: Classpath,
        has_trusted_proxies: bool,
    ) -> anyhow::Result<Self> {
        let is = |key: &str, value| anyhow::Ok(setting(reader, key)? == Some(value));
        // The other switches only keep Spring from making a bean that no route uses.
        for kind in ["filter", "predicate", "global-filter"] {
            under_each(|key| reader.get::<IndexMap<String, Switch>>(key), kind)?;
        }
        let origins = setting(reader, "websocket.allowed-origins")?;
        let patterns = setting(reader, "websocket.allowed-origin-patterns")?;
        let origins = (origins.is_some() || patterns.is_some()).then(|| {
            Cors::new(CorsKeys::for_origins(
                origins.unwrap_or_default(),
                patterns.unwrap_or_default(),
            ))
        });
        let hop_by_hop: Option<Vec<Parsed<_>>> =
            setting(reader, "filter.remove-hop-by-hop.headers")?;
        let status_header = setting(reader, "set-status.original-status-header-name")?;
        let mut options = Self {
            classpath,
            secure_headers: SecureHeaderKeys::read(reader)?,
            original_status_header: status_header.map(|Parsed(name)| name),
            host_includes_port: !is("predicate.host.include-port", false)?,
            has_trusted_proxies,
            max_json: max_json(reader)?,
            versioning: Versioning::read(reader)?.map(Arc::new),
            cache: setting(reader, "filter.local-response-cache")?.unwrap_or_default(),
            global_cache: None,
            hop_by_hop: hop_by_hop.into_iter().flatten().map(|it| it.0).collect(),
            has_websockets: !is("global-filter.websocket-routing.enabled", false)?
                & !is("websocket.enabled", false)?,
            websocket_origins: origins.transpose()?.map(Arc::new),
            uses_404: is("loadbalancer.use404", true)?,
        };
        if options.cache.enabled && !is("global-filter.local-response-cache.enabled", false)? {
            options.global_cache = Some(options.new_cache(None, None));
        }
        Ok(options)
    }

    pub(in crate::file) fn new_cache(
        &self,
        time_to_live: Option<Duration>,
        size: Option<DataSize>,
    ) -> Arc<Store> {
        let keys = &self.cache;
        Store::new(
            size.or(keys.size).map_or(DEFAULT_CACHE_SIZE, |size| size.0),
            time_to_live.or(keys.time_to_live).unwrap_or(Duration::from_mins(5)),
            keys.no_cache_strategy == Some(NoCacheStrategy::UpdateCacheEntry),
        )
    }

    /// The filters that these keys put between a route's own and its backend. Usually there are none.
    pub(super) fn before_backend(&self) -> Filters {
        let mut filters = Filters::new();
        for name in &self.hop_by_hop {
            filters.push(Box::new(HeaderEdit::Remove(name.clone()).of_request()));
            filters.push(Box::new(HeaderEdit::Remove(name.clone()).of_response()));
        }
        if !self.has_websockets {
            filters.push(Box::new(on_request(|exchange| {
                exchange.upgrade = None;
                Ok(())
            })));
        }
        if let Some(origins) = self.websocket_origins.clone() {
            filters.push(Box::new(on_request(move |exchange| match exchange.upgrade {
                Some(_) => origins.admit(exchange, &Method::GET).map(drop),
                None => Ok(()),
            })));
        }
        if self.uses_404 {
            filters.push(Box::new(NotFoundWithoutInstance));
        }
        filters
    }
}

/// A problem for each switch whose position the gateway cannot follow.
pub(super) fn unsupported(reader: &Reader<'_>) -> anyhow::Result<Vec<String>> {
    let routing = ROUTING_FILTERS.map(|name| {
        let advice = "so Java code did that part of the routing. If the stock routing will do, remove the key";
        (format!("global-filter.{name}.enabled"), false, advice)
    });
    let others = [
        (
            "redis-route-definition-repository.enabled",
            "but routes must be in a file or on a config server",
        ),
        (
            "httpclient.ssl.use-insecure-trust-manager",
            "but certificates are always checked. Remove the key, and name the backends' own in httpclient.ssl.trusted-x509-certificates or client_tls.ca",
        ),
    ];
    let mut problems = Vec::new();
    for (key, value, advice) in
        routing.into_iter().chain(others.map(|(key, advice)| (key.to_owned(), true, advice)))
    {
        if setting(reader, &key)? == Some(value) {
            problems.push(format!("the gateway's `{key}` is {value}, {advice}"));
        }
    }
    Ok(problems)
}

fn max_json(reader: &Reader<'_>) -> anyhow::Result<usize> {
    let newer = reader.get::<String>("spring.http.codecs.max-in-memory-size")?;
    let size = match newer.or(reader.get("spring.codec.max-in-memory-size")?) {
        None => Some(DEFAULT_MAX_JSON),
        Some(text) if text.starts_with('-') => Some(LARGEST_JSON),
        Some(text) => RawArguments::convert::<DataSize>(&text).map(|size| size.0),
    };
    let size = size.context("max-in-memory-size must be a size such as 2MB, or -1")?;
    Ok(size.min(LARGEST_JSON) as usize)
}

struct NotFoundWithoutInstance;

impl Filter for NotFoundWithoutInstance {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        Ok(Flow::Await(Box::pin(async move {
            next.run(exchange).await.map_err(|refusal| match refusal {
                Refusal::Call(error) if matches!(error.kind(), ErrorKind::NoInstance(_)) => {
                    Refusal::Status(StatusCode::NOT_FOUND)
                }
                other => other,
            })
        })))
    }
}
