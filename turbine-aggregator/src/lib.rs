//! Muster's aggregator: the circuit breakers of a whole fleet, merged and live.
//!
//! Figures come in through `grpc` from SDK applications, and through `read` from Java ones. `sources` keeps the latest
//! of each instance and is handed the time. Four times a second `hub` has what changed merged into a `board`, an
//! immutable value from which every reader is served: `view` over gRPC, `classic` as `/turbine.stream`, and `metrics`.
//!
//! ```no_run
//! # async fn run() -> anyhow::Result<()> {
//! let running = muster_turbine::start(muster_turbine::Settings::default()).await?;
//! println!("{}/turbine.stream", running.url());
//! running.stop().await
//! # }
//! ```

mod board;
mod classic;
mod grpc;
mod history;
mod hub;
mod merge;
mod metrics;
mod page;
mod read;
mod reading;
mod settings;
mod shares;
mod sources;
mod view;

use std::sync::Arc;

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
pub async fn start(settings: Settings) -> anyhow::Result<Running> {
    settings.own.check()?;
    let mut server = Server::bind(&settings).await?;
    let own = Arc::new(settings.own);
    let hub = Hub::new(own.clone());
    server.spawn(hub.clone().keep_merging());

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
    let for_health = hub.clone();
    server.health_details("readers", move || json!({ "panics": for_health.reader_panics() }));
    server.status_page(move |caller| page::render(&hub, caller));
    server.run()
}

/// SDK applications look for `muster-turbine`, also when this server keeps the name of the Turbine that it replaces.
fn list_under_usual_name(server: &mut Server, muster: Muster) {
    let address = server.url().address().clone();
    let (leased, mut lease) = tokio::sync::oneshot::channel();
    server.spawn(async move {
        match muster.register_at(address, Status::Up).await {
            Ok(lease) => _ = leased.send(lease),
            Err(error) => tracing::warn!(%error, "SDK applications will not find this aggregator"),
        }
    });
    server.on_stop(async move {
        if let Ok(lease) = lease.try_recv() {
            lease.deregister().await;
        }
    });
}
