//! The Eureka API: a thin edge on the registry, which keeps Eureka's quirks out of the core.
//!
//! [`http`] checks each request's grants and hands it to [`lists`] or [`writes`]. [`record`] translates between the
//! registry's records and the documents of [`wire`]. [`peers`] replicates with real Eureka servers during a migration.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod http;
mod lists;
mod own_listing;
mod peers;
mod record;
mod refusal;
mod wire;
mod writes;

use std::sync::Arc;

use muster_server_kit::{OwnSettings, Server};

use self::lists::Lists;
use self::peers::{Peers, Relay};
pub(crate) use self::record::aliases;
use crate::registry::Registry;
use crate::settings::{RegistrySettings, Settings};

struct Eureka {
    registry: Registry,
    lists: Lists,
    relay: Relay,
}

/// Adds the API and its background work to a server.
pub(crate) fn mount(
    server: &mut Server,
    registry: &Registry,
    settings: &Settings,
) -> anyhow::Result<()> {
    if settings.own.eureka.list_self {
        own_listing::mount(
            server,
            registry,
            settings.server.name.as_deref().unwrap_or(RegistrySettings::NAME),
        )?;
    }
    let urls: Vec<_> = settings
        .own
        .eureka
        .peers
        .iter()
        .map(|url| url.clone().or_credentials(server.credentials()))
        .collect();
    let mut relay = Relay::default();
    let peers = Peers::new(&urls, server.dialer(), registry, &mut relay);
    let eureka =
        Arc::new(Eureka { registry: registry.clone(), lists: Lists::new(registry.clone()), relay });

    server.http(http::router(Arc::clone(&eureka)));
    if let Some(peers) = peers {
        let shown = Arc::clone(&eureka);
        server.health_details(
            "eureka_peers",
            move || serde_json::json!({ "problems": shown.relay.problems() }),
        );
        let eureka = Arc::clone(&eureka);
        server.spawn(async move { peers.run(&eureka.relay).await });
    }
    server.spawn(async move { eureka.lists.forget_idle().await });
    Ok(())
}
