//! The aggregator's own settings and flags.

mod spring;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail, ensure};
use http::uri::PathAndQuery;
use muster_net::{Credentials, Secret, ServerUrl};
use muster_server_kit::{OwnSettings, SpringFile, instance::Network};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::reading::is_name;

/// All of an aggregator's settings.
pub type Settings = muster_server_kit::Settings<TurbineSettings>;

/// The settings that only the aggregator has.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TurbineSettings {
    /// The registered services to read, as patterns with `*`. SDK applications report whatever this says.
    pub services: Vec<String>,
    /// How to read particular services. Each field comes from the first matching rule that sets it.
    pub rules: Vec<Rule>,
    /// Instances at these addresses are shown the credentials of `rules`, even if anyone may register their service.
    pub trusted_networks: Vec<Network>,
    /// Applications to read that no registry lists.
    pub sources: Vec<StaticSource>,
    /// Which cluster an instance is in.
    pub clusters: Clusters,
    /// An instance that is silent for this long is marked stale.
    #[serde(with = "humantime_serde")]
    pub stale_after: Duration,
    /// An instance that is silent for this long leaves the totals.
    #[serde(with = "humantime_serde")]
    pub drop_after: Duration,
    /// How far back each command's history goes.
    #[serde(with = "humantime_serde")]
    pub history: Duration,
}

impl Default for TurbineSettings {
    fn default() -> Self {
        Self {
            services: vec!["*".to_owned()],
            rules: Vec::new(),
            trusted_networks: Vec::new(),
            sources: Vec::new(),
            clusters: Clusters::default(),
            // Every kind of source is heard from at least every 2 s.
            stale_after: Duration::from_secs(5),
            drop_after: Duration::from_secs(15),
            history: Duration::from_secs(10 * 60),
        }
    }
}

/// How to read the services that match a pattern.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// A service's name, or a pattern with `*`.
    pub service: String,
    /// The cluster of its instances.
    pub cluster: Option<String>,
    /// The path of the Hystrix stream. The default is `/actuator/hystrix.stream`.
    pub stream_path: Option<String>,
    /// The path of the Prometheus page. The default is `/actuator/prometheus`.
    pub metrics_path: Option<String>,
    /// Whether to use TLS. The default is whether the instance registered a secure port.
    pub tls: Option<bool>,
    /// With `password`, Basic credentials to show.
    pub user: Option<String>,
    /// The password of `user`.
    pub password: Option<Secret>,
    /// A bearer token to show.
    pub token: Option<Secret>,
}

/// An application to read at a fixed URL.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct StaticSource {
    /// The service that it counts under.
    pub service: String,
    /// Its Hystrix stream or Prometheus page. Without a path, both usual paths are tried.
    pub url: ServerUrl,
}

/// Which cluster an instance is in, unless a [`Rule`] says. By default it is named after the service.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clusters {
    /// The key in an instance's metadata that names its cluster.
    pub metadata: Option<String>,
    /// The cluster of every other instance.
    pub name: Option<String>,
    /// Clusters that `/turbine.stream` serves even while they have no instance.
    pub expected: Vec<String>,
}

/// Muster's aggregator of circuit-breaker figures, with Turbine's stream.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
pub struct Flags {
    /// Read only these registered services. A name may hold `*`
    #[arg(long, value_name = "NAME[,NAME]")]
    pub services: Option<String>,
}

impl OwnSettings for TurbineSettings {
    const NAME: &str = "muster-turbine";
    const PORT: u16 = 8989;
    type Flags = Flags;

    fn from_spring(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
        spring::map(spring)
    }
}

impl TurbineSettings {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.stale_after.is_zero(), "stale_after must be above zero");
        ensure!(self.drop_after >= self.stale_after, "drop_after must be at least stale_after");
        ensure!(self.drop_after.as_secs() <= 24 * 60 * 60, "drop_after must be at most 24h");
        ensure!(self.history >= Duration::from_secs(2), "history must be at least 2s");
        for (index, rule) in self.rules.iter().enumerate() {
            rule.check().with_context(|| format!("rules[{index}]"))?;
        }
        for (index, source) in self.sources.iter().enumerate() {
            ensure!(is_name(source.service.trim()), "sources[{index}].service is not a name");
        }
        Ok(())
    }

    /// Muster's own servers have no stream, and a request to the gateway would go on to one of its routes.
    pub(crate) fn reads(&self, service: &str) -> bool {
        !service.starts_with("muster-")
            && self.services.iter().any(|pattern| matches(pattern, service))
    }

    /// The value of `field` in the first rule for `service` that sets it.
    pub(crate) fn by_rule<'a, T>(
        &'a self,
        service: &str,
        field: impl FnMut(&'a Rule) -> Option<T>,
    ) -> Option<T> {
        self.rules.iter().filter(|rule| matches(&rule.service, service)).find_map(field)
    }

    pub(crate) fn cluster_of(&self, service: &str, metadata: &BTreeMap<String, String>) -> String {
        let named = || metadata.get(self.clusters.metadata.as_ref()?).filter(|name| is_name(name));
        let cluster = self.by_rule(service, |rule| rule.cluster.as_ref()).or_else(named);
        cluster.or(self.clusters.name.as_ref()).map_or(service, |name| name.trim()).to_lowercase()
    }
}

fn matches(pattern: &str, service: &str) -> bool {
    WildMatch::new_case_insensitive(pattern.trim()).matches(service)
}

impl Rule {
    fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.service.trim().is_empty(), "it needs `service`: a name, or a pattern with *");
        for path in [&self.stream_path, &self.metrics_path].into_iter().flatten() {
            let valid = path.starts_with('/') && path.parse::<PathAndQuery>().is_ok();
            ensure!(valid, "a path begins with / and holds no spaces");
        }
        self.credentials().map(drop)
    }

    pub(crate) fn credentials(&self) -> anyhow::Result<Option<Credentials>> {
        Ok(match (&self.user, &self.password, &self.token) {
            (None, None, None) => None,
            (Some(user), Some(password), None) => Some(Credentials::basic(user, password.expose())),
            (None, None, Some(token)) => Some(
                Credentials::bearer(token.expose())
                    .context("the token holds a control character")?,
            ),
            _ => bail!("give either user with password, or token"),
        })
    }
}
