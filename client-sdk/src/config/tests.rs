use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures_util::FutureExt;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};
use tracing_subscriber::prelude::*;

use super::*;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Limits {
    max_items: u32,
}

async fn in_memory(yaml: &str) -> (MemorySource, Config) {
    let memory = MemorySource::new();
    memory.set(yaml).await.unwrap();
    (memory.clone(), Config::builder().source(memory).load().await.unwrap())
}

#[tokio::test]
async fn later_sources_win_and_hide_changes_below_them() {
    let (lower, upper) = (MemorySource::new(), MemorySource::new());
    let builder =
        Config::builder().defaults("{a: 0, b: 0}").source(lower.clone()).source(upper.clone());
    let config = builder.load().await.unwrap();
    let (mut a, mut changes) = (config.bind::<u32>("a").unwrap(), config.changes());
    upper.set("a: 2").await.unwrap();
    assert_eq!((a.changed().await.keys.clone(), *a.get()), (vec!["a".to_owned()], 2));
    lower.set("{a: 1, b: 1}").await.unwrap();
    assert!(a.changed().now_or_never().is_none());
    assert_eq!((*a.get(), a.generation()), (2, 1));
    assert_eq!(changes.recv().await.unwrap().source, "memory");
    assert_eq!(changes.recv().await.unwrap().keys, ["b"]);
}

#[tokio::test]
async fn one_bad_value_rejects_the_whole_update() {
    let (memory, config) = in_memory("{name: old, limits.max-items: 1}").await;
    let name = config.bind::<String>("name").unwrap();
    let check = |limits: &Limits| match limits.max_items {
        0 => Err("max-items must be positive"),
        13 => panic!("unlucky"),
        _ => Ok(()),
    };
    let limits = config.bind_checked("limits", check).unwrap();
    for (bad, reason) in [
        ("max-items: 0", "`limits`: max-items must be positive"),
        ("max-items: many", "`limits.max-items` (memory:2): expected a whole number"),
        ("max-items: 1, typo: 1", "unknown field `typo`"),
        ("max-items: 13", "a check panicked"),
    ] {
        let error =
            memory.set(&format!("name: new\nlimits: {{{bad}}}")).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        assert_eq!((name.get().as_str(), limits.get().max_items), ("old", 1));
        assert_eq!(config.get::<String>("name").unwrap().unwrap(), "old");
    }
    drop(limits);
    memory.set("{name: new, limits.max-items: 0}").await.unwrap();
    assert!(config.bind_checked("limits", check).is_err());
}

#[tokio::test]
async fn a_fallback_blocks_nothing_and_gives_way_once_mended() {
    let (memory, config) = in_memory("a: bad").await;
    let a = config.derive_or(7_u32, |reader| Ok(reader.bind("a")?));
    memory.set("{a: bad, b: 1}").await.unwrap();
    assert_eq!(*a.get(), 7);
    memory.set("a: 8").await.unwrap();
    assert_eq!(*a.get(), 8);
}

#[tokio::test]
async fn hooks_run_before_the_update_returns_and_may_bind() {
    let (memory, config) = in_memory("a: 1").await;
    let (a, copy) = (config.bind::<u32>("a").unwrap(), Arc::new(AtomicU32::new(0)));
    a.on_change({
        let copy = copy.clone();
        move |a| copy.store(a + *config.bind::<u32>("a").unwrap().get(), Ordering::Relaxed)
    });
    memory.set("a: 2").await.unwrap();
    assert_eq!(copy.load(Ordering::Relaxed), 4);
}

/// Counts its reads, and never says that it has changed.
struct Counter(Arc<AtomicU32>);

impl Source for Counter {
    fn name(&self) -> String {
        "the counter".into()
    }

    async fn load(&mut self) -> Result<Snapshot, BoxError> {
        match self.0.fetch_add(1, Ordering::Relaxed) {
            2 => Err("out of order".into()),
            count => Ok(Snapshot::pairs("counter", [("count", count.to_string())])),
        }
    }
}

