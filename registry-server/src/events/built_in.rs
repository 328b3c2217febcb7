//! The registry's own events. Each node makes them from its merged view, for its own subscribers, so none is relayed.

use std::sync::Arc;

use muster_proto::events::{Envelope, Forwarded, InvalidEvent};
use muster_sdk::events::{CloudEvent, ClusterChanged, Event, InstanceChanged};
use serde::Serialize;
use tokio::{sync::broadcast::error::RecvError, time::Instant};

use super::{Events, subscriber::Filter};
use crate::state::Change;

impl Events {
    pub(super) fn announce_changes(self: Arc<Self>) -> impl Future<Output = ()> {
        let (mut transitions, mut nodes) = (self.registry.transitions(), self.registry.nodes());
        async move {
            loop {
                tokio::select! {
                    transition = transitions.recv() => match transition {
                        Ok(change) => self.announce_instance(&change),
                        Err(RecvError::Lagged(_)) => {
                            let reason = "instances changed faster than events could be made";
                            self.hub.send_gap(reason, Instant::now(), follows_instances);
                        }
                        Err(RecvError::Closed) => return,
                    },
                    Ok(()) = nodes.changed() => {
                        let nodes = nodes.borrow_and_update().iter().map(ToString::to_string).collect();
                        self.announce(CloudEvent::new(ClusterChanged::TYPE, ClusterChanged { nodes }));
                    }
                }
            }
        }
    }

    fn announce_instance(&self, Change { service, listing, kind }: &Change) {
        let status =
            if kind.is_removal() { InstanceChanged::GONE } else { listing.status().name() };
        if !self.hub.is_wanted(InstanceChanged::type_for(status)) {
            return;
        }
        let record = &listing.record;
        let change = InstanceChanged {
            service: service.to_string(),
            id: listing.id.to_string(),
            host: record.host().to_owned(),
            port: if record.secure_port == 0 { record.port } else { record.secure_port },
            status: status.to_owned(),
        };
        self.announce(change.into_event());
    }

    fn announce(&self, event: CloudEvent<impl Serialize>) {
        let (event_type, about) = (event.event_type.clone(), event.subject.clone());
        match self.own_event(event) {
            Ok(event) => {
                let (event, about) = (event.encode(), about.unwrap_or_default());
                self.hub.deliver(&Forwarded { event, r#type: event_type, target: None, about });
            }
            Err(error) => tracing::error!(%error, event_type, "cannot make an event"),
        }
    }

    /// Makes this node the event's source.
    pub(super) fn own_event(
        &self,
        mut event: CloudEvent<impl Serialize>,
    ) -> Result<Envelope, InvalidEvent> {
        event.source.clone_from(&self.url);
        Envelope::of(&event)
    }
}

fn follows_instances(filter: &Filter) -> bool {
    let statuses = ["UP", "DOWN", "DRAINING", InstanceChanged::GONE];
    statuses.into_iter().any(|status| filter.wants_type(InstanceChanged::type_for(status)))
}
