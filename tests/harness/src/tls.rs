//! A private certificate authority.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, SanType,
};
use reqwest::{Certificate, Client, ClientBuilder};
use tempfile::TempDir;

use crate::http::trusting;

/// A certificate authority that nothing else trusts. Its files, and those of the certificates that
/// it issues, are removed on drop.
#[derive(Debug)]
pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    cert_path: PathBuf,
    issued: AtomicU32,
    dir: TempDir,
}

/// A certificate and its private key, as PEM text and as files.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate.
    pub cert_pem: String,
    /// The key, in PKCS #8.
    pub key_pem: String,
    /// The file that holds the certificate.
    pub cert_path: PathBuf,
    /// The file that holds the key.
    pub key_path: PathBuf,
}

impl Ca {
    /// A new authority with a new key.
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        let name = format!("Muster test CA {:08x}", fastrand::u32(..));
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let dir = TempDir::new()?;
        let cert_path = dir.path().join("ca.pem");
        fs::write(&cert_path, issuer.pem())?;
        Ok(Self { issuer, cert_path, issued: AtomicU32::new(0), dir })
    }

    /// Its own certificate.
    pub fn cert_pem(&self) -> String {
        self.issuer.pem()
    }

    /// The file that holds its own certificate.
    pub fn cert_path(&self) -> &Path {
        &self.cert_path
    }

    /// A certificate for `localhost`, `127.0.0.1` and `::1`.
    pub fn server(&self) -> Result<Identity> {
        self.issue("localhost", &["localhost", "127.0.0.1", "::1"])
    }

    /// A certificate that names a client and no host.
    pub fn client(&self, common_name: &str) -> Result<Identity> {
        self.issue(common_name, &[])
    }

    /// A certificate for `hosts` that either end of a connection may present, as peers do. A host may be a URI.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Result<Identity> {
        let (uris, hosts): (Vec<_>, Vec<_>) =
            hosts.iter().map(ToString::to_string).partition(|it| it.contains("://"));
        let mut params = CertificateParams::new(hosts)?;
        for uri in uris {
            params.subject_alt_names.push(SanType::URI(uri.try_into()?));
        }
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let number = self.issued.fetch_add(1, Ordering::Relaxed);
        let identity = Identity {
            cert_pem: params.signed_by(&key, &self.issuer)?.pem(),
            key_pem: key.serialize_pem(),
            cert_path: self.dir.path().join(format!("cert-{number}.pem")),
            key_path: self.dir.path().join(format!("key-{number}.pem")),
        };
        fs::write(&identity.cert_path, &identity.cert_pem)?;
        fs::write(&identity.key_path, &identity.key_pem)?;
        Ok(identity)
    }

    /// An HTTP client that trusts this authority alone.
    pub fn https(&self) -> Result<Client> {
        Ok(self.client_builder()?.build()?)
    }

    /// An HTTP client that trusts this authority alone, and presents `identity`.
    pub fn https_as(&self, identity: &Identity) -> Result<Client> {
        let pem = format!("{}{}", identity.cert_pem, identity.key_pem);
        Ok(self.client_builder()?.identity(reqwest::Identity::from_pem(pem.as_bytes())?).build()?)
    }

    fn client_builder(&self) -> Result<ClientBuilder> {
        Ok(trusting([Certificate::from_pem(self.cert_pem().as_bytes())?]))
    }
}
