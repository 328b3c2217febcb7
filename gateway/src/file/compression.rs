//! Spring Boot's `server.compression`, which applies to every route.

use std::sync::Arc;

use muster_properties::{DataSize, Reader};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::values::Parsed;
use crate::{filter::compression::Compression, regex::Regex, table::Route};

const DEFAULT_TYPES: [&str; 8] = [
    "text/html",
    "text/xml",
    "text/plain",
    "text/css",
    "text/javascript",
    "application/javascript",
    "application/json",
    "application/xml",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    enabled: bool,
    mime_types: Option<Vec<String>>,
    additional_mime_types: Vec<String>,
    min_response_size: Option<DataSize>,
    excluded_user_agents: Vec<Parsed<Regex>>,
}

/// Puts it before each route's other filters, so that it sees the finished response.
pub(super) fn add_to(routes: &mut [Route], reader: &Reader<'_>) -> anyhow::Result<()> {
    let keys: Keys = reader.bind("server.compression")?;
    if !keys.enabled {
        return Ok(());
    }
    let types = keys.mime_types.unwrap_or_else(|| DEFAULT_TYPES.map(str::to_owned).into());
    let types = types.iter().chain(&keys.additional_mime_types);
    let compression = Arc::new(Compression {
        media_types: types.map(|it| WildMatch::new(&it.to_ascii_lowercase())).collect(),
        min_size: keys.min_response_size.map_or(2048, |size| size.0),
        excluded_agents: keys.excluded_user_agents.into_iter().map(|it| it.0).collect(),
    });
    routes.iter_mut().for_each(|route| route.filters.insert(0, Box::new(compression.clone())));
    Ok(())
}
