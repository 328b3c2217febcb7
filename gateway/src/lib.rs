//! Muster's gateway: a route table in front of the SDK's call stack.
//!
//! `file` reads Spring Cloud Gateway's and Zuul's keys into a `table`, which finds a request's route. `proxy` takes the
//! request through that route's `filter`s to its target. Balancing, breaking, limiting and retrying are the SDK's.
//!
//! ```no_run
//! # async fn run() -> anyhow::Result<()> {
//! let mut settings = muster_gateway::Settings::default();
//! settings.own.routes = Some("routes.yml".into());
//! let running = muster_gateway::start(settings).await?;
//! println!("listening at {}", running.url());
//! running.stop().await
//! # }
//! ```

mod admin;
mod client;
mod cors;
mod file;
mod filter;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod proxy;
mod resources;
mod services;
mod settings;
mod table;

use std::sync::Arc;

use muster_server_kit::{Running, Server};
pub use settings::{Flags, GatewaySettings, Settings};

use crate::{file::Surroundings, proxy::Gateway, resources::Resources, table::Table};

/// Starts a gateway, and follows its routes.
///
/// Fails if the settings or the routes are wrong, or a port is taken.
pub async fn start(settings: Settings) -> anyhow::Result<Running> {
    let mut server = Server::bind_open(&settings, settings.own.admin_listen.as_deref()).await?;
    let resources = Arc::new(Resources::new(&settings, &mut server).await?);
    let surroundings = Surroundings::of(&settings)?;
    let table = resources.muster.config().derive(move |reader| {
        file::read(reader, &surroundings).map_err(|error| format!("{error:#}").into())
    })?;
    let adopt = {
        let resources = resources.clone();
        move |table: &Table| table.adopt(&resources)
    };
    table.on_change(adopt.clone());
    adopt(&table.get());
    resources.services.settled().await;

    let gateway = Arc::new(Gateway {
        table,
        resources,
        prefix: settings.server.prefix()?,
        access_log: settings.own.access_log,
        port: server.local_addr().port(),
    });
    admin::mount(&mut server, &gateway);
    let resources = gateway.resources.clone();
    server.on_stop(async move { resources.close().await });
    server.run_open(move |request, peer| gateway.answer(request, peer))
}
