//! Muster's service registry: leases, watches and the cluster, over gRPC and the Eureka API.
//!
//! `state` owns the rules, and has no I/O and no clock. `registry` drives it, `disk` keeps it and `cluster` replicates it.
//! `grpc` and `eureka` are the two edges. `events` carries the fleet's events, beside all that.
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
    model::NodeId,
    registry::Registry,
    state::Rules,
};

/// Starts a registry node. It takes writes at once, and lists as soon as it has a whole view.
///
/// Fails if the settings are wrong, the port is taken, or the data folder is in use or damaged.
pub async fn start(settings: Settings) -> anyhow::Result<Running> {
    let mut rules = Rules::new(&settings.own)?;
    let mut server = Server::bind(&settings).await?;
    rules.anonymous = Some(server.anonymous());
    rules.read_aliases = Some(eureka::aliases);
    let folder = server.data_dir()?.to_owned();
    let (disk, Saved { edits, snapshot, current_at }) =
        tokio::task::spawn_blocking(move || Disk::open(&folder)).await??;

    let node = NodeId(fastrand::u64(..));
    let registry = Registry::new(node, &server.url().to_string(), rules, disk);
    registry.with(|state| {
        edits.iter().for_each(|(key, edits)| _ = state.apply_saved_edits(key, edits))
    });
    server.spawn(registry.clone().keep_time());
    let (stopping, leaving) = (server.stopping(), registry.clone());
    server.spawn(async move {
        stopping.cancelled().await;
        leaving.with(|state| state.leave());
    });

    eureka::mount(&mut server, &registry, &settings)?;
    let cluster =
        Cluster::mount(&mut server, &registry, node, &settings, (snapshot, current_at)).await?;
    grpc::mount(&mut server, &registry, &cluster);
    events::mount(&mut server, &registry, &cluster, node);
    report::mount(&mut server, &registry, &cluster);
    server.run()
}
