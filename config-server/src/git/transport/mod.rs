//! The network side of a fetch.
//!
//! libgit2 opens no connection and sees no URL. A [`Transport`] connects over HTTP, SSH or git's own protocol, and gives
//! a [`Session`], which reads the remote's list of branches and tags. Most fetches end there. When something has moved,
//! the session is lent to libgit2, which negotiates a pack over it and indexes that.

mod http;
mod known_hosts;
mod private_key;
mod proxy;
mod session;
mod smart;
mod ssh;
mod tls;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use bytes::{Bytes, BytesMut};
use muster_net::{Address, Alpn, Dialer, Io, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use self::{
    http::HttpLink,
    session::{FLUSH, SLACK, packet},
    ssh::SshLink,
};
pub(super) use self::{
    known_hosts::HostCheck,
    session::{Advertisement, Session},
    smart::{download, register},
    tls::trust_authorities,
};
use super::{Remote, error::FetchError, remote::Endpoint, throttle::AccountId};
use crate::settings::GitSettings;

/// How to reach one repository.
#[derive(Debug)]
pub(super) struct Transport {
    endpoint: Endpoint,
    username: Option<String>,
    password: Option<Secret>,
    settings: Arc<GitSettings>,
    /// Whether the HTTP host has asked for credentials before, so that it need not ask each time.
    expects_login: bool,
    /// Ends a download, which runs on a thread of its own.
    stop: CancellationToken,
}

impl Transport {
    pub(super) fn new(
        remote: &Remote,
        settings: Arc<GitSettings>,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            endpoint: remote.endpoint()?,
            username: settings.username.clone().or_else(|| remote.username.clone()),
            password: settings.password.clone().or_else(|| remote.password.clone()),
            settings,
            expects_login: false,
            stop,
        })
    }

    pub(super) fn account(&self) -> AccountId {
        AccountId {
            host: self.endpoint.address(),
            username: self.username.clone(),
            password: self.password.clone(),
            ssh: self.settings.ssh.clone(),
        }
    }

    /// The repository's folder, if it is on this machine and so takes no connection.
    pub(super) fn local_path(&self) -> Option<&Path> {
        match &self.endpoint {
            Endpoint::Local(path) => Some(path),
            Endpoint::Http(_) | Endpoint::Ssh { .. } | Endpoint::Git { .. } => None,
        }
    }

    /// Connects, logs in and asks for the repository.
    pub(super) async fn connect(&mut self) -> Result<Session, FetchError> {
        let timeout = self.settings.timeout;
        let link = within(timeout.saturating_mul(SLACK), self.open()).await?;
        Ok(Session::new(link, timeout, self.stop.clone()))
    }

    async fn open(&mut self) -> Result<Link, FetchError> {
        match self.endpoint.clone() {
            Endpoint::Http(url) => Ok(Link::Http(Box::new(HttpLink::open(self, url).await?))),
            Endpoint::Ssh { user, address, path } => {
                let user = user.as_deref().or(self.username.as_deref()).unwrap_or("git");
                Ok(Link::Ssh(Box::new(SshLink::open(self, user, &address, &path).await?)))
            }
            Endpoint::Git { address, path } => {
                let mut link = Link::Git(dial(&address, self.settings.timeout).await?);
                // A daemon may choose the repository by this name, which has no port unless the URI needs one.
                let host = address.to_string();
                let host = host.strip_suffix(":9418").unwrap_or(&host);
                link.send(packet(format!("git-upload-pack {path}\0host={host}\0")).into()).await?;
                Ok(link)
            }
            Endpoint::Local(path) => Err(anyhow!("{} is not a remote", path.display()).into()),
        }
    }
}

/// A connection to the remote's `git-upload-pack`.
enum Link {
    Http(Box<HttpLink>),
    Ssh(Box<SshLink>),
    Git(Io),
}

impl Link {
    /// Over HTTP each request stands alone, and its response ends the last one's.
    fn is_stateless(&self) -> bool {
        matches!(self, Self::Http(_))
    }

    async fn send(&mut self, request: Bytes) -> Result<(), FetchError> {
        match self {
            Self::Http(link) => link.send(request).await,
            Self::Ssh(link) => link.send(request).await,
            Self::Git(io) => Ok(io.write_all(&request).await.context("cannot send")?),
        }
    }

    /// The next bytes, or `None` at their end.
    async fn receive(&mut self) -> Result<Option<Bytes>, FetchError> {
        match self {
            Self::Http(link) => link.receive().await,
            Self::Ssh(link) => link.receive().await,
            Self::Git(io) => {
                let mut bytes = BytesMut::with_capacity(16 << 10);
                let count = io.read_buf(&mut bytes).await.context("cannot receive")?;
                Ok((count > 0).then(|| bytes.freeze()))
            }
        }
    }

    /// Says that nothing more is wanted, or else the host would log an error. Nobody waits for that.
    fn close(mut self) {
        if self.is_stateless() {
            return;
        }
        tokio::spawn(tokio::time::timeout(Duration::from_secs(1), async move {
            let _ = self.send(FLUSH.into()).await;
            if let Self::Ssh(link) = self {
                link.close().await;
            }
        }));
    }
}

/// Opens a plain TCP connection.
async fn dial(address: &Address, timeout: Duration) -> anyhow::Result<Io> {
    let plain = Address::new(address.host(), address.port(), false);
    let connection = Dialer::default().dial(&plain, Alpn::None, timeout).await;
    Ok(connection.with_context(|| format!("cannot connect to {address}"))?.io)
}

async fn within<T>(
    timeout: Duration,
    step: impl Future<Output = Result<T, FetchError>>,
) -> Result<T, FetchError> {
    let outcome = tokio::time::timeout(timeout, step).await;
    outcome.map_err(|_| anyhow!("the remote did not answer in {timeout:?}"))?
}
