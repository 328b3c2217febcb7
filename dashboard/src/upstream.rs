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
use muster_proto::{config::is_source_outage, registry::Nodes};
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
            _ if is_source_outage(&status) => Self::Failed(status),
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

#[derive(Default)]
struct Peers {
    addresses: Vec<Address>,
    /// No caller without credentials can have added an address, so they may be shown credentials.
    vouched: bool,
}

/// The servers' addresses. They come from the settings or the registry, and never from a visitor.
pub(crate) struct Upstreams {
    locations: [Location; 3],
    /// The registry's other nodes, as one of them last named them.
    peers: Mutex<Peers>,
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
        Ok(Self {
            locations: Upstream::ALL.map(locate),
            peers: Mutex::default(),
            dialer: server.dialer().clone(),
        })
    }

    /// The servers of a kind, each with `credentials` if it may be shown them.
    async fn urls(
        &self,
        upstream: Upstream,
        credentials: Option<&Credentials>,
    ) -> Result<Vec<ServerUrl>, UpstreamError> {
        let url = |address: &Address, is_trusted: bool| {
            ServerUrl::from(address.clone()).or_credentials(credentials.filter(|_| is_trusted))
        };
        let roster = match &self.locations[upstream as usize] {
            Location::Given(addresses) => {
                let mut urls: Vec<_> = addresses.iter().map(|it| url(it, true)).collect();
                if upstream == Upstream::Registry {
                    let peers = self.peers.lock();
                    urls.extend(peers.addresses.iter().map(|it| url(it, peers.vouched)));
                }
                return Ok(urls);
            }
            Location::Registered(roster) => roster.settled().await,
        };
        let flag = upstream.flag();
        if let Some(problem) = roster.problem() {
            let why = format!("the dashboard has no {flag} and cannot look it up: {problem}");
            return Err(UpstreamError::Down(Status::unavailable(why)));
        }
        // Any application that may register under the server's name could collect the visitors' passwords.
        if credentials.is_some() && !roster.members().is_empty() {
            return Err(UpstreamError::Failed(Status::failed_precondition(format!(
                "the dashboard shows credentials only to servers that it is told of: start it with {flag}"
            ))));
        }
        Ok(roster.members().iter().map(|member| url(&member.instance().address, false)).collect())
    }

    fn learn_peers(&self, teller: &Address, nodes: &Nodes) {
        let Location::Given(given) = &self.locations[Upstream::Registry as usize] else { return };
        let urls = nodes.urls.iter().filter_map(|url| url.parse::<ServerUrl>().ok());
        let addresses = urls
            .filter(|url| url.is_as_secure_as(teller) && !given.contains(url.address()))
            .map(|url| url.address().clone());
        let mut peers = self.peers.lock();
        // A node that anyone may have added cannot vouch for others, or for itself.
        let is_trusted =
            given.contains(teller) || (peers.vouched && peers.addresses.contains(teller));
        *peers = Peers { addresses: addresses.collect(), vouched: nodes.vouched && is_trusted };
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

    /// Lets every user fall back on the registry nodes that `teller` names.
    pub(crate) fn learn_peers(&self, teller: &Link, nodes: &Nodes) {
        self.upstreams.learn_peers(teller.url().address(), nodes);
    }

    /// The servers of a kind, other than `link`'s.
    pub(crate) async fn others(&self, upstream: Upstream, link: &Link) -> Vec<Link> {
        let all = self.candidates(upstream).await.unwrap_or_default().into_iter();
        all.map(|known| known.link).filter(|other| other.url() != link.url()).collect()
    }

    /// The servers of a kind, with those that failed most recently at the end.
    async fn candidates(&self, upstream: Upstream) -> Result<Vec<CachedLink>, UpstreamError> {
        let urls = self.upstreams.urls(upstream, self.credentials().as_ref()).await?;
        let mut known = self.known[upstream as usize].lock();
        known.retain(|_, known| urls.contains(known.link.url()));
        let candidates = urls.into_iter().map(|url| {
            let entry = known.entry(url.address().clone()).or_insert_with(|| CachedLink {
                link: Link::new(url, self.upstreams.dialer.clone()),
                failed: None,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_learnt_node_is_shown_credentials_only_if_a_trusted_one_vouches() -> anyhow::Result<()>
    {
        let [given, peer]: [Address; 2] = ["127.0.0.1:1".parse()?, "127.0.0.1:2".parse()?];
        let upstreams = Upstreams {
            locations: Upstream::ALL.map(|_| Location::Given(vec![given.clone()])),
            peers: Mutex::default(),
            dialer: Dialer::default(),
        };
        let credentials = Credentials::basic("ann", "hush");
        for (teller, vouched, is_shown) in [
            (&given, false, false),
            (&peer, true, false),
            (&given, true, true),
            (&peer, true, true),
        ] {
            upstreams.learn_peers(teller, &Nodes { urls: vec![format!("http://{peer}")], vouched });
            let urls = upstreams.urls(Upstream::Registry, Some(&credentials)).await?;
            assert_eq!(urls[1].credentials().is_some(), is_shown);
        }
        Ok(())
    }
}
