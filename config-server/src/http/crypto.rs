//! Spring's `/encrypt`, `/decrypt` and `/key`, with which operators make and check `{cipher}` values.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{HeaderMap, header::CONTENT_TYPE};
use muster_server_kit::{Caller, Grant, HttpError, read_body};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{ApiError, TEXT, listed, respond};
use crate::{
    cipher::{CipherError, MARKER},
    service::Service,
};

/// Room for a certificate chain or a key store in base64.
const MAX_PLAINTEXT: usize = 1 << 20;
/// Hexadecimal doubles a plaintext.
const MAX_CIPHERTEXT: usize = 3 * MAX_PLAINTEXT;

type Reply = Result<Response, ApiError>;

/// The keys are the same for every application, so the longer paths only mirror Spring's.
pub(super) fn routes() -> Router<Arc<Service>> {
    let mut routes = Router::new().route("/encrypt/status", get(status));
    for (path, handler) in
        [("/encrypt", post(encrypt)), ("/decrypt", post(decrypt)), ("/key", get(key))]
    {
        routes = routes
            .route(path, handler.clone())
            .route(&format!("{path}/{{application}}/{{profiles}}"), handler);
    }
    routes
}

async fn status(State(service): State<Arc<Service>>, caller: Caller) -> Reply {
    caller.require_any(Grant::ReadConfig)?;
    if !service.catalog.context.cipher.has_key() {
        return Err(CipherError::NoKey.into());
    }
    Ok(Json(json!({ "status": "OK" })).into_response())
}

async fn key(State(service): State<Arc<Service>>, caller: Caller) -> Reply {
    caller.require_any(Grant::ReadConfig)?;
    Ok(respond(TEXT, service.catalog.context.cipher.public_key()?))
}

async fn encrypt(
    State(service): State<Arc<Service>>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    caller.require_any(Grant::ReadConfig)?;
    let mut text = read_text(body, MAX_PLAINTEXT).await?;
    // `curl -d secret` sends a form with one name and no value, which Spring decodes.
    if is_form(&headers) && !text.contains(['=', '&']) {
        text = percent_decode(&text.replace('+', " ")).unwrap_or(text);
    }
    Ok(respond(TEXT, service.catalog.context.cipher.encrypt(&text)?))
}

async fn decrypt(
    State(service): State<Arc<Service>>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    // A ciphertext does not say whose it is.
    caller.require_all(Grant::ReadConfig)?;
    let mut text = read_text(body, MAX_CIPHERTEXT).await?;
    if is_form(&headers) {
        text = percent_decode(&text).unwrap_or(text);
    }
    let plaintext =
        service.catalog.context.cipher.decrypt(text.strip_prefix(MARKER).unwrap_or(&text))?;
    tracing::info!(%caller, "decrypted a value");
    Ok(respond(TEXT, plaintext))
}

async fn read_text(body: Body, limit: usize) -> Result<String, HttpError> {
    let text = String::from_utf8(read_body(body, limit).await?.into());
    text.ok()
        .filter(|text| !text.is_empty())
        .ok_or_else(|| HttpError::bad_request("send the value as the body, in UTF-8"))
}

fn is_form(headers: &HeaderMap) -> bool {
    listed(headers, CONTENT_TYPE)
        .any(|media_type| media_type.eq_ignore_ascii_case("application/x-www-form-urlencoded"))
}

fn percent_decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(String::from)
}
