//! Spring's `bootstrap: true`: before the server starts, it reads its own settings from the sources that it will serve.

use std::{sync::Arc, time::Duration};

use muster_properties::Layer;
use muster_server_kit::{OwnSettings, Server, ServerSettings, default_data_root};
use tokio::sync::watch;

use super::store_context;
use crate::{
    catalog::Catalog,
    configure_git,
    environment::Environment,
    error::ReadError,
    metrics::Metrics,
    selector::Selector,
    settings::{ConfigSettings, Settings},
    store::Backend,
};

/// A remote that starts at the same time as this server gets this many tries, a pause apart.
const ATTEMPTS: u32 = 6;
const PAUSE: Duration = Duration::from_secs(1);

/// What the sources hold for an application, decrypted, highest first.
pub(crate) async fn own_settings(
    mut settings: Settings,
    application: &str,
    profiles: &str,
    label: Option<&str>,
) -> anyhow::Result<Vec<Layer>> {
    let selector = Selector::new(application.into(), profiles.into(), label.map(Into::into))?;
    // It uses the real server's clones, so that a restart outlasts an outage of the remote.
    let port = settings.server.listen_address(ConfigSettings::PORT)?.port();
    let usual =
        || default_data_root().map(|root| root.join(format!("{}-{port}", ConfigSettings::NAME)));
    let data_dir = Some(settings.server.data_dir.take().map_or_else(usual, Ok)?);
    // This server never runs, so it answers nobody. It only locks the data folder.
    settings.server = ServerSettings { listen: Some("0".into()), data_dir, ..Default::default() };
    settings.own.encrypt.pass_through = false;
    configure_git(&settings)?;
    let mut server = Server::bind(&settings).await?;
    let metrics = Metrics::register(server.metrics());
    let context = store_context(&mut server, &settings, &metrics, &watch::Sender::new(()))?;
    let catalog = Arc::new(Catalog::new(&settings.own, &context)?);

    let environment = read(&catalog, &selector).await;
    server.stopping().cancel();
    context.mirrors.tasks.close();
    context.mirrors.tasks.wait().await;
    let environment = environment?;
    let sources = environment.sources.iter();
    Ok(sources.map(|source| Layer::new(&source.name, Arc::clone(&source.properties))).collect())
}

/// These settings hold for the server's whole run, so an old clone is only the last resort.
async fn read(catalog: &Arc<Catalog>, selector: &Selector) -> Result<Arc<Environment>, ReadError> {
    for _ in 1..ATTEMPTS {
        let outcome = catalog.read(selector).await;
        let mut stores = catalog.backends.iter().flat_map(Backend::stores);
        if stores.all(|store| store.mirror().is_none_or(|mirror| mirror.health().0.is_some())) {
            return outcome;
        }
        tokio::time::sleep(PAUSE).await;
    }
    catalog.read(selector).await
}
