//! Puts the server together.

pub(crate) mod bootstrap;

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use muster_sdk::Muster;
use muster_server_kit::{Caller, Running, Server};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::TaskTracker;

use crate::{
    access::Access,
    announcer::Announcer,
    catalog::Catalog,
    git::{self, MirrorContext},
    grpc, http,
    metrics::Metrics,
    refresh::Refresher,
    service::Service,
    settings::{Settings, own_files},
    status::Status,
    store::{Backend, StoreContext},
    watch::{Changes, Watchers},
};

/// How many remotes are downloaded from at once.
const FETCHES: usize = 32;

/// Starts a configuration server. It does not wait for a remote: until there is a clone, it is not ready.
///
/// Call [`configure_git`](crate::configure_git) first, or `ca_file` and the limit on an object's size will not apply.
///
/// # Errors
///
/// If the settings are wrong, a key cannot be read, a local source does not exist, or the port cannot be bound.
pub async fn start(settings: Settings) -> anyhow::Result<Running> {
    let own = &settings.own;
    ensure!(own.poll_interval >= Duration::from_millis(10), "poll_interval must be at least 10ms");
    git::seal_options();
    let mut server = Server::bind(&settings).await?;
    let metrics = Metrics::register(server.metrics());
    let signal = watch::Sender::new(());
    let context = store_context(&mut server, &settings, &metrics, &signal)?;
    let catalog = Arc::new(Catalog::new(own, &context)?);
    let changes = Arc::new(Changes::new(Arc::clone(&catalog), signal));

    let (driven, poll_interval) = (Arc::clone(&changes), own.poll_interval);
    server.spawn(async move { driven.drive(poll_interval).await });
    let fetches = context.mirrors.tasks;
    server.on_stop(async move {
        fetches.close();
        fetches.wait().await;
    });
    let refresher = Refresher::start(&mut server, &settings, (&catalog, &changes), &metrics)
        .context("refresh")?;
    let announcer = server.muster().map(Muster::events).map(|events| {
        let (announcer, task) = Announcer::new(Arc::clone(&changes), events);
        server.spawn(task);
        announcer
    });
    report_status(&mut server, &catalog, &changes, &metrics);

    let service = Arc::new(Service {
        catalog,
        access: Access::new(&settings.server.users),
        changes,
        watchers: Arc::new(Watchers::new(metrics)),
        readers: refresher.as_ref().and_then(|refresher| refresher.readers.clone()),
        announcer,
        http: own.http.clone(),
        decrypts_files: own.encrypt.decrypt_files,
        webhook_secret: own.webhook_secret.clone().filter(|secret| !secret.expose().is_empty()),
        stopping: server.stopping(),
    });
    grpc::serve(&mut server, &service, refresher);
    http::serve(&mut server, &service)?;
    server.run()
}

fn store_context(
    server: &mut Server,
    settings: &Settings,
    metrics: &Metrics,
    signal: &watch::Sender<()>,
) -> anyhow::Result<StoreContext> {
    // A server of plain folders writes nothing, and needs no folder of its own.
    let mut clones = PathBuf::new();
    if !settings.own.repositories()?.is_empty() {
        clones = server.data_dir()?.join("clones-v1");
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&clones);
        created.with_context(|| format!("cannot create {}", clones.display()))?;
    }
    let hidden = own_files(settings)?.into_iter().chain([clones.clone()]);
    Ok(StoreContext {
        hidden: hidden.filter_map(|path| path.canonicalize().ok()).collect(),
        mirrors: MirrorContext {
            clones,
            poll_interval: settings.own.poll_interval,
            fetches: Arc::new(Semaphore::new(FETCHES)),
            changes: signal.clone(),
            metrics: metrics.clone(),
            tasks: TaskTracker::new(),
            stopping: server.stopping(),
        },
    })
}

fn report_status(
    server: &mut Server,
    catalog: &Arc<Catalog>,
    changes: &Changes,
    metrics: &Metrics,
) {
    let (for_health, for_page, catalog) =
        (Arc::clone(catalog), Arc::clone(catalog), Arc::clone(catalog));
    let everything = Caller::administrator("health");
    server.health_details("config", move || Status::of(&for_health, &everything).health_details());
    server.status_page(move |caller| Status::of(&for_page, caller).page());

    let (health, failing) = (server.health().clone(), metrics.failing_remotes.clone());
    let report = move || {
        // An outage leaves the server ready, as long as it has something to serve.
        health.report("config", catalog.backends.iter().try_for_each(Backend::readiness));
        let stores = catalog.backends.iter().flat_map(Backend::stores);
        failing.set(
            stores.filter(|store| store.mirror().is_some_and(|mirror| mirror.is_failing())).count()
                as i64,
        );
    };
    let mut signal = changes.subscribe();
    report();
    server.spawn(async move {
        while signal.changed().await.is_ok() {
            report();
        }
    });
}
