use std::{fmt, path::PathBuf, sync::Arc};

use muster_net::{
    ClientTls, Credentials, Dialer, InvalidVariables, Lookup, ServerUrl, variable_value,
};
use muster_proto::{registry::Watcher, turbine};

use super::{
    Muster, Policies, Registry, Shared,
    variables::{UrlSetting, Urls},
};
use crate::{
    config::{ConfigError, ConfigServer, Setup},
    discovery::{Discovery, Problem, RegistryWatcher, Roster},
    events::{Bus, Events, RemoteBus},
    registration::{Host, Profile, Registrar},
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
    name: String,
    registry: Choice,
    pub(crate) config: Setup,
    cache_dir: Option<PathBuf>,
    credentials: Option<Credentials>,
    dialer: Option<Dialer>,
    profile: Profile,
}

enum Choice {
    Remote(Urls),
    Local(Registry, Option<Arc<dyn Bus>>),
}

impl MusterBuilder {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            registry: Choice::Remote(Urls::default()),
            config: Setup::default(),
            cache_dir: None,
            credentials: None,
            dialer: None,
            profile: Profile::default(),
        }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The registry's nodes, as comma-separated URLs. The default is `MUSTER_REGISTRY_URL`, or else
    /// `http://localhost:8761`. The other nodes of a cluster are learnt from any one of them.
    pub fn registry(mut self, urls: impl AsRef<str>) -> Self {
        self.registry = Choice::Remote(Urls(Some(ServerUrl::parse_list(urls.as_ref()))));
        self
    }

    /// Like [`registry`](Self::registry), for URLs that are already parsed.
    pub fn registry_urls(mut self, urls: Vec<ServerUrl>) -> Self {
        self.registry = Choice::Remote(Urls(Some(Ok(urls))));
        self
    }

    /// Finds services through `discovery`, and registers nowhere.
    pub fn discovery(self, discovery: impl Discovery) -> Self {
        self.local_registry(Arc::new(discovery), None, None)
    }

    /// Contacts no registry: serving registers nothing, and clients call only the addresses that they are given.
    pub fn without_discovery(self) -> Self {
        self.discovery(|_: &str| Roster::unknown(Problem::DiscoveryOff))
    }

    pub(crate) fn local_registry(
        mut self,
        discovery: Arc<dyn Discovery>,
        registrar: Option<Arc<dyn Registrar>>,
        bus: Option<Arc<dyn Bus>>,
    ) -> Self {
        self.registry = Choice::Local(Registry::Local { discovery, registrar }, bus);
        self
    }

    /// What to show to Muster's servers, unless a URL has credentials of its own. The default is `MUSTER_TOKEN`, or else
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

    /// What to trust and show on TLS connections, to Muster's servers and to other services. The default is
    /// [`ClientTls::from_env`].
    pub fn tls(self, tls: ClientTls) -> Self {
        self.dialer(Dialer::new(tls))
    }

    /// Opens every connection through `dialer`, with its TLS settings.
    pub fn dialer(mut self, dialer: Dialer) -> Self {
        self.dialer = Some(dialer);
        self
    }

    /// How callers should name this machine: [`Host::Ip`] (the default), [`Host::Name`], or a name of your choice.
    pub fn host(mut self, host: impl Into<Host>) -> Self {
        self.profile.host = host.into();
        self
    }

    /// The instance's id. The default is `host:service:port`.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.profile.id = Some(id.into());
        self
    }

    /// The zone that the application runs in. Its clients prefer instances of the same zone.
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.profile.zone = zone.into();
        self
    }

    /// The version of the application's code, by which callers can choose a subset.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.profile.version = version.into();
        self
    }

    /// The instance's share of traffic, relative to its siblings. The default is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.profile.weight = Some(weight);
        self
    }

    /// Adds one entry to the instance's metadata, which everyone who may discover it can read.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.profile.metadata.insert(key.into(), value.into());
        self
    }

    /// Loads the configuration and returns the handle. It registers nothing, and does not need the registry to be up.
    ///
    /// It fails if no config server answers, unless there is a [cache](Self::cache_dir) or the server is
    /// [optional](Self::config_optional) or [switched off](Self::without_config_server).
    pub async fn connect(self) -> Result<Muster, ConnectError> {
        self.connect_with(&variable_value).await
    }

    pub(super) async fn connect_with(self, lookup: Lookup<'_>) -> Result<Muster, ConnectError> {
        let Self { name, registry, mut config, cache_dir, credentials, dialer, profile } = self;
        if name.trim().is_empty() {
            return Err(ConnectError::setting("the application's name", "it is empty"));
        }
        let credentials = match credentials {
            Some(given) => Some(given),
            None => Credentials::from_variables(lookup)?,
        };
        let dialer = match dialer {
            Some(given) => given,
            None => Dialer::new(ClientTls::from_variables(lookup)?),
        };
        let find =
            |urls: Urls, setting| urls.resolve(setting, lookup, credentials.as_ref(), &dialer);
        let process_id = format!(
            "{}:{}:{:08x}",
            gethostname::gethostname().display(),
            std::process::id(),
            fastrand::u32(..)
        );
        let config_server = config.take_servers().map(|urls| find(urls, UrlSetting::CONFIG));
        let config_server = config_server.transpose()?.map(|servers| {
            ConfigServer::new(&name, servers).instance(profile.id.as_ref().unwrap_or(&process_id))
        });
        let cache_dir = cache_dir.or_else(|| lookup("MUSTER_CACHE_DIR").map(PathBuf::from));
        let config = config.load(config_server, cache_dir.as_deref()).await?;
        let policies = Policies::default();
        let identity = turbine::Reporter {
            service: name.clone(),
            instance_id: profile.id.clone().unwrap_or_else(|| process_id.clone()),
            process_id: process_id.clone(),
        };
        let reporter = Reporter::new(identity, policies.breakers.clone());
        let (registry, bus) = match registry {
            Choice::Local(registry, bus) => (registry, bus),
            Choice::Remote(urls) => {
                let servers = find(urls, UrlSetting::REGISTRY)?;
                let identity = Watcher { name: name.clone(), id: process_id, observer: false };
                let watcher =
                    Arc::new(RegistryWatcher::spawn(servers.clone(), identity, cache_dir));
                reporter.start(watcher.clone(), servers.links()[0].url().clone(), dialer.clone());
                let bus: Arc<dyn Bus> = Arc::new(RemoteBus::new(servers.clone()));
                (Registry::Remote { watcher, servers }, Some(bus))
            }
        };
        Ok(Muster(Arc::new(Shared {
            events: Events::start(&name, bus, &config),
            name,
            config,
            dialer,
            registry,
            profile,
            policies,
            reporter,
        })))
    }
}

impl fmt::Debug for MusterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MusterBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
