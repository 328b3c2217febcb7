//! An HTTP client for loopback.

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, header::ACCEPT, redirect};
use serde_json::Value;

use crate::PATIENCE;

/// A client that uses no proxy, follows no redirect and gives up after [`PATIENCE`].
pub fn http() -> Client {
    trusting([]).build().expect("a client without certificates is always valid")
}

pub(crate) fn trusting(roots: impl IntoIterator<Item = Certificate>) -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .redirect(redirect::Policy::none())
        .timeout(PATIENCE)
        .tls_certs_only(roots)
}

/// Sends a request and returns its body. Any status but 2xx is an error that quotes the body.
pub async fn text_of(request: RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let (url, status) = (response.url().clone(), response.status());
    let body = response.text().await?;
    ensure!(status.is_success(), "{url} answered {status}: {body}");
    Ok(body)
}

/// Like [`text_of`], but asks for JSON and parses it.
pub async fn json_of(request: RequestBuilder) -> Result<Value> {
    let body = text_of(request.header(ACCEPT, "application/json")).await?;
    serde_json::from_str(&body).with_context(|| format!("the reply is not JSON: {body}"))
}
