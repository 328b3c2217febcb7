//! Cross-origin rules. Where a rule applies, the gateway answers preflights and replaces the backend's CORS headers.
//! Elsewhere it leaves both to the backend.

use anyhow::ensure;
use axum::response::Response;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{
        ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS,
        ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
        ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD,
        ORIGIN, VARY,
    },
};
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::{
    exchange::Exchange,
    headers::{list_items, remove_where},
    refusal::Refusal,
};

const REFUSED: Refusal = Refusal::Status(StatusCode::FORBIDDEN);

/// A rule as a file writes it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CorsKeys {
    allowed_origins: Vec<String>,
    allowed_origin_patterns: Vec<String>,
    allowed_methods: Vec<String>,
    allowed_headers: Vec<String>,
    exposed_headers: Vec<String>,
    allow_credentials: bool,
    max_age: Option<u64>,
}

impl CorsKeys {
    pub(crate) fn for_origins(origins: Vec<String>, patterns: Vec<String>) -> Self {
        Self { allowed_origins: origins, allowed_origin_patterns: patterns, ..Self::default() }
    }
}

pub(crate) struct Cors {
    keys: CorsKeys,
    patterns: Vec<WildMatch>,
    exposed: Option<HeaderValue>,
}

/// The method that a preflight asks about, if the request is one.
pub(crate) fn preflight_method(exchange: &Exchange) -> Option<Method> {
    if exchange.method != Method::OPTIONS || !exchange.headers.contains_key(ORIGIN) {
        return None;
    }
    Method::from_bytes(exchange.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

fn is_any(list: &[String]) -> bool {
    list.iter().any(|item| item == "*")
}

fn allows(list: &[String], item: &str) -> bool {
    is_any(list) || list.iter().any(|allowed| allowed.eq_ignore_ascii_case(item))
}

impl Cors {
    pub(crate) fn new(mut keys: CorsKeys) -> anyhow::Result<Self> {
        ensure!(
            !(keys.allow_credentials && is_any(&keys.allowed_origins)),
            "allowCredentials cannot go with the origin `*`; list the origins, or use allowedOriginPatterns"
        );
        for origin in keys.allowed_origins.iter_mut().chain(&mut keys.allowed_origin_patterns) {
            *origin = origin.trim_end_matches('/').to_ascii_lowercase();
        }
        keys.allowed_methods.iter_mut().for_each(|method| method.make_ascii_uppercase());
        if keys.allowed_methods.is_empty() {
            keys.allowed_methods = vec!["GET".to_owned(), "HEAD".to_owned()];
        }
        let patterns = keys.allowed_origin_patterns.iter().flat_map(|pattern| {
            match pattern.strip_suffix(']').and_then(|rest| rest.rsplit_once(":[")) {
                Some((host, "*")) => vec![host.to_owned(), format!("{host}:*")],
                Some((host, ports)) => {
                    ports.split(',').map(|port| format!("{host}:{port}")).collect()
                }
                None => vec![pattern.clone()],
            }
        });
        let exposed = Some(keys.exposed_headers.join(", ")).filter(|names| !names.is_empty());
        Ok(Self {
            patterns: patterns.map(|pattern| WildMatch::new(&pattern)).collect(),
            exposed: exposed.map(HeaderValue::try_from).transpose()?,
            keys,
        })
    }

    /// The headers that let the request's page see the answer. There are none if it is not from another origin.
    pub(crate) fn admit(&self, exchange: &Exchange, method: &Method) -> Result<HeaderMap, Refusal> {
        let mut granted = HeaderMap::new();
        let Some(origin) = exchange.headers.get(ORIGIN) else { return Ok(granted) };
        let text = origin.to_str().map_err(|_| REFUSED)?.to_ascii_lowercase();
        if exchange.is_own_origin(&text) {
            return Ok(granted);
        }
        let known = allows(&self.keys.allowed_origins, &text)
            || self.patterns.iter().any(|pattern| pattern.matches(&text));
        if !known || !allows(&self.keys.allowed_methods, method.as_str()) {
            return Err(REFUSED);
        }
        let any = is_any(&self.keys.allowed_origins);
        let origin = if any { HeaderValue::from_static("*") } else { origin.clone() };
        granted.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        granted.extend(self.exposed.clone().map(|names| (ACCESS_CONTROL_EXPOSE_HEADERS, names)));
        if self.keys.allow_credentials {
            granted.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        Ok(granted)
    }

    /// The headers that answer a preflight for `method`.
    pub(crate) fn preflight(
        &self,
        exchange: &Exchange,
        method: &Method,
    ) -> Result<HeaderMap, Refusal> {
        let mut granted = self.admit(exchange, method)?;
        let asked = list_items(&exchange.headers, &ACCESS_CONTROL_REQUEST_HEADERS);
        let (allowed, others): (Vec<_>, Vec<_>) =
            asked.partition(|name| allows(&self.keys.allowed_headers, name));
        if allowed.is_empty() && !others.is_empty() {
            return Err(REFUSED);
        }
        let methods = match is_any(&self.keys.allowed_methods) {
            true => method.to_string(),
            false => self.keys.allowed_methods.join(","),
        };
        let lists = [
            (ACCESS_CONTROL_ALLOW_METHODS, methods),
            (ACCESS_CONTROL_ALLOW_HEADERS, allowed.join(", ")),
        ];
        for (name, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            granted.insert(name, list.try_into().map_err(|_| REFUSED)?);
        }
        granted.extend(self.keys.max_age.map(|age| (ACCESS_CONTROL_MAX_AGE, age.into())));
        Ok(granted)
    }
}

/// Puts `granted` in the place of whatever the backend said about CORS.
pub(crate) fn finish(response: &mut Response, granted: HeaderMap) {
    let headers = response.headers_mut();
    remove_where(headers, |name| name.as_str().starts_with("access-control-"));
    headers.extend(granted);
    for name in ["Origin", "Access-Control-Request-Method", "Access-Control-Request-Headers"] {
        if !list_items(headers, &VARY).any(|known| known.eq_ignore_ascii_case(name)) {
            headers.append(VARY, HeaderValue::from_static(name));
        }
    }
}
