//! An issuer's public keys, which are followed as they rotate.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use aws_lc_rs::signature::{ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::BoxFuture;
use jsonwebtoken::{DecodingKey, Header, jwk::Jwk};
use muster_net::{Dialer, cause::WithCauses};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    discovery::{Endpoints, Provider},
    error::{BoxError, Error},
    transport::Endpoint,
};

/// Bounds how long a key outlives its removal.
const REFRESH: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
/// Anyone can make up a key's id, so tokens with an unknown one cause at most one fetch in this time.
const DEMAND_GAP: Duration = Duration::from_secs(5);

/// Where the keys that verify tokens come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeySource {
    /// The key set that this issuer's metadata names.
    Issuer(String),
    /// A JSON Web Key Set.
    KeySet(Endpoint),
    /// An RSA public key in a PEM file.
    File(PathBuf),
}

impl KeySource {
    /// A file, which must hold a key now.
    pub fn file(path: PathBuf) -> Result<Self, Error> {
        Key::of_file(&path).map(|_| Self::File(path))
    }
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Issuer(issuer) => write!(f, "the keys of {issuer}"),
            Self::KeySet(endpoint) => write!(f, "the keys at {endpoint}"),
            Self::File(path) => write!(f, "the key in {}", path.display()),
        }
    }
}

/// It is dropped when its source no longer has it, so a weak reference shows whether it still counts.
#[derive(Debug)]
pub(crate) struct Key {
    pub(crate) decoding: DecodingKey,
    /// A JSON Web Key, or the text of a file.
    written: Value,
}

impl Key {
    /// `None` for a key that is not for signatures, or of an unknown kind.
    fn of_jwk(written: Value) -> Option<Self> {
        let is_for_signing = written.get("use").is_none_or(|purpose| purpose == "sig");
        let decoding = DecodingKey::from_jwk(&Jwk::deserialize(&written).ok()?).ok()?;
        is_for_signing.then_some(Self { decoding, written })
    }

    fn of_file(path: &Path) -> Result<Self, Error> {
        let read = || -> Result<Self, BoxError> {
            let pem = std::fs::read_to_string(path)?;
            let body = pem.split("-----").nth(2).unwrap_or(&pem);
            let der = BASE64_STANDARD.decode(String::from_iter(body.split_whitespace()));
            let der = der
                .ok()
                .filter(|der| ParsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, der).is_ok());
            let der = der.ok_or("it is not an RSA public key in PEM")?;
            Ok(Self { decoding: DecodingKey::from_rsa_der(&der), written: pem.into() })
        };
        read().map_err(|error| Error::unavailable(path.display(), error))
    }

    fn fits(&self, header: &Header) -> bool {
        let stated = |name: &str| self.written.get(name).and_then(Value::as_str);
        self.decoding.family() == header.alg.family()
            && stated("alg").is_none_or(|name| name.parse().is_ok_and(|it| header.alg == it))
            && stated("kid").zip(header.kid.as_deref()).is_none_or(|(own, wanted)| own == wanted)
    }
}

/// The keys of one source. A task reads them again and again, until this is dropped.
#[derive(Debug)]
pub(crate) struct KeySet {
    shared: Arc<Shared>,
    _following: AbortOnDropHandle<()>,
}

#[derive(Debug)]
struct Shared {
    source: KeySource,
    provider: Provider,
    state: Mutex<State>,
    /// Held during a fetch. It has the time at which a token last caused one.
    fetching: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

#[derive(Debug, Default)]
struct State {
    /// They stay while the source is failing.
    keys: Vec<Arc<Key>>,
    is_failing: bool,
}

impl KeySet {
    pub(crate) fn follow(source: KeySource, dialer: Dialer) -> Self {
        let (issuer, keys) = match &source {
            KeySource::Issuer(issuer) => (Some(issuer.clone()), None),
            KeySource::KeySet(endpoint) => (None, Some(endpoint.clone())),
            KeySource::File(_) => (None, None),
        };
        let provider = Provider::new(issuer, Endpoints { keys, ..Endpoints::default() }, dialer);
        let (state, fetching) = Default::default();
        let shared = Arc::new(Shared { source, provider, state, fetching });
        let following =
            muster_net::task::spawn("follows an issuer's keys", shared.clone().follow());
        Self { shared, _following: AbortOnDropHandle::new(following) }
    }

