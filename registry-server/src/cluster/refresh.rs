//! Sets an instance's refresh mark on every node.
//!
//! A Spring instance cancels its registration while it refreshes its configuration. The mark makes a node put that cancel
//! off, and any node may get it.

use std::time::Duration;

use futures_util::future::join_all;
use muster_proto::{cluster::peer_client::PeerClient, registry::MarkRefreshRequest};
use tokio::time::sleep;

use super::{Cluster, Neighbour, error::answer};
use crate::{
    model::{InstanceKey, Rejection, wire},
    state::REFRESH_WAIT,
};

const MAX_DURATION: Duration = Duration::from_secs(10 * 60);
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
const REVIEW_INTERVAL: Duration = Duration::from_millis(10);

impl Cluster {
    /// Sets or ends a mark here and on each peer. A peer that fails to take it only applies the cancel at once.
    pub(crate) async fn mark_refresh(&self, request: MarkRefreshRequest) -> Result<(), Rejection> {
        let (key, duration) = read(&request)?;
        let Some(duration) = duration else {
            let peers = self.tell_peers(&request, PEER_TIMEOUT + REFRESH_WAIT);
            tokio::join!(self.end_refresh(&key), peers);
            return Ok(());
        };
        self.registry.with(|state| {
            if !request.renew {
                state.check_refresh_turn(&key, request.at_once as usize)?;
            }
            state.mark_refresh(&key, duration)
        })?;
        self.tell_peers(&request, PEER_TIMEOUT).await;
        Ok(())
    }

    /// Sets or ends a mark for the peer that was asked first.
    pub(super) async fn copy_refresh_mark(
        &self,
        request: &MarkRefreshRequest,
    ) -> Result<(), Rejection> {
        match read(request)? {
            (key, Some(duration)) => {
                self.registry.with(|state| state.mark_refresh(&key, duration))?
            }
            (key, None) => self.end_refresh(&key).await,
        }
        Ok(())
    }

    async fn end_refresh(&self, key: &InstanceKey) {
        while !self.registry.with(|state| state.end_refresh(key)) {
            sleep(REVIEW_INTERVAL).await;
        }
    }

    async fn tell_peers(&self, request: &MarkRefreshRequest, limit: Duration) {
        let heard = self.neighbours().into_iter().filter(|neighbour| neighbour.is_heard);
        let tell = async |peer: Neighbour| {
            let Ok(mut client) = self.links.to(&peer.url).map(PeerClient::new) else { return };
            if let Err(error) = answer(limit, client.mark_refresh(request.clone())).await {
                tracing::debug!(peer = %peer.url, %error, "a peer did not take a refresh mark");
            }
        };
        join_all(heard.map(tell)).await;
    }
}

/// The instance, and how long to mark it for. `None` ends its mark.
fn read(request: &MarkRefreshRequest) -> Result<(InstanceKey, Option<Duration>), Rejection> {
    let duration = wire::read_span("duration", request.duration)?.filter(|span| !span.is_zero());
    Ok((wire::read_key(request.key.clone())?, duration.map(|span| span.min(MAX_DURATION))))
}
