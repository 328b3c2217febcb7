//! `server.ssl.*`. PEM files are used as they are. Key stores are not read, and [`Guards`](super::guards::Guards) stops
//! the start until PEM files are given in their place.

use serde::Deserialize;

use super::SpringFile;

#[derive(Deserialize)]
struct Ssl {
    enabled: Option<bool>,
    client_auth: Option<ClientAuth>,
    bundle: Option<String>,
    certificate: Option<String>,
    certificate_private_key: Option<String>,
    trust_certificate: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ClientAuth {
    None,
    Want,
    Need,
}

pub(super) fn map(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    // As in Spring, any key at all turns it on. Binding passes over variables that have no field here.
    let mentioned =
        spring.files.variables.properties().keys().any(|name| name.starts_with("SERVER_SSL_"));
    let ssl = spring.get::<Ssl>("server.ssl")?;
    spring.guards.tls = ssl.as_ref().map_or(mentioned, |ssl| ssl.enabled != Some(false));
    let Some(ssl) = ssl.filter(|_| spring.guards.tls) else { return Ok(()) };
    spring.guards.client_certificates = ssl.client_auth == Some(ClientAuth::Need);
    if ssl.client_auth == Some(ClientAuth::Want) {
        tracing::warn!(
            "server.ssl.client-auth is `want`, which turns nobody away, so no certificate is asked for"
        );
    }
    for (setting, direct, in_bundle) in [
        ("tls.cert", ssl.certificate, "keystore.certificate"),
        ("tls.key", ssl.certificate_private_key, "keystore.private-key"),
        ("tls.client_ca", ssl.trust_certificate, "truststore.certificate"),
    ] {
        let resource = match &ssl.bundle {
            Some(bundle) => spring.get(&format!("spring.ssl.bundle.pem[{bundle}].{in_bundle}"))?,
            None => direct,
        };
        // A key that is written out in the file must not become a path, which errors would quote.
        let resource = resource.filter(|resource| {
            !resource.contains("-----BEGIN") && !resource.starts_with("base64:")
        });
        if let Some(resource) =
            resource.filter(|_| setting != "tls.client_ca" || spring.guards.client_certificates)
        {
            spring.set(setting, spring.path(&resource).to_string_lossy());
        }
    }
    Ok(())
}
