//! One place that alerts are posted to. Its URL is a secret, so only its setting and its host are ever shown.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Request, StatusCode, Uri, header::CONTENT_TYPE};
use muster_net::{Dialer, HttpLink, Secret, ServerUrl, cause::WithCauses};
use tokio::time::timeout;

use super::{
    format::{Alert, Format},
    proxy,
};
use crate::{model::stable_hash, settings::Alerts};

const TIMEOUT: Duration = Duration::from_secs(10);
const ALERTMANAGER_PATH: &str = "/api/v2/alerts";

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it answered {0}")]
    Refused(StatusCode),
    #[error("it did not answer within {TIMEOUT:?}")]
    NoAnswer,
    #[error("{0}")]
    Unreachable(String),
}

impl Failure {
    /// Whether other alerts might be taken although these were not.
    pub(super) fn is_about_content(&self) -> bool {
        matches!(self, Self::Refused(status) if [400, 409, 413, 422].contains(&status.as_u16()))
    }
}

pub(crate) struct Webhook {
    /// The same on every node that has this URL.
    pub(crate) id: u64,
    pub(super) name: String,
    pub(super) format: Format,
    url: ServerUrl,
    path: Uri,
    /// The next one to try comes first.
    dialers: [Dialer; 2],
}

impl Webhook {
    /// Every webhook in the settings. `dialer` has the server's `client_tls`.
    pub(crate) fn all(settings: &Alerts, dialer: &Dialer) -> anyhow::Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        for (setting, format, urls) in [
            ("alerts.webhook", Format::Plain, &settings.webhook),
            ("alerts.slack", Format::Slack, &settings.slack),
            ("alerts.alertmanager", Format::Alertmanager, &settings.alertmanager),
        ] {
            for (index, url) in urls.iter().enumerate() {
                let setting = format!("{setting}[{index}]");
                let webhook = Self::new(&setting, format, url, dialer).context(setting)?;
                if all.iter().all(|earlier| earlier.id != webhook.id) {
                    all.push(webhook);
                }
            }
        }
        Ok(all)
    }

    fn new(setting: &str, format: Format, url: &Secret, dialer: &Dialer) -> anyhow::Result<Self> {
        let text = url.expose().trim();
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
        ensure!(is_http, "the URL must start with http:// or https://");
        let (origin, path) =
            text.split_at(text.len() - rest.len() + rest.find(['/', '?']).unwrap_or(rest.len()));
        let url: ServerUrl = origin.parse()?;
        let (path, query) = path.split_at(path.find('?').unwrap_or(path.len()));
        let path = match format {
            Format::Alertmanager => {
                format!(
                    "{}{ALERTMANAGER_PATH}",
                    path.trim_end_matches('/').trim_end_matches(ALERTMANAGER_PATH)
                )
            }
            _ => format!("/{}", path.strip_prefix('/').unwrap_or(path)),
        };
        let path = format!("{path}{query}");
        let routed = |dialer| proxy::for_webhook(dialer, url.address());
        Ok(Self {
            id: stable_hash(&format!("{format:?} {url}{path}")),
            name: format!("{setting} at {}", url.address()),
            path: path.parse().context("the URL's path is not valid")?,
            // A private authority in `client_tls` replaces the system's, and a webhook may have its certificate from either.
            dialers: [routed(dialer.clone())?, routed(Dialer::default())?],
            format,
            url,
        })
    }

    pub(super) async fn post(&mut self, alerts: &[Alert], now: u64) -> Result<(), Failure> {
        let mut request = Request::new(Bytes::from(self.format.body(alerts, now).to_string()));
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, self.path.clone());
        request
            .headers_mut()
            .insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        // A new connection each time: on one that has gone stale, nobody could tell whether the alert arrived.
        let mut link = HttpLink::new(self.url.clone(), self.dialers[0].clone());
        match timeout(TIMEOUT, link.send(request)).await.map_err(|_| Failure::NoAnswer)? {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(Failure::Refused(response.status())),
            Err(error) => {
                self.dialers.reverse();
                Err(Failure::Unreachable(WithCauses(&*error).to_string()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(format: Format, url: &str) -> anyhow::Result<String> {
        let webhook = Webhook::new("it", format, &url.into(), &Dialer::default())?;
        Ok(format!("{} {}", webhook.name, webhook.path))
    }

    #[test]
    fn a_url_keeps_its_path_and_query_and_shows_neither() {
        for (format, url, expected) in [
            (
                Format::Plain,
                " HTTP://ann:pw@127.0.0.1:81/a/b/?token=x@y\r\n",
                "it at 127.0.0.1:81 /a/b/?token=x@y",
            ),
            (Format::Slack, "https://localhost?a", "it at localhost:443 /?a"),
            (Format::Alertmanager, "http://localhost:9093/", "it at localhost:9093 /api/v2/alerts"),
            (
                Format::Alertmanager,
                "http://localhost:1/am/api/v2/alerts",
                "it at localhost:1 /am/api/v2/alerts",
            ),
        ] {
            assert_eq!(parse(format, url).unwrap(), expected);
        }
        for url in
            ["localhost/hunter2", "http://localhost/hunter2 x", "http://ann:hunter2/x@localhost"]
        {
            let error = format!("{:#}", parse(Format::Plain, url).unwrap_err());
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
