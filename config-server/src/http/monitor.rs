//! `POST /monitor`: a git host says that something was pushed.
//!
//! The payload is never parsed. Every remote is fetched, and what changed decides who is told.

use std::sync::Arc;

use axum::{Json, body::Body, extract::State};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, future::join_all};
use http::{HeaderMap, StatusCode};
use muster_server_kit::{Caller, Grant, HttpError};
use openssl::{error::ErrorStack, hash::MessageDigest, pkey::PKey, sha::sha256, sign::Signer};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use crate::{git::Freshness, service::Service, store::Backend};

/// GitHub's limit, which is the highest.
const MAX_BODY: usize = 25 << 20;

/// Headers that hold the body's HMAC-SHA256 in hexadecimal, and what comes before it.
const SIGNATURES: [(&str, &str); 4] = [
    ("x-hub-signature-256", "sha256="), // GitHub
    ("x-hub-signature", "sha256="),     // Bitbucket
    ("x-gitea-signature", ""),
    ("x-gogs-signature", ""),
];
/// Headers that hold the secret itself.
const TOKENS: [&str; 2] = ["x-gitlab-token", "x-gitee-token"];

pub(super) async fn receive(
    State(service): State<Arc<Service>>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, HttpError> {
    let secret = service.webhook_secret.as_ref().map(|secret| secret.expose());
    let signature = sign_body(secret.unwrap_or("unused"), body).await?;
    match secret {
        Some(secret) if is_authentic(&headers, secret, &signature).map_err(internal)? => {}
        // Once there is a secret, leave to anonymous callers is no leave to send webhooks.
        Some(_) if caller.name() == "anonymous" => {
            tracing::warn!(%caller, "refused a webhook whose signature is wrong or missing");
            return Err(HttpError::new(
                StatusCode::UNAUTHORIZED,
                "the webhook's signature is wrong or missing",
            ));
        }
        _ => caller.require_any(Grant::Operate)?,
    }
    let stores: Vec<_> = service.catalog.backends.iter().flat_map(Backend::stores).collect();
    // Those that were never cloned have no followers, and would only keep the sender waiting.
    let mirrors =
        stores.iter().filter_map(|store| store.mirror()).filter(|mirror| mirror.snapshot().is_ok());
    let fetched = join_all(mirrors.map(async |mirror| {
        mirror.refresh(Freshness::Forced).await.is_ok() && !mirror.is_failing()
    }));
    let fetched = fetched.await.into_iter().all(|fetched| fetched);
    service.changes.raise();
    tracing::info!(%caller, fetched, "received a webhook");
    Ok(Json(json!({ "fetched": fetched })))
}

/// Anyone may send the body, so it is signed as it arrives and never held.
async fn sign_body(secret: &str, body: Body) -> Result<Vec<u8>, HttpError> {
    let key = PKey::hmac(secret.as_bytes()).map_err(internal)?;
    let mut signer = Signer::new(MessageDigest::sha256(), &key).map_err(internal)?;
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk
            .map_err(|error| HttpError::bad_request(format!("cannot read the body: {error}")))?;
        size += chunk.len();
        if size > MAX_BODY {
            return Err(HttpError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over {MAX_BODY} bytes"),
            ));
        }
        signer.update(&chunk).map_err(internal)?;
    }
    signer.sign_to_vec().map_err(internal)
}

fn is_authentic(headers: &HeaderMap, secret: &str, signature: &[u8]) -> Result<bool, ErrorStack> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    // By digests, so that the time taken shows neither the length nor how much matched.
    let same = |given: &[u8], expected: &[u8]| bool::from(sha256(given).ct_eq(&sha256(expected)));
    let mut signatures = SIGNATURES
        .iter()
        .filter_map(|(name, prefix)| hex::decode(header(name)?.strip_prefix(prefix)?).ok());
    let mut tokens = TOKENS.iter().filter_map(|name| headers.get(*name));
    if signatures.any(|given| same(&given, signature))
        || tokens.any(|token| same(token.as_bytes(), secret.as_bytes()))
    {
        return Ok(true);
    }
    // Gitee's other mode signs the time, not the body.
    let (Some(time), Some(token)) = (header("x-gitee-timestamp"), header("x-gitee-token")) else {
        return Ok(false);
    };
    let key = PKey::hmac(secret.as_bytes())?;
    let expected = Signer::new(MessageDigest::sha256(), &key)?
        .sign_oneshot_to_vec(format!("{time}\n{secret}").as_bytes())?;
    Ok(same(
        &percent_decode_str(token).collect::<Vec<_>>(),
        BASE64_STANDARD.encode(expected).as_bytes(),
    ))
}

fn internal(error: ErrorStack) -> HttpError {
    HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error)
}
