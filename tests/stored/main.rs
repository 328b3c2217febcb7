//! Today's programs open what each release stored, and answer as that release did.
//!
//! Each folder here is the work of `write`, which also says what the data holds.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, extract, routing::post};
use muster_harness::{
    Launch, Proxy, Server, binary, eventually, free_port, mirror::Backend, text_of,
};
use muster_sdk::Muster;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The data of one release.
struct Release(PathBuf);

fn releases() -> Result<Vec<Release>> {
    let mut releases = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("stored"))? {
        releases.extend(Some(entry?.path()).filter(|path| path.is_dir()).map(Release));
    }
    ensure!(!releases.is_empty(), "there is no stored data");
    Ok(releases)
}

impl Release {
    fn unpack(&self, archive: &str) -> Result<TempDir> {
        let (folder, path) = (TempDir::new()?, self.0.join(archive));
        println!("opening {}", path.display());
        tar::Archive::new(File::open(path)?).unpack(&folder)?;
        Ok(folder)
    }

    fn answers<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(file))?)?)
    }
}

/// Fails unless `new` has all that `old` has, apart from the `ignored` keys. It may have further keys.
fn ensure_holds(new: &Value, old: &Value, ignored: &[&str]) -> Result<()> {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            for (key, old) in old.iter().filter(|(key, _)| !ignored.contains(&key.as_str())) {
                ensure_holds(&new[key], old, ignored).with_context(|| format!("in {key}"))?;
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                ensure_holds(new, old, ignored).with_context(|| format!("in item {index}"))?;
            }
        }
        _ => ensure!(new == old, "{old} has become {new}"),
    }
    Ok(())
}

fn launch(program: &str, data: &TempDir) -> Result<Launch> {
    let launch = Launch::program(program, binary(program)?);
    Ok(launch.args(["--listen=127.0.0.1:{port}", "--data-dir"]).arg(data.path()))
}

async fn start_registry(data: &TempDir) -> Result<Server> {
    // By default an absent instance's edits go after a week, and this data is years old.
    launch("muster-registry", data)?.env("MUSTER_LEASES_EDIT_RETENTION", "100years").start().await
}

