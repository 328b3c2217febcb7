//! Follows the instances that an Eureka server lists but does not replicate, as when it has not been told of this node.
//!
//! Its list comes from a cache and includes what this node has sent it. So the list only renews instances that nothing
//! else renews, and replicated writes always win.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};

use super::client::Client;
use super::outbox::Outbox;
use crate::eureka::record::{self, NATIVE_SID, last_dirty};
use crate::eureka::refusal::Refusal;
use crate::eureka::wire::{Format, InstanceInfo, Status};
use crate::eureka::writes::Writes;
use crate::model::InstanceKey;
use crate::state::{ChangeKind, Origin};

/// The list is fetched as often as Eureka's clients fetch it, or once in the shortest lease that depends on it.
const MAX_INTERVAL: Duration = Duration::from_secs(30);
const MIN_INTERVAL: Duration = Duration::from_secs(1);

/// For this long a list may still show an instance that has gone.
const STALE_LISTING: Duration = Duration::from_secs(60);

/// Heartbeats do not clear Eureka's caches, which last 180 s and 30 s. An instance that shows no renewal for longer than
/// that is dead, and only being kept by self-preservation.
const STALE_RENEWAL: Duration = Duration::from_secs(240);

/// One instance in the last list.
struct Seen {
    /// Its `lastRenewalTimestamp`, and when that was first seen.
    renewal: (Option<String>, Instant),
    overridden: Option<Status>,
    /// This node keeps it listed only because the list has it.
    followed: bool,
}

pub(super) struct Follower {
    client: Client,
    /// Open while the peer is an Eureka server.
    outbox: Arc<Outbox>,
    seen: HashMap<InstanceKey, Seen>,
}

impl Follower {
    pub(super) fn new(client: Client, outbox: Arc<Outbox>) -> Self {
        Self { client, outbox, seen: HashMap::new() }
    }

    /// Never returns.
    pub(super) async fn run(mut self, writes: Writes<'_>) {
        let mut interval = MIN_INTERVAL;
        loop {
            sleep(interval).await;
            writes.relay.forget_old_replications();
            let mut problem = None;
            if !self.outbox.is_open() {
                self.seen.clear();
                interval = MIN_INTERVAL;
            } else {
                match self.client.instances().await {
                    Ok(list) => interval = self.take_list(&list, writes).await,
                    Err(error) => {
                        (problem, interval) = (Some(error.to_string()), interval.max(error.pause()))
                    }
                }
            }
            writes.relay.note_problem("follow", self.client.url(), problem);
        }
    }

    /// Returns how soon the next list is needed.
    async fn take_list(&mut self, list: &[Box<RawValue>], writes: Writes<'_>) -> Duration {
        let (mut earlier, mut interval) = (std::mem::take(&mut self.seen), MAX_INTERVAL);
        for json in list {
            tokio::task::consume_budget().await;
            // What cannot be copied was logged when this node joined.
            let Ok(instance) = InstanceInfo::read(json.get(), Format::Json) else { continue };
            let Ok(key) = InstanceKey::new(&instance.app, &instance.id) else { continue };
            let (before, renewed_at) = (earlier.remove(&key), last_renewal(json));
            let since = before
                .as_ref()
                .filter(|before| renewed_at.is_some() && before.renewal.0 == renewed_at)
                .map_or_else(Instant::now, |before| before.renewal.1);
            let (overridden, lease) = (instance.overridden, record::lease(&instance.details));
            let followed = since.elapsed() < STALE_RENEWAL
                && depends_on_list(&key, &instance, before.as_ref(), writes)
                && follow(&key, instance, before.as_ref(), writes).await.is_ok();
            if followed {
                interval = interval.min(lease);
            }
            self.seen.insert(key, Seen { renewal: (renewed_at, since), overridden, followed });
        }
        for (key, _) in earlier.into_iter().filter(|(_, gone)| gone.followed) {
            let own = writes.permit.api.inspect(|view| view.lease_info(&key));
            if own.is_some_and(|own| own.origin == Origin::Relayed)
                && !writes.relay.is_replicated(&key)
            {
                _ = writes.cancel(&key);
            }
        }
        interval.max(MIN_INTERVAL)
    }
}

/// Whether the list is the only evidence that an instance is alive.
fn depends_on_list(
    key: &InstanceKey,
    instance: &InstanceInfo,
    before: Option<&Seen>,
    writes: Writes,
) -> bool {
    if instance.details.sid.as_deref() == Some(NATIVE_SID) || writes.relay.is_replicated(key) {
        return false;
    }
    writes.permit.api.inspect(|view| match (view.lease_info(key), view.listing(key)) {
        (Some(own), _) => own.origin == Origin::Relayed,
        (None, Some(listing)) => listing.suspect,
        (None, None) => view.removal_within(key, STALE_LISTING).is_none_or(|(last, kind)| {
            let lapsed_for_want_of_a_list =
                kind == ChangeKind::Lapsed && before.is_some_and(|before| before.followed);
            lapsed_for_want_of_a_list
                || instance.details.last_dirty > Some(last_dirty(&last.record))
        }),
    })
}

/// Makes the writes that the server would have replicated.
async fn follow(
    key: &InstanceKey,
    instance: InstanceInfo<'_>,
    before: Option<&Seen>,
    writes: Writes<'_>,
) -> Result<(), Refusal> {
    let overridden = instance.overridden;
    if writes.heartbeat(key, instance.details.last_dirty).is_err() {
        writes.register(instance).await?;
    }
    // Only a change counts, since the list is slow to show an override that was set here.
    if before.is_some_and(|before| before.overridden != overridden) {
        let own = writes.permit.api.inspect(|view| view.listing(key)?.status_override());
        if own.map(Status::for_eureka) != overridden {
            writes.set_override(key, overridden).await?;
        }
    }
    Ok(())
}

fn last_renewal(instance: &RawValue) -> Option<String> {
    let instance: serde_json::Value = serde_json::from_str(instance.get()).ok()?;
    Some(instance.pointer("/leaseInfo/lastRenewalTimestamp")?.to_string())
}
