//! Nacos's gRPC API: JSON in one envelope, through one method.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use prost::Message;
use serde_json::Value;
use tonic::{Streaming, transport::Channel};

use super::{GROUP, MARKER, Nacos};
use crate::{
    connection::{self, KnownGood, call, open},
    fleet::{Fleet, Member, Service, metadata},
    load::{CONNECTIONS, Load},
};

/// A connection, with the stream that makes it known to the server. Its instances go when it does.
#[derive(Debug)]
pub(crate) struct Session {
    channel: Channel,
    _pushes: Streaming<Payload>,
}

impl Session {
    pub(crate) async fn open(nacos: &Nacos) -> Result<Self> {
        let channel = connection::grpc(nacos.grpc).await?;
        let setup = Payload::new("ConnectionSetupRequest", "{}".into());
        Ok(Self {
            _pushes: open(&channel, "/BiRequestStream/requestBiStream", setup).await?,
            channel,
        })
    }

    pub(crate) async fn register(
        &self,
        Member { service, ip, .. }: Member,
        build: u64,
    ) -> Result<()> {
        let instance = format!(
            r#"{{"ip":"{ip}","port":8080,"weight":1.0,"healthy":true,"enabled":true,"ephemeral":true,"metadata":{}}}"#,
            metadata(build)
        );
        let fields = format!(r#""type":"registerInstance","instance":{instance}"#);
        self.request("InstanceRequest", about(&service, &fields)).await.map(drop)
    }

    pub(crate) async fn subscribe(&self, service: &str) -> Result<()> {
        self.request("SubscribeServiceRequest", about(service, r#""subscribe":true"#))
            .await
            .map(drop)
    }

    async fn request(&self, kind: &str, json: String) -> Result<Bytes> {
        let reply: Payload =
            call(&self.channel, "/Request/request", Payload::new(kind, json)).await?;
        let reply = reply.body.context("the reply has no body")?.value;
        ensure!(reply.starts_with(br#"{"resultCode":200"#), "{kind} was answered {reply:?}");
        Ok(reply)
    }
}

fn about(service: &str, fields: &str) -> String {
    format!(r#"{{"serviceName":"{service}","groupName":"{GROUP}",{fields}}}"#)
}

/// Sessions that outlast the rounds, each of which owns its share of the fleet.
#[derive(Debug)]
pub(crate) struct NacosGrpc<'a> {
    nacos: &'a Nacos,
    sessions: Vec<Session>,
}

impl<'a> NacosGrpc<'a> {
    async fn connect(nacos: &'a Nacos) -> Result<Self> {
        let sessions = try_join_all((0..CONNECTIONS).map(|_| Session::open(nacos))).await?;
        Ok(Self { nacos, sessions })
    }

    /// Registers the fleet.
    pub(crate) async fn filled(nacos: &'a Nacos, fleet: Fleet) -> Result<Self> {
        let api = Self::connect(nacos).await?;
        let fill = async |(slot, session): (u64, &Session)| {
            for number in (slot..fleet.size).step_by(CONNECTIONS) {
                session.register(fleet.member(number), 0).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..).zip(&api.sessions).map(fill)).await?;
        Ok(api)
    }

    /// Registers each session's instances in turn. Every record differs from the one that it replaces.
    pub(crate) fn register(&self, fleet: Fleet) -> Load<'_> {
        let sessions = CONNECTIONS as u64;
        self.load(async move |slot, number| {
            let member = fleet.member(number % (fleet.size / sessions) * sessions + slot as u64);
            self.sessions[slot].register(member, number + 1).await
        })
    }

    /// One heartbeat serves all of a connection's instances.
    pub(crate) fn heartbeat(&self) -> Load<'_> {
        self.load(async |slot, _| {
            self.sessions[slot].request("HealthCheckRequest", "{}".into()).await.map(drop)
        })
    }

    pub(crate) fn lookup(&self, service: Service) -> Load<'_> {
        self.load(async move |slot, _| {
            let query = about(service.name, r#""healthyOnly":false"#);
            service.check(&self.sessions[slot].request("ServiceQueryRequest", query).await?, MARKER)
        })
    }

    /// Reads each text of [`Nacos::publish`] in turn.
    pub(crate) fn read<'b>(&'b self, texts: &'b [Bytes]) -> Load<'b> {
        let known: Vec<_> = texts.iter().map(|_| KnownGood::default()).collect();
        self.load(async move |slot, number| {
            let index = number as usize % texts.len();
            let query = format!(r#"{{"dataId":"{index}","group":"{GROUP}","tenant":""}}"#);
            known[index].check(
                self.sessions[slot].request("ConfigQueryRequest", query).await?,
                |reply| {
                    let reply: Value = serde_json::from_slice(reply)?;
                    ensure!(
                        reply["content"] == str::from_utf8(&texts[index])?,
                        "it answered {reply}"
                    );
                    Ok(())
                },
            )
        })
    }

    /// A load whose connections are the indexes of the sessions.
    fn load<'b>(&'b self, operation: impl AsyncFn(usize, u64) -> Result<()> + 'b) -> Load<'b> {
        let next = Cell::new(0);
        let connect = async move || Ok(next.replace((next.get() + 1) % CONNECTIONS));
        Load::new(&self.nacos.server, connect, async move |slot: &mut usize, number| {
            operation(*slot, number).await
        })
    }
}

#[derive(Message)]
struct Payload {
    #[prost(message, optional, tag = "2")]
    metadata: Option<Metadata>,
    #[prost(message, optional, tag = "3")]
    body: Option<Body>,
}

impl Payload {
    fn new(kind: &str, json: String) -> Self {
        Self {
            metadata: Some(Metadata { kind: kind.into() }),
            body: Some(Body { value: json.into() }),
        }
    }
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "3")]
    kind: String,
}

#[derive(Message)]
struct Body {
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}
