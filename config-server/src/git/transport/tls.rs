//! TLS to git hosts and their proxies, which trusts every `ca_file` besides the system's authorities.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, ensure};
use muster_net::{Address, ClientTls, Io};
use parking_lot::Mutex;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs::default_provider},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_rustls::TlsConnector;

/// The certificates of every `ca_file`.
static LISTED: Mutex<Vec<CertificateDer<'static>>> = Mutex::new(Vec::new());

/// Lets all remotes use the authorities in a PEM file. It has no effect after the first connection.
pub(in crate::git) fn trust_authorities(file: &Path) -> anyhow::Result<()> {
    let text = std::fs::read(file)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let certificates = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    LISTED.lock().extend(certificates);
    Ok(())
}

pub(super) async fn connect(io: Io, host: &Address, skip_verification: bool) -> anyhow::Result<Io> {
    // Shared, so that a later connection resumes an earlier one's session.
    static CHECKED: LazyLock<TlsConnector> = LazyLock::new(|| {
        let listed = LISTED.lock().clone();
        let mut roots = Arc::unwrap_or_clone(ClientTls::system_roots());
        roots.add_parsable_certificates(listed.iter().cloned());
        connector(Some(Trust { roots, listed }))
    });
    static UNCHECKED: LazyLock<TlsConnector> = LazyLock::new(|| connector(None));

    let connector = if skip_verification { &UNCHECKED } else { &CHECKED };
    let session = connector.connect(ServerName::try_from(host.host().to_owned())?, io).await;
    Ok(Box::new(session.with_context(|| format!("TLS with {host} failed"))?))
}

fn connector(trust: Option<Trust>) -> TlsConnector {
    let provider = Arc::new(default_provider());
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Arc::new(config).into()
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    listed: Vec<CertificateDer<'static>>,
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
