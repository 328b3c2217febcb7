use std::{
    fmt::Display,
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

#[derive(PartialEq)]
pub(super) struct PemFile {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl PemFile {
    fn read(path: &Path) -> Result<Self, TlsError> {
        let bytes =
            fs::read(path).map_err(|cause| TlsError::Read { path: path.to_owned(), cause })?;
        Ok(Self { path: path.to_owned(), bytes })
    }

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
type Files = [Option<PemFile>; 3];

/// A value built from files, and built again when they change. The files are checked when the value is used, so an idle
/// process does nothing, and every way of replacing a file is noticed alike.
pub(super) struct Reloading<T> {
    build: fn(&Files) -> Result<T, TlsError>,
    state: Mutex<State<T>>,
}

struct State<T> {
    files: Files,
    value: T,
    checked: Instant,
}

impl<T: Clone> Reloading<T> {
    pub(super) fn new(
        paths: [Option<&Path>; 3],
        build: fn(&Files) -> Result<T, TlsError>,
    ) -> Result<Self, TlsError> {
        let files = read_all(paths)?;
        let value = build(&files)?;
        Ok(Self { build, state: Mutex::new(State { files, value, checked: Instant::now() }) })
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
        let files = read_all(
            state.files.each_ref().map(|file| file.as_ref().map(|file| file.path.as_path())),
        )?;
        if files != state.files {
            state.value = (self.build)(&files)?;
            state.files = files;
            tracing::info!("loaded renewed TLS certificates");
        }
        Ok(())
    }
}

fn read_all(paths: [Option<&Path>; 3]) -> Result<Files, TlsError> {
    let [first, second, third] = paths.map(|path| path.map(PemFile::read).transpose());
    Ok([first?, second?, third?])
}