#[tokio::test]
async fn a_refresh_reads_every_source_and_the_last_handle_stops_them() {
    let reads = Arc::new(AtomicU32::new(0));
    let config = Config::builder()
        .source(Counter(reads.clone()))
        .source(MemorySource::new())
        .load()
        .await
        .unwrap();
    let (count, mut changes) = (config.bind::<u32>("count").unwrap(), config.changes());
    assert_eq!(config.refresh().await.unwrap(), ["count"]);
    let error = config.refresh().await.unwrap_err();
    assert_eq!(error.to_string(), "cannot read configuration from the counter: out of order");
    assert_eq!(*count.get(), 1);
    drop((config, count));
    assert!(changes.recv().await.is_some() && changes.recv().await.is_none());
    assert_eq!(Arc::strong_count(&reads), 1);
}

#[tokio::test]
async fn log_levels_follow_the_configuration() {
    let (memory, config) = in_memory("logging.level.shop.db: DEBUG").await;
    let (filter, levels) = LogLevels::filter("info".parse().unwrap());
    let current = filter.handle();
    let _subscriber = tracing_subscriber::registry().with(filter);
    let shown = || current.with_current(ToString::to_string).unwrap();
    levels.follow(&config).unwrap();
    assert_eq!(shown(), "shop::db=debug,info");
    memory.set("logging.level: {ROOT: warn, my-app: off, blank: ~}").await.unwrap();
    assert_eq!(shown(), "my_app=off,warn");
    assert!(memory.set("logging.level.root: loud").await.is_err());
    memory.set("").await.unwrap();
    assert_eq!(shown(), "info");
}

async fn follow_file(file: ConfigFile) -> Live<Option<u32>> {
    Config::builder().source(file).load().await.unwrap().bind("rate").unwrap()
}

async fn next(live: &mut Live<Option<u32>>) -> Option<u32> {
    timeout(Duration::from_secs(60), live.changed()).await.expect("no change arrived");
    *live.get()
}

async fn stays(live: &mut Live<Option<u32>>) {
    assert!(timeout(Duration::from_secs(3), live.changed()).await.is_err(), "changed to {live:?}");
}

#[tokio::test(start_paused = true)]
async fn a_file_reloads_when_saved_or_replaced_but_never_while_broken() {
    let folder = tempfile::tempdir().unwrap();
    let (path, spare) = (folder.path().join("app.yml"), folder.path().join("spare"));
    fs::write(&path, "rate: 1").unwrap();
    let mut rate = follow_file(ConfigFile::new(&path).profiles(["dev"])).await;
    fs::write(&path, "rate: 20").unwrap();
    assert_eq!(next(&mut rate).await, Some(20));
    fs::write(&spare, "rate: 30").unwrap();
    fs::rename(&spare, &path).unwrap();
    assert_eq!(next(&mut rate).await, Some(30));
    for broken in ["rate: [4", "rate: four", ""] {
        fs::write(&path, broken).unwrap();
        stays(&mut rate).await;
    }
    fs::remove_file(&path).unwrap();
    stays(&mut rate).await;
    fs::write(&path, "rate: 5").unwrap();
    assert_eq!(next(&mut rate).await, Some(5));
    fs::write(folder.path().join("app-dev.yml"), "rate: 6").unwrap();
    assert_eq!(next(&mut rate).await, Some(6));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_still_being_written_is_not_applied() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.properties");
    let mut rate = follow_file(ConfigFile::new(&path).optional()).await;
    let text = "rate=123456789";
    for written in 1..=text.len() {
        fs::write(&path, &text[..written]).unwrap();
        sleep(Duration::from_millis(250)).await;
    }
    assert_eq!((next(&mut rate).await, rate.generation()), (Some(123_456_789), 1));
    let emptied = Instant::now();
    fs::write(&path, "").unwrap();
    assert_eq!(next(&mut rate).await, None);
    assert!(emptied.elapsed() >= Duration::from_secs(5));
}

