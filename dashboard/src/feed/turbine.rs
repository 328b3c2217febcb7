//! The aggregator's figures.

use std::time::Duration;

use muster_net::Link;
use muster_proto::turbine::{
    GetHistoryRequest, History, View, ViewRequest, turbine_client::TurbineClient,
};

use super::{Ended, Feed, Outlet, POLL};
use crate::upstream::{MAX_MESSAGE_BYTES, Upstream, next_message, reply};

impl Feed for ViewRequest {
    type Value = View;
    const UPSTREAM: Upstream = Upstream::Turbine;
    /// Short, since each pause in typing a search starts another.
    const LINGER: Duration = Duration::from_secs(5);

    async fn follow(&self, link: Link, out: &Outlet<View>) -> Ended {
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

    async fn follow(&self, link: Link, out: &Outlet<History>) -> Ended {
        let mut client = TurbineClient::new(link);
        loop {
            out.set(reply(client.get_history(self.clone())).await?);
            tokio::time::sleep(POLL).await;
        }
    }
}
