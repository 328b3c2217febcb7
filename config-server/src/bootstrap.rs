//! How the server kit loads this server's settings.
//!
//! With Spring's `bootstrap: true`, that includes reading them from the sources that the server is about to serve.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use muster_properties::Layer;
use muster_server_kit::{OwnSettings, Server, ServerSettings, SpringFile, default_data_root};

use crate::{
    catalog::Catalog,
    environment::Environment,
    error::ReadError,
    git::configure_git,
    selector::Selector,
    settings::{ConfigSettings, Flags, Settings, spring},
};

/// A remote that starts at the same time as this server gets this many tries, a pause apart.
const ATTEMPTS: u32 = 6;
const PAUSE: Duration = Duration::from_secs(1);

impl OwnSettings for ConfigSettings {
    const NAME: &str = "muster-config";
    const PORT: u16 = 8888;
    const VARIABLES: &[(&str, &str)] = &[("ENCRYPT_KEY", "encrypt.key")];
    type Flags = Flags;

    fn from_spring(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
        spring::map(spring)
    }

    async fn bootstrap(
        settings: Settings,
        application: &str,
        profiles: &str,
        label: Option<&str>,
    ) -> anyhow::Result<Vec<Layer>> {
        let selector = Selector::new(application.into(), profiles.into(), label.map(Into::into))?;
        own_layers(settings, selector).await
    }
}

fn own_layers(
    mut settings: Settings,
    selector: Selector,
) -> BoxFuture<'static, anyhow::Result<Vec<Layer>>> {
    Box::pin(async move {
        // It uses the real server's clones, so that a restart outlasts an outage of the remote.
        let port = settings.server.listen_address(ConfigSettings::PORT)?.port();
        let usual = || {
            default_data_root().map(|root| root.join(format!("{}-{port}", ConfigSettings::NAME)))
        };
        let data_dir = Some(settings.server.data_dir.take().map_or_else(usual, Ok)?);
        // This server never runs, so it answers nobody. It only locks the data folder.
        settings.server =
            ServerSettings { listen: Some("0".into()), data_dir, ..Default::default() };
        settings.own.encrypt.pass_through = false;
        configure_git(&settings)?;
        let mut server = Server::bind(&settings).await?;
        let catalog = Catalog::new(&mut server, &settings, |_| {})?;
        // It follows no registry, so its read must not wait for one.
        _ = catalog.ledger.opened.set(());

        let environment = read(&catalog, &selector).await;
        server.stopping().cancel();
        catalog.context.mirrors.clone().stopped().await;
        let environment = environment?;
        let sources = environment.sources.iter();
        Ok(sources.map(|source| Layer::new(&source.name, Arc::clone(&source.properties))).collect())
    })
}

/// These settings last for the server's whole run, so an old clone is only the last resort.
async fn read(catalog: &Arc<Catalog>, selector: &Selector) -> Result<Arc<Environment>, ReadError> {
    for _ in 1..ATTEMPTS {
        let outcome = catalog.read(selector).await;
        let stores = catalog.open_stores();
        if stores
            .iter()
            .all(|store| store.mirror().is_none_or(|mirror| mirror.health().0.is_some()))
        {
            return outcome;
        }
        tokio::time::sleep(PAUSE).await;
    }
    catalog.read(selector).await
}
