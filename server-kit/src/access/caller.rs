//! The authenticated caller that every request carries, and the checks of its grants. Handlers on both protocols use
//! the same checks, so they refuse alike.

use std::{
    fmt,
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use axum::{
    extract::FromRequestParts,
    response::{IntoResponse, Response},
};
use http::{Extensions, StatusCode, request::Parts};

use super::{
    Grant, Grants,
    revocation::Validity,
    user::{ANONYMOUS, digest},
};
use crate::HttpError;

#[derive(Debug)]
pub(crate) struct Identity {
    pub(super) name: String,
    grants: Grants,
    grants_digest: OnceLock<[u8; 32]>,
    /// False for a caller without credentials on a server that needs them, and for a person in no known group.
    admitted: bool,
    validity: Validity,
}

impl Identity {
    pub(super) fn new(name: String, grants: Grants, admitted: bool, validity: Validity) -> Self {
        Self { name, grants, grants_digest: OnceLock::new(), admitted, validity }
    }
}

/// Who sent a request. It is an extractor for HTTP handlers; gRPC handlers call [`Caller::of`].
///
/// It prints as `name@address`, for the log of an operator's action.
#[derive(Clone, Debug)]
pub struct Caller {
    identity: Arc<Identity>,
    address: SocketAddr,
}

impl Caller {
    pub(crate) fn new(identity: Arc<Identity>, address: SocketAddr) -> Self {
        Self { identity, address }
    }

    /// A caller with the given grants, for the server's own work and for tests.
    pub fn with_grants(name: &str, grants: Grants) -> Self {
        let identity = Identity::new(name.to_owned(), grants, true, Validity::default());
        Self::new(Arc::new(identity), ([127, 0, 0, 1], 0).into())
    }

    /// A caller with every grant, for the server's own work and for tests.
    pub fn administrator(name: &str) -> Self {
        Self::with_grants(name, Grants::everything())
    }

    /// The caller of a gRPC request.
    ///
    /// # Panics
    /// If the request did not come through a [`Server`](crate::Server).
    pub fn of<T>(request: &tonic::Request<T>) -> &Self {
        Self::in_extensions(request.extensions())
    }

    /// The caller of the request with these extensions. Panics like [`Caller::of`].
    pub fn in_extensions(extensions: &Extensions) -> &Self {
        extensions.get().expect("the server identifies every request")
    }

    /// The authenticated user's name, or `anonymous`.
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Whether it showed no user's credentials.
    pub fn is_anonymous(&self) -> bool {
        self.name() == ANONYMOUS
    }

    pub(super) fn grants(&self) -> &Grants {
        &self.identity.grants
    }

    /// The same for all callers with the same grants. Names do not show that: a person's groups may change.
    pub fn grants_digest(&self) -> [u8; 32] {
        *self
            .identity
            .grants_digest
            .get_or_init(|| digest(serde_json::json!(self.grants()).to_string()))
    }

    pub(crate) fn validity(&self) -> &Validity {
        &self.identity.validity
    }

    /// Where the connection came from.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether the caller has `grant` for the service or application called `name`.
    pub fn may(&self, grant: Grant, name: &str) -> bool {
        self.identity.grants.cover(grant, name)
    }

    /// Whether the caller has `grant` for every name, so that a list need not be filtered.
    pub fn may_all(&self, grant: Grant) -> bool {
        self.identity.grants.cover_all(grant)
    }

    /// Fails unless the caller has `grant` for `name`.
    pub fn require(&self, grant: Grant, name: &str) -> Result<(), Denied> {
        self.check(self.may(grant, name), || format!("the grant `{grant}` for {name:?}"))
    }

    /// Fails unless the caller has `grant` for every name.
    pub fn require_all(&self, grant: Grant) -> Result<(), Denied> {
        self.check(self.may_all(grant), || format!("the grant `{grant}` for \"*\""))
    }

    /// Fails unless the caller has `grant` for some name.
    pub fn require_any(&self, grant: Grant) -> Result<(), Denied> {
        self.check(self.identity.grants.cover_any(grant), || format!("the grant `{grant}`"))
    }

    /// Fails unless the caller may act as a node of the cluster.
    pub fn require_peer(&self) -> Result<(), Denied> {
        self.check(self.identity.grants.peer, || "the grant `peer`".to_owned())
    }

    pub(crate) fn require_admission(&self) -> Result<(), Denied> {
        self.check(self.identity.admitted, || "access to this server".to_owned())
    }

    fn check(&self, allowed: bool, lacking: impl FnOnce() -> String) -> Result<(), Denied> {
        match self.name() {
            _ if allowed => Ok(()),
            ANONYMOUS => Err(Denied::NeedsCredentials(lacking())),
            name => Err(Denied::Forbidden { user: name.to_owned(), lacking: lacking() }),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name(), self.address.ip())
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(Self::in_extensions(&parts.extensions).clone())
    }
}

/// A caller lacks a grant.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Denied {
    /// It showed no credentials, and with some it might be allowed: 401 or `UNAUTHENTICATED`.
    #[error("credentials are needed for {0}")]
    NeedsCredentials(String),
    /// Its user is not allowed: 403 or `PERMISSION_DENIED`.
    #[error("the user {user:?} lacks {lacking}")]
    Forbidden {
        /// The user's name.
        user: String,
        /// The grant, in words.
        lacking: String,
    },
}

impl From<Denied> for HttpError {
    fn from(denied: Denied) -> Self {
        let status = match denied {
            Denied::NeedsCredentials(_) => StatusCode::UNAUTHORIZED,
            Denied::Forbidden { .. } => StatusCode::FORBIDDEN,
        };
        Self::new(status, denied)
    }
}

impl From<Denied> for tonic::Status {
    fn from(denied: Denied) -> Self {
        HttpError::from(denied).into()
    }
}

impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        HttpError::from(self).into_response()
    }
}
