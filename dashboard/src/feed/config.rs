//! Feeds from the configuration server: its status, its watchers, its rollouts and an application's values. All are polled.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use muster_net::Link;
use muster_proto::{
    config::{
        DescribeRequest, DescribeResponse, DiffRequest, DiffResponse, GetRequest, GetStatusRequest,
        GetStatusResponse, HistoryRequest, HistoryResponse, ListWatchersRequest, Selector, Watcher,
        config_client::ConfigClient, config_insight_client::ConfigInsightClient,
    },
    rollout::{self, rollouts_client::RolloutsClient},
};
use tonic::Status;

use super::{Feed, FeedResult, POLL_INTERVAL, Publisher};
use crate::upstream::{MAX_MESSAGE_BYTES, Upstream, UpstreamError, reply};

/// A query makes the server fetch from its remote, so a page repeats it only this often, or when a head moves.
const QUERY_INTERVAL: Duration = Duration::from_secs(10);

type Client = ConfigInsightClient<Link>;

fn client(link: Link) -> Client {
    ConfigInsightClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

impl Feed for GetStatusRequest {
    type Value = GetStatusResponse;
    const UPSTREAM: Upstream = Upstream::Config;

    async fn follow(&self, link: Link, out: &Publisher<Self::Value>) -> FeedResult {
        let mut client = client(link);
        loop {
            out.set(reply(client.get_status(GetStatusRequest {})).await?);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Feed for rollout::ListRequest {
    type Value = rollout::ListResponse;
    const UPSTREAM: Upstream = Upstream::Config;

    async fn follow(&self, link: Link, out: &Publisher<Self::Value>) -> FeedResult {
        let mut client = RolloutsClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES);
        loop {
            out.set(reply(client.list(self.clone())).await?);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Feed for ListWatchersRequest {
    type Value = Vec<Watcher>;
    const UPSTREAM: Upstream = Upstream::Config;

    async fn follow(&self, link: Link, out: &Publisher<Self::Value>) -> FeedResult {
        let ask = |link| async move { reply(client(link).list_watchers(self.clone())).await };
        loop {
            let mut watchers = ask(link.clone()).await?.watchers;
            // Each server knows only its own watchers. Those of one that is down move to another.
            let others = out.links.others(Upstream::Config, &link).await.into_iter().map(ask);
            watchers
                .extend(join_all(others).await.into_iter().flatten().flat_map(|it| it.watchers));
            out.set(watchers);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// A request that the server answers by reading the repository.
pub(crate) trait Query: std::fmt::Debug + Send + Sync + 'static {
    type Answer: Clone + Default + PartialEq + Send + Sync + 'static;
    /// Whether an uncommitted save can change the answer.
    const READS_WORK_TREE: bool = true;

    fn read(&self, link: Link) -> impl Future<Output = Result<Self::Answer, Status>> + Send;
}

/// Repeats a [`Query`] whenever its answer may have changed.
#[derive(Debug)]
pub(crate) struct Polled<R>(pub(crate) R);

impl<R: Query> Feed for Polled<R> {
    type Value = R::Answer;
    const UPSTREAM: Upstream = Upstream::Config;

    async fn follow(&self, link: Link, out: &Publisher<R::Answer>) -> FeedResult {
        let (mut client, mut last) = (client(link.clone()), None::<(Instant, Vec<_>)>);
        loop {
            let repositories = reply(client.get_status(GetStatusRequest {})).await?.repositories;
            let in_place =
                repositories.iter().all(|it| it.fetched.is_none() && it.error.is_empty());
            let heads: Vec<_> =
                repositories.into_iter().map(|repository| repository.head).collect();
            let fresh = last
                .as_ref()
                .is_some_and(|(at, seen)| *seen == heads && at.elapsed() < QUERY_INTERVAL);
            if !fresh || (in_place && R::READS_WORK_TREE) {
                match self.0.read(link.clone()).await {
                    Ok(answer) => out.set(answer),
                    Err(status) => match UpstreamError::from(status.clone()) {
                        // An unknown label or a broken file stays so until the repository changes, so do not retry sooner.
                        failed @ UpstreamError::Failed(_) => out.fail(failed),
                        _ => return Err(status),
                    },
                }
                last = Some((Instant::now(), heads));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Query for DescribeRequest {
    type Answer = DescribeResponse;

    async fn read(&self, link: Link) -> Result<DescribeResponse, Status> {
        reply(client(link).describe(self.clone())).await
    }
}

impl Query for HistoryRequest {
    type Answer = HistoryResponse;
    const READS_WORK_TREE: bool = false;

    async fn read(&self, link: Link) -> Result<HistoryResponse, Status> {
        reply(client(link).history(self.clone())).await
    }
}

impl Query for DiffRequest {
    type Answer = DiffResponse;

    async fn read(&self, link: Link) -> Result<DiffResponse, Status> {
        reply(client(link).diff(self.clone())).await
    }
}

/// One value that is encrypted or comes from Vault, as its application is sent it.
#[derive(Debug)]
pub(crate) struct Plaintext {
    pub(crate) selector: Selector,
    pub(crate) key: String,
}

impl Query for Plaintext {
    type Answer = String;

    async fn read(&self, link: Link) -> Result<String, Status> {
        let mut client = ConfigClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let request = GetRequest { selector: Some(self.selector.clone()) };
        let sources = reply(client.get(request)).await?.sources.into_iter();
        let winner = sources.flat_map(|source| source.properties).find(|it| it.key == self.key);
        winner.map(|it| it.text).ok_or_else(|| Status::not_found("no file sets the key any more"))
    }
}
