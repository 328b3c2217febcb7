//! The events of a [`Fleet`](super::Fleet). Each is in its subscribers' queues by the time that it is published.

use std::sync::{Arc, Weak};

use futures_util::future::{self, BoxFuture};
use muster_proto::events::{Envelope, Interest, Receipt, Target, unknown_target};
use parking_lot::Mutex;
use serde::Serialize;

use super::directory::Directory;
use crate::events::{Bus, CloudEvent, Inbox, PublishError};

#[derive(Debug, Default)]
pub(super) struct Inboxes(Mutex<Vec<Weak<Inbox>>>);

impl Inboxes {
    /// Sends one of Muster's own events to everyone.
    pub(super) fn announce(&self, mut event: CloudEvent<impl Serialize>) {
        event.source = "/fleet".into();
        // It fails only for a name that no registry would have taken.
        if let Ok(event) = Envelope::of(&event) {
            deliver(&event, &self.addressed_by(&Target::default()));
        }
    }

    fn addressed_by(&self, Target { service, instance }: &Target) -> Vec<Arc<Inbox>> {
        let is_meant = |interest: Interest| {
            (service.is_empty() || interest.service == *service)
                && (instance.is_empty() || interest.instances.contains(instance))
        };
        let mut inboxes = self.0.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        let alive = inboxes.iter().filter_map(Weak::upgrade);
        alive.filter(|inbox| inbox.interest().is_some_and(is_meant)).collect()
    }
}

fn deliver(event: &Envelope, inboxes: &[Arc<Inbox>]) -> u32 {
    let (event_type, json) = (event.event_type(), event.encode());
    inboxes.iter().map(|inbox| u32::from(inbox.deliver(&event_type, &json))).sum()
}

impl Directory {
    fn publish_now(&self, mut event: Envelope, target: &Target) -> Result<Receipt, PublishError> {
        event.stamp("anonymous", target)?;
        let (Target { service, instance }, inboxes) = (target, self.inboxes.addressed_by(target));
        if !service.is_empty() && inboxes.is_empty() {
            let view = self.service(service).view();
            if !view.instances().iter().any(|listed| instance.is_empty() || listed.id == *instance)
            {
                return Err(PublishError::UnknownTarget(unknown_target(target)));
            }
        }
        let subscribers = deliver(&event, &inboxes);
        Ok(Receipt { id: event.id(), subscribers, unreached_nodes: Vec::new() })
    }
}

impl Bus for Directory {
    fn publish(
        &self,
        event: Envelope,
        target: Target,
    ) -> BoxFuture<'_, Result<Receipt, PublishError>> {
        Box::pin(future::ready(self.publish_now(event, &target)))
    }

    fn feed(&self, inbox: Arc<Inbox>) -> BoxFuture<'static, ()> {
        inbox.confirm(u64::MAX);
        self.inboxes.0.lock().push(Arc::downgrade(&inbox));
        Box::pin(future::ready(()))
    }
}
