//! Gathers an application's settings from code and from `MUSTER_*` variables, and starts the SDK's parts with them.

use std::{fmt, path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;
use muster_net::{
    ClientTls, Credentials, Dialer, InvalidVariables, Lookup, ServerUrl, Servers, variable_value,
};
use muster_proto::{registry::Watcher, turbine};
use tokio::sync::watch;

use super::{Description, Muster, Parts, Policies, config::ConfigOptions};
use crate::{
    boilerplate::{partial_debug, setters},
    config::{Config, ConfigError, ConfigServer},
    discovery::{Discovery, Mixed, Problem, RegistryWatcher, Roster},
    events::{Bus, Events, RemoteBus},
    polling,
    registration::Host,
    reporter::Reporter,
};

/// Why an application could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// A setting, given in code or by a variable, cannot be used.
    #[error("{setting}: {reason}")]
    Setting {
        /// Its name.
        setting: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// The configuration cannot be loaded.
    #[error(transparent)]
    Config(#[from] ConfigError),
}

impl From<InvalidVariables> for ConnectError {
    fn from(error: InvalidVariables) -> Self {
        Self::setting(error.variables, error.reason)
    }
}

impl ConnectError {
    pub(super) fn setting(setting: &'static str, reason: impl fmt::Display) -> Self {
        Self::Setting { setting, reason: reason.to_string() }
    }
}

/// Describes an application. See [`Muster::builder`].
#[must_use]
pub struct MusterBuilder {
    pub(crate) name: String,
    registry: Registry,
    pub(super) config: ConfigOptions,
    cache_dir: Option<PathBuf>,
    credentials: Option<Credentials>,
    dialer: Option<Dialer>,
    description: Description,
}

/// Where the application finds services, and is found.
enum Registry {
    Muster(Urls),
    Other(Arc<dyn Discovery>, Option<Arc<dyn Bus>>),
    Off,
}

/// Where some servers are, if that is given in code. Otherwise a variable says.
pub(super) type Urls = Option<Result<Vec<ServerUrl>, muster_net::InvalidAddress>>;

impl MusterBuilder {
    pub(super) fn new(name: String) -> Self {
        let (config, cache_dir, credentials, dialer, description) = Default::default();
        Self {
            name,
            registry: Registry::Muster(None),
            config,
            cache_dir,
            credentials,
            dialer,
            description,
        }
    }

    /// The registry's nodes, as comma-separated URLs. The default is `MUSTER_REGISTRY_URL`, or else
    /// `http://localhost:8761`. The other nodes of a cluster are learnt from any one of them. The URLs may also be those
    /// of a real Eureka, and the variable may be `none`, which means [`without_discovery`](Self::without_discovery).
    pub fn registry(mut self, urls: impl AsRef<str>) -> Self {
        self.registry = Registry::Muster(Some(ServerUrl::parse_list(urls.as_ref())));
        self
    }

    /// Like [`registry`](Self::registry), for URLs that are already parsed.
    pub fn registry_urls(mut self, urls: Vec<ServerUrl>) -> Self {
        self.registry = Registry::Muster(Some(Ok(urls)));
        self
    }

    /// Finds services and registers through `discovery`, in place of the registry. If it does not register instances,
    /// [`Muster::register`] fails, and a server runs unlisted.
    pub fn discovery(self, discovery: impl Discovery) -> Self {
        self.discovery_and_bus(Arc::new(discovery), None)
    }

    /// Contacts no registry: serving registers nothing, and clients call only the addresses that they are given.
    pub fn without_discovery(self) -> Self {
        Self { registry: Registry::Off, ..self }
    }

    pub(crate) fn discovery_and_bus(
        self,
        discovery: Arc<dyn Discovery>,
        bus: Option<Arc<dyn Bus>>,
    ) -> Self {
        Self { registry: Registry::Other(discovery, bus), ..self }
    }

    /// What to send to Muster's servers, unless a URL has credentials of its own. The default is `MUSTER_TOKEN`, or else
    /// `MUSTER_USER` with `MUSTER_PASSWORD`. They are never sent to other services.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.credentials = Some(credentials);
        self
    }

    /// Keeps the configuration and the instances of the services that it calls in `folder`, and starts from them when
    /// their servers do not answer. The default is `MUSTER_CACHE_DIR`, or else no cache: the files, which only their
    /// owner can read, hold decrypted secrets.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }

    /// What to trust and present on TLS connections, to Muster's servers and to other services. The default is
    /// [`ClientTls::from_env`].
    pub fn tls(self, tls: ClientTls) -> Self {
        self.dialer(Dialer::new(tls))
    }

    setters! {
        /// Opens every connection through `dialer`, with its TLS settings.
        pub fn dialer(dialer: Dialer) { dialer = Some(dialer) }

        /// How callers should name this machine: [`Host::Ip`], [`Host::Name`], or a name of your choice. The default
        /// is `MUSTER_HOST`, or else [`Host::Ip`].
        pub fn host(host: impl Into<Host>) { description.host = Some(host.into()) }

        /// The instance's id. The default is `host:service:port`.
        pub fn instance_id(id: impl Into<String>) { description.id = Some(id.into()) }

        /// The zone that the application runs in. Its clients prefer instances of the same zone. The default is
        /// `MUSTER_ZONE`.
        pub fn zone(zone: impl Into<String>) { description.zone = zone.into() }

        /// The version of the application's code, by which callers can choose a subset. The default is `MUSTER_VERSION`.
        pub fn version(version: impl Into<String>) { description.version = version.into() }

        /// The instance's share of traffic, relative to its siblings. The default is 1.
        pub fn weight(weight: u32) { description.weight = Some(weight) }
    }

    /// Adds one entry to the instance's metadata, which everyone who may discover it can read.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.description.metadata.insert(key.into(), value.into());
        self
    }

    /// Loads the configuration and returns the handle. It registers nothing, and does not need the registry to be up.
    ///
    /// It fails if no config server answers, unless there is a [cache](Self::cache_dir) or the server is
    /// [optional](Self::config_optional) or [switched off](Self::without_config_server).
    pub async fn connect(self) -> Result<Muster, ConnectError> {
        self.connect_with(&variable_value).await
    }

    pub(super) fn connect_with(
        self,
        lookup: Lookup<'_>,
    ) -> BoxFuture<'_, Result<Muster, ConnectError>> {
        Box::pin(async move {
            let Self {
                name,
                mut registry,
                mut config,
                cache_dir,
                credentials,
                dialer,
                mut description,
            } = self;
            if name.trim().is_empty() {
                return Err(ConnectError::setting("the application's name", "it is empty"));
            }
            description.complete(lookup)?;
            for span in [polling::INTERVAL, polling::EUREKA_DRAIN] {
                span.read(lookup).map_err(|reason| ConnectError::setting(span.variable, reason))?;
            }
            let is_none =
                |name| lookup(name).is_some_and(|it| it.trim().eq_ignore_ascii_case("none"));
            if matches!(registry, Registry::Muster(None)) && is_none("MUSTER_REGISTRY_URL") {
                registry = Registry::Off;
            }
            let credentials = match credentials {
                Some(given) => Some(given),
                None => Credentials::from_variables(lookup)?,
            };
            let dialer = match dialer {
                Some(given) => given,
                None => Dialer::new(ClientTls::from_variables(lookup)?),
            };
            let find = |urls: Urls, in_code, variable, default: &str| {
                let from_variable =
                    || ServerUrl::parse_list(lookup(variable).as_deref().unwrap_or(default));
                let setting = if urls.is_some() { in_code } else { variable };
                let urls = urls.unwrap_or_else(from_variable);
                let urls = urls.map_err(|error| ConnectError::setting(setting, error))?;
                let urls = urls.into_iter().map(|url| url.or_credentials(credentials.as_ref()));
                Servers::new(urls, &dialer)
                    .ok_or_else(|| ConnectError::setting(setting, "it lists no server"))
            };
            let (host, process) = (gethostname::gethostname(), std::process::id());
            let process_id = format!("{}:{process}:{:08x}", host.display(), fastrand::u32(..));
            let instance_id = description.id.clone().unwrap_or_else(|| process_id.clone());

            let (config_instance, renames) = watch::channel(String::new());
            let config_servers = config.take_servers();
            let config_servers =
                config_servers.filter(|urls| urls.is_some() || !is_none("MUSTER_CONFIG_URL"));
            let config_servers = config_servers.map(|urls| {
                find(urls, "the config server's URL", "MUSTER_CONFIG_URL", "http://localhost:8888")
            });
            let config_server = config_servers
                .transpose()?
                .map(|servers| ConfigServer::new(&name, servers).instance(&instance_id, renames));
            let cache_dir = cache_dir.or_else(|| lookup("MUSTER_CACHE_DIR").map(PathBuf::from));
            let config = config.load(config_server, cache_dir.clone()).await?;

            let policies = Policies::default();
            let identity = turbine::Reporter {
                service: name.clone(),
                instance_id,
                process_id: process_id.clone(),
            };
            let reporter = Reporter::new(identity, policies.breakers.clone());
            let (discovery_is_off, mut registry_address) =
                (matches!(registry, Registry::Off), None);
            // In a test's fleet every service is a member, wherever the configuration would look for it.
            let is_fleet = matches!(registry, Registry::Other(_, Some(_)));
            let choices = if is_fleet { Config::empty() } else { config.clone() };
            let (discovery, bus): (Arc<dyn Discovery>, Option<Arc<dyn Bus>>) = match registry {
                Registry::Other(discovery, bus) => (discovery, bus),
                Registry::Off => (Arc::new(|_: &str| Roster::unknown(Problem::DiscoveryOff)), None),
                Registry::Muster(urls) => {
                    let servers = find(
                        urls,
                        "the registry's URL",
                        "MUSTER_REGISTRY_URL",
                        "http://localhost:8761",
                    )?;
                    let identity = Watcher { name: name.clone(), id: process_id, observer: false };
                    let watcher =
                        Arc::new(RegistryWatcher::spawn(servers.clone(), identity, cache_dir));
                    let first = servers.links()[0].url().clone();
                    registry_address = Some(first.address().clone());
                    reporter.start(watcher.clone(), first, dialer.clone());
                    (watcher, Some(Arc::new(RemoteBus::new(servers))))
                }
            };
            Ok(Muster(Arc::new(Parts {
                events: Events::start(&name, bus, &config),
                name,
                config,
                config_instance,
                dialer,
                discovery: Arc::new(Mixed::new(discovery, choices)),
                discovery_is_off,
                registry_address,
                description,
                policies,
                call_metrics: Default::default(),
                reporter,
            })))
        })
    }
}

partial_debug!(MusterBuilder, name = self.name);
