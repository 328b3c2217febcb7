//! Who a server takes the visitor for, so that a page offers only what the visitor may do.

use std::time::Duration;

use muster_net::Link;
use muster_proto::access::{Identity, WhoAmIRequest, access_client::AccessClient};
use muster_server_kit::Caller;
use tonic::Status;

use super::{Feed, FeedResult, Publisher};
use crate::upstream::{Upstream, reply};

/// Grants change only when someone edits a server's settings.
const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn who_am_i(link: Link) -> Result<Identity, Status> {
    reply(AccessClient::new(link).who_am_i(WhoAmIRequest {})).await
}

/// Asks the server at this place in [`Upstream::ALL`].
#[derive(Debug)]
pub(crate) struct WhoAmI<const AT: usize>;

impl<const AT: usize> Feed for WhoAmI<AT> {
    type Value = Identity;
    const UPSTREAM: Upstream = Upstream::ALL[AT];

    async fn follow(&self, link: Link, out: &Publisher<Identity>) -> FeedResult {
        loop {
            out.set(who_am_i(link.clone()).await?);
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

/// The caller that a server described, whose grants are then checked by the server's own rules.
pub(crate) fn caller(identity: &Identity) -> Caller {
    Caller::with_grants(&identity.name, identity.grants.clone().unwrap_or_default().into())
}
