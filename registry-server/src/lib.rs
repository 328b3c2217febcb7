//! Muster's service registry: leases, watches and the cluster, over gRPC and the Eureka API.
//!
//! `state` owns the rules, and has no I/O and no clock. `registry` drives it, `disk` keeps it and `cluster` replicates it.
//! `grpc` and `eureka` serve it through the API of [`edge`]. `events` carries the fleet's events, beside all that.
//!
//! ```no_run
//! # async fn run() -> anyhow::Result<()> {
//! let running = muster_registry::start(muster_registry::Settings::default()).await?;
//! println!("listening at {}", running.url());
//! running.stop().await
//! # }
//! ```

mod cluster;
mod disk;
pub mod edge;
mod eureka;
mod events;
mod grpc;
mod model;
mod registry;
mod report;
mod rpc;
mod settings;
mod state;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use eureka::fuzzing;
use muster_server_kit::{Running, Server};
pub use settings::{
    Capacity, Drain, EurekaSettings, Flags, Leases, RegistrySettings, SelfPreservation, Settings,
};

use crate::{
    cluster::Cluster,
    disk::{Disk, Saved},
    edge::{Api, Edge},
    eureka::EurekaEdge,
    grpc::GrpcEdge,
    model::NodeId,
    registry::Registry,
    state::Rules,
};

/// Starts a registry node. It takes writes at once, and lists as soon as it has a whole view.
///
/// Fails if the settings are wrong, the port is taken, or the data folder is in use or damaged.
pub async fn start(settings: Settings) -> anyhow::Result<Running> {
    start_with(settings, &[]).await
}

/// Like [`start`], and also serves these [edges](edge).
pub async fn start_with(settings: Settings, edges: &[&dyn Edge]) -> anyhow::Result<Running> {
    let mut rules = Rules::new(&settings.own)?;
    let mut server = Server::bind(&settings).await?;
    rules.users = Some(server.users());
    rules.read_aliases = Some(eureka::aliases);
    let folder = server.data_dir()?.to_owned();
    let (disk, Saved { edits, snapshot, current_at }) =
        tokio::task::spawn_blocking(move || Disk::open(&folder)).await??;

    let node = NodeId(fastrand::u64(..));
    let registry =
        Registry::new(node, &server.url().to_string(), rules, disk, registry::wall_clock);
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
    edges.iter().try_for_each(|edge| edge.mount(&mut server, &api))?;
    events::mount(&mut server, &registry, &cluster, node);
    report::mount(&mut server, &registry, &cluster);
    server.run()
}
