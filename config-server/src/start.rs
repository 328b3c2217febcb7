//! Puts the server together: the catalog of sources, the tasks that follow changes, and the HTTP and gRPC edges.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures_util::future::BoxFuture;
use muster_server_kit::{Caller, Running, Server};

use crate::{
    access::Access,
    catalog::Catalog,
    controller::Controller,
    git, grpc, http,
    monitor::Monitor,
    refresh::Refresher,
    service::Service,
    settings::Settings,
    source::Source,
    status::Status,
    watch::{self, Watchers},
};

/// Starts a configuration server. It does not wait for a remote: until there is a clone, it is not ready.
///
/// Call [`configure_git`](crate::configure_git) first, or `ca_file` and the limit on an object's size will not apply.
///
/// # Errors
///
/// If the settings are wrong, a key cannot be read, a local source does not exist, or the port cannot be bound.
pub fn start(settings: Settings) -> BoxFuture<'static, anyhow::Result<Running>> {
    Box::pin(start_with(settings, |_| {}))
}

/// Like [`start`], but `arrange` first adds [sources](crate::source) to those of the settings, which may have none.
///
/// The list has the highest precedence first.
pub async fn start_with(
    settings: Settings,
    arrange: impl FnOnce(&mut Vec<Arc<dyn Source>>),
) -> anyhow::Result<Running> {
    let own = &settings.own;
    ensure!(own.poll_interval >= Duration::from_millis(10), "poll_interval must be at least 10ms");
    git::seal_options();
    let mut server = Server::bind(&settings).await?;
    let catalog = Catalog::new(&mut server, &settings, arrange)?;
    server.spawn(watch::drive(Arc::clone(&catalog), own.poll_interval));
    server.on_stop(catalog.context.mirrors.clone().stopped());
    let refresher = Refresher::start(&mut server, &settings, &catalog).context("refresh")?;
    let watchers = Arc::new(Watchers::new(catalog.metrics.clone()));
    let monitor = Monitor::start(&mut server, &settings, &catalog, &watchers, refresher.as_ref())?;
    let seats = Arc::default();
    let controller = Controller::start(&mut server, &settings, &catalog, &seats)?;
    report_status(&mut server, &catalog);

    let service = Arc::new(Service {
        watchers,
        seats,
        catalog,
        access: Access::new(server.users()),
        readers: refresher.as_ref().and_then(|refresher| refresher.readers.clone()),
        monitor,
        http: own.http.clone(),
        decrypts_files: own.encrypt.decrypt_files,
        webhook_secret: own.webhook_secret.clone().filter(|secret| !secret.expose().is_empty()),
        stopping: server.stopping(),
    });
    grpc::serve(&mut server, &service, refresher, controller);
    http::serve(&mut server, &service)?;
    server.run()
}

fn report_status(server: &mut Server, catalog: &Arc<Catalog>) {
    let [for_health, for_page, catalog] = [catalog; 3].map(Arc::clone);
    let everything = Caller::administrator("health");
    server.health_details("config", move || Status::of(&for_health, &everything).health_details());
    server.status_page(move |caller| Status::of(&for_page, caller).page());

    let mut signal = catalog.signal.subscribe();
    let health = server.health().clone();
    let report = move || {
        // An outage leaves the server ready, as long as it has something to serve.
        let readiness = catalog.sources.iter().try_for_each(|source| source.readiness());
        health.report("config", readiness.map_err(|error| error.with_causes()));
        let stores = catalog.open_stores();
        let failing = stores.iter().filter_map(|store| store.mirror()).filter(|it| it.is_failing());
        let others = catalog.sources.iter().flat_map(|source| source.status());
        let troubled = others.filter(|store| store.trouble.is_some());
        catalog.metrics.failing_remotes.set((failing.count() + troubled.count()) as i64);
    };
    report();
    server.spawn(async move {
        while signal.changed().await.is_ok() {
            report();
        }
    });
}
