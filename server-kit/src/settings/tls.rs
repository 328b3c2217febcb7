//! TLS settings. Each file may be PEM or a key store, and is read again when it is renewed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use muster_net::{ClientTls, PemSource, Secret, ServerTls};
use serde::{Deserialize, Serialize};

use crate::key_store::{
    KeyStoreError,
    pem::{self, PemConverter},
};

/// TLS on a server's port.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSettings {
    /// The certificate chain. Setting it turns TLS on.
    pub cert: Option<PathBuf>,
    /// Its private key. A key store is given as both.
    pub key: Option<PathBuf>,
    /// The key store's password.
    pub password: Option<Secret>,
    /// The key's password, if it is not `password`.
    pub key_password: Option<Secret>,
    /// Which key of the store to use. The default is the first.
    pub alias: Option<String>,
    /// Every client must show a certificate from one of these authorities.
    pub client_ca: Option<PathBuf>,
    /// The password of `client_ca`, if that is a trust store.
    pub client_ca_password: Option<Secret>,
    /// Clients may also show no certificate. One that they do show must still be from `client_ca`.
    pub client_ca_optional: bool,
    #[serde(skip)]
    pub(super) inline: InlineTls,
}

/// What a Spring file has written out, in place of a file's name.
#[derive(Clone, Debug, Default)]
pub(super) struct InlineTls {
    pub(super) cert: Option<PemSource>,
    pub(super) key: Option<PemSource>,
    pub(super) client_ca: Option<PemSource>,
}

/// TLS on the connections that a server makes to its peers, its registry and applications.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTlsSettings {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The password of `ca`, if that is a trust store.
    pub ca_password: Option<Secret>,
    /// The certificate chain to show.
    pub cert: Option<PathBuf>,
    /// Its private key. A key store is given as both.
    pub key: Option<PathBuf>,
    /// The key store's password.
    pub password: Option<Secret>,
    /// The key's password, if it is not `password`.
    pub key_password: Option<Secret>,
    /// Which key of the store to use. The default is the first.
    pub alias: Option<String>,
}

impl TlsSettings {
    /// Whether the port has TLS.
    pub fn is_on(&self) -> bool {
        self.cert.is_some() || self.inline.cert.is_some()
    }

    pub(crate) fn client_authorities(&self) -> Option<PemSource> {
        let source = file(self.client_ca.as_deref()).or_else(|| self.inline.client_ca.clone());
        authorities(source, &self.client_ca_password)
    }

    /// The certificate chain that the port shows.
    pub(crate) fn chain(&self) -> Option<PemSource> {
        let Self { cert, password, key_password, alias, inline, .. } = self.clone();
        let cert = file(cert.as_deref()).or(inline.cert)?;
        Some(chain(cert, PemConverter { password, key_password, alias }))
    }

    pub(crate) fn load(&self) -> anyhow::Result<Option<ServerTls>> {
        let Self { cert, key, password, key_password, alias, inline, .. } = self.clone();
        let (cert, key) =
            (file(cert.as_deref()).or(inline.cert), file(key.as_deref()).or(inline.key));
        let identity = identity("tls", cert, key, PemConverter { password, key_password, alias })?;
        match (identity, self.client_authorities()) {
            (_, None) if self.client_ca_optional => {
                bail!("tls.client_ca_optional needs tls.client_ca")
            }
            (Some((chain, key)), Some(ca)) if self.client_ca_optional => {
                Ok(Some(ServerTls::with_optional_client_ca(chain, key, ca)?))
            }
            (Some((chain, key)), ca) => Ok(Some(ServerTls::from_sources(chain, key, ca)?)),
            (None, None) => Ok(None),
            (None, Some(_)) => bail!("tls.client_ca needs both tls.cert and tls.key"),
        }
    }
}

impl ClientTlsSettings {
    /// Reads the files.
    pub fn load(&self) -> anyhow::Result<ClientTls> {
        self.load_with(authorities(file(self.ca.as_deref()), &self.ca_password))
    }

    /// Trusts the certificates in these files, each PEM or DER, in place of `ca`. They are read only now.
    pub fn load_trusting(&self, certificates: &[PathBuf]) -> anyhow::Result<ClientTls> {
        let all = certificates.iter().map(|path| read(path, pem::trusted_certificates));
        let all = all.collect::<anyhow::Result<String>>()?;
        self.load_with(Some(PemSource::fixed("the trusted certificates", all.into())))
    }

    /// The certificate chain that the server shows to others.
    pub(crate) fn chain(&self) -> Option<PemSource> {
        let Self { cert, password, key_password, alias, .. } = self.clone();
        Some(chain(file(cert.as_deref())?, PemConverter { password, key_password, alias }))
    }

    /// The content of `ca` as plain PEM, for a library that sets up TLS by itself.
    pub fn authorities_pem(&self) -> anyhow::Result<Option<String>> {
        let converter =
            PemConverter { password: self.ca_password.clone(), ..PemConverter::default() };
        self.ca.as_deref().map(|ca| read(ca, |content| converter.authorities(content))).transpose()
    }

    /// The same for `cert` and `key`.
    pub fn identity_pem(&self) -> anyhow::Result<Option<(String, Secret)>> {
        let Self { cert, key, password, key_password, alias, .. } = self.clone();
        let converter = PemConverter { password, key_password, alias };
        match (cert, key) {
            (Some(cert), Some(key)) => Ok(Some((
                read(&cert, |content| converter.chain(content))?,
                read(&key, |content| converter.private_key(content))?.into(),
            ))),
            (None, None) => Ok(None),
            _ => bail!("a certificate needs both `cert` and `key`; give a key store as both"),
        }
    }

    fn load_with(&self, authorities: Option<PemSource>) -> anyhow::Result<ClientTls> {
        let Self { cert, key, password, key_password, alias, .. } = self.clone();
        let (cert, key) = (file(cert.as_deref()), file(key.as_deref()));
        let identity =
            identity("client_tls", cert, key, PemConverter { password, key_password, alias })?;
        Ok(ClientTls::from_sources(authorities, identity)?)
    }
}

fn read(
    path: &Path,
    convert: impl Fn(&[u8]) -> Result<String, KeyStoreError>,
) -> anyhow::Result<String> {
    let pem = fs::read(path).map_err(anyhow::Error::from);
    pem.and_then(|content| Ok(convert(&content)?))
        .with_context(|| format!("cannot read the certificate {}", path.display()))
}

fn file(path: Option<&Path>) -> Option<PemSource> {
    path.map(PemSource::file)
}

fn authorities(source: Option<PemSource>, password: &Option<Secret>) -> Option<PemSource> {
    let converter = PemConverter { password: password.clone(), ..PemConverter::default() };
    Some(source?.converted(move |content| converter.authorities(content)))
}

fn chain(cert: PemSource, converter: PemConverter) -> PemSource {
    cert.converted(move |content| converter.chain(content))
}

fn identity(
    section: &str,
    cert: Option<PemSource>,
    key: Option<PemSource>,
    converter: PemConverter,
) -> anyhow::Result<Option<(PemSource, PemSource)>> {
    let for_key = converter.clone();
    match (cert, key) {
        (Some(cert), Some(key)) => Ok(Some((
            chain(cert, converter),
            key.converted(move |content| for_key.private_key(content)),
        ))),
        (None, None) => Ok(None),
        _ => bail!(
            "a certificate needs both {section}.cert and {section}.key; give a key store as both"
        ),
    }
}
