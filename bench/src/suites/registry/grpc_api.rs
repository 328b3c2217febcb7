//! The same jobs over Muster's own API.

use std::{cell::Cell, time::Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use muster_harness::Server;
use muster_proto::registry::{
    GetServiceRequest, Instance, InstanceKey, RegisterRequest, RenewRequest, ServiceUpdate,
    WatchRequest, WatchResponse, Watcher, registry_client::RegistryClient, watch_request::Request,
    watch_response::Response,
};
use tonic::{Streaming, transport::Channel};

use super::fleet::{Fleet, LEASE_SECONDS, Member, Service};
use crate::{
    connection,
    load::{CONNECTIONS, Load},
};

type Client = RegistryClient<Channel>;

#[derive(Debug)]
pub(super) struct GrpcApi<'a> {
    server: &'a Server,
    fleet: Fleet,
    writes: Cell<u64>,
}

impl<'a> GrpcApi<'a> {
    pub(super) fn new(server: &'a Server, fleet: Fleet) -> Self {
        Self { server, fleet, writes: Cell::new(0) }
    }

    /// Registers each instance in turn. Every record differs from the one that it replaces.
    pub(super) fn register(&self) -> Load<'_> {
        self.load(async |client, number| {
            let reply = client.register(self.registration(self.fleet.member(number))).await?;
            reply.into_inner().stamp.map(drop).context("a registration got no stamp")
        })
    }

    pub(super) fn renew(&self) -> Load<'_> {
        self.load(async |client, number| {
            let Member { service, id, .. } = self.fleet.member(number);
            client
                .renew(RenewRequest { key: Some(InstanceKey { service, id }), last_stamp: None })
                .await?;
            Ok(())
        })
    }

    pub(super) fn lookup(&self, service: Service) -> Load<'_> {
        self.load(async move |client, _| {
            let reply = client
                .get_service(GetServiceRequest { service: service.name.into(), polling: false });
            let listed = reply.await?.into_inner().listings.len();
            ensure!(listed == service.size, "{} has {listed} instances", service.name);
            Ok(())
        })
    }

    /// The time from just before a write is sent until a watcher of `watched` has it, for each write.
    pub(super) async fn watch_millis(&self, watched: &Server, writes: u64) -> Result<Vec<f64>> {
        let watcher = Watcher { name: "bench".into(), id: "bench".into(), observer: true };
        let opening = [Request::Watcher(watcher), Request::Subscribe(Fleet::LARGE.name.into())];
        let requests = stream::iter(opening).map(|it| WatchRequest { request: Some(it) });
        let watch = connect(watched).await?.watch(requests.chain(stream::pending())).await?;
        let mut updates = watch.into_inner();
        ensure!(next_update(&mut updates).await?.snapshot, "the watch began with no snapshot");

        let mut writer = connect(self.server).await?;
        let mut millis = Vec::new();
        for number in 0..writes {
            let request = self.registration(self.fleet.member(number % Fleet::LARGE.size as u64));
            let written = request.instance.clone().map(|it| it.metadata);
            let sent = Instant::now();
            let arrival = async { anyhow::Ok((next_update(&mut updates).await?, sent.elapsed())) };
            let (_, (update, took)) =
                tokio::try_join!(async { Ok(writer.register(request).await?) }, arrival)?;
            let seen = update.listings.into_iter().find_map(|it| it.instance).map(|it| it.metadata);
            ensure!(seen == written, "the watcher got {seen:?} in place of {written:?}");
            millis.push(took.as_secs_f64() * 1e3);
        }
        Ok(millis)
    }

    pub(super) fn registration(&self, Member { service, id, ip }: Member) -> RegisterRequest {
        let build = self.writes.replace(self.writes.get() + 1).to_string();
        let instance = Instance {
            service,
            id,
            host: ip.to_string(),
            ip: ip.to_string(),
            port: 8080,
            zone: "z1".into(),
            metadata: [("management.port".into(), "8080".into()), ("build".into(), build)].into(),
            ..Instance::default()
        };
        let lease = prost_types::Duration { seconds: LEASE_SECONDS, nanos: 0 };
        RegisterRequest { instance: Some(instance), lease: Some(lease), last_stamp: None }
    }

    fn load<'b>(
        &'b self,
        operation: impl AsyncFn(&mut Client, u64) -> Result<()> + 'b,
    ) -> Load<'b> {
        Load::new(self.server, CONNECTIONS, async || connect(self.server).await, operation)
    }
}

async fn connect(server: &Server) -> Result<Client> {
    connection::grpc(server.addr()).await.map(Client::new)
}

async fn next_update(responses: &mut Streaming<WatchResponse>) -> Result<ServiceUpdate> {
    loop {
        let message = responses.message().await?.context("the watch ended")?;
        if let Some(Response::Update(update)) = message.response {
            return Ok(update);
        }
    }
}
