//! The servers behind the dashboard: where they are, how one user calls them, and what can go wrong.

use std::{
    collections::HashMap,
    mem::discriminant,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use futures_util::{TryStream, TryStreamExt};
use muster_net::{Address, Credentials, Dialer, Link, ServerUrl};
use muster_sdk::discovery::Roster;
use muster_server_kit::Server;
use parking_lot::Mutex;
use tonic::{Code, Status};

use crate::Settings;

/// A view of a large fleet passes tonic's default of 4 MiB.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 * 1024 * 1024;
/// Longer than the configuration server waits for a fetch.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Upstream {
    Registry,
    Config,
    Turbine,
}

impl Upstream {
    pub(crate) const ALL: [Self; 3] = [Self::Registry, Self::Config, Self::Turbine];

    pub(crate) fn noun(self) -> &'static str {
        ["registry", "configuration server", "aggregator"][self as usize]
    }

    pub(crate) fn binary(self) -> &'static str {
        ["muster-registry", "muster-config", "muster-turbine"][self as usize]
    }

    pub(crate) fn flag(self) -> &'static str {
        ["--registry", "--config-server", "--turbine"][self as usize]
    }
}

/// Why a server gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    #[error("the dashboard knows of no such server")]
    Absent,
    #[error("{}", .0.message())]
    Down(#[source] Status),
    /// The user lacks credentials or a grant.
    #[error("{}", .0.message())]
    Refused(#[source] Status),
    /// The server is up, but this request fails.
    #[error("{}", .0.message())]
    Failed(#[source] Status),
}

/// Errors are equal if a page would show them alike.
impl PartialEq for UpstreamError {
    fn eq(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other) && self.to_string() == other.to_string()
    }
}

impl From<Status> for UpstreamError {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => Self::Refused(status),
            // A connection that breaks in the middle of a stream shows as any of the last three.
            Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled => {
                Self::Down(status)
            }
            _ => Self::Failed(status),
        }
    }
}

enum Location {
    Given(Vec<Address>),
    Registered(Roster),
}

/// The servers' addresses. They come from the settings or the registry, and never from a visitor.
pub(crate) struct Upstreams {
    locations: [Location; 3],
    dialer: Dialer,
}

impl Upstreams {
    pub(crate) fn new(settings: &Settings, server: &Server) -> anyhow::Result<Self> {
        let given = [&settings.server.registry, &settings.own.config_server, &settings.own.turbine];
        ensure!(
            given[1..].iter().copied().flatten().all(|url| url.credentials().is_none()),
            "the dashboard calls with its visitors' credentials: take those out of `config_server` and `turbine`"
        );
        let locate = |upstream: Upstream| match (given[upstream as usize], server.muster()) {
            (urls, Some(muster)) if urls.is_empty() => {
                Location::Registered(muster.discover(upstream.binary()))
            }
            (urls, _) => Location::Given(urls.iter().map(|url| url.address().clone()).collect()),
        };
        Ok(Self { locations: Upstream::ALL.map(locate), dialer: server.dialer().clone() })
    }

    async fn addresses(
        &self,
        upstream: Upstream,
        with_credentials: bool,
    ) -> Result<Vec<Address>, UpstreamError> {
        let roster = match &self.locations[upstream as usize] {
            Location::Given(addresses) => return Ok(addresses.clone()),
            Location::Registered(roster) => roster.settled().await,
        };
        let flag = upstream.flag();
        if let Some(problem) = roster.problem() {
            let why = format!("the dashboard has no {flag} and cannot look it up: {problem}");
            return Err(UpstreamError::Down(Status::unavailable(why)));
        }
        // Any application that may register under the server's name could collect the visitors' passwords.
        if with_credentials && !roster.members().is_empty() {
            return Err(UpstreamError::Failed(Status::failed_precondition(format!(
                "the dashboard shows credentials only to servers that it is told of: start it with {flag}"
            ))));
        }
        Ok(roster.members().iter().map(|member| member.instance().address.clone()).collect())
    }
}

/// One user's connections. Credentials in the servers' URLs are left out, so that no visitor borrows them.
pub(crate) struct Links {
    upstreams: Arc<Upstreams>,
    credentials: Mutex<Option<Credentials>>,
    known: [Mutex<HashMap<Address, CachedLink>>; 3],
}

#[derive(Clone)]
struct CachedLink {
    link: Link,
    failed: Option<Instant>,
}

impl Links {
    pub(crate) fn new(upstreams: Arc<Upstreams>, credentials: Option<Credentials>) -> Self {
        Self { upstreams, credentials: credentials.into(), known: Default::default() }
    }

    pub(crate) fn credentials(&self) -> Option<Credentials> {
        self.credentials.lock().clone()
    }

    /// Has further calls show a provider's newer token, and returns the one that it replaces.
    pub(crate) fn renew(&self, token: Credentials) -> Option<Credentials> {
        self.credentials.lock().replace(token)
    }

    /// Runs `call` on one server after another, until one is not down.
    pub(crate) async fn call<T, F: Future<Output = Result<T, Status>>>(
        &self,
        upstream: Upstream,
        call: impl Fn(Link) -> F,
    ) -> Result<T, UpstreamError> {
        let mut error = UpstreamError::Absent;
        for CachedLink { link, .. } in self.candidates(upstream).await? {
            match call(link.clone()).await.map_err(UpstreamError::from) {
                Err(down @ UpstreamError::Down(_)) => error = down,
                answer => return answer,
            }
            // A server that hangs keeps its connection open, so the next try makes another.
            let failed = CachedLink { link: link.fresh(), failed: Some(Instant::now()) };
            self.known[upstream as usize].lock().insert(link.url().address().clone(), failed);
        }
        Err(error)
    }

    /// The servers of a kind, other than `link`'s.
    pub(crate) async fn others(&self, upstream: Upstream, link: &Link) -> Vec<Link> {
        let all = self.candidates(upstream).await.unwrap_or_default().into_iter();
        all.map(|known| known.link).filter(|other| other.url() != link.url()).collect()
    }

    /// The servers of a kind, with those that failed most recently at the end.
    async fn candidates(&self, upstream: Upstream) -> Result<Vec<CachedLink>, UpstreamError> {
        let credentials = self.credentials();
        let addresses = self.upstreams.addresses(upstream, credentials.is_some()).await?;
        let mut known = self.known[upstream as usize].lock();
        known.retain(|address, known| {
            addresses.contains(address) && known.link.url().credentials() == credentials.as_ref()
        });
        let candidates = addresses.into_iter().map(|address| {
            let entry = known.entry(address).or_insert_with_key(|address| {
                let url = ServerUrl::from(address.clone()).or_credentials(credentials.as_ref());
                CachedLink { link: Link::new(url, self.upstreams.dialer.clone()), failed: None }
            });
            entry.clone()
        });
        let mut candidates: Vec<_> = candidates.collect();
        candidates.sort_by_key(|known| known.failed);
        Ok(candidates)
    }
}

/// The reply to a call, or `UNAVAILABLE` if it takes too long.
pub(crate) async fn reply<T>(
    call: impl Future<Output = Result<tonic::Response<T>, Status>>,
) -> Result<T, Status> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(response) => response.map(tonic::Response::into_inner),
        Err(_) => Err(Status::unavailable(format!("no answer within {CALL_TIMEOUT:?}"))),
    }
}

/// The next message of a stream that should never end.
pub(crate) async fn next_message<S>(stream: &mut S) -> Result<S::Ok, Status>
where
    S: TryStream<Error = Status> + Unpin,
{
    stream.try_next().await?.ok_or_else(|| Status::unavailable("it ended the stream"))
}
