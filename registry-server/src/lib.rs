//! Muster's service registry: leases, watches and the cluster, over gRPC and the Eureka API.
//!
//! `state` owns the rules, and has no I/O and no clock. `registry` drives it, `disk` keeps it and `cluster` replicates it.
//! `grpc`, `eureka`, `xds`, `dns` and `prometheus` serve it through the API of [`edge`].
//! `events` carries the fleet's events, beside all that.
//!
//! `records` and `journal` are what the cluster remembers, and `sharing` gives each node all of both. `problems` keeps the
//! list of what is wrong in them, and `alerts` tells webhooks.
//!
//! ```no_run
//! # async fn run() -> anyhow::Result<()> {
//! let running = muster_registry::start(muster_registry::Settings::default()).await?;
//! println!("listening at {}", running.url());
//! running.stop().await
//! # }
//! ```

mod alerts;
mod cluster;
mod disk;
mod dns;
pub mod edge;
mod eureka;
mod events;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod grpc;
mod journal;
mod model;
mod problems;
mod prometheus;
mod records;
mod registry;
mod report;
mod rollouts;
mod rpc;
mod settings;
mod sharing;
mod state;
mod streams;
mod xds;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use muster_server_kit::{Running, Server};
pub use settings::{
    Alerts, Capacity, DnsSettings, Drain, EurekaSettings, Flags, JournalSettings, Leases,
    RegistrySettings, SelfPreservation, Settings,
};

use crate::{
    alerts::Webhook,
    cluster::Cluster,
    disk::{Disk, Saved},
    dns::DnsEdge,
    edge::{Api, Edge},
    eureka::EurekaEdge,
    grpc::GrpcEdge,
    journal::Log,
    model::NodeId,
    problems::Policy,
    prometheus::PrometheusEdge,
    records::Records,
    registry::Registry,
    sharing::Sharing,
    state::Rules,
    xds::XdsEdge,
};

/// Starts a registry node. It takes writes at once, and lists as soon as it has a whole view.
///
/// Fails if the settings are wrong, the port is taken, or the data folder is in use or damaged.
pub fn start(settings: Settings) -> BoxFuture<'static, anyhow::Result<Running>> {
    Box::pin(start_with(settings, &[]))
}

/// Like [`start`], and also serves these [edges](edge).
pub async fn start_with(settings: Settings, edges: &[&dyn Edge]) -> anyhow::Result<Running> {
    let mut rules = Rules::new(&settings.own)?;
    let mut server = Server::bind(&settings).await?;
    rules.users = Some(server.users());
    rules.read_aliases = Some(eureka::aliases);
    let webhooks = Webhook::all(&settings.own.alerts, server.dialer())?;
    let folder = server.data_dir()?.to_owned();
    let (opened, journal_bytes) = (folder.clone(), usize::from(settings.own.journal.max_mib) << 20);
    let open = move || anyhow::Ok((Disk::open(&opened)?, Log::open(&opened, journal_bytes)?));
    let ((disk, Saved { edits, snapshot, current_at }), log) =
        tokio::task::spawn_blocking(open).await??;

    let node = NodeId(fastrand::u64(..));
    let url = server.url().to_string();
    let registry = Registry::new(node, &url, rules, disk, server.journal(), registry::wall_clock);
    registry.with(|state| {
        edits.iter().for_each(|(key, edits)| _ = state.apply_saved_edits(key, edits))
    });
    server.spawn(registry.clone().keep_time());
    let (stopping, leaving) = (server.stopping(), registry.clone());
    server.spawn(async move {
        stopping.cancelled().await;
        leaving.with(|state| state.leave());
    });

    let api = Api::new(registry.clone());
    // Eureka's replication must see what the cluster restores. Other edges come later, when the API knows to refuse lists.
    EurekaEdge(&settings).mount(&mut server, &api)?;
    let cluster =
        Cluster::mount(&mut server, &registry, node, &settings, (snapshot, current_at)).await?;
    GrpcEdge(cluster.clone()).mount(&mut server, &api)?;
    let built_in: [&dyn Edge; 3] = [&XdsEdge, &DnsEdge(&settings.own.dns), &PrometheusEdge];
    built_in.iter().chain(edges).try_for_each(|edge| edge.mount(&mut server, &api))?;
    events::mount(&mut server, &registry, &cluster, node);
    report::mount(&mut server, &registry, &cluster);

    let (clock, log) = (registry.clone(), Arc::new(log));
    let records = Records::open(&folder, move || clock.with(|state| state.agreed_time()))?;
    let sharing = Sharing::new(&server, node, !webhooks.is_empty(), &cluster, &records, &log);
    let policy = Policy {
        settle: settings.own.alerts.settle.as_millis().try_into()?,
        webhooks: webhooks.iter().map(|webhook| webhook.id).collect(),
    };
    let tracked =
        problems::mount(&mut server, &registry, &cluster, &records, &log, &sharing, policy)?;
    alerts::mount(&mut server, webhooks, &tracked, &records, &sharing);
    rollouts::mount(&mut server, &records)?;
    // Last, since a peer's records of a kind that has no table yet would be passed over.
    sharing.mount(&mut server, &registry);
    server.run()
}
