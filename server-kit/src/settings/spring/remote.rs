//! Settings that the Spring server took from a config server. They are fetched over Spring's HTTP protocol, since that
//! server may not have been replaced yet.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::BoxFuture;
use http::StatusCode;
use muster_net::{Credentials, Dialer, ServerUrl, cause::WithCauses};
use muster_properties::{Environment, Layer, Properties, Value};
use serde::Deserialize;

use super::{
    SpringFile,
    common::DEFAULT_EUREKA,
    discovery::{Discovery, Found},
    local::LocalFiles,
    request::{RequestError, get_json, segment},
};
use crate::ServerSettings;

const CONFIG_SERVER: &str = "configserver";
const CLIENT: &str = "spring.cloud.config";
/// The only key that is read when no config server is asked.
pub(super) const SWITCH_KEY: [&str; 1] = ["spring.cloud.config.enabled"];
/// The keys that say what to ask a config server for, and how.
pub(super) const CLIENT_KEYS: [&str; 9] = [
    SWITCH_KEY[0],
    "spring.cloud.config.discovery",
    "spring.cloud.config.uri",
    "spring.cloud.config.name",
    "spring.cloud.config.profile",
    "spring.cloud.config.label",
    "spring.cloud.config.username",
    "spring.cloud.config.password",
    "spring.cloud.config.fail-fast",
];
/// As Spring's retry does by default. Both servers are often started at once.
const ATTEMPTS: u32 = 6;
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Client {
    enabled: Option<bool>,
    uri: Vec<String>,
    /// Tried in order.
    label: Vec<String>,
    username: Option<String>,
    password: Option<String>,
    fail_fast: bool,
    discovery: DiscoveryKeys,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DiscoveryKeys {
    enabled: bool,
    service_id: Option<String>,
}

/// What to ask a config server for.
pub(super) struct Import {
    servers: Servers,
    paths: Vec<String>,
    optional: bool,
}

enum Servers {
    Named(Vec<ServerUrl>),
    Discovered(Discovery),
}

/// Each URL that was tried, and why it failed.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
pub(super) struct FetchError(Vec<(String, RequestError)>);

fn describe(failures: &[(String, RequestError)]) -> String {
    let each = failures.iter().map(|(url, error)| format!("{url}: {}", WithCauses(error)));
    each.collect::<Vec<_>>().join("; ")
}

/// The imported layers, highest first, and the keys that were read to find them.
pub(super) async fn import(
    files: &LocalFiles,
    higher: &ServerSettings,
) -> anyhow::Result<(Vec<Layer>, Vec<&'static str>)> {
    let dialer = &Dialer::new(higher.client_tls.load()?);
    let Some(import) = Import::of(files, higher)? else {
        return Ok((Vec::new(), SWITCH_KEY.to_vec()));
    };
    let mut outcome = import.fetch(dialer).await;
    for _ in 1..ATTEMPTS {
        if outcome.is_err() && !import.optional {
            tokio::time::sleep(PAUSE).await;
            outcome = import.fetch(dialer).await;
        }
    }
    let layers = match outcome {
        Err(error) if import.optional => {
            tracing::warn!(
                "starting without the config server's settings, as they are optional: {error:#}"
            );
            Vec::new()
        }
        outcome => outcome.context("cannot import settings from the config server")?,
    };
    Ok((layers, CLIENT_KEYS.to_vec()))
}

/// An entry of `spring.config.import` that is not a file.
struct Entry<'a> {
    /// Such as `configserver` or `vault`.
    kind: &'a str,
    url: &'a str,
    is_optional: bool,
}

fn entries(files: &LocalFiles) -> Vec<Entry<'_>> {
    let variable = files.variables.text("spring.config.import").unwrap_or_default().split(',');
    let imports = variable.chain(files.foreign_imports.iter().map(String::as_str));
    let mut entries: Vec<Entry<'_>> = Vec::new();
    for import in imports.filter(|import| !import.is_empty()) {
        let target = import.strip_prefix("optional:");
        entries.push(match target.unwrap_or(import).split_once(':').unwrap_or(("file", "")) {
            // A list of config servers is split at its commas too.
            ("http" | "https", _) if entries.iter().any(|it| it.kind == CONFIG_SERVER) => {
                Entry { kind: CONFIG_SERVER, url: import, is_optional: true }
            }
            (kind, url) => Entry { kind, url, is_optional: target.is_some() },
        });
    }
    entries
}

/// Refuses each import that Muster cannot follow, unless it is optional.
pub(super) fn judge_other_imports(spring: &mut SpringFile<'_>) {
    for Entry { kind, is_optional, .. } in entries(spring.files) {
        match (kind, is_optional) {
            (CONFIG_SERVER, _) => {}
            (_, true) => {
                spring.warn(format!("spring.config.import: ignoring the optional `{kind}:`"))
            }
            (_, false) => spring.problems.push(unsupported(kind)),
        }
    }
}

/// The same refusal, for files that have changed since the start.
pub(super) fn refuse_other_imports(files: &LocalFiles) -> anyhow::Result<()> {
    for Entry { kind, is_optional, .. } in entries(files) {
        ensure!(kind == CONFIG_SERVER || is_optional, unsupported(kind));
    }
    Ok(())
}

