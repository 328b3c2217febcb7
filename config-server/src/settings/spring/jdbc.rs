//! The keys of Spring's JDBC backend, and of the data source that it reads.

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use muster_server_kit::SpringFile;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::settings::SqlSettings;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Jdbc {
    sql: Option<String>,
    sql_without_profile: Option<String>,
    default_label: Option<String>,
    fail_on_error: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DataSource {
    url: Option<String>,
    username: Option<String>,
    password: Option<String>,
    hikari: Pool,
    druid: Pool,
}

/// Where the pool has a key of its own, that wins.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Pool {
    jdbc_url: Option<String>,
    url: Option<String>,
    username: Option<String>,
    password: Option<String>,
    schema: Option<String>,
    data_source_properties: IndexMap<String, String>,
}

/// Our settings for the backend at `key`.
pub(super) fn map(spring: &SpringFile<'_>, key: &str) -> Result<Value> {
    let jdbc: Jdbc = spring.get(key)?.unwrap_or_default();
    let DataSource { url, username, password, hikari: pool, druid } =
        spring.get("spring.datasource")?.unwrap_or_default();
    let url = pool.jdbc_url.or(druid.url).or(url).context(
        "the `jdbc` backend needs spring.datasource.url, since Muster embeds no database",
    )?;
    if let Some(driver) = url.strip_prefix("jdbc:").and_then(|rest| rest.split(':').next()) {
        ensure!(
            ["postgresql", "mysql", "mariadb"].contains(&driver),
            "spring.datasource.url is for `{driver}`, but Muster reads only PostgreSQL, MySQL and MariaDB"
        );
    }
    if jdbc.fail_on_error == Some(false) {
        spring.warn(format!(
            "{key}.fail-on-error is false, but Muster never leaves the database's values out: it serves the last \
             ones, or fails the read"
        ));
    }
    // The URL's own parameters come last, and so win.
    let (base, own) = url.split_once('?').unwrap_or((&url, ""));
    let mut parameters = form_urlencoded::Serializer::new(String::new());
    parameters.extend_pairs(pool.data_source_properties);
    let schema = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pool.schema.map(|schema| ("currentSchema", schema)))
        .finish();
    Ok(json!({
        "url": format!("{base}?{}&{own}&{schema}", parameters.finish()),
        "username": pool.username.or(druid.username).or(username),
        "password": pool.password.or(druid.password).or(password),
        "query": jdbc.sql.filter(|sql| sql != SqlSettings::QUERY),
        "query_without_profile": jdbc.sql_without_profile.filter(|sql| sql != SqlSettings::QUERY_WITHOUT_PROFILE),
        "default_label": jdbc.default_label,
    }))
}
