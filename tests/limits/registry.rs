//! The registry, over gRPC.

mod dns;
mod xds;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream};
use muster_harness::{Launch, Server};
use muster_net::Link;
use muster_proto::registry::{
    EditRequest, Instance, InstanceKey, ListServicesRequest, Ping, RegisterRequest, WatchRequest,
    WatchResponse, Watcher, registry_client::RegistryClient, watch_request::Request,
    watch_response::Response,
};
use tonic::Streaming;

use crate::{
    KIB,
    caps::Capped,
    requests::{call_padded, link},
};

const HOST: &str = "127.0.0.1";

limits! {
    service_name: node(), 255, "the limit is 255" => async |node, bytes| {
        register(node, Instance { service: "s".repeat(bytes), ..instance("a") }).await
    };
    id: node(), 512, "the limit is 512" => async |node, bytes| {
        register(node, instance(&"i".repeat(bytes))).await
    };
    host: node(), 512, "the limit is 512" => async |node, bytes| {
        register(node, Instance { host: "h".repeat(bytes), ..instance("a") }).await
    };
    instance_with_metadata: node(), 32 * KIB, "the limit is 32768" => async |node, bytes| {
        let value = "v".repeat(bytes - HOST.len() - "k".len() - 10);
        register(node, Instance { metadata: [("k".into(), value)].into(), ..instance("a") }).await
    };
    edited_key: node(), 512, "the limit is 512" => async |node, bytes| {
        edit(node, "k".repeat(bytes), String::new()).await
    };
    edited_metadata: node(), 4 * KIB, "the limit is 4096" => async |node, bytes| {
        edit(node, "k".into(), "v".repeat(bytes - "k".len() - 32)).await
    };
    watcher_name: node(), 512, "the limit is 512" => async |node, bytes| {
        watch(link(node)?, "w".repeat(bytes), 1).await.map(drop)
    };
    grpc_request: node(), 64 * KIB, "65536" => async |node, bytes| {
        call_padded(node, "/muster.registry.v1.Registry/ListServices", ListServicesRequest {}, bytes).await
    };
    instances: node_for_ten("INSTANCES"), 10, "capacity.instances" => async |node, count| {
        for id in 0..count {
            register(node, instance(&id.to_string())).await?;
        }
        Ok(())
    };
    watchers: node_for_ten("WATCHERS"), 10, "capacity.watchers" => async |node, count| {
        let mut open = Vec::new();
        for _ in 0..count {
            open.push(watch(link(node)?, "shop".into(), 1).await?);
        }
        Ok(())
    };
    subscriptions: node(), 10_000, "capacity.subscriptions" => async |node, count| {
        watch(link(node)?, "shop".into(), count).await.map(drop)
    };
}

pub(crate) async fn node() -> Result<Capped> {
    Capped::start(Launch::muster("muster-registry")?, ()).await
}

pub(crate) async fn node_for_ten(capacity: &str) -> Result<Capped> {
    let variable = format!("MUSTER_CAPACITY_{capacity}");
    Capped::start(Launch::muster("muster-registry")?.env(&variable, "10"), ()).await
}

pub(crate) fn instance(id: &str) -> Instance {
    Instance {
        service: "cart".into(),
        id: id.into(),
        host: HOST.into(),
        port: 8080,
        ..Instance::default()
    }
}

pub(crate) async fn register(node: &Server, instance: Instance) -> Result<()> {
    let request = RegisterRequest { instance: Some(instance), ..RegisterRequest::default() };
    RegistryClient::new(link(node)?).register(request).await?;
    Ok(())
}

async fn edit(node: &Server, key: String, value: String) -> Result<()> {
    register(node, instance("a")).await?;
    let request = EditRequest {
        key: Some(InstanceKey { service: "cart".into(), id: "a".into() }),
        set_metadata: [(key, value)].into(),
        ..EditRequest::default()
    };
    RegistryClient::new(link(node)?).edit(request).await?;
    Ok(())
}

/// An open watch, once the node has taken its subscriptions to so many services.
pub(crate) async fn watch(
    link: Link,
    name: String,
    services: usize,
) -> Result<Streaming<WatchResponse>> {
    let requests = [Request::Watcher(Watcher { name, ..Watcher::default() })]
        .into_iter()
        .chain((0..services).map(|number| Request::Subscribe(format!("service-{number}"))))
        .chain([Request::Ping(Ping {})])
        .map(|request| WatchRequest { request: Some(request) });
    let requests = stream::iter(Vec::from_iter(requests)).chain(stream::pending());
    let mut replies = RegistryClient::new(link).watch(requests).await?.into_inner();
    loop {
        match replies.message().await?.context("the watch ended")?.response {
            Some(Response::Pong(_)) => return Ok(replies),
            Some(Response::Refusal(refusal)) => bail!(refusal.reason),
            _ => {}
        }
    }
}
