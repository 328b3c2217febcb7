//! The Eureka API: a thin edge on the registry, which keeps Eureka's quirks out of the core.
//!
//! [`http`] hands each request to [`lists`] or [`writes`]. [`record`] translates between the
//! registry's records and the documents of [`wire`]. [`peers`] replicates with real Eureka servers during a migration.

#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod http;
mod lists;
mod own_listing;
mod peers;
mod record;
mod refusal;
mod writes;

use std::sync::Arc;

use muster_proto::eureka as wire;
use muster_server_kit::{OwnSettings, Server};

use self::lists::Lists;
use self::peers::{Peers, Relay};
pub(crate) use self::record::{aliases, claimed_vips};
use crate::edge::{Api, Edge};
use crate::settings::{RegistrySettings, Settings};

struct Eureka {
    api: Api,
    lists: Lists,
    relay: Relay,
}

/// The API and its background work.
pub(crate) struct EurekaEdge<'a>(pub(crate) &'a Settings);

impl Edge for EurekaEdge<'_> {
    fn mount(&self, server: &mut Server, api: &Api) -> anyhow::Result<()> {
        let (settings, name) = (&self.0.own.eureka, self.0.server.name.as_deref());
        if settings.list_self {
            own_listing::mount(server, api, name.unwrap_or(RegistrySettings::NAME))?;
        }
        let urls =
            settings.peers.iter().map(|url| url.clone().or_credentials(server.credentials()));
        let mut relay = Relay::default();
        let peers = Peers::new(&Vec::from_iter(urls), server.dialer(), api, &mut relay);
        let eureka = Arc::new(Eureka { api: api.clone(), lists: Lists::new(api.clone()), relay });

        server.http(http::router(Arc::clone(&eureka)));
        if let Some(peers) = peers {
            let shown = Arc::clone(&eureka);
            let details = move || serde_json::json!({ "problems": shown.relay.problems() });
            server.health_details("eureka_peers", details);
            let eureka = Arc::clone(&eureka);
            server.spawn(async move { peers.run(&eureka.api, &eureka.relay).await });
        }
        server.spawn(async move { eureka.lists.forget_idle().await });
        Ok(())
    }
}
