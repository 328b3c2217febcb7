//! `POST /monitor`: a git host says that something was pushed.
//!
//! The payload is never parsed. Every remote is fetched, and what changed decides who is told.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::{
    digest::{SHA256, digest},
    hmac,
};
use axum::{Json, body::Body, extract::State};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, future::join_all};
use http::{HeaderMap, StatusCode};
use muster_server_kit::{Caller, Grant, HttpError};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use crate::{service::Service, source::Freshness};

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
/// How far from now the time in GitLab's signature may be. An older webhook may be a replay.
const MAX_AGE: Duration = Duration::from_secs(300);

pub(super) async fn receive(
    State(service): State<Arc<Service>>,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, HttpError> {
    let secret = service.webhook_secret.as_ref().map(|secret| secret.expose());
    let signature = sign_body(signer(&headers, secret.unwrap_or_default()), body).await?;
    match secret {
        Some(secret) if is_authentic(&headers, secret, signature.as_ref()) => {}
        // Once there is a secret, an anonymous caller needs it, whatever it has been granted.
        Some(_) if caller.name() == "anonymous" => {
            tracing::warn!(%caller, "refused a webhook whose signature is wrong or missing");
            return Err(HttpError::new(
                StatusCode::UNAUTHORIZED,
                "the webhook's signature is wrong or missing",
            ));
        }
        _ => caller.require_any(Grant::Operate)?,
    }
    let stores = service.catalog.open_stores();
    // Those that were never cloned have no followers, and would only keep the sender waiting.
    let mirrors =
        stores.iter().filter_map(|store| store.mirror()).filter(|mirror| mirror.fetched().is_ok());
    let fetched = join_all(mirrors.map(async |mirror| {
        mirror.refresh(Freshness::Forced).await.is_ok() && !mirror.is_failing()
    }));
    let fetched = fetched.await.into_iter().all(|fetched| fetched);
    service.catalog.notify_followers();
    tracing::info!(%caller, fetched, "received a webhook");
    Ok(Json(json!({ "fetched": fetched })))
}

/// An HMAC that is ready for the body.
///
/// With a signing token, GitLab follows Standard Webhooks: the key is the base64 after `whsec_`, and an id and the time
/// are signed before the body.
fn signer(headers: &HeaderMap, secret: &str) -> hmac::Context {
    let start = |key: &[u8]| hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    let key = secret.strip_prefix("whsec_").and_then(|key| BASE64_STANDARD.decode(key).ok());
    match (key, header(headers, "webhook-id"), header(headers, "webhook-timestamp")) {
        (Some(key), Some(id), Some(time)) if is_recent(time) => {
            let mut signer = start(&key);
            signer.update(format!("{id}.{time}.").as_bytes());
            signer
        }
        _ => start(secret.as_bytes()),
    }
}

fn is_recent(unix_time: &str) -> bool {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    unix_time.parse().is_ok_and(|time| now.abs_diff(Duration::from_secs(time)) <= MAX_AGE)
}

/// Anyone may send the body, so it is signed as it arrives and never held.
async fn sign_body(mut signer: hmac::Context, body: Body) -> Result<hmac::Tag, HttpError> {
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
        signer.update(&chunk);
    }
    Ok(signer.sign())
}

fn is_authentic(headers: &HeaderMap, secret: &str, signature: &[u8]) -> bool {
    let header = |name: &str| header(headers, name);
    // By digests, so that the time taken shows neither the length nor how much matched.
    let same = |given: &[u8], expected: &[u8]| {
        bool::from(digest(&SHA256, given).as_ref().ct_eq(digest(&SHA256, expected).as_ref()))
    };
    let in_hex = SIGNATURES
        .iter()
        .filter_map(|(name, prefix)| hex::decode(header(name)?.strip_prefix(prefix)?).ok());
    // There are several while a token is being replaced.
    let in_base64 = header("webhook-signature").unwrap_or_default().split(' ');
    let in_base64 =
        in_base64.filter_map(|given| BASE64_STANDARD.decode(given.strip_prefix("v1,")?).ok());
    let mut tokens = TOKENS.iter().filter_map(|name| headers.get(*name));
    if in_hex.chain(in_base64).any(|given| same(&given, signature))
        || tokens.any(|token| same(token.as_bytes(), secret.as_bytes()))
    {
        return true;
    }
    // Gitee's other mode signs the time, not the body.
    let (Some(time), Some(token)) = (header("x-gitee-timestamp"), header("x-gitee-token")) else {
        return false;
    };
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let expected = hmac::sign(&key, format!("{time}\n{secret}").as_bytes());
    same(
        &percent_decode_str(token).collect::<Vec<_>>(),
        BASE64_STANDARD.encode(expected).as_bytes(),
    )
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
