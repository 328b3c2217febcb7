//! Settings that the Spring server took from a config server. They are fetched over Spring's HTTP protocol, since that
//! server may not have been replaced yet.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Request, StatusCode, header};
use muster_net::{Credentials, Dialer, HttpLink, ServerUrl, cause::WithCauses};
use muster_properties::{Environment, Layer, Properties, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tower::BoxError;

use super::local::LocalFiles;

const CLIENT: &str = "spring.cloud.config";
/// The keys that say what to ask a config server for, and how.
const CLIENT_KEYS: [&str; 8] = [
    "spring.cloud.config.enabled",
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
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 16 << 20;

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
}

/// What to ask a config server for.
pub(super) struct Import {
    servers: Vec<ServerUrl>,
    paths: Vec<String>,
    optional: bool,
}

/// Why one request to a config server failed.
#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("no answer within {:?}", TIMEOUT)]
    Timeout,
    #[error(transparent)]
    Transport(#[from] BoxError),
    #[error("it answered {0}")]
    Status(StatusCode),
    /// It has no source, since the parser's message could quote a secret.
    #[error("its answer is not a Spring environment")]
    Malformed,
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
    dialer: &Dialer,
) -> anyhow::Result<(Vec<Layer>, Vec<&'static str>)> {
    let Some(import) = Import::of(files)? else { return Ok((Vec::new(), vec![CLIENT_KEYS[0]])) };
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

impl Import {
    pub(super) fn of(files: &LocalFiles) -> anyhow::Result<Option<Self>> {
        let environment = files.environment(Vec::new());
        let client: Client = environment.bind(CLIENT)?;
        let variable = files.variables.text("spring.config.import").unwrap_or_default().split(',');
        let imports = variable
            .chain(files.foreign_imports.iter().map(String::as_str))
            .filter(|import| !import.is_empty());
        let (mut urls, mut optional) = (Vec::new(), None);
        for import in imports {
            let target = import.strip_prefix("optional:");
            match target.unwrap_or(import).split_once(':').unwrap_or(("file", "")) {
                ("configserver", url) => {
                    optional = Some(optional.unwrap_or(true) && target.is_some());
                    urls.push(url);
                }
                ("http" | "https", _) if optional.is_some() => urls.push(import),
                (kind, _) => {
                    ensure!(
                        target.is_some(),
                        "spring.config.import: `{kind}:` is not supported here"
                    );
                    tracing::warn!(kind, "ignoring an optional import");
                }
            }
        }
        if client.enabled == Some(false) {
            return Ok(None);
        }
        // A query holds only options for retrying.
        let mut urls: Vec<_> = urls
            .iter()
            .filter_map(|url| url.split('?').next())
            .filter(|url| !url.is_empty())
            .collect();
        if urls.is_empty() {
            let discovers = environment.get("spring.cloud.config.discovery.enabled")? == Some(true);
            ensure!(
                !discovers,
                "spring.cloud.config.discovery.enabled: name the server in spring.cloud.config.uri instead"
            );
            urls.extend(client.uri.iter().map(String::as_str));
        }
        match (urls.is_empty(), optional) {
            (true, None) => return Ok(None),
            (true, Some(_)) => urls.push("http://localhost:8888"),
            (false, _) => {}
        }
        let user = client.username.as_deref().unwrap_or("user");
        let credentials =
            client.password.as_ref().map(|password| Credentials::basic(user, password));
        let servers = ServerUrl::parse_list(&urls.join(",")).context("the config server's URL")?;
        let (name, profiles) = application_and_profiles(&environment, files)?;
        let path = format!("/{}/{}", segment(&name), segment(&profiles));
        let labelled: Vec<_> =
            client.label.iter().map(|label| format!("{path}/{}", segment(label))).collect();
        Ok(Some(Self {
            servers: servers
                .into_iter()
                .map(|server| server.or_credentials(credentials.as_ref()))
                .collect(),
            paths: if labelled.is_empty() { vec![path] } else { labelled },
            optional: optional.unwrap_or(true) && !client.fail_fast,
        }))
    }

    pub(super) async fn fetch(&self, dialer: &Dialer) -> Result<Vec<Layer>, FetchError> {
        let mut failures = Vec::new();
        for path in &self.paths {
            for server in &self.servers {
                match get(server, path, dialer).await {
                    Ok(layers) => return Ok(layers),
                    Err(error) => failures.push((format!("{server}{path}"), error)),
                }
            }
        }
        Err(FetchError(failures))
    }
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

fn segment(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b',');
    utf8_percent_encode(text, RESERVED).to_string().replace("%2F", "(_)")
}

async fn get(server: &ServerUrl, path: &str, dialer: &Dialer) -> Result<Vec<Layer>, RequestError> {
    let request = Request::get(format!("{}{path}", server.path()));
    let request = request.header(header::ACCEPT, "application/json").body(Bytes::new());
    let mut link = HttpLink::new(server.clone(), dialer.clone());
    let response = link.fetch(request.map_err(BoxError::from)?, MAX_BYTES);
    let response =
        tokio::time::timeout(TIMEOUT, response).await.or(Err(RequestError::Timeout))??;
    match response.status() {
        StatusCode::OK => layers(response.body()),
        status => Err(RequestError::Status(status)),
    }
}

/// The sources' names are left out, since one could hold the repository's password.
fn layers(body: &[u8]) -> Result<Vec<Layer>, RequestError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Answer {
        property_sources: Vec<Source>,
    }
    #[derive(Deserialize)]
    struct Source {
        source: serde_json::Map<String, serde_json::Value>,
    }
    let answer: Answer = serde_json::from_slice(body).or(Err(RequestError::Malformed))?;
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
    Ok(answer.property_sources.into_iter().map(layer).collect())
}
