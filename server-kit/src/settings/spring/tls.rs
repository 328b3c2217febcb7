//! `server.ssl.*`, and the bundle that it may name: key stores and PEM, in files or written out.

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_net::PemSource;
use serde::Deserialize;

use super::SpringFile;
use crate::{TlsSettings, key_store::pem::BEGIN, settings::tls::InlineTls};

#[derive(Default, Deserialize)]
struct Ssl {
    enabled: Option<bool>,
    client_auth: Option<ClientAuth>,
    bundle: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ClientAuth {
    None,
    Want,
    Need,
}

/// Each setting, with its Spring keys. The first key that has a value counts.
type Table = [(&'static str, &'static [&'static str]); 7];

/// Under `server.ssl`, where PEM outranks a key store.
const DIRECT: Table = [
    ("cert", &["certificate", "key-store"]),
    ("key", &["certificate-private-key", "key-store"]),
    ("password", &["key-store-password"]),
    ("key_password", &["key-password"]),
    ("alias", &["key-alias"]),
    ("client_ca", &["trust-certificate", "trust-store"]),
    ("client_ca_password", &["trust-store-password"]),
];
/// Under a bundle's name. A PEM bundle has the first of two keys, and a JKS bundle the second.
const IN_BUNDLE: Table = [
    ("cert", &["keystore.certificate", "keystore.location"]),
    ("key", &["keystore.private-key", "keystore.location"]),
    ("password", &["keystore.password"]),
    ("key_password", &["keystore.private-key-password", "key.password"]),
    ("alias", &["key.alias"]),
    ("client_ca", &["truststore.certificate", "truststore.location"]),
    ("client_ca_password", &["truststore.password"]),
];

/// What the file asks for. The final settings must provide it.
#[derive(Default)]
pub(super) struct Required {
    tls: bool,
    client_certificates: bool,
    inline: InlineTls,
}

/// `higher` is what the higher layers of settings give. Where they name a file, Spring's keys for it are not read.
pub(super) fn map(spring: &mut SpringFile<'_>, higher: &TlsSettings) -> anyhow::Result<Required> {
    // As in Spring, any key at all turns it on. Binding passes over variables that have no field here.
    let mentioned =
        spring.files.variables.properties().keys().any(|name| name.starts_with("SERVER_SSL_"));
    let ssl = spring.get::<Ssl>("server.ssl")?.or(mentioned.then(Ssl::default));
    let Some(ssl) = ssl.filter(|ssl| ssl.enabled != Some(false)) else {
        return Ok(Required::default());
    };
    if ssl.client_auth == Some(ClientAuth::Want) {
        spring.warn("server.ssl.client-auth is `want`, which turns nobody away, so no certificate is asked for");
    }
    let client_certificates = ssl.client_auth == Some(ClientAuth::Need);
    let (table, sections) = match &ssl.bundle {
        Some(name) => (
            IN_BUNDLE,
            ["pem", "jks"].map(|kind| format!("spring.ssl.bundle.{kind}[{name}]")).into(),
        ),
        None => (DIRECT, vec!["server.ssl".to_owned()]),
    };
    let mut inline = InlineTls::default();
    for (setting, keys) in table {
        let is_wanted = if setting.starts_with("client_ca") {
            client_certificates && higher.client_ca.is_none()
        } else {
            higher.cert.is_none() || higher.key.is_none()
        };
        if is_wanted && let Some((key, text)) = first_value(spring, &sections, keys)? {
            let slot = match setting {
                "cert" => &mut inline.cert,
                "key" => &mut inline.key,
                "client_ca" => &mut inline.client_ca,
                _ => {
                    spring.set(&format!("tls.{setting}"), text);
                    continue;
                }
            };
            // A key that is written out must not become a path, which errors would quote.
            match written_out(&key, &text)? {
                Some(content) => *slot = Some(PemSource::fixed(&key, content)),
                None => spring.set(&format!("tls.{setting}"), spring.path(&text).to_string_lossy()),
            }
        }
    }
    Ok(Required { tls: true, client_certificates, inline })
}

fn first_value(
    spring: &SpringFile<'_>,
    sections: &[String],
    keys: &[&str],
) -> anyhow::Result<Option<(String, String)>> {
    for key in
        sections.iter().flat_map(|section| keys.iter().map(move |key| format!("{section}.{key}")))
    {
        if let Some(text) = spring.get::<String>(&key)?.filter(|text| !text.is_empty()) {
            return Ok(Some((key, text)));
        }
    }
    Ok(None)
}

/// The content, if the value of `key` is that and not a location.
fn written_out(key: &str, value: &str) -> anyhow::Result<Option<Vec<u8>>> {
    let Some(encoded) = value.strip_prefix("base64:") else {
        return Ok(value.contains(BEGIN).then(|| value.into()));
    };
    // The decoder's own error would quote a part of the key.
    let content = BASE64_STANDARD.decode(String::from_iter(encoded.split_whitespace())).ok();
    content.with_context(|| format!("{key} is not valid base64")).map(Some)
}

impl Required {
    pub(super) fn apply(self, settings: &mut TlsSettings) -> anyhow::Result<()> {
        settings.inline = self.inline;
        ensure!(
            !self.tls || settings.is_on(),
            "server.ssl turns TLS on, but names no key store or certificate, and no bundle that has one. Set \
             MUSTER_TLS_CERT and MUSTER_TLS_KEY"
        );
        ensure!(
            !self.client_certificates || settings.client_authorities().is_some(),
            "server.ssl.client-auth is `need`, but no trust store or certificate says whom to trust. Name the \
             authorities' file in MUSTER_TLS_CLIENT_CA"
        );
        Ok(())
    }
}
