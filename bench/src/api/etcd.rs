//! etcd as a registry: a key for each instance, and a watch on a service's prefix.

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, free_port, installed};
use prost::Message;
use tonic::{Streaming, transport::Channel};

use crate::{
    connection::{self, call, open},
    fleet::{Member, metadata},
    servers::{Contender, Settings},
};

pub(crate) const ETCD: &str = "etcd";

pub(crate) async fn start(settings: Settings) -> Result<Contender> {
    let (clients, peers) =
        ("http://127.0.0.1:{port}", format!("http://127.0.0.1:{}", free_port()?));
    let launch = Launch::program(ETCD, installed("etcd/bin/etcd")?)
        .args(["--data-dir", "data", "--initial-cluster", &format!("default={peers}")])
        .args(["--listen-client-urls", clients, "--advertise-client-urls", clients])
        .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
        // Muster does not wait for the disk before it tells watchers of a registration.
        .args((settings == Settings::Tuned).then_some("--unsafe-no-fsync"));
    Contender::start(settings.name(ETCD), launch.ready_path("/health")).await
}

pub(crate) async fn put(channel: &Channel, member: Member, build: u64) -> Result<()> {
    let request = Put { key: format!("{}/{}", member.service, member.id), value: metadata(build) };
    call(channel, "/etcdserverpb.KV/Put", request).await
}

/// A watch on a connection of its own.
#[derive(Debug)]
pub(crate) struct Watch(Streaming<WatchResponse>);

impl Watch {
    pub(crate) async fn open(server: &Contender, service: &str) -> Result<Self> {
        // `0` follows `/`, so the range holds the keys with the prefix.
        let range = Range { key: format!("{service}/"), range_end: format!("{service}0") };
        let channel = connection::grpc(server.addr()).await?;
        let request = WatchRequest { create: Some(range) };
        let mut watch = Self(open(&channel, "/etcdserverpb.Watch/Watch", request).await?);
        ensure!(watch.next().await?.created, "the watch was not created");
        Ok(watch)
    }

    /// Waits for the next change, which must be to this build.
    pub(crate) async fn expect(&mut self, build: u64) -> Result<()> {
        let seen = self.next().await?.events.pop().and_then(|event| event.kv).map(|kv| kv.value);
        ensure!(
            seen == Some(metadata(build)),
            "the watcher got {seen:?} in place of build {build}"
        );
        Ok(())
    }

    async fn next(&mut self) -> Result<WatchResponse> {
        self.0.message().await?.context("the watch ended")
    }
}

#[derive(Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    create: Option<Range>,
}

#[derive(Message)]
struct Range {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    range_end: String,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(bool, tag = "3")]
    created: bool,
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(message, optional, tag = "2")]
    kv: Option<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "5")]
    value: String,
}
