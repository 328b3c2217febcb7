//! Reads certificates and keys from PEM files, and reads them again when they are renewed.

use std::{
    error::Error,
    fmt::{self, Display},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::TlsError;

const RECHECK_AFTER: Duration = Duration::from_secs(1);

type Convert = dyn Fn(&[u8]) -> Result<String, Box<dyn Error + Send + Sync>> + Send + Sync;

/// Where a certificate chain, a private key or a list of authorities comes from.
#[derive(Clone)]
pub struct PemSource {
    /// The file, or what errors call `fixed`.
    path: PathBuf,
    fixed: Option<Vec<u8>>,
    convert: Option<Arc<Convert>>,
}

impl PemSource {
    /// A file, which may be renewed.
    pub fn file(path: &Path) -> Self {
        Self { path: path.to_owned(), fixed: None, convert: None }
    }

    /// Content that never changes. Errors call it `name`.
    pub fn fixed(name: &str, content: Vec<u8>) -> Self {
        Self { path: name.into(), fixed: Some(content), convert: None }
    }

    /// For content in another format, such as a key store: `convert` makes PEM of it whenever it has changed.
    #[must_use]
    pub fn converted<E: Error + Send + Sync + 'static>(
        self,
        convert: impl Fn(&[u8]) -> Result<String, E> + Send + Sync + 'static,
    ) -> Self {
        Self { convert: Some(Arc::new(move |content| Ok(convert(content)?))), ..self }
    }

    /// The certificates that it holds now.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        self.pem(&self.read()?)?.certificates()
    }

    fn read(&self) -> Result<Vec<u8>, TlsError> {
        let content = self.fixed.clone().map_or_else(|| fs::read(&self.path), Ok);
        content.map_err(|cause| TlsError::Read { path: self.path.clone(), cause })
    }

    fn pem(&self, content: &[u8]) -> Result<PemFile, TlsError> {
        let mut file = PemFile { path: self.path.clone(), bytes: content.to_vec() };
        if let Some(convert) = &self.convert {
            file.bytes = convert(content).map_err(|error| file.invalid(error))?.into_bytes();
        }
        Ok(file)
    }
}

impl fmt::Debug for PemSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PemSource").field(&self.path).finish_non_exhaustive()
    }
}

pub(super) struct PemFile {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl PemFile {
    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&self.bytes)
            .collect::<Result<_, _>>()
            .map_err(|error| self.invalid(error))?;
        if chain.is_empty() { Err(self.invalid("it holds no PEM certificate")) } else { Ok(chain) }
    }

    pub(super) fn roots(&self) -> Result<Arc<RootCertStore>, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| self.invalid(error))?;
        }
        Ok(Arc::new(roots))
    }

    pub(super) fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        // The parser's own errors may quote a line of the key.
        PrivateKeyDer::from_pem_slice(&self.bytes)
            .map_err(|_| self.invalid("it holds no unencrypted PEM private key"))
    }

    pub(super) fn invalid(&self, reason: impl Display) -> TlsError {
        TlsError::Invalid { path: self.path.clone(), reason: reason.to_string() }
    }
}

/// Either side of a connection has at most three: a chain, its key and the authorities that it trusts.
type Three<T> = [Option<T>; 3];

/// A value built from files, and built again when they change. The files are checked when the value is used, so an idle
/// process does nothing, and every way of replacing a file is noticed alike.
pub(super) struct Reloading<T> {
    sources: Three<PemSource>,
    build: fn(&Three<PemFile>) -> Result<T, TlsError>,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// What was last tried. Opening a key store is slow, so content that failed is not tried again.
    contents: Three<Vec<u8>>,
    value: T,
    checked: Instant,
}

impl<T: Clone> Reloading<T> {
    pub(super) fn new(
        sources: Three<PemSource>,
        build: fn(&Three<PemFile>) -> Result<T, TlsError>,
    ) -> Result<Self, TlsError> {
        let contents = read_all(&sources)?;
        let value = build(&convert_all(&sources, &contents)?)?;
        let state = Mutex::new(State { contents, value, checked: Instant::now() });
        Ok(Self { sources, build, state })
    }

    pub(super) fn current(&self) -> T {
        let mut state = self.state.lock();
        if state.checked.elapsed() >= RECHECK_AFTER {
            state.checked = Instant::now();
            // A renewal writes the chain and the key one after the other, so a mismatch is normal for a moment.
            if let Err(error) = self.reload(&mut state) {
                tracing::warn!(%error, "keeping the previous TLS certificates");
            }
        }
        state.value.clone()
    }

    fn reload(&self, state: &mut State<T>) -> Result<(), TlsError> {
        let contents = read_all(&self.sources)?;
        if contents != state.contents {
            state.contents = contents;
            state.value = (self.build)(&convert_all(&self.sources, &state.contents)?)?;
            tracing::info!("loaded renewed TLS certificates");
        }
        Ok(())
    }
}

/// Only the files' names, since one has a private key in it.
impl<T> fmt::Debug for Reloading<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.sources, f)
    }
}

fn read_all(sources: &Three<PemSource>) -> Result<Three<Vec<u8>>, TlsError> {
    all_three(sources.each_ref().map(|source| source.as_ref().map(PemSource::read)))
}

fn convert_all(
    sources: &Three<PemSource>,
    contents: &Three<Vec<u8>>,
) -> Result<Three<PemFile>, TlsError> {
    all_three([0, 1, 2].map(|index| Some(sources[index].as_ref()?.pem(contents[index].as_ref()?))))
}

fn all_three<T>(results: Three<Result<T, TlsError>>) -> Result<Three<T>, TlsError> {
    let [first, second, third] = results.map(Option::transpose);
    Ok([first?, second?, third?])
}