    /// The keys that may have signed a token. If none is known, the source may have a new one, and is asked.
    pub(crate) async fn candidates(&self, header: &Header) -> Result<Vec<Arc<Key>>, Error> {
        let shared = &self.shared;
        if let found @ [_, ..] = &shared.known(header)?[..] {
            return Ok(found.to_vec());
        }
        let mut demanded = shared.fetching.clone().lock_owned().await;
        if shared.known(header)?.is_empty() && demanded.is_none_or(|at| at.elapsed() >= DEMAND_GAP)
        {
            *demanded = Some(Instant::now());
            let shared = shared.clone();
            // In a task, so that a caller cannot use up the turn and then cancel the fetch.
            _ = tokio::spawn(async move {
                shared.refresh().await;
                drop(demanded);
            })
            .await;
        }
        shared.known(header)
    }
}

impl Shared {
    /// While the source is failing, nobody can say that it lacks a key.
    fn known(&self, header: &Header) -> Result<Vec<Arc<Key>>, Error> {
        let state = self.state.lock();
        let keys: Vec<_> = state.keys.iter().filter(|key| key.fits(header)).cloned().collect();
        if keys.is_empty() && state.is_failing {
            return Err(Error::unavailable(&self.source, "the last try to read them failed"));
        }
        Ok(keys)
    }

    async fn follow(self: Arc<Self>) {
        let mut due = Instant::now();
        loop {
            // A fetch that a token caused may have failed meanwhile.
            if Instant::now() >= due || self.state.lock().is_failing {
                let _fetching = self.fetching.lock().await;
                due = Instant::now() + REFRESH;
                self.refresh().await;
            }
            sleep(RETRY).await;
        }
    }

    fn refresh(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let fetched = self.fetch().await;
            let mut state = self.state.lock();
            let was_failing = std::mem::replace(&mut state.is_failing, fetched.is_err());
            match fetched {
                Ok(keys) => {
                    let keep_known = |key: Key| {
                        let known = state.keys.iter().find(|known| known.written == key.written);
                        known.cloned().unwrap_or_else(|| Arc::new(key))
                    };
                    state.keys = keys.into_iter().map(keep_known).collect();
                    if was_failing {
                        tracing::info!("{} can be read again", self.source);
                    }
                }
                Err(error) if !was_failing => tracing::warn!(
                    "tokens that need a new key are refused until {} can be read: {}",
                    self.source,
                    WithCauses(&error)
                ),
                Err(_) => {}
            }
        })
    }

    async fn fetch(&self) -> Result<Vec<Key>, Error> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<Value>,
        }
        if let KeySource::File(path) = self.source.clone() {
            let read = tokio::task::spawn_blocking(move || Key::of_file(&path)).await;
            return Ok(vec![read.map_err(|error| Error::unavailable(&self.source, error))??]);
        }
        let endpoint = self.provider.endpoint("key set", |it| &it.keys).await?;
        let Document { keys } = self.provider.transport.get(endpoint, None).await?;
        Ok(keys.into_iter().filter_map(Key::of_jwk).collect())
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::{
        rsa::{KeyPair, KeySize},
        signature::KeyPair as _,
    };
    use jsonwebtoken::Algorithm;
    use muster_net::MemoryNetwork;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_is_dropped_within_a_minute_of_its_removal_and_not_before() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let save_new_key = || {
            let body =
                BASE64_STANDARD.encode(KeyPair::generate(KeySize::Rsa2048).unwrap().public_key());
            let pem = format!(
                "\u{feff}-----BEGIN RSA PUBLIC KEY-----\r\n{body}\r\n-----END RSA PUBLIC KEY-----\r\n\r\n"
            );
            std::fs::write(&file, pem).unwrap();
        };
        save_new_key();
        let source = KeySource::file(file.path().to_owned()).unwrap();
        let keys = KeySet::follow(source, Dialer::in_memory(MemoryNetwork::default()));
        let first =
            Arc::downgrade(&keys.candidates(&Header::new(Algorithm::RS256)).await.unwrap()[0]);

        sleep(REFRESH + RETRY / 2).await;
        std::fs::write(&file, "half a key").unwrap();
        sleep(REFRESH).await;
        assert_eq!(first.strong_count(), 1, "neither a refresh nor a failure removes it");
        save_new_key();
        sleep(RETRY).await;
        assert_eq!(first.strong_count(), 0);

        let second =
            Arc::downgrade(&keys.candidates(&Header::new(Algorithm::RS256)).await.unwrap()[0]);
        save_new_key();
        sleep(REFRESH).await;
        assert_eq!(second.strong_count(), 0);
    }
}
