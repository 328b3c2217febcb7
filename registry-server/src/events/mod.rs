//! Events: checked and encoded once on the node that takes them, and then handed to subscribers on every node.
//!
//! `hub` holds this node's subscribers, and `relay` carries events to the other nodes. `grpc` and `http` are the edges.

mod built_in;
mod grpc;
mod http;
mod hub;
mod outbox;
mod relay;
mod subscriber;

use std::{collections::BTreeSet, sync::Arc};

use ::http::StatusCode;
use muster_proto::events::{
    CONFIG_CHANGED_TYPE, Envelope, Forwarded, InvalidEvent, REFRESH_TYPE, Receipt, Target,
    unknown_target,
};
use muster_proto::journal::{EVERY_SERVICE, Entry, EntryKind};
use muster_server_kit::{Caller, Grant, HttpError, Server};
use tokio_util::sync::CancellationToken;

use self::{hub::Hub, relay::Relay};
use crate::{
    cluster::Cluster,
    model::{NodeId, Rejection, check_name, parse_service},
    registry::Registry,
};

/// This node's part in the fleet's events.
struct Events {
    url: String,
    registry: Registry,
    hub: Arc<Hub>,
    relay: Relay,
    stopping: CancellationToken,
}

pub(crate) fn mount(
    server: &mut Server,
    registry: &Registry,
    cluster: &Arc<Cluster>,
    node: NodeId,
) {
    let hub = Arc::new(Hub::new(registry.rules().capacity.subscribers, server.metrics()));
    let events = Arc::new(Events {
        url: server.url().to_string(),
        registry: registry.clone(),
        relay: Relay::new(node, cluster.clone(), hub.clone()),
        hub,
        stopping: server.stopping(),
    });
    grpc::mount(server, &events);
    server.http(http::routes(events.clone()));
    server.spawn(events.clone().announce_changes());
    let following = events.clone();
    server.spawn(async move { following.relay.follow_peers(following.registry.nodes()).await });
    server.on_stop(async move { events.relay.leave().await });
}

impl Events {
    /// Returns once every node has handed the event on, or has been given up on.
    async fn publish(
        &self,
        caller: &Caller,
        mut event: Envelope,
        target: Target,
    ) -> Result<Receipt, HttpError> {
        let (event_type, target) = (event.event_type(), read_target(target)?);
        let grant = if event_type == REFRESH_TYPE { Grant::Operate } else { Grant::Publish };
        let mut about = String::new();
        if event_type == CONFIG_CHANGED_TYPE {
            let missing = || invalid(InvalidEvent::attribute("subject", "is missing"));
            about =
                muster_proto::ServiceName::new(&event.text("subject").ok_or_else(missing)?).into();
            caller.require(grant, &about)?;
        } else if target == Target::default() {
            caller.require_all(grant)?;
        }
        let target = self.resolve(caller, grant, target).await?;
        event.stamp(caller.name(), &target).map_err(invalid)?;

        let id = event.id();
        let Target { service, instance } = &target;
        if grant == Grant::Operate {
            tracing::info!(by = %caller, service, instance, "asked for a refresh");
            let whom = match (service.as_str(), instance.as_str()) {
                ("", _) => "every service".to_owned(),
                (service, "") => service.to_owned(),
                (service, instance) => format!("{service}/{instance}"),
            };
            let entry = Entry::new(
                EntryKind::Refresh,
                format!("Asked {whom} to read its configuration again"),
            )
            .in_services([if service.is_empty() { EVERY_SERVICE } else { service }])
            .at_instance(instance);
            self.registry.journal().record(entry.done_by(caller.name()));
        } else {
            tracing::debug!(by = %caller, id, event_type, service, instance, "published an event");
        }
        let event =
            Forwarded { event: event.encode(), r#type: event_type, target: Some(target), about };
        let elsewhere = self.relay.forward(&event);
        self.hub.published.inc();
        let here = self.hub.deliver(&event);
        let (elsewhere, unreached_nodes) = elsewhere.await;
        Ok(Receipt { id, subscribers: here + elsewhere, unreached_nodes })
    }

    /// Checks that the target exists and may be sent to, and fills in the service of an instance.
    async fn resolve(
        &self,
        caller: &Caller,
        grant: Grant,
        mut target: Target,
    ) -> Result<Target, HttpError> {
        if target == Target::default() {
            return Ok(target);
        } else if target.service.is_empty() {
            caller.require_any(grant)?;
        } else {
            caller.require(grant, &target.service)?;
        }
        let allowed = |service: &String| caller.may(grant, service);
        let mut services: BTreeSet<_> = self.find(&target).into_iter().filter(allowed).collect();
        if services.is_empty() {
            // It may have registered on another node a moment ago, or subscribe there without registering.
            _ = self.registry.serving().wait_for(|serving| *serving).await;
            let elsewhere = self.relay.find(&target).await;
            services.extend(elsewhere.into_iter().chain(self.find(&target)).filter(allowed));
        }
        if services.len() > 1 {
            let fault = format!("instances of {services:?} have that id, so name the service too");
            return Err(HttpError::bad_request(fault));
        }
        target.service =
            services.pop_first().ok_or_else(|| HttpError::not_found(unknown_target(&target)))?;
        Ok(target)
    }

    /// The services in which this node knows `target` to be listed, or else subscribed.
    fn find(&self, target: &Target) -> Vec<String> {
        let Target { service: name, instance } = target;
        let listed: Vec<String> = self.registry.with(|state| {
            if name.is_empty() {
                let having = state.services().filter(|(_, it)| it.listing(instance).is_some());
                return having.map(|(name, _)| name.to_string()).collect();
            }
            let service = state.service(name);
            let having = service.filter(|it| instance.is_empty() || it.listing(instance).is_some());
            having.map(|_| name.clone()).into_iter().collect()
        });
        if listed.is_empty() { self.hub.find(target) } else { listed }
    }
}

/// Checks the names that are given, and puts the service in lower case.
fn read_target(Target { mut service, instance }: Target) -> Result<Target, HttpError> {
    let refuse = |rejection: Rejection| HttpError::bad_request(rejection);
    if !service.is_empty() {
        service = parse_service(&service).map_err(refuse)?.to_string();
    }
    if !instance.is_empty() {
        check_name("instance", &instance).map_err(refuse)?;
    }
    Ok(Target { service, instance })
}

fn invalid(event: InvalidEvent) -> HttpError {
    match event {
        InvalidEvent::TooLarge { .. } => HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, event),
        _ => HttpError::bad_request(event),
    }
}
