//! The config server against Spring Cloud Config, on the same Vault and the same PostgreSQL.

use std::{
    ffi::OsStr,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{
    Database, Engine, Launch, Vault,
    spring::{self, Jvm},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::config::watchers::watch;
use crate::{
    api::{config::REFRESH_SECONDS, http_load},
    connection::KnownGood,
    jvm::Compilers,
    load::{Load, Until},
    plan::Plan,
    report::{MUSTER, Report, Target},
    servers::{Contender, Settings, set_up_jvm},
};

const SPRING: &str = "Spring";
const APPLICATIONS: usize = 100;
/// In each of the shared values, an application's own, and those of its profile.
const KEYS: usize = 20;

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new("Config reads from Vault and SQL", &[MUSTER]));
    let (mut vault, mut database) =
        tokio::try_join!(Vault::start(), Database::start(Engine::Postgres, None))?;
    vault.keep_quiet();
    database.process.keep_quiet();
    fill(&vault, &database).await?;
    let (url, password) = (database.url(), Database::PASSWORD);
    let source = [("URL", &*url), ("USERNAME", "config"), ("PASSWORD", password)];
    let of_vault = [("URL", &*vault.url()), ("KV_VERSION", "2"), ("TOKEN", Vault::ROOT)];
    let port = vault.port().to_string();
    let stores = [("Vault", "VAULT", "vault", of_vault), ("PostgreSQL", "SQL", "jdbc", source)];

    let mut theirs = Vec::new();
    for (_, _, profile, _) in stores.iter().filter(|_| plan.jvms()) {
        let launch = spring::config_server_with_stores(Jvm::Default)?
            .arg(format!("--spring.profiles.active={profile}"));
        let launch = launch.args(
            source
                .map(|(key, value)| format!("--spring.datasource.{}={value}", key.to_lowercase())),
        );
        let keys = [("port", &*port), ("kv-version", "2"), ("token", Vault::ROOT)];
        let launch = launch.args(
            keys.map(|(key, value)| format!("--spring.cloud.config.server.vault.{key}={value}")),
        );
        theirs.push(Contender::start(SPRING, set_up_jvm(launch, Settings::Tuned)).await?);
    }
    plan.warm_up(&Vec::from_iter(theirs.iter().map(|it| vec![read(it, APPLICATIONS)]))).await?;
    let compilers = Compilers::watch(&theirs)?;

    for (index, (store, section, _, settings)) in stores.iter().enumerate() {
        let launch = || launch(section, settings);
        let ours = Contender::muster(launch()?).await?;
        let rated =
            launch()?.env(&format!("MUSTER_{section}_REFRESH_RATE"), format!("{REFRESH_SECONDS}s"));
        let rated = Contender::muster(rated).await?;
        for (case, server, applications) in [
            ("one application", &ours, 1),
            ("100 applications", &ours, APPLICATIONS),
            ("100 applications, with a refresh rate", &rated, APPLICATIONS),
        ] {
            // Unlike Spring, Muster has a cache to fill.
            read(server, applications).run(Until::Operations(applications as u64)).await?;
            let loads =
                [server].into_iter().chain(theirs.get(index)).map(|it| read(it, applications));
            plan.compare(report, &format!("{store}, {case}"), loads)
                .await
                .target(Target::ShareOf(SPRING, 0.05));
        }
    }
    compilers.report(report)?;

    let crowds = [plan.pick(1_000, 100), 1];
    let names = [format!("{} watchers", crowds[0]), "One watcher".into()];
    let title = "What the watchers of one application cost the store";
    let report = reports.push_mut(Report::new(title, &[&names[0], &names[1]]));
    for ((store, section, _, settings), addr) in stores.iter().zip([vault.addr(), database.addr]) {
        let samples = crowds.map(async |watchers| {
            let meter = Meter::before(addr).await?;
            let settings = settings.map(|(key, value)| {
                (key, value.replace(&addr.to_string(), &meter.addr.to_string()))
            });
            let launch = launch(section, &settings)?.env("MUSTER_POLL_INTERVAL", "100ms");
            let (server, mut watches) = (Contender::muster(launch).await?, Vec::new());
            for index in 0..watchers {
                watches.push(watch(&server, "app0".into(), index).await?);
            }
            plan.sample(async || meter.rate(Duration::from_millis(plan.pick(2_000, 300))).await)
                .await
        });
        let label = format!("Sent to {store}, with ten polls a second, bytes/s");
        report.figure(&label, try_join_all(samples).await?).target(Target::FLAT);
    }
    Ok(())
}

