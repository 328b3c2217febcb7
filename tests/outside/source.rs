//! A source that the config server does not have: a table in memory, alone and in front of a folder.

use std::{
    fs, io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use futures_util::future::try_join_all;
use muster_config::{
    Settings,
    source::{PropertySource, ReadError, Request, Snapshot, Source, Value, async_trait},
};
use muster_harness::PATIENCE;
use muster_sdk::Muster;
use muster_server_kit::Running;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

/// `hello`, as Spring encrypts it with the key `muster`.
const HELLO: &str = "{cipher}000102030405060708090a0b0c0d0e0fcf9c823fb7c9d99cf7148015867055bd";

#[derive(Default)]
struct Table {
    /// A revision and its greeting. `None` while the table is down.
    row: Mutex<Option<(u32, &'static str)>>,
    written: Notify,
    loads: AtomicUsize,
}

impl Table {
    fn write(&self, row: Option<(u32, &'static str)>) {
        *self.row.lock().unwrap() = row;
        self.written.notify_one();
    }
}

#[async_trait]
impl Source for Table {
    async fn load(&self, request: &Request<'_>) -> Result<Snapshot, ReadError> {
        self.loads.fetch_add(1, Relaxed);
        let row = *self.row.lock().unwrap();
        let Some((revision, greeting)) = row else {
            sleep(Duration::from_millis(500)).await;
            return Err(ReadError::unavailable(io::Error::other("the table timed out")));
        };
        let name = format!("table/{}", request.selector.application());
        let layer = PropertySource::new(name, [("shop.greeting", Value::text(greeting))]);
        Ok(Snapshot::new(Some(revision.to_string()), vec![layer]))
    }

    async fn changed(&self) {
        self.written.notified().await;
    }
}

async fn serve(table: &Arc<Table>, mut settings: Settings) -> Result<(Running, String)> {
    settings.server.listen = Some("127.0.0.1:0".into());
    // So a watcher can hear of a change only from the source.
    settings.own.poll_interval = Duration::from_secs(3600);
    let server = muster_config::start_with(settings, |all| all.insert(0, table.clone())).await?;
    let url = format!("http://{}", server.local_addr());
    Ok((server, url))
}

async fn get(url: &str, path: &str) -> Result<(u16, String)> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let response = client.get(format!("{url}{path}")).send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

#[tokio::test]
async fn a_programs_source_is_served_over_http() -> Result<()> {
    let (table, mut settings) = (Arc::new(Table::default()), Settings::default());
    settings.own.encrypt.key = Some("muster".into());
    let (server, url) = serve(&table, settings).await?;
    for (revision, written, served) in [(1, "hi", "hi"), (2, HELLO, "hello")] {
        // With no notice of the change, a client's read still sees it.
        *table.row.lock().unwrap() = Some((revision, written));
        let body: serde_json::Value = serde_json::from_str(&get(&url, "/shop/dev").await?.1)?;
        let sources = json!([{ "name": "table/shop", "source": { "shop.greeting": served } }]);
        assert_eq!(body["propertySources"], sources);
        assert_eq!(body["version"], revision.to_string());
    }
    server.stop().await
}

#[tokio::test]
async fn in_a_composite_it_outranks_the_folder_whose_files_are_still_served() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("shop.yml"), "shop: {greeting: hey, name: Ann}")?;
    fs::write(folder.path().join("motd.txt"), "${shop.greeting}, ${shop.name}")?;
    let (table, mut settings) = (Arc::new(Table::default()), Settings::default());
    table.write(Some((1, "hi")));
    settings.own.folder.path = folder.path().into();
    let (server, url) = serve(&table, settings).await?;
    assert_eq!(get(&url, "/shop/dev/main/motd.txt").await?, (200, "hi, Ann".into()));
    server.stop().await
}

#[tokio::test]
async fn watchers_hear_of_a_change_and_share_one_load() -> Result<()> {
    let table = Arc::new(Table::default());
    *table.row.lock().unwrap() = Some((1, "hi"));
    let (server, url) = serve(&table, Settings::default()).await?;
    let connect = |_| Muster::builder("shop").without_discovery().config_server(&url).connect();
    let applications = try_join_all((0..5).map(connect)).await?;
    let bind = |application: &Muster| application.config().bind::<String>("shop.greeting");
    let mut greetings = applications.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
    assert!(greetings.iter().all(|greeting| *greeting.get() == "hi"));

    let loads = table.loads.load(Relaxed);
    table.write(Some((2, "welcome")));
    for greeting in &mut greetings {
        timeout(PATIENCE, greeting.changed()).await?;
        assert_eq!(*greeting.get(), "welcome");
    }
    assert_eq!(table.loads.load(Relaxed), loads + 1);
    server.stop().await
}

#[tokio::test]
async fn reads_that_wait_for_a_source_that_is_down_share_its_error() -> Result<()> {
    let table = Arc::new(Table::default());
    let (server, url) = serve(&table, Settings::default()).await?;
    for (status, body) in try_join_all((0..10).map(|_| get(&url, "/shop/dev"))).await? {
        assert!(status == 503 && body.contains("the table timed out"), "{status} {body}");
    }
    assert!(table.loads.load(Relaxed) < 5);
    table.write(Some((1, "hi")));
    assert_eq!(get(&url, "/shop/dev").await?.0, 200);
    server.stop().await
}
