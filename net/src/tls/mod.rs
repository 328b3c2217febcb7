//! TLS from PEM files that may be renewed while the process runs.

mod identity;
mod pem_files;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use identity::NameVerifier;
pub use identity::PeerIdentity;
pub use pem_files::PemSource;
use pem_files::{PemFile, Reloading};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, client::Resumption, crypto::CryptoProvider,
    server::WebPkiClientVerifier,
};

/// The protocols that a TLS client offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alpn {
    /// None: the stream is not HTTP.
    None,
    /// HTTP/1.1 only.
    Http1,
    /// HTTP/2 only.
    Http2,
    /// HTTP/2 if the server has it, or else HTTP/1.1.
    Either,
}

impl Alpn {
    const ALL: [Self; 4] = [Self::None, Self::Http1, Self::Http2, Self::Either];

    fn protocols(self) -> Vec<Vec<u8>> {
        let names: &[&str] = match self {
            Self::None => &[],
            Self::Http1 => &["http/1.1"],
            Self::Http2 => &["h2"],
            Self::Either => &["h2", "http/1.1"],
        };
        names.iter().map(|&name| name.into()).collect()
    }
}

/// Why TLS could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// A file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file does not hold what it should.
    #[error("{} is not usable for TLS: {reason}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

/// What a client trusts, and the certificate that it shows. By default it trusts the system's authorities and shows
/// none. Renewed files are used for new connections within a second.
#[derive(Clone, Debug, Default)]
pub struct ClientTls(Option<Arc<Reloading<ClientConfigs>>>);

