//! Feeds from the aggregator: a stream of current figures, and one command's history, which is polled.

use std::time::Duration;

use muster_net::Link;
use muster_proto::turbine::{
    GetHistoryRequest, History, View, ViewRequest, turbine_client::TurbineClient,
};

use super::{Feed, FeedResult, POLL_INTERVAL, Publisher};
use crate::upstream::{MAX_MESSAGE_BYTES, Upstream, next_message, reply};

impl Feed for ViewRequest {
    type Value = View;
    const UPSTREAM: Upstream = Upstream::Turbine;
    /// Short, since each pause in typing a search starts another.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

    async fn follow(&self, link: Link, out: &Publisher<View>) -> FeedResult {
        let mut client = TurbineClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut views = reply(client.watch(self.clone())).await?;
        loop {
            out.set(next_message(&mut views).await?);
        }
    }
}

impl Feed for GetHistoryRequest {
    type Value = History;
    const UPSTREAM: Upstream = Upstream::Turbine;

    async fn follow(&self, link: Link, out: &Publisher<History>) -> FeedResult {
        let mut client = TurbineClient::new(link);
        loop {
            out.set(reply(client.get_history(self.clone())).await?);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
