//! The servers, and our sessions with them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use zookeeper_client::{Client, Connector, Error};

use super::path;
use crate::BackendError;

/// Servers allow 40 s by default, and cut a longer request down to their limit.
const LONGEST_SESSION: Duration = Duration::from_secs(600);
/// Past this many, sessions that nothing uses are closed.
const SESSIONS_KEPT: usize = 4;

/// A session, or the place for one. Its lock makes those who need it share one handshake.
pub(super) type Session = Arc<tokio::sync::Mutex<Option<Client>>>;

pub(super) struct Ensemble {
    hosts: String,
    /// The path that all locks are under, or empty.
    pub(super) root: String,
    connector: Connector,
    /// A lock's lease is its session's timeout, so there is a session for each, in whole seconds.
    sessions: Mutex<HashMap<u64, Session>>,
}

impl Ensemble {
    /// Reads `[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/ROOT]`.
    pub(super) fn parse(address: &str) -> Result<Self, BackendError> {
        let address = address.trim();
        let (authority, root) = address.split_once('/').unwrap_or((address, ""));
        let root = root.trim_end_matches('/');
        let (credentials, hosts) = authority.rsplit_once('@').unzip();
        let hosts: String = hosts.unwrap_or(authority).split_whitespace().collect();
        let is_host = |host: &str| host.parse::<muster_net::Address>().is_ok();
        let is_root = root.is_empty() || path::is_usable(root) && !root.contains('@');
        if !hosts.split(',').all(is_host) || !is_root {
            // The address is not quoted: in a mistyped one, a password may be anywhere.
            return Err(BackendError::permanent(
                "a ZooKeeper address is [USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/ROOT], with \
                 any / in the password percent-encoded",
            ));
        }
        let mut connector = Client::connector().with_fail_eagerly();
        if let Some(credentials) = credentials {
            let credentials: Vec<u8> = percent_decode_str(credentials).collect();
            connector = connector.with_auth("digest", &credentials);
        }
        let root = if root.is_empty() { String::new() } else { format!("/{root}") };
        Ok(Self { hosts, root, connector, sessions: Mutex::default() })
    }

    pub(super) fn session(&self, lease: Duration) -> Session {
        let mut sessions = self.sessions.lock();
        let session = sessions.entry(timeout_of(lease).as_secs()).or_default().clone();
        if sessions.len() > SESSIONS_KEPT {
            sessions.retain(|_, session| Arc::strong_count(session) > 1);
        }
        session
    }

    /// The client of `session`, which begins a new one if the last has ended.
    pub(super) async fn client(&self, session: &Session, lease: Duration) -> Result<Client, Error> {
        let mut session = session.lock().await;
        if let Some(client) = session.as_ref().filter(|client| !client.state().is_terminated()) {
            return Ok(client.clone());
        }
        let connector = self.connector.clone().with_session_timeout(timeout_of(lease));
        Ok(session.insert(connector.connect(&self.hosts).await?).clone())
    }

    pub(super) fn failure(&self, error: &Error) -> BackendError {
        let message = format_args!("ZooKeeper at {}: {error}", self.hosts);
        if is_transient(error) {
            BackendError::transient(message)
        } else {
            BackendError::permanent(message)
        }
    }
}

pub(super) fn is_transient(error: &Error) -> bool {
    use Error::*;
    matches!(
        error,
        ConnectionLoss
            | SessionExpired
            | SessionMoved
            | ClientClosed
            | NoHosts
            | Timeout
            | Throttled
            | NotReadOnly
            | Custom(_)
    )
}

fn timeout_of(lease: Duration) -> Duration {
    Duration::from_secs(lease.min(LONGEST_SESSION).as_secs().max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_hosts_and_a_root() {
        let ensemble = Ensemble::parse(" ann:p@w@one:2181, [::1]:2182,three/shop/eu/\n").unwrap();
        assert_eq!((&*ensemble.hosts, &*ensemble.root), ("one:2181,[::1]:2182,three", "/shop/eu"));
    }

    #[test]
    fn refuses_a_mistyped_address_without_quoting_it() {
        for address in ["", "one,,two", "ann:hunter2", "ann:12/hunter2@one", "zk://one", "one/a//b"]
        {
            let message = Ensemble::parse(address).err().unwrap().to_string();
            assert!(message.contains("HOST[:PORT]") && !message.contains("hunter2"), "{message}");
        }
    }
}
