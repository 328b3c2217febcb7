//! Who is at the other end of a TLS connection, by the DNS names and the SPIFFE id in its certificate.

use std::{fmt, sync::Arc};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use webpki::EndEntityCert;

const SPIFFE: &str = "spiffe://";

/// The names in a caller's verified certificate. A server with mutual TLS puts this in each request's extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerIdentity(Arc<Names>);

#[derive(Debug, Default, PartialEq, Eq)]
struct Names {
    spiffe_id: Option<String>,
    dns: Vec<String>,
}

impl PeerIdentity {
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Self {
        let names = EndEntityCert::try_from(certificate).map(|certificate| Names {
            // SPIFFE says that a certificate with several URIs has no id.
            spiffe_id: match certificate.valid_uri_names().collect::<Vec<_>>()[..] {
                [only] if only.starts_with(SPIFFE) => Some(only.to_owned()),
                _ => None,
            },
            dns: certificate.valid_dns_names().map(str::to_ascii_lowercase).collect(),
        });
        Self(Arc::new(names.unwrap_or_default()))
    }

    /// Its SPIFFE id, such as `spiffe://shop.example/ns/prod/sa/orders`.
    pub fn spiffe_id(&self) -> Option<&str> {
        self.0.spiffe_id.as_deref()
    }

    /// Its DNS names, in lower case. The certificate's common name is not among them.
    pub fn dns_names(&self) -> &[String] {
        &self.0.dns
    }

    /// Whether it has this DNS name or SPIFFE id. A `*` in place of a name's first label stands for any one label, and in
    /// place of an id's last segment for any one segment.
    pub fn is(&self, name: &str) -> bool {
        if name.starts_with(SPIFFE) {
            return self.spiffe_id().is_some_and(|id| match name.strip_suffix("/*") {
                Some(parent) => id.rsplit_once('/').is_some_and(|(own, _)| own == parent),
                None => id == name,
            });
        }
        self.dns_names().iter().any(|own| match name.strip_prefix("*.") {
            Some(parent) => own.split_once('.').is_some_and(|it| it.1.eq_ignore_ascii_case(parent)),
            None => own.eq_ignore_ascii_case(name),
        })
    }

    /// Whether `name` is a host name or a SPIFFE id, with a `*` only where [`is`](Self::is) takes one.
    pub fn is_valid_name(name: &str) -> bool {
        let Some(id) = name.strip_prefix(SPIFFE) else {
            let name = ServerName::try_from(name.strip_prefix("*.").unwrap_or(name));
            return matches!(name, Ok(ServerName::DnsName(_)));
        };
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        let mut segments = id.strip_suffix("/*").unwrap_or(id).split('/');
        segments.all(|segment| !segment.is_empty() && segment.bytes().all(is_allowed))
    }
}

/// Its SPIFFE id and its DNS names.
impl fmt::Display for PeerIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Vec::from_iter(self.0.spiffe_id.iter().chain(&self.0.dns).map(String::as_str)) {
            names if names.is_empty() => f.write_str("no DNS name and no SPIFFE id"),
            names => f.write_str(&names.join(", ")),
        }
    }
}

/// Takes a server whose certificate is trusted and has one of `names`, wherever that server was reached.
#[derive(Debug)]
pub(super) struct NameVerifier {
    pub(super) names: Arc<[String]>,
    pub(super) roots: Arc<RootCertStore>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for NameVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, all) = (ParsedCertificate::try_from(end_entity)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, all)?;
        let identity = PeerIdentity::of(end_entity);
        let is_valid_for = |name: &String| match ServerName::try_from(name.as_str()) {
            Ok(host) => verify_server_name(&parsed, &host).is_ok(),
            Err(_) => identity.is(name),
        };
        if self.names.iter().any(is_valid_for) {
            return Ok(ServerCertVerified::assertion());
        }
        let wrong = WrongPeer { expected: self.names.join(" or "), found: identity };
        Err(CertificateError::Other(rustls::OtherError(Arc::new(wrong))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[derive(thiserror::Error)]
#[error("expected {expected}, but it names {found}")]
struct WrongPeer {
    expected: String,
    found: PeerIdentity,
}

/// The message, since rustls shows a verifier's error in this form.
impl fmt::Debug for WrongPeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_exactly_one_step() {
        let (spiffe_id, dns) =
            (Some("spiffe://shop/sa/orders".into()), vec!["orders.shop.svc".into()]);
        let orders = PeerIdentity(Arc::new(Names { spiffe_id, dns }));
        for name in
            "Orders.shop.svc *.SHOP.svc spiffe://shop/sa/orders spiffe://shop/sa/*".split(' ')
        {
            assert!(PeerIdentity::is_valid_name(name) && orders.is(name), "{name}");
        }
        for name in
            "orders *.svc shop.svc spiffe://shop/* spiffe://shop/sa/Orders spiffe://shop".split(' ')
        {
            assert!(PeerIdentity::is_valid_name(name) && !orders.is(name), "{name}");
        }
        for name in [
            "",
            "*",
            "a b",
            "a.*.c",
            "10.0.0.1",
            "https://a",
            "spiffe://",
            "spiffe://*/a",
            "spiffe://a/",
        ] {
            assert!(!PeerIdentity::is_valid_name(name), "{name}");
        }
    }
}
