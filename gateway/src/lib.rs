//! Muster's gateway: a route table in front of the SDK's call stack.
//!
//! `file` reads Spring Cloud Gateway's and Zuul's keys into a `table`, which finds a request's route. `proxy` takes the
//! request past the `access` rules, and through that route's `filter`s to its `target`. Balancing, breaking, limiting and
//! retrying are the SDK's.
//!
//! A program adds its own [`Filter`]s and [`Predicate`]s with [`Factories`] and [`start_with`].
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

mod access;
mod admin;
mod client;
mod cors;
mod egress;
mod exchange;
mod file;
mod filter;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod headers;
mod path;
mod pattern;
mod predicate;
mod proxy;
mod refusal;
mod regex;
mod resources;
mod services;
mod settings;
mod spring_file;
mod table;
mod target;
mod template;

use std::sync::Arc;

use futures_util::future::BoxFuture;
pub use muster_oauth::Principal;
use muster_server_kit::{Running, Server};

pub use crate::{
    exchange::Exchange,
    file::{Arguments, Checked, Factories, check},
    filter::{Filter, Flow, Next, on_request, on_response},
    predicate::{Predicate, RequestHead},
    refusal::{Refusal, Reply},
    resources::{Cached, Resources},
    settings::{Flags, GatewaySettings, Settings},
};
use crate::{file::Surroundings, proxy::Gateway, table::Table};

/// Starts a gateway, and follows its routes.
///
/// Fails if the settings or the routes are wrong, or a port is taken.
pub fn start(settings: Settings) -> BoxFuture<'static, anyhow::Result<Running>> {
    Box::pin(start_with(settings, Factories::default()))
}

/// Like [`start`], for routes that may name the filters and predicates of `factories`.
pub async fn start_with(settings: Settings, factories: Factories) -> anyhow::Result<Running> {
    let mut server = Server::bind_open(&settings, settings.own.admin_listen.as_deref()).await?;
    let resources = Arc::new(Resources::new(&settings, &mut server).await?);
    let surroundings = Surroundings::of(&settings, factories)?;
    let table = resources.muster.config().derive(move |reader| {
        file::read(reader, &surroundings).map_err(|error| format!("{error:#}").into())
    })?;
    let activate = {
        let resources = resources.clone();
        move |table: &Table| table.activate(&resources)
    };
    table.on_change(activate.clone());
    activate(&table.get());
    resources.services.first_list().await;

    let gateway = Arc::new(Gateway {
        table,
        resources,
        prefix: settings.server.prefix()?,
        access_log: settings.own.access_log,
        port: server.local_addr().port(),
    });
    admin::mount(&mut server, &gateway)?;
    let resources = gateway.resources.clone();
    server.on_stop(async move { resources.close().await });
    server.run_open(move |request, peer| gateway.answer(request, peer))
}
