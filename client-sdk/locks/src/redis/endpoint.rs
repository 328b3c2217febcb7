//! Connects to one Redis server, and sorts its errors into those that may pass and those that will not.

use std::{net::IpAddr, sync::Arc, time::Duration};

use muster_net::{Address, Alpn, Dialer, Io};
use redis::{ErrorKind, RedisConnectionInfo, RedisError, ServerErrorKind};

use crate::BackendError;

/// A server that is silent for this long is taken to be gone. It leaves time for a second try,
/// on a new connection, between a renewal and the end of the default lease.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Marks a generic error as transient. Redis 6 wraps every error from a script in a generic one.
const TRANSIENT_ERRORS: [&str; 5] =
    ["max number of clients", "READONLY", "OOM", "MISCONF", "NOREPLICAS"];

/// A server, and how to log in to it.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) address: Address,
    pub(super) login: RedisConnectionInfo,
    pub(super) dialer: Dialer,
    /// The servers in the URL.
    pub(super) seeds: Arc<[Address]>,
}

impl Endpoint {
    pub(super) async fn dial(&self) -> Result<Io, BackendError> {
        let (mut dialer, host) = (self.dialer.clone(), self.address.host());
        // A hosted cluster announces its nodes by IP address, and their certificates name only the host in the URL.
        if self.address.is_secure()
            && host.parse::<IpAddr>().is_ok()
            && !self.seeds.contains(&self.address)
        {
            dialer = dialer.expecting(self.seeds.iter().map(Address::host).chain([host]));
        }
        let dialled = dialer.dial(&self.address, Alpn::None, Dialer::DEFAULT_TIMEOUT).await;
        Ok(dialled.map_err(|error| self.transient(error))?.io)
    }

    pub(super) fn failure(&self, error: &RedisError) -> BackendError {
        let permanent = match error.kind() {
            ErrorKind::Extension => {
                matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "WRONGTYPE"))
            }
            ErrorKind::Server(ServerErrorKind::ResponseError) => !TRANSIENT_ERRORS
                .iter()
                .any(|words| error.detail().is_some_and(|it| it.contains(words))),
            ErrorKind::AuthenticationFailed
            | ErrorKind::Parse
            | ErrorKind::Server(ServerErrorKind::NoPerm) => true,
            _ => false,
        };
        if permanent { self.permanent(error) } else { self.transient(error) }
    }

    pub(super) fn silent(&self) -> BackendError {
        self.transient("no answer")
    }

    pub(super) fn transient(&self, problem: impl std::fmt::Display) -> BackendError {
        BackendError::transient(format_args!("Redis at {}: {problem}", self.address))
    }

    pub(super) fn permanent(&self, problem: impl std::fmt::Display) -> BackendError {
        BackendError::permanent(format_args!("Redis at {}: {problem}", self.address))
    }
}