fn launch(section: &str, settings: &[(&str, impl AsRef<OsStr>)]) -> Result<Launch> {
    let launch = Launch::muster("muster-config")?;
    Ok(settings
        .iter()
        .fold(launch, |it, (key, value)| it.env(&format!("MUSTER_{section}_{key}"), value)))
}

/// A relay that counts the bytes which are sent to a store.
struct Meter {
    addr: SocketAddr,
    sent: Arc<AtomicUsize>,
}

impl Meter {
    async fn before(store: SocketAddr) -> Result<Self> {
        let (listener, sent) = (TcpListener::bind("127.0.0.1:0").await?, Arc::default());
        let meter = Self { addr: listener.local_addr()?, sent: Arc::clone(&sent) };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Self::relay(client, store, Arc::clone(&sent)));
            }
        });
        Ok(meter)
    }

    async fn relay(mut client: TcpStream, store: SocketAddr, sent: Arc<AtomicUsize>) -> Result<()> {
        let (mut store, mut buffer) = (TcpStream::connect(store).await?, [0; 4096]);
        client.set_nodelay(true).and(store.set_nodelay(true))?;
        let ((mut requests, mut to_client), (mut replies, mut to_store)) =
            (client.split(), store.split());
        let forward = async {
            while let count @ 1.. = requests.read(&mut buffer).await? {
                sent.fetch_add(count, Relaxed);
                to_store.write_all(&buffer[..count]).await?;
            }
            to_store.shutdown().await
        };
        tokio::try_join!(forward, tokio::io::copy(&mut replies, &mut to_client))?;
        Ok(())
    }

    async fn rate(&self, time: Duration) -> Result<f64> {
        let (began, before) = (Instant::now(), self.sent.load(Relaxed));
        tokio::time::sleep(time).await;
        let sent = self.sent.load(Relaxed) - before;
        ensure!(sent > 0, "the store was not polled");
        Ok(sent as f64 / began.elapsed().as_secs_f64())
    }
}

async fn fill(vault: &Vault, database: &Database) -> Result<()> {
    let own =
        (0..APPLICATIONS).flat_map(|at| ["", "prod"].map(|profile| (format!("app{at}"), profile)));
    let mut rows = Vec::new();
    for (application, profile) in own.chain([("application".to_owned(), "")]) {
        let values = (0..KEYS)
            .map(|at| (format!("settings.group{}.key{at}", at % 4), format!("{application}-{at}")));
        let name = format!("{application},{profile}");
        vault.put(name.trim_end_matches(','), Value::from_iter(values.clone())).await?;
        rows.extend(values.map(|(key, value)| (application.clone(), profile, key, value)));
    }
    let rows = rows
        .iter()
        .map(|(application, profile, key, value)| [application, *profile, "master", key, value]);
    database.insert(&Vec::from_iter(rows))?;
    database.execute("CREATE INDEX ON PROPERTIES (APPLICATION, PROFILE, LABEL); ANALYZE").map(drop)
}

/// Reads the profile `prod` of each of the first `applications` in turn.
fn read(server: &Contender, applications: usize) -> Load<'_> {
    let known = Vec::from_iter((0..applications).map(|_| KnownGood::default()));
    http_load(server, async move |http, number| {
        let index = number as usize % applications;
        known[index].check(http.get(&format!("/app{index}/prod")).await?, |body| {
            let reply: Value = serde_json::from_slice(body)?;
            let sources = reply["propertySources"].as_array().context("no sources")?;
            let is_own = sources.len() == 3
                && sources[0]["source"]["settings.group0.key0"] == json!(format!("app{index}-0"));
            ensure!(is_own, "wrong reply: {reply}");
            Ok(())
        })
    })
}
