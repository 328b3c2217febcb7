//! r-nacos: a registry and configuration server in Rust, which speaks Nacos's protocols.

mod grpc;
mod http;

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use futures_util::future::try_join_all;
use muster_harness::{Launch, eventually, free_port, installed};

pub(crate) use self::{
    grpc::{NacosGrpc, Session},
    http::NacosHttp,
};
use crate::{
    fleet::LEASE_SECONDS,
    servers::{Contender, Settings},
};

pub(crate) const NACOS: &str = "r-nacos";
const GROUP: &str = "DEFAULT_GROUP";
/// What a lookup's reply has once for each instance.
const MARKER: &str = r#""ip":"#;

/// A write within milliseconds of the start can make it panic.
const SETTLING: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Nacos {
    pub(crate) server: Contender,
    grpc: SocketAddr,
}

impl Nacos {
    /// One on its defaults, and one tuned.
    pub(crate) async fn both() -> Result<Vec<Self>> {
        try_join_all(Settings::BOTH.map(Self::start)).await
    }

    /// Now and then it starts in a state that acknowledges texts and does not serve them, so this tries until one does.
    pub(crate) async fn start(settings: Settings) -> Result<Self> {
        eventually("r-nacos to start well", async || {
            let nacos = Self::spawn(settings).await?;
            tokio::time::sleep(SETTLING).await;
            nacos.publish(&["a probe".into()]).await.map(|()| nacos)
        })
        .await
    }

    async fn spawn(settings: Settings) -> Result<Self> {
        let (grpc, lease) = (free_port()?, LEASE_SECONDS.to_string());
        let mut launch = Launch::program(NACOS, installed("rnacos/bin/rnacos")?)
            .env("RNACOS_SDK_HOST", "127.0.0.1")
            .env("RNACOS_HTTP_PORT", "{port}")
            .env("RNACOS_GRPC_PORT", grpc.to_string())
            .env("RNACOS_HTTP_CONSOLE_PORT", "0")
            .env("RNACOS_DATA_DIR", "{dir}")
            .env("RNACOS_NAMING_HEALTH_TIMEOUT_SECOND", &lease)
            .env("RNACOS_NAMING_INSTANCE_TIMEOUT_SECOND", (LEASE_SECONDS * 2).to_string())
            .env("RNACOS_GRPC_DETECTION_TIMEOUT_SECOND", &lease)
            .ready_path("/nacos/v1/ns/instance/list?serviceName=any");
        launch = match settings {
            Settings::Defaults => launch.env("RUST_LOG", "info"),
            Settings::Tuned => launch
                .env("RUST_LOG", "warn")
                .env("RNACOS_ENABLE_METRICS", "false")
                .env("RNACOS_NAMING_INSTANCE_METADATA_PERSISTENCE_ENABLE", "false"),
        };
        let server = Contender::start(settings.name(NACOS), launch).await?;
        Ok(Self { server, grpc: (Ipv4Addr::LOCALHOST, grpc).into() })
    }
}
