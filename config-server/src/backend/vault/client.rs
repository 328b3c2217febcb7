//! Requests to Vault's HTTP API, and what its statuses mean.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, StatusCode};
use http_body_util::LengthLimitError;
use muster_net::{Dialer, HttpLink, ServerUrl, cause::WithCauses};
use muster_properties::MAX_FILE_BYTES;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::timeout;

use crate::{backend::Trouble, settings::VaultSettings};

const TOKEN: HeaderName = HeaderName::from_static("x-vault-token");
const NAMESPACE: HeaderName = HeaderName::from_static("x-vault-namespace");
/// A Vault Proxy may insist on this one.
const REQUEST: HeaderName = HeaderName::from_static("x-vault-request");
/// It belongs to no namespace.
pub(super) const SEAL_STATUS: &str = "sys/seal-status";

const NOT_IN_A_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b',');
/// How much of Vault's own message is passed on.
const MAX_COMPLAINT: usize = 300;

pub(super) struct Client {
    pub(super) url: ServerUrl,
    dialer: Dialer,
    namespace: Option<HeaderValue>,
    timeout: Duration,
}

/// A reply that does not stand for an outage.
pub(super) struct Reply {
    pub(super) status: StatusCode,
    body: Bytes,
}

/// What Vault says beside, or in place of, the data.
#[derive(Default, Deserialize)]
pub(super) struct Notes {
    pub(super) errors: Option<Vec<String>>,
    pub(super) warnings: Option<Vec<String>>,
    pub(super) request_id: Option<String>,
}

impl Client {
    pub(super) fn new(settings: &VaultSettings) -> anyhow::Result<Self> {
        let url = settings.url.expose().trim();
        // Without a scheme the token would be sent in clear.
        ensure!(url.contains("://"), "`url` must be like https://vault.example.com:8200");
        let namespace = settings.namespace.as_deref().map(str::trim).filter(|it| !it.is_empty());
        Ok(Self {
            url: url.parse().context("`url`")?,
            dialer: Dialer::new(settings.tls.load().context("`tls`")?),
            namespace: namespace.map(HeaderValue::from_str).transpose().context("`namespace`")?,
            timeout: settings.timeout,
        })
    }

    pub(super) fn link(&self) -> HttpLink {
        HttpLink::new(self.url.clone(), self.dialer.clone())
    }

    pub(super) async fn get(
        &self,
        link: &mut HttpLink,
        path: &str,
        token: Option<&HeaderValue>,
    ) -> Result<Reply, Trouble> {
        self.send(link, Method::GET, path, token, Bytes::new()).await
    }

    /// Uses a new connection, since a request that meets one which Vault has closed could not be repeated.
    pub(super) async fn post(
        &self,
        path: &str,
        token: Option<&HeaderValue>,
        body: serde_json::Value,
    ) -> Result<Reply, Trouble> {
        self.send(&mut self.link(), Method::POST, path, token, body.to_string().into()).await
    }

    async fn send(
        &self,
        link: &mut HttpLink,
        method: Method,
        path: &str,
        token: Option<&HeaderValue>,
        body: Bytes,
    ) -> Result<Reply, Trouble> {
        let uri = format!("{}/v1/{}", self.url.path(), utf8_percent_encode(path, NOT_IN_A_PATH));
        let Ok(mut request) = Request::builder().method(method).uri(uri).body(body) else {
            return Ok(Reply { status: StatusCode::URI_TOO_LONG, body: Bytes::new() });
        };
        let headers = request.headers_mut();
        headers.insert(REQUEST, HeaderValue::from_static("true"));
        headers.extend(token.map(|token| (TOKEN, token.clone())));
        let namespace = self.namespace.as_ref().filter(|_| path != SEAL_STATUS);
        headers.extend(namespace.map(|namespace| (NAMESPACE, namespace.clone())));

        let outcome = timeout(self.timeout, link.fetch(request, MAX_FILE_BYTES)).await;
        if !matches!(outcome, Ok(Ok(_))) {
            link.close();
        }
        let reply = match outcome.map_err(|_| Trouble::silence(self.timeout))? {
            Ok(response) => Reply { status: response.status(), body: response.into_body() },
            Err(error) if error.is::<LengthLimitError>() => {
                Reply { status: StatusCode::PAYLOAD_TOO_LARGE, body: Bytes::new() }
            }
            Err(error) => return Err(Trouble::Outage(WithCauses(&*error).to_string())),
        };
        match reply.status.as_u16() {
            // A malformed token gets 500, and one client's must not pass for an outage.
            500 if reply.complaint().contains("error performing token check") => {
                Ok(Reply { status: StatusCode::FORBIDDEN, ..reply })
            }
            200..300 | 400 | 403..=405 | 413 | 414 | 431 => Ok(reply),
            _ => Err(Trouble::Outage(reply.complaint())),
        }
    }
}

impl Reply {
    pub(super) fn is_denied(&self) -> bool {
        self.status == StatusCode::FORBIDDEN
    }

    /// The parser's own error is dropped, since it could quote a secret.
    pub(super) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Trouble> {
        serde_json::from_slice(&self.body).map_err(|_| self.foreign())
    }

    pub(super) fn notes(&self) -> Notes {
        self.parse().unwrap_or_default()
    }

    /// For what something else has sent in Vault's place, such as a proxy's error page.
    pub(super) fn foreign(&self) -> Trouble {
        Trouble::Outage(format!("its answer, with the status {}, is not Vault's", self.status))
    }

    /// The status and Vault's reasons, on one line.
    pub(super) fn complaint(&self) -> String {
        let errors = self.notes().errors.unwrap_or_default().join(" ");
        let words = errors.split(|c: char| c.is_whitespace() || c.is_control());
        let reasons = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
        match &reasons[..reasons.floor_char_boundary(MAX_COMPLAINT)] {
            "" => format!("it answers {}", self.status),
            reasons => format!("it answers {}: {reasons}", self.status),
        }
    }
}
