//! The real Spring servers, and two Spring applications. Their sources are in
//! `tests/interop/spring`, and `tests/interop/install` builds them.
//!
//! Each takes further Spring settings as arguments, such as `--encrypt.key=secret`. Give a key only
//! once: Spring joins the values of a repeated argument with commas.

use std::path::Path;

use anyhow::Result;

use crate::{Launch, installed};

/// What a JVM is tuned for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jvm {
    /// A cheap start, at the cost of peak speed. For tests.
    QuickStart,
    /// Nothing: the flags that a user gets. For benchmarks.
    Default,
}

/// A standalone Eureka server on its default settings. Its API is under `/eureka`.
pub fn eureka_server(jvm: Jvm) -> Result<Launch> {
    java("eureka-server", jvm)
}

/// A Spring Cloud Config server that reads the repository at `git_uri`.
pub fn config_server(jvm: Jvm, git_uri: &str) -> Result<Launch> {
    Ok(java("config-server", jvm)?.arg(format!("--spring.cloud.config.server.git.uri={git_uri}")))
}

/// A Spring Cloud Config server that also has its Vault and JDBC backends.
pub fn config_server_with_stores(jvm: Jvm) -> Result<Launch> {
    java_in(".", "stores", jvm)
}

/// Spring Cloud Gateway, with Eureka's client and Resilience4j, on the settings in `file`.
pub fn gateway(jvm: Jvm, file: &Path) -> Result<Launch> {
    let location = format!("--spring.config.additional-location=file:{}", file.display());
    Ok(java_in(".", "gateway", jvm)?.arg(location))
}

/// Any module of `tests/interop/spring`, on the settings packaged with it.
pub fn java(module: &str, jvm: Jvm) -> Result<Launch> {
    java_in("spring", module, jvm)
}

/// A module of another folder of `tests/interop` that is built like `spring`.
pub fn java_in(part: &str, module: &str, jvm: Jvm) -> Result<Launch> {
    let target = installed(&format!("{part}/{module}/target"))?.canonicalize()?;
    // A killed JVM leaves its temporary files behind, and the private folder is always removed.
    let mut launch = Launch::program(module, "java").arg("-Djava.io.tmpdir={dir}");
    if jvm == Jvm::QuickStart {
        let archive = Some(target.join("app.jsa")).filter(|archive| archive.exists());
        launch = launch
            .args(archive.map(|archive| format!("-XX:SharedArchiveFile={}", archive.display())))
            .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms128m"]);
    }
    Ok(launch.arg("-jar").arg(target.join("app.jar")).arg("--server.port={port}"))
}

/// A generation of Spring Cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Boot 4.2.0 with Cloud 2026.0.0: Spring's transport, LoadBalancer, config import, Micrometer.
    Current,
    /// Boot 2.3.12 with Hoxton.SR12: Jersey, Ribbon, Hystrix, bootstrap config, Sleuth.
    Hoxton,
}

/// A Spring application that uses only the servers that it is told of.
///
/// | Request | Reply |
/// |---|---|
/// | `/hello`, by any method | `${greeting:Hello} from NAME`, which follows a refresh |
/// | `GET` or `POST /call/SERVICE` | The reply to the same method on that service's `/hello`, by Feign. A `POST` sends its `body` parameter |
/// | `GET /instances/SERVICE` | What discovery lists: `[{id, host, port, metadata}]` |
/// | `GET /relay?url=URL` | The body at that URL, by a traced client. It logs `relaying to URL` |
/// | `GET /values?prefix=P` | The effective value of each key that starts with `P` |
/// | `GET /profiles` | The active profiles |
/// | `POST /actuator/refresh` | The keys that changed |
#[derive(Clone, Debug)]
#[must_use]
pub struct App {
    release: Release,
    name: String,
    eureka_urls: Vec<String>,
    config_url: Option<String>,
    eager: bool,
    refreshed: bool,
}

impl App {
    /// An application called `name`.
    pub fn new(release: Release, name: &str) -> Self {
        Self {
            release,
            name: name.into(),
            eureka_urls: Vec::new(),
            config_url: None,
            eager: false,
            refreshed: false,
        }
    }

    /// Adds a registry, by its URL without `/eureka`.
    pub fn registry(mut self, url: &str) -> Self {
        self.eureka_urls.push(format!("{url}/eureka/"));
        self
    }

    /// Reads its settings from the config server at `url`, and fails to start without them.
    pub fn config(mut self, url: &str) -> Self {
        self.config_url = Some(url.into());
        self
    }

    /// Sends heartbeats, polls and refreshes its balancer each second, instead of about every 30.
    pub fn eager(mut self) -> Self {
        self.eager = true;
        self
    }

    /// Like [`eager`](Self::eager), for an application that must still be `UP` after a refresh. Hoxton then reports its
    /// status only by heartbeats: its thread for prompter reports races with a refresh, and can leave it `DOWN` for good.
    pub fn refreshed(mut self) -> Self {
        self.refreshed = true;
        self.eager()
    }

    /// The launch, which takes any further settings.
    pub fn launch(self) -> Result<Launch> {
        let module = match self.release {
            Release::Current => "current-app",
            Release::Hoxton => "hoxton-app",
        };
        let mut settings = vec![format!("spring.application.name={}", self.name)];
        settings.push(match self.eureka_urls.as_slice() {
            [] => "eureka.client.enabled=false".into(),
            urls => format!("eureka.client.service-url.defaultZone={}", urls.join(",")),
        });
        settings.push("spring.cloud.config.fail-fast=true".into());
        settings.push(match (self.config_url, self.release) {
            (None, _) => "spring.cloud.config.enabled=false".into(),
            (Some(url), Release::Current) => format!("spring.config.import=configserver:{url}"),
            (Some(url), Release::Hoxton) => format!("spring.cloud.config.uri={url}"),
        });
        if self.eager {
            settings.extend(EAGER.map(String::from));
        }
        if self.refreshed && self.release == Release::Hoxton {
            settings.push("eureka.client.on-demand-update-status-change=false".into());
        }
        Ok(java(module, Jvm::QuickStart)?.args(settings.iter().map(|it| format!("--{it}"))))
    }
}

const EAGER: [&str; 4] = [
    "eureka.client.registry-fetch-interval-seconds=1",
    "eureka.instance.lease-renewal-interval-in-seconds=1",
    "ribbon.ServerListRefreshInterval=1000",
    "spring.cloud.loadbalancer.cache.ttl=1s",
];