impl ClientTls {
    /// Trusts the authorities in `ca` in place of the system's, and shows `identity`, a certificate chain and its
    /// private key, to servers that ask for one.
    pub fn new(ca: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Self, TlsError> {
        let identity = identity.map(|(chain, key)| (PemSource::file(chain), PemSource::file(key)));
        Self::from_sources(ca.map(PemSource::file), identity)
    }

    /// Like [`new`](Self::new), for what is not in plain PEM files.
    pub fn from_sources(
        ca: Option<PemSource>,
        identity: Option<(PemSource, PemSource)>,
    ) -> Result<Self, TlsError> {
        if ca.is_none() && identity.is_none() {
            return Ok(Self::default());
        }
        let (chain, key) = identity.unzip();
        let reloading = Reloading::new([ca, chain, key], |[ca, chain, key]| {
            let roots = ca.as_ref().map_or_else(|| Ok(SYSTEM_ROOTS.clone()), PemFile::roots)?;
            let builder = client_builder(roots.clone());
            let config = match chain.as_ref().zip(key.as_ref()) {
                Some((chain, key)) => builder
                    .with_client_auth_cert(chain.certificates()?, key.private_key()?)
                    .map_err(|error| key.invalid(error))?,
                None => builder.with_no_client_auth(),
            };
            Ok(ClientConfigs::new(&config, roots))
        })?;
        Ok(Self(Some(Arc::new(reloading))))
    }

    /// The system's certificate authorities, which are read on first use.
    pub fn system_roots() -> Arc<RootCertStore> {
        SYSTEM_ROOTS.clone()
    }

    /// With `names`, the server's certificate must have one of those, in place of the host that was dialled.
    pub(super) fn config(&self, alpn: Alpn, names: Option<&Arc<[String]>>) -> Arc<ClientConfig> {
        static DEFAULT: LazyLock<ClientConfigs> = LazyLock::new(|| {
            let config = client_builder(SYSTEM_ROOTS.clone()).with_no_client_auth();
            ClientConfigs::new(&config, SYSTEM_ROOTS.clone())
        });
        let configs =
            self.0.as_ref().map_or_else(|| DEFAULT.clone(), |reloading| reloading.current());
        let mut config = configs.by_alpn[alpn as usize].clone();
        if let Some(names) = names.cloned() {
            let config = Arc::make_mut(&mut config);
            let algorithms = config.crypto_provider().signature_verification_algorithms;
            let verifier = NameVerifier { names, roots: configs.roots, algorithms };
            config.dangerous().set_certificate_verifier(Arc::new(verifier));
            // A resumed session shows no certificate, and may have begun under another name.
            config.resumption = Resumption::disabled();
        }
        config
    }
}

#[derive(Clone)]
struct ClientConfigs {
    by_alpn: [Arc<ClientConfig>; Alpn::ALL.len()],
    roots: Arc<RootCertStore>,
}

impl ClientConfigs {
    fn new(base: &ClientConfig, roots: Arc<RootCertStore>) -> Self {
        let by_alpn = Alpn::ALL.map(|alpn| {
            let mut config = base.clone();
            config.alpn_protocols = alpn.protocols();
            Arc::new(config)
        });
        Self { by_alpn, roots }
    }
}

/// The certificate that a server shows. Renewed files are used for new connections within a second.
#[derive(Clone, Debug)]
pub struct ServerTls {
    config: Arc<Reloading<Arc<ServerConfig>>>,
    is_mutual: bool,
}

impl ServerTls {
    /// Shows the certificate chain in `chain`, whose private key is in `key`. With `client_ca`, every client must show
    /// a certificate from one of the authorities in that file.
    pub fn new(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Self, TlsError> {
        let (chain, key) = (PemSource::file(chain), PemSource::file(key));
        Self::from_sources(chain, key, client_ca.map(PemSource::file))
    }

    /// Like [`new`](Self::new), for what is not in plain PEM files.
    pub fn from_sources(
        chain: PemSource,
        key: PemSource,
        client_ca: Option<PemSource>,
    ) -> Result<Self, TlsError> {
        Self::load::<false>(chain, key, client_ca)
    }

    /// Like [`from_sources`](Self::from_sources), but a client may also show no certificate at all.
    pub fn with_optional_client_ca(
        chain: PemSource,
        key: PemSource,
        client_ca: PemSource,
    ) -> Result<Self, TlsError> {
        Self::load::<true>(chain, key, Some(client_ca))
    }

    fn load<const IS_OPTIONAL: bool>(
        chain: PemSource,
        key: PemSource,
        client_ca: Option<PemSource>,
    ) -> Result<Self, TlsError> {
        let is_mutual = client_ca.is_some() && !IS_OPTIONAL;
        let reloading =
            Reloading::new([Some(chain), Some(key), client_ca], |[chain, key, client_ca]| {
                let (Some(chain), Some(key)) = (chain, key) else {
                    unreachable!("both were given")
                };
                let verifier = match client_ca {
                    Some(ca) => {
                        let builder =
                            WebPkiClientVerifier::builder_with_provider(ca.roots()?, provider());
                        let builder =
                            if IS_OPTIONAL { builder.allow_unauthenticated() } else { builder };
                        builder.build().map_err(|error| ca.invalid(error))?
                    }
                    None => WebPkiClientVerifier::no_client_auth(),
                };
                let mut config = ServerConfig::builder_with_provider(provider())
                    .with_safe_default_protocol_versions()
                    .expect("the provider has the default versions")
                    .with_client_cert_verifier(verifier)
                    .with_single_cert(chain.certificates()?, key.private_key()?)
                    .map_err(|error| key.invalid(error))?;
                config.alpn_protocols = Alpn::Either.protocols();
                Ok(Arc::new(config))
            })?;
        Ok(Self { config: Arc::new(reloading), is_mutual })
    }

    /// Whether every client must show a certificate.
    pub fn is_mutual(&self) -> bool {
        self.is_mutual
    }

    /// The configuration for the next connection.
    pub fn config(&self) -> Arc<ServerConfig> {
        self.config.current()
    }
}

/// Loaded on first use: reading them takes longer than a server's whole start.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!(%error, "cannot load one of the system's certificate authorities");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    Arc::new(roots)
});

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn client_builder(
    roots: Arc<RootCertStore>,
) -> rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_root_certificates(roots)
}