fn unsupported(kind: &str) -> String {
    format!(
        "spring.config.import: `{kind}:` is not supported here. Copy its settings into the file, or into variables"
    )
}

impl Import {
    /// `higher` has the settings that outrank the files, which may name the registry to look in.
    pub(super) fn of(files: &LocalFiles, higher: &ServerSettings) -> anyhow::Result<Option<Self>> {
        let environment = files.environment(Vec::new());
        let client: Client = environment.bind(CLIENT)?;
        let mut entries = entries(files);
        entries.retain(|entry| entry.kind == CONFIG_SERVER);
        if client.enabled == Some(false) {
            return Ok(None);
        }
        // A query holds only options for retrying.
        let urls = entries.iter().filter_map(|entry| entry.url.split('?').next());
        let mut urls: Vec<_> = urls.filter(|url| !url.is_empty()).collect();
        let user = client.username.as_deref().unwrap_or("user");
        let credentials =
            client.password.as_ref().map(|password| Credentials::basic(user, password));
        let servers = if urls.is_empty() && client.discovery.enabled {
            let service = client.discovery.service_id.unwrap_or_else(|| CONFIG_SERVER.to_owned());
            let registries = registries(&SpringFile::new(&environment, files), higher)?;
            Servers::Discovered(Discovery { registries, service, credentials })
        } else {
            if urls.is_empty() {
                urls.extend(client.uri.iter().map(String::as_str));
            }
            match (urls.is_empty(), entries.is_empty()) {
                (true, true) => return Ok(None),
                (true, false) => urls.push("http://localhost:8888"),
                (false, _) => {}
            }
            let named =
                ServerUrl::parse_list(&urls.join(",")).context("the config server's URL")?;
            Servers::Named(
                named.into_iter().map(|url| url.or_credentials(credentials.as_ref())).collect(),
            )
        };
        let (name, profiles) = application_and_profiles(&environment, files)?;
        let path = format!("/{}/{}", segment(&name), segment(&profiles));
        let labelled: Vec<_> =
            client.label.iter().map(|label| format!("{path}/{}", segment(label))).collect();
        Ok(Some(Self {
            servers,
            paths: if labelled.is_empty() { vec![path] } else { labelled },
            optional: entries.iter().all(|entry| entry.is_optional) && !client.fail_fast,
        }))
    }

    pub(super) fn fetch<'a>(
        &'a self,
        dialer: &'a Dialer,
    ) -> BoxFuture<'a, Result<Vec<Layer>, FetchError>> {
        Box::pin(async move {
            let servers = match &self.servers {
                Servers::Named(urls) => {
                    urls.iter().map(|url| Found { url: url.clone(), withheld: false }).collect()
                }
                Servers::Discovered(discovery) => {
                    discovery.find(dialer).await.map_err(FetchError)?
                }
            };
            let mut failures = Vec::new();
            for path in &self.paths {
                for Found { url, withheld } in &servers {
                    let error = match get_json(url, path, dialer).await {
                        Ok(answer) => return Ok(layers(answer)),
                        Err(RequestError::Status(StatusCode::UNAUTHORIZED)) if *withheld => {
                            RequestError::Withheld
                        }
                        Err(error) => error,
                    };
                    failures.push((format!("{url}{path}"), error));
                }
            }
            Err(FetchError(failures))
        })
    }
}

/// The registries that a higher layer names, or else the files.
fn registries(spring: &SpringFile<'_>, higher: &ServerSettings) -> anyhow::Result<Vec<ServerUrl>> {
    let mut urls = higher.registry.clone();
    if urls.is_empty() {
        urls = ServerUrl::parse_list(&spring.eureka_urls()?.join(","))
            .context("eureka.client.service-url")?;
    }
    if urls.is_empty() {
        urls.push(DEFAULT_EUREKA.parse::<ServerUrl>()?.assumed());
    }
    // A password alone is completed by the user's name in the files, later.
    let own = higher.own_credentials().unwrap_or_default();
    Ok(urls.into_iter().map(|url| url.or_credentials(own.as_ref())).collect())
}

/// Whose configuration the server asks for as its own.
pub(super) fn application_and_profiles(
    environment: &Environment,
    files: &LocalFiles,
) -> anyhow::Result<(String, String)> {
    let name = environment.get("spring.cloud.config.name")?;
    let name = name.or(environment.get("spring.application.name")?);
    let profiles = environment.get("spring.cloud.config.profile")?;
    Ok((
        name.unwrap_or_else(|| "application".to_owned()),
        profiles.unwrap_or_else(|| files.profiles.join(",")),
    ))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    property_sources: Vec<Source>,
}

#[derive(Deserialize)]
struct Source {
    source: serde_json::Map<String, serde_json::Value>,
}

/// The sources' names are left out, since one could hold the repository's password.
fn layers(answer: Answer) -> Vec<Layer> {
    let property = |(key, value): (String, serde_json::Value)| {
        let text = match value {
            serde_json::Value::String(text) => text,
            serde_json::Value::Bool(_) | serde_json::Value::Number(_) => value.to_string(),
            _ => String::new(),
        };
        (key, Value::text(text).into())
    };
    let layer = |Source { source }| {
        Layer::new("the config server", source.into_iter().map(property).collect::<Properties>())
    };
    answer.property_sources.into_iter().map(layer).collect()
}