fn instances(registry: &Server) -> Result<Value> {
    let mut muster = Command::new(binary("muster")?);
    muster.env_clear().args(["instances", "--json", "--registry", &registry.url()]);
    let output = muster.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

async fn register(registry: &Server, service: &str, id: &str, port: u16) -> Result<()> {
    let instance = json!({ "instance": {
        "instanceId": id, "app": service, "vipAddress": service, "status": "UP",
        "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "port": { "$": port, "@enabled": "true" },
        "dataCenterInfo": { "name": "MyOwn" },
        "metadata": { "management.context-path": format!("/{service}") },
    }});
    text_of(registry.post(&format!("/eureka/apps/{service}")).json(&instance)).await.map(drop)
}

#[tokio::test]
async fn a_registry_that_has_just_stopped_lists_all_that_it_did() -> Result<()> {
    for release in releases()? {
        let data = release.unpack("registry.tar")?;
        // No lease outlasts years. This is the one file that would differ had the node run until now.
        let now = u64::try_from(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis())?;
        fs::write(data.path().join("alive"), [now, !now].map(u64::to_le_bytes).as_flattened())?;

        let mut registry = start_registry(&data).await?;
        // The second time, it reads whatever the first run made of the folder.
        for _ in 0..2 {
            let listed = instances(&registry)?;
            ensure_holds(&listed, &release.answers("instances.json")?, &["suspect"])?;
            let applications = &registry.get_json("/eureka/apps").await?["applications"];
            let unstored = ["lastRenewalTimestamp", "lastUpdatedTimestamp", "actionType"];
            ensure_holds(
                &applications["application"],
                &release.answers("eureka.json")?,
                &unstored,
            )?;
            registry.stop().await?;
            registry.restart().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_registry_that_stopped_long_ago_revives_nothing_and_has_every_edit() -> Result<()> {
    for release in releases()? {
        let data = release.unpack("registry.tar")?;
        let registry = start_registry(&data).await?;
        assert_eq!(instances(&registry)?, json!([]));

        let expected = json!([
            { "service": "backend", "id": "edited", "weight": 7, "zone": "west", "metadata": { "note": "größer" } },
            { "service": "backend", "id": "untouched", "edited": [] },
            { "service": "billing", "id": "disabled", "status": "OUT_OF_SERVICE" },
            { "service": "billing", "id": "gone", "status": "OUT_OF_SERVICE" },
            { "service": "billing", "id": "restored", "status": "UP" },
            { "service": "caller", "id": "attached", "weight": 2 },
        ]);
        for instance in expected.as_array().into_iter().flatten() {
            let [service, id] = ["service", "id"].map(|key| instance[key].as_str().unwrap_or(""));
            register(&registry, service, id, free_port()?).await?;
        }
        ensure_holds(&instances(&registry)?, &expected, &[])?;
    }
    Ok(())
}

/// A config server whose only way to its remote is `proxy`, which is cut.
fn launch_config(data: &TempDir, proxy: &Proxy) -> Result<Launch> {
    proxy.cut();
    Ok(launch("muster-config", data)?
        .arg("--git-uri=https://git.invalid/config.git")
        .env("MUSTER_GIT_PROXY", proxy.url())
        .env("ENCRYPT_KEY", "stored"))
}

async fn any_proxy() -> Result<Proxy> {
    Proxy::to(([127, 0, 0, 1], free_port()?).into()).await
}

#[tokio::test]
async fn a_clone_is_served_with_its_labels_secrets_and_last_good_commits() -> Result<()> {
    for release in releases()? {
        let (data, proxy) = (release.unpack("config.tar")?, any_proxy().await?);
        let server = launch_config(&data, &proxy)?.start().await?;
        for (path, answer) in release.answers::<BTreeMap<String, Value>>("config.json")? {
            ensure_holds(&server.get_json(&path).await?, &answer, &[]).context(path)?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_config_server_knows_what_spring_applications_have_read() -> Result<()> {
    for release in releases()? {
        let refreshed = Arc::new(Mutex::new(Vec::new()));
        let note = refreshed.clone();
        let refresh = async move |extract::Path(name): extract::Path<String>| {
            note.lock().push(name);
            axum::Json(json!([]))
        };
        let spring =
            Backend::serving(Router::new().route("/{name}/refresh", post(refresh))).await?;
        let port = reqwest::Url::parse(&spring.url())?.port().context("no port")?;
        let registry = Launch::muster("muster-registry")?.start().await?;
        for service in ["orders", "stock"] {
            register(&registry, service, service, port).await?;
        }

        let (data, proxy) = (release.unpack("config.tar")?, any_proxy().await?);
        let launch = launch_config(&data, &proxy)?.args(["--registry", &registry.url()]);
        let mut server = launch.env("MUSTER_REFRESH_ENABLED", "true").start().await?;
        // Since both last read their values, only the `dev` profile of `orders` has changed.
        eventually("a refresh", async || refreshed.lock().first().cloned().context("none")).await?;
        server.stop().await?;
        assert_eq!(*refreshed.lock(), ["orders"]);
    }
    Ok(())
}

#[tokio::test]
async fn an_application_starts_from_its_caches() -> Result<()> {
    // The caches name this address, at which nothing can listen.
    const NOWHERE: &str = "http://127.0.0.1:0";
    for release in releases()? {
        let cache = release.unpack("sdk.tar")?;
        let builder = Muster::builder("caller").registry(NOWHERE).config_server(NOWHERE);
        let muster = builder.profiles(["dev"]).cache_dir(cache.path()).connect().await?;

        let environment = &release.answers::<Value>("config.json")?["/caller/dev"];
        for source in environment["propertySources"].as_array().context("no sources")? {
            for (key, value) in source["source"].as_object().context("no values")? {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                assert_eq!(muster.config().get(key)?, Some(text), "{key}");
            }
        }

        let view = muster.discover("backend").settled().await;
        let mut cached = Vec::from_iter(view.instances().iter().map(|it| {
            let up_since = it.up_since.map(|at| humantime::format_rfc3339_seconds(at).to_string());
            json!({
                "id": it.id, "address": it.address.to_string(), "secure": it.address.is_secure(),
                "status": format!("{:?}", it.status).to_uppercase(), "weight": it.weight, "zone": it.zone,
                "version": it.version, "metadata": it.metadata, "up_since": up_since,
            })
        }));
        cached.sort_by_key(|it| it["id"].to_string());
        let mut listed: Vec<Value> = release.answers("instances.json")?;
        listed.retain(|it| it["service"] == "backend");
        let uncached = ["service", "reported_status", "edited", "lease", "suspect"];
        ensure_holds(&cached.into(), &listed.into(), &uncached)?;
    }
    Ok(())
}
