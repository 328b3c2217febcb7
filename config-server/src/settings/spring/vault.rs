//! The keys of Spring's Vault backend.

use anyhow::{Result, bail};
use muster_server_kit::SpringFile;
use serde::Deserialize;
use serde_json::{Value, json};

use super::SERVER;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Vault {
    scheme: Option<String>,
    host: Option<String>,
    port: Option<u16>,
    timeout: u32,
    namespace: Option<String>,
    backend: Option<String>,
    kv_version: Option<u8>,
    path_to_key: String,
    default_key: Option<String>,
    profile_separator: Option<String>,
    enable_label: bool,
    default_label: Option<String>,
    full_key_path: bool,

    authentication: String,
    token: Option<String>,
    app_role: AppRole,
    kubernetes: Kubernetes,
    ssl: Ssl,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AppRole {
    app_role_path: Option<String>,
    role: Option<String>,
    role_id: Option<String>,
    secret_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kubernetes {
    kubernetes_path: Option<String>,
    role: Option<String>,
    service_account_token_file: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ssl {
    key_store: Option<String>,
    key_store_password: Option<String>,
    trust_store: Option<String>,
    trust_store_password: Option<String>,
    cert_auth_path: Option<String>,
}

/// Our settings for the backend at `key`.
pub(super) fn map(spring: &SpringFile<'_>, key: &str) -> Result<Value> {
    let vault: Vault = spring.get(key)?.unwrap_or_default();
    let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    let file = |location| given(location).map(|location| spring.path(&location));
    let (scheme, host) = (vault.scheme.as_deref(), vault.host.as_deref().unwrap_or("127.0.0.1"));
    let (key_store, kv_version) = (file(vault.ssl.key_store), vault.kv_version.unwrap_or(1));
    if kv_version == 1 && !vault.path_to_key.is_empty() {
        spring.warn(format!("{key}: as in Spring, path-to-key is not used unless kv-version is 2"));
    }
    let mut ours = json!({
        "url": format!("{}://{host}:{}", scheme.unwrap_or("http"), vault.port.unwrap_or(8200)),
        "timeout": (vault.timeout > 0).then(|| format!("{}s", vault.timeout)),
        "namespace": vault.namespace,
        "mount": vault.backend,
        "kv_version": kv_version,
        "path": (kv_version == 2).then_some(vault.path_to_key),
        "default_key": vault.default_key,
        "profile_separator": vault.profile_separator,
        "labels": vault.enable_label,
        "default_label": vault.default_label,
        "full_key_path": vault.full_key_path,
        // Spring looks these up with the profile `vault`, but not for an entry of a composite.
        "references": !key.ends_with(']'),
        "tls": {
            "ca": file(vault.ssl.trust_store),
            "ca_password": vault.ssl.trust_store_password,
            "cert": key_store,
            "key": key_store,
            "password": vault.ssl.key_store_password,
        },
    });
    let token = given(vault.token);
    let (AppRole { app_role_path, role, role_id, secret_id }, kubernetes) =
        (vault.app_role, vault.kubernetes);
    let login = match vault.authentication.to_lowercase().replace(['-', '_'], "").trim() {
        "" => json!({ "token": token.or(given(spring.get(&format!("{SERVER}.vault.token"))?)) }),
        "token" => json!({ "login": "token", "token": token }),
        "cert" => json!({ "login": "cert", "login_path": vault.ssl.cert_auth_path }),
        "approle" => json!({
            "login": "approle",
            "login_path": app_role_path,
            "role": given(role),
            "role_id": given(role_id),
            "secret_id": given(secret_id),
            "token": token,
        }),
        "kubernetes" => json!({
            "login": "kubernetes",
            "login_path": kubernetes.kubernetes_path,
            "role": given(kubernetes.role),
            "token_file": kubernetes.service_account_token_file,
        }),
        _ => bail!(
            "{key}.authentication: Muster logs in to Vault by TOKEN, APPROLE, KUBERNETES or CERT. For another method, \
             let a Vault Agent write a token to a file, and name that in MUSTER_VAULT_TOKEN_FILE"
        ),
    };
    for (setting, value) in login.as_object().into_iter().flatten() {
        ours[setting] = value.clone();
    }
    Ok(ours)
}
