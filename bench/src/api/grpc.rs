//! Muster's registry, over its own API.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use muster_harness::Server;
use muster_proto::registry::{
    GetServiceRequest, Instance, InstanceKey, RegisterRequest, RenewRequest, ServiceUpdate,
    WatchRequest, WatchResponse, Watcher, registry_client::RegistryClient, watch_request::Request,
    watch_response::Response,
};
use prost::Message;
use tonic::{Streaming, transport::Channel};

use super::grpc_load;
use crate::{
    connection::{self, call},
    fleet::{Fleet, LEASE_SECONDS, Member, Service},
    load::{Load, Until},
    servers::Contender,
};

#[derive(Debug)]
pub(crate) struct GrpcApi<'a> {
    server: &'a Contender,
    fleet: Fleet,
    writes: Cell<u64>,
}

impl<'a> GrpcApi<'a> {
    /// For a server that has the fleet.
    pub(crate) fn new(server: &'a Contender, fleet: Fleet) -> Self {
        Self { server, fleet, writes: Cell::new(0) }
    }

    /// Registers the fleet.
    pub(crate) async fn filled(server: &'a Contender, fleet: Fleet) -> Result<Self> {
        let api = Self::new(server, fleet);
        api.register().run(Until::Operations(fleet.size)).await?;
        Ok(api)
    }

    /// Registers each instance in turn. Every record differs from the one that it replaces.
    pub(crate) fn register(&self) -> Load<'_> {
        grpc_load(self.server, async |channel, number| {
            let build = self.writes.replace(self.writes.get() + 1);
            register(channel, self.fleet.member(number), build).await
        })
    }

    pub(crate) fn renew(&self) -> Load<'_> {
        grpc_load(self.server, async |channel, number| {
            let Member { service, id, .. } = self.fleet.member(number);
            let request = RenewRequest { key: Some(InstanceKey { service, id }), last_stamp: None };
            call(channel, "/muster.registry.v1.Registry/Renew", request).await
        })
    }

    pub(crate) fn lookup(&self, service: Service) -> Load<'_> {
        grpc_load(self.server, async move |channel, _| {
            let request = GetServiceRequest { service: service.name.into(), polling: false };
            let reply: List =
                call(channel, "/muster.registry.v1.Registry/GetService", request).await?;
            ensure!(
                reply.items.len() == service.size,
                "{} instances are listed",
                reply.items.len()
            );
            Ok(())
        })
    }

    pub(crate) fn list_services(&self) -> Load<'_> {
        grpc_load(self.server, async |channel, _| {
            let reply: List =
                call(channel, "/muster.registry.v1.Registry/ListServices", ()).await?;
            let listed = reply.items.len() as u64;
            ensure!(listed == self.fleet.services(), "{listed} services are listed");
            Ok(())
        })
    }
}

/// A reply whose items are counted, and not decoded.
#[derive(Message)]
struct List {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    items: Vec<Bytes>,
}

pub(crate) async fn register(channel: &Channel, member: Member, build: u64) -> Result<()> {
    let Member { service, id, ip } = member;
    let metadata = [("management.port".into(), "8080".into()), ("build".into(), build.to_string())];
    let instance = Instance {
        service,
        id,
        host: ip.to_string(),
        ip: ip.to_string(),
        port: 8080,
        zone: "z1".into(),
        metadata: metadata.into(),
        ..Instance::default()
    };
    let lease = prost_types::Duration { seconds: LEASE_SECONDS, nanos: 0 };
    let request =
        RegisterRequest { instance: Some(instance), lease: Some(lease), last_stamp: None };
    let reply = RegistryClient::new(channel.clone()).register(request).await?;
    reply.into_inner().stamp.map(drop).context("a registration got no stamp")
}

/// A watch on a connection of its own.
#[derive(Debug)]
pub(crate) struct Watch(Streaming<WatchResponse>);

impl Watch {
    pub(crate) async fn open(server: &Server, service: &str, index: usize) -> Result<Self> {
        let watcher =
            Watcher { name: "bench".into(), id: format!("bench-{index}"), observer: true };
        let opening = [Request::Watcher(watcher), Request::Subscribe(service.into())];
        let requests = stream::iter(opening).map(|it| WatchRequest { request: Some(it) });
        let mut client = RegistryClient::new(connection::grpc(server.addr()).await?);
        let mut watch = Self(client.watch(requests.chain(stream::pending())).await?.into_inner());
        ensure!(watch.next().await?.snapshot, "the watch began with no snapshot");
        Ok(watch)
    }

    /// Waits for the next change, which must be to this build.
    pub(crate) async fn expect(&mut self, build: u64) -> Result<()> {
        let changed = self.next().await?.listings.pop().and_then(|listing| listing.instance);
        let seen = changed.and_then(|mut instance| instance.metadata.remove("build"));
        ensure!(
            seen == Some(build.to_string()),
            "the watcher got {seen:?} in place of build {build}"
        );
        Ok(())
    }

    async fn next(&mut self) -> Result<ServiceUpdate> {
        loop {
            let message = self.0.message().await?.context("the watch ended")?;
            if let Some(Response::Update(update)) = message.response {
                return Ok(update);
            }
        }
    }
}
