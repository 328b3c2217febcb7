//! What the configuration server serves, and what its watchers made of it.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use muster_proto::config::{
    Change, DescribeRequest, DescribeResponse, DiffRequest, DiffResponse, GetStatusRequest,
    GetStatusResponse, HistoryRequest, HistoryResponse, ListWatchersRequest, Setting, Watcher,
    config_insight_client::ConfigInsightClient,
};
use muster_sdk::net::Link;
use tonic::Status;

use super::{Ended, Feed, Outlet, POLL};
use crate::upstream::{MAX_MESSAGE_BYTES, Trouble, Upstream, reply};

/// A read makes the server fetch from its remote, so an open page repeats one only this often, or when a head moves.
const REREAD: Duration = Duration::from_secs(10);

type Client = ConfigInsightClient<Link>;

fn client(link: Link) -> Client {
    ConfigInsightClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

impl Feed for GetStatusRequest {
    type Value = GetStatusResponse;
    const UPSTREAM: Upstream = Upstream::Config;

    async fn follow(&self, link: Link, out: &Outlet<Self::Value>) -> Ended {
        let mut client = client(link);
        loop {
            out.set(reply(client.get_status(GetStatusRequest {})).await?);
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Feed for ListWatchersRequest {
    type Value = Vec<Watcher>;
    const UPSTREAM: Upstream = Upstream::Config;

    async fn follow(&self, link: Link, out: &Outlet<Self::Value>) -> Ended {
        let ask = |link| async move { reply(client(link).list_watchers(self.clone())).await };
        loop {
            let mut watchers = ask(link.clone()).await?.watchers;
            // Each server knows only its own watchers. Those of one that is down move to another.
            let others = out.links.others(Upstream::Config, &link).await.into_iter().map(ask);
            watchers
                .extend(join_all(others).await.into_iter().flatten().flat_map(|it| it.watchers));
            out.set(watchers);
            tokio::time::sleep(POLL).await;
        }
    }
}

/// A question whose answer comes from the repository's files.
pub(crate) trait Read: std::fmt::Debug + Send + Sync + 'static {
    type Answer: Clone + Default + PartialEq + Send + Sync + 'static;
    /// Whether an uncommitted save can change the answer.
    const SEES_SAVES: bool = true;

    /// The answer, with its secrets masked.
    fn read(
        &self,
        client: &mut Client,
    ) -> impl Future<Output = Result<Self::Answer, Status>> + Send;
}

/// Repeats a [`Read`] whenever its answer may have changed.
#[derive(Debug)]
pub(crate) struct Reread<R>(pub(crate) R);

impl<R: Read> Feed for Reread<R> {
    type Value = R::Answer;
    const UPSTREAM: Upstream = Upstream::Config;

    async fn follow(&self, link: Link, out: &Outlet<R::Answer>) -> Ended {
        let (mut client, mut last) = (client(link), None::<(Instant, Vec<_>)>);
        loop {
            let repositories = reply(client.get_status(GetStatusRequest {})).await?.repositories;
            let in_place =
                repositories.iter().all(|it| it.fetched.is_none() && it.error.is_empty());
            let heads: Vec<_> =
                repositories.into_iter().map(|repository| repository.head).collect();
            let fresh =
                last.as_ref().is_some_and(|(at, seen)| *seen == heads && at.elapsed() < REREAD);
            if !fresh || (in_place && R::SEES_SAVES) {
                match self.0.read(&mut client).await {
                    Ok(answer) => out.set(answer),
                    Err(status) => match Trouble::from(status.clone()) {
                        // An unknown label or a broken file is an answer too, and asking sooner would not change it.
                        failed @ Trouble::Failed(_) => out.fail(failed),
                        _ => return Err(status),
                    },
                }
                last = Some((Instant::now(), heads));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Read for DescribeRequest {
    type Answer = DescribeResponse;

    async fn read(&self, client: &mut Client) -> Result<DescribeResponse, Status> {
        let mut answer = reply(client.describe(self.clone())).await?;
        answer.settings.iter_mut().for_each(mask);
        Ok(answer)
    }
}

impl Read for HistoryRequest {
    type Answer = HistoryResponse;
    const SEES_SAVES: bool = false;

    async fn read(&self, client: &mut Client) -> Result<HistoryResponse, Status> {
        let mut answer = reply(client.history(self.clone())).await?;
        answer.revisions.iter_mut().flat_map(|it| &mut it.changes).for_each(mask_change);
        Ok(answer)
    }
}

impl Read for DiffRequest {
    type Answer = DiffResponse;

    async fn read(&self, client: &mut Client) -> Result<DiffResponse, Status> {
        let mut answer = reply(client.diff(self.clone())).await?;
        answer.changes.iter_mut().for_each(mask_change);
        Ok(answer)
    }
}

fn mask(setting: &mut Setting) {
    super::mask(&setting.key, &mut setting.text);
}

fn mask_change(change: &mut Change) {
    change.before.iter_mut().chain(&mut change.after).for_each(mask);
}
