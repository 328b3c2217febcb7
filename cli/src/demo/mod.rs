//! A small shop: a shopper calls the storefront, which calls stock and orders, which calls stock and payments.

mod services;
mod story;

use std::{net::Ipv4Addr, path::PathBuf};

use axum::Router;
use futures_util::FutureExt;
use muster_net::{Credentials, ServerUrl};
use muster_sdk::{Muster, server::ForcedStop};
use muster_server_kit::ClientTlsSettings;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

/// Builds a service's routes.
type Routes = fn(&Muster) -> anyhow::Result<Router>;

/// Each instance's service and zone. Callees come first.
const INSTANCES: [(&str, &str, Routes); 6] = [
    ("stock", "east", services::stock),
    ("stock", "west", services::stock),
    ("payments", "east", services::payments),
    ("orders", "east", services::orders),
    ("orders", "west", services::orders),
    ("storefront", "", services::storefront),
];

pub(crate) struct Demo {
    pub(crate) storefront: String,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Demo {
    /// It tells its story only in the `sample` configuration, and never in a user's own.
    pub(crate) async fn start(
        registry: &ServerUrl,
        config: &ServerUrl,
        credentials: Option<Credentials>,
        tls: &ClientTlsSettings,
        sample: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let mut demo = Self {
            storefront: String::new(),
            stop: CancellationToken::new(),
            tasks: JoinSet::new(),
        };
        let tls = tls.load()?;
        let connect = async |name: &str, zone: &str| {
            let mut builder = Muster::builder(name)
                .registry(registry.to_string())
                .config_server(config.to_string());
            if let Some(credentials) = &credentials {
                builder = builder.credentials(credentials.clone());
            }
            builder.tls(tls.clone()).zone(zone).version(env!("CARGO_PKG_VERSION")).connect().await
        };
        for (name, zone, routes) in INSTANCES {
            let muster = connect(name, zone).await?;
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            if name == "storefront" {
                demo.storefront = format!("http://{}", listener.local_addr()?);
            }
            // A Spring application that polls the registry would otherwise keep Ctrl-C waiting for a minute.
            let stop = demo.stop.clone().cancelled_owned().map(|()| ForcedStop::now());
            let server = muster.server(listener).http(routes(&muster)?);
            demo.tasks.spawn(async move {
                if let Err(error) = server.run(stop).await {
                    tracing::error!(%error, service = name, "a demo service did not start");
                }
                muster.close().await;
            });
        }
        let muster = connect("shopper", "").await?;
        if let Some(folder) = sample {
            let story = demo.stop.clone().run_until_cancelled_owned(story::tell(&muster, folder)?);
            demo.tasks.spawn(story.map(drop));
        }
        let shopper = demo.stop.clone().run_until_cancelled_owned(services::shopper(&muster)?);
        demo.tasks.spawn(async move {
            shopper.await;
            muster.close().await;
        });
        Ok(demo)
    }

    pub(crate) async fn stop(self) {
        self.stop.cancel();
        self.tasks.join_all().await;
    }
}
