//! Spring applications that have added the starter. Their sources are in `tests/interop/starter-apps`.

mod configuration;
mod deploys;
mod discovery;
mod events;
mod fallback;
mod rollouts;
mod security;

use anyhow::{Context, Result, ensure};
use muster_harness::{
    GitRepo, Launch, Server, eventually, http,
    spring::{Jvm, java_in},
    text_of,
};
use muster_net::{Dialer, Link};
use muster_proto::{
    config::{ListWatchersRequest, Watcher, config_insight_client::ConfigInsightClient},
    registry::{GetServiceRequest, LeaseKind, Listing, Status, registry_client::RegistryClient},
};

/// Servlet applications with Spring's Eureka and config clients.
const BOOT3: &str = "boot3";
const BOOT4: &str = "boot4";
/// A gateway on WebFlux and Boot 3.5, with both clients.
const REACTIVE3: &str = "reactive3";
/// The same on Boot 4, with neither client and no actuator.
const REACTIVE4: &str = "reactive4";

/// The ways in which a module calls `shop`.
fn clients_of(module: &str) -> &'static [&'static str] {
    match module {
        BOOT3 | BOOT4 => &["feign", "template", "client", "interface", "gateway"],
        _ => &["webclient", "gateway"],
    }
}

/// An application called `name`, which has only the keys of Spring's own clients.
fn app(module: &str, name: &str, registry: &str) -> Result<Launch> {
    Ok(java_in("starter", module, Jvm::QuickStart)?
        .arg(format!("--spring.application.name={name}"))
        .arg(format!("--eureka.client.service-url.defaultZone={registry}/eureka/"))
        .ready_path("/settings"))
}

fn import(config: &str) -> String {
    format!("--spring.config.import=configserver:{config}")
}

fn config_server(repo: &GitRepo) -> Result<Launch> {
    let launch = Launch::muster("muster-config")?.args(["--git-uri", &repo.uri()]);
    Ok(launch.env("MUSTER_POLL_INTERVAL", "200ms"))
}

fn link(url: &str) -> Result<Link> {
    Ok(Link::new(url.parse()?, Dialer::default()))
}

/// Has the application at `url` send `body` to `service`, which must echo it.
async fn call(url: &str, client: &str, service: &str, body: &str) -> Result<()> {
    static HTTP: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(http);
    let request = HTTP.post(format!("{url}/call/{client}/{service}"));
    let reply = text_of(request.header("content-type", "text/plain").body(body.to_owned())).await?;
    ensure!(reply == body, "{client} got {reply:?}");
    Ok(())
}

/// Waits until the registry lists the application with this status, on a stream.
async fn listed(registry: &Server, service: &str, app: &Server, status: Status) -> Result<Listing> {
    let mut client = RegistryClient::new(link(&registry.url())?);
    eventually(&format!("{} to be {status:?}", app.name()), async || {
        let request = GetServiceRequest { service: service.into(), polling: false };
        let listings = client.get_service(request).await?.into_inner().listings;
        let is_wanted = |listing: &&Listing| {
            let instance = listing.instance.clone().unwrap_or_default();
            (instance.port, instance.status(), listing.lease())
                == (app.port().into(), status, LeaseKind::Stream)
        };
        listings.iter().find(is_wanted).cloned().with_context(|| format!("{listings:?}"))
    })
    .await
}

/// Waits until the application's discovery client lists just the instances on these ports.
async fn sees(app: &Server, service: &str, ports: &[u16]) -> Result<()> {
    eventually(&format!("{} to see {service} at {ports:?}", app.name()), async || {
        let mut seen: Vec<u16> =
            serde_json::from_value(app.get_json(&format!("/instances/{service}")).await?)?;
        seen.sort_by_key(|port| ports.iter().position(|wanted| wanted == port));
        ensure!(seen == ports, "it sees {seen:?}");
        Ok(())
    })
    .await
}

/// Waits until just `count` watchers of the application pass `test`, and returns the first.
async fn watchers(
    config: &Server,
    application: &str,
    count: usize,
    test: impl Fn(&Watcher) -> bool,
) -> Result<Watcher> {
    let mut client = ConfigInsightClient::new(link(&config.url())?);
    eventually("the watchers' answers", async || {
        let request = ListWatchersRequest { application: application.into() };
        let all = client.list_watchers(request).await?.into_inner().watchers;
        let mut passing: Vec<_> = all.iter().filter(|watcher| test(watcher)).cloned().collect();
        ensure!(passing.len() == count, "{all:#?}");
        Ok(passing.remove(0))
    })
    .await
}

fn applied(commit: &str) -> impl Fn(&Watcher) -> bool {
    move |watcher| watcher.applied_version.as_deref() == Some(commit) && watcher.rejection.is_none()
}

fn rejected(commit: &str) -> impl Fn(&Watcher) -> bool {
    move |watcher| watcher.offered_version == commit && watcher.rejection.is_some()
}

/// Waits until the application has a setting.
async fn has(app: &Server, setting: &str, value: impl Into<serde_json::Value>) -> Result<()> {
    let value = value.into();
    eventually(&format!("{} to have {setting} = {value}", app.name()), async || {
        let settings = app.get_json("/settings").await?;
        ensure!(settings[setting] == value, "{settings}");
        Ok(())
    })
    .await
}

#[test]
fn the_jar_has_no_class_that_could_clash_with_an_applications_own() -> Result<()> {
    let name = concat!("muster-spring-boot-starter-", env!("CARGO_PKG_VERSION"), ".jar");
    let libraries = muster_harness::installed(&format!("starter/{REACTIVE4}/target/lib"))?;
    let listing = std::process::Command::new("jar").arg("tf").arg(libraries.join(name)).output()?;
    let listing = String::from_utf8(listing.stdout)?;
    ensure!(listing.contains("muster/shaded/io/grpc/Status.class"), "gRPC is not inside");
    let own = ["muster/spring/", "muster/shaded/", "META-INF/"];
    let is_shared = |entry: &&str| {
        let service = entry.strip_prefix("META-INF/services/");
        !own.iter().any(|it| entry.starts_with(it))
            || service.is_some_and(|it| !it.starts_with("muster."))
    };
    let shared: Vec<_> =
        listing.lines().filter(|it| !it.ends_with('/')).filter(is_shared).collect();
    assert_eq!(shared, [""; 0]);
    for library in std::fs::read_dir(libraries)? {
        let name = library?.file_name().to_string_lossy().into_owned();
        ensure!(
            !["grpc", "protobuf", "guava", "eureka", "config-client"]
                .iter()
                .any(|it| name.contains(it)),
            "it brings {name}"
        );
    }
    Ok(())
}
