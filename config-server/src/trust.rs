//! Which certificates of git hosts and databases are accepted. Their own clients allow more than browsers do.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs::default_provider},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

#[derive(Debug)]
pub(crate) struct Trust {
    pub(crate) roots: RootCertStore,
    /// The certificates that the settings name.
    pub(crate) listed: Vec<CertificateDer<'static>>,
    /// Whether a certificate must name the host.
    pub(crate) checks_name: bool,
}

/// A client that accepts what `trust` allows, or anything for `None`.
pub(crate) fn client(trust: Option<Trust>) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let provider = Arc::new(default_provider());
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts anything, even a certificate too old in form to be parsed.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    /// A host's own certificate may be in `ca_file`. A self-signed one often calls itself an authority, or names the host
    /// only in its subject, and rustls alone would refuse both.
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{ExpiredContext, NotValidForNameContext, NotValidYetContext};

        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let is_listed = trust.listed.iter().any(|listed| listed[..] == certificate[..]);
        let parsed = ParsedCertificate::try_from(certificate)?;
        let (roots, algorithms) = (&trust.roots, self.algorithms.all);
        // A certificate's dates are checked before all else.
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            dates @ Err(Error::InvalidCertificate(
                ExpiredContext { .. } | NotValidYetContext { .. },
            )) => dates?,
            _ if is_listed => {}
            chain => chain?,
        }
        match verify_server_name(&parsed, host) {
            Err(Error::InvalidCertificate(NotValidForNameContext { presented, .. }))
                if is_listed && presented.is_empty() => {}
            _ if !trust.checks_name => {}
            name => name?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trust.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trust.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
