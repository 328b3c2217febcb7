//! An OpenID Connect provider whose keys, tokens and faults a test controls.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::State,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, Uri};
use muster_harness::{SigningKey, mirror::Backend};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

/// Made once, since that takes a while.
pub(crate) static KEYS: LazyLock<[SigningKey; 2]> =
    LazyLock::new(|| ["one", "two"].map(|id| SigningKey::new(id).unwrap()));

/// `shop:secret`.
const CLIENT: &str = "Basic c2hvcDpzZWNyZXQ=";

pub(crate) struct Provider {
    facts: Arc<Mutex<Facts>>,
    _server: Backend,
}

#[derive(Default)]
pub(crate) struct Facts {
    issuer: String,
    /// Which of [`KEYS`] it publishes and signs with.
    pub(crate) key: usize,
    pub(crate) is_down: bool,
    /// Of an access token, in seconds.
    pub(crate) lifetime: u64,
    pub(crate) gives_refresh_tokens: bool,
    /// They replace an ID token's usual claims.
    pub(crate) id_claims: Value,
    /// The access and refresh tokens that count. A refresh token works once.
    pub(crate) live: HashSet<String>,
    /// The path of each request so far.
    paths: Vec<String>,
}

pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// `base`, with `changes` in the place of its claims. One that is null is removed.
pub(crate) fn changed(mut base: Value, changes: &Value) -> Value {
    let claims = base.as_object_mut().unwrap();
    claims.extend(changes.as_object().cloned().unwrap_or_default());
    claims.retain(|_, value| !value.is_null());
    base
}

pub(crate) fn parameters(query: &str) -> HashMap<String, String> {
    form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

impl Provider {
    pub(crate) async fn start() -> Result<Self> {
        LazyLock::force(&KEYS);
        let facts = Facts { lifetime: 3600, gives_refresh_tokens: true, ..Facts::default() };
        let facts = Arc::new(Mutex::new(facts));
        let server =
            Backend::serving(Router::new().fallback(answer).with_state(facts.clone())).await?;
        facts.lock().issuer = format!("{}/oauth2/shop", server.url());
        Ok(Self { facts, _server: server })
    }

    pub(crate) fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock()
    }

    pub(crate) fn issuer(&self) -> String {
        self.facts().issuer.clone()
    }

    /// How many requests this endpoint has had.
    pub(crate) fn requests(&self, endpoint: &str) -> usize {
        self.facts().paths.iter().filter(|path| path.ends_with(endpoint)).count()
    }

    /// Logs a user in at this URL, and returns the path and query that the browser is sent back to.
    pub(crate) fn approve(&self, url: &str) -> Result<String> {
        let query =
            url.strip_prefix(&format!("{}/authorize?", self.issuer())).context(url.to_owned())?;
        let asked = parameters(query);
        let back: Uri = asked["redirect_uri"].parse()?;
        // The code is the nonce, so that nothing need be kept.
        let code = asked.get("nonce").map_or("plain", |nonce| nonce);
        Ok(format!("{}?code={code}&state={}", back.path(), asked["state"]))
    }
}

async fn answer(
    State(facts): State<Arc<Mutex<Facts>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let facts = &mut *facts.lock();
    facts.paths.push(uri.path().to_owned());
    let (form, issuer) = (parameters(&body), facts.issuer.clone());
    let shown = headers.get("authorization").and_then(|it| it.to_str().ok()).unwrap_or_default();
    let user = json!({ "sub": "ann", "email": "ann@example.test" });
    let reply = match uri.path().trim_start_matches("/oauth2/shop/") {
        _ if facts.is_down => return StatusCode::BAD_GATEWAY.into_response(),
        ".well-known/openid-configuration" => json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "userinfo_endpoint": format!("{issuer}/userinfo"),
            "jwks_uri": format!("{issuer}/keys"),
            "revocation_endpoint": format!("{issuer}/revoke"),
            "end_session_endpoint": format!("{issuer}/logout"),
        }),
        "keys" => json!({ "keys": [{ "kty": "unknown" }, KEYS[facts.key].jwk()] }),
        "userinfo" if facts.live.contains(shown.trim_start_matches("Bearer ")) => user,
        _ if shown != CLIENT => return StatusCode::UNAUTHORIZED.into_response(),
        "introspect" => {
            json!({ "active": facts.live.contains(&form["token"]), "sub": "ann", "scope": "admin" })
        }
        "revoke" => json!(facts.live.remove(&form["token"])),
        "token" if form.get("refresh_token").is_none_or(|token| facts.live.remove(token)) => {
            let [access, refresh] =
                ["access", "refresh"].map(|kind| format!("{kind}-{}", facts.paths.len()));
            facts.live.extend([access.clone(), refresh.clone()]);
            let claims = json!({ "iss": issuer, "sub": "ann", "aud": "shop", "exp": now() + 600, "nonce": form.get("code") });
            json!({
                "token_type": "Bearer",
                "access_token": access,
                "expires_in": facts.lifetime,
                "refresh_token": facts.gives_refresh_tokens.then_some(refresh),
                "id_token": KEYS[facts.key].sign(&changed(claims, &facts.id_claims)),
            })
        }
        _ => {
            return (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_grant" })))
                .into_response();
        }
    };
    Json(reply).into_response()
}
