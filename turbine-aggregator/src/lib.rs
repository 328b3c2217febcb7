//! Muster's aggregator: the calls and circuit breakers of a whole fleet, merged and live.
//!
//! Figures come in through `grpc` from SDK applications, and through `read` from Java ones. `sources` keeps the latest
//! of each instance and is handed the time. Four times a second `merging` has `assemble` put what has changed into a
//! `snapshot`, an immutable value from which every reader is served: `view` over gRPC, `classic` as `/turbine.stream`,
//! `metrics`, and `problems` for the registry. Every 2 s it adds a `step` to the `history`.
//!
//! ```no_run
//! # async fn run() -> anyhow::Result<()> {
//! let running = muster_turbine::start(muster_turbine::Settings::default()).await?;
//! println!("{}/turbine.stream", running.url());
//! running.stop().await
//! # }
//! ```

mod assemble;
mod classic;
mod grpc;
mod history;
mod hub;
mod merge;
mod merging;
mod metrics;
mod page;
mod problems;
mod quotas;
mod read;
mod reading;
mod settings;
mod snapshot;
mod sources;
mod step;
mod view;

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use muster_net::Servers;
use muster_sdk::{Muster, config::Config, discovery::Status};
use muster_server_kit::{OwnSettings, Running, Server};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use read::fuzzing;
use serde_json::json;
pub use settings::{Clusters, Flags, Rule, Settings, StaticSource, TurbineSettings};

use crate::{hub::Hub, read::Readers};

/// Starts an aggregator. It is ready at once, whether or not its registry and sources answer.
///
/// Fails if the settings are wrong or the port is taken.
pub fn start(settings: Settings) -> BoxFuture<'static, anyhow::Result<Running>> {
    Box::pin(launch(settings))
}

async fn launch(settings: Settings) -> anyhow::Result<Running> {
    settings.own.check()?;
    let mut server = Server::bind(&settings).await?;
    let hub = Hub::new(settings.own);
    server.spawn(merging::keep_merging(hub.clone(), server.journal()));

    let registry = settings.server.registry.into_iter();
    let registry: Vec<_> = registry.map(|url| url.or_credentials(server.credentials())).collect();
    let name = settings.server.name.as_deref().unwrap_or(TurbineSettings::NAME);
    let readers = Readers::new(hub.clone(), server.dialer().clone(), name);
    server.spawn(readers.run(Servers::new(registry.clone(), server.dialer())));

    if !registry.is_empty() && !name.eq_ignore_ascii_case(TurbineSettings::NAME) {
        let usual = Muster::builder(TurbineSettings::NAME).registry_urls(registry);
        let usual = usual.dialer(server.dialer().clone()).config(Config::empty()).connect().await?;
        list_under_usual_name(&mut server, usual);
    }

    grpc::mount(&mut server, &hub);
    classic::mount(&mut server, &hub);
    server.metrics().register_collector(Box::new(metrics::Metrics(hub.clone())));
    let readers = hub.clone();
    let panics = move || json!({ "panics": readers.reader_panics.load(Relaxed) });
    server.health_details("readers", panics);
    server.status_page(move |caller| page::render(&hub, caller));
    server.run()
}

/// SDK applications look for `muster-turbine`, also when this server keeps the name of the Turbine that it replaces.
fn list_under_usual_name(server: &mut Server, muster: Muster) {
    let address = server.url().address().clone();
    let (registered, mut registration) = tokio::sync::oneshot::channel();
    server.spawn(async move {
        match muster.register_at(address, Status::Up).await {
            Ok(registration) => _ = registered.send(registration),
            Err(error) => tracing::warn!(%error, "SDK applications will not find this aggregator"),
        }
    });
    server.on_stop(async move {
        if let Ok(registration) = registration.try_recv() {
            registration.deregister().await;
        }
    });
}
