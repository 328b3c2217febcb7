//! One request for JSON to a config server or a registry, either of which may still be Spring's.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use muster_net::{Dialer, HttpLink, ServerUrl};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tower::BoxError;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 16 << 20;

/// Why one request failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error("no answer within {:?}", TIMEOUT)]
    Timeout,
    #[error(transparent)]
    Transport(#[from] BoxError),
    #[error("it answered {0}")]
    Status(StatusCode),
    /// It has no source, since the parser's message could quote a secret.
    #[error("its answer is not in Spring's format")]
    Malformed,
    #[error("it lists no instance that is up")]
    NoInstance,
    #[error(
        "it asks for credentials, and spring.cloud.config.password was not sent, since anyone might have registered \
         this address. Register the config server as a named user of Muster's registry, or name it in \
         spring.cloud.config.uri and switch discovery off"
    )]
    Withheld,
}

/// `path` follows the one in the server's URL.
pub(super) async fn get_json<T: DeserializeOwned>(
    server: &ServerUrl,
    path: &str,
    dialer: &Dialer,
) -> Result<T, RequestError> {
    let request = Request::get(format!("{}{path}", server.path()));
    let request = request.header(header::ACCEPT, "application/json").body(Bytes::new());
    let mut link = HttpLink::new(server.clone(), dialer.clone());
    let response = link.fetch(request.map_err(BoxError::from)?, MAX_BYTES);
    let response =
        tokio::time::timeout(TIMEOUT, response).await.or(Err(RequestError::Timeout))??;
    match response.status() {
        StatusCode::OK => serde_json::from_slice(response.body()).or(Err(RequestError::Malformed)),
        status => Err(RequestError::Status(status)),
    }
}

/// As one segment of a path, with a slash as Spring Cloud Config writes it.
pub(super) fn segment(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b',');
    utf8_percent_encode(text, RESERVED).to_string().replace("%2F", "(_)")
}