#[cfg(target_os = "linux")]
#[tokio::test(start_paused = true)]
async fn a_file_is_not_applied_until_its_writer_closes_it() {
    use std::io::Write;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.properties");
    fs::write(&path, "rate=1").unwrap();
    let config = Config::builder().file(&path).load().await.unwrap();
    let mut rate = config.bind("rate").unwrap();
    let mut file = fs::File::create(&path).unwrap();
    file.write_all(b"rate=2").unwrap();
    stays(&mut rate).await;
    let refusal = config.refresh().await.unwrap_err().to_string();
    assert!(refusal.contains("still being written"), "{refusal}");

    let starting = tokio::spawn(follow_file(ConfigFile::new(&path)));
    stays(&mut rate).await;
    file.write_all(b"0").unwrap();
    stays(&mut rate).await;
    drop(file);
    assert_eq!((next(&mut rate).await, rate.generation()), (Some(20), 1));
    assert_eq!(*starting.await.unwrap().get(), Some(20));
}

/// Counts its calls, of whichever method, and panics in one of them.
struct Faulty {
    calls: u32,
    panics_at: u32,
}

impl Faulty {
    fn count(&mut self) {
        self.calls += 1;
        assert_ne!(self.calls, self.panics_at, "a bug in the source");
    }
}

impl Source for Faulty {
    fn name(&self) -> String {
        "faulty".into()
    }

    async fn load(&mut self) -> Result<Snapshot, BoxError> {
        self.count();
        Ok(Snapshot::pairs("faulty", [("rate", self.calls.to_string())]))
    }

    async fn changed(&mut self) {
        self.count();
        sleep(Duration::from_secs(1)).await;
    }

    async fn settled(&mut self, _: Option<&ConfigError>) {
        self.count();
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_panics_is_still_followed() {
    // The start takes two calls. Then come `changed`, `load` and `settled`.
    for panics_at in 3..=5 {
        let config = Config::builder().source(Faulty { calls: 0, panics_at }).load().await.unwrap();
        let mut rate = config.bind("rate").unwrap();
        while next(&mut rate).await < Some(panics_at) {}
        config.refresh().await.unwrap();
    }
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_config_map_is_followed_through_its_links() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str, text| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("app.yml"), text).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..1", "rate: 1");
    symlink("..data/app.yml", at("app.yml")).unwrap();
    let mut rate = follow_file(ConfigFile::new(at("app.yml"))).await;
    publish("..2", "rate: 2");
    assert_eq!(next(&mut rate).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_file_gets_another_chance_when_another_source_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (path, memory) = (folder.path().join("app.yml"), MemorySource::new());
    fs::write(&path, "rate: 1").unwrap();
    let config = Config::builder().file(&path).source(memory.clone()).load().await.unwrap();
    let mut rate = config.bind("rate").unwrap();
    fs::write(&path, "rate: ${base}").unwrap();
    stays(&mut rate).await;
    memory.set("base: 2").await.unwrap();
    assert_eq!(next(&mut rate).await, Some(2));
}

#[tokio::test]
async fn a_file_that_cannot_be_used_fails_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.yml");
    let error =
        async |path: &Path| Config::builder().file(path).load().await.unwrap_err().to_string();
    assert!(error(&path).await.ends_with("app.yml: no such file"));
    fs::write(&path, "a:\n\tb: 1").unwrap();
    assert!(error(&path).await.contains("app.yml:2:"));
    fs::write(&path, "spring.config.import: vault://user:hunter2@localhost").unwrap();
    assert!(error(&path).await.ends_with("can import files only, not `vault:`"));
    assert!(error(&path.with_extension("ini")).await.contains("names neither a folder"));
}
