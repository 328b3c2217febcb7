//! The registry's own settings and flags, with their defaults and allowed ranges. The server kit has the common ones.

mod spring_file;

use std::time::Duration;

use anyhow::ensure;
use muster_net::{Secret, ServerUrl};
use muster_server_kit::{OwnSettings, SpringFile};
use serde::{Deserialize, Serialize};

/// All of a registry's settings.
pub type Settings = muster_server_kit::Settings<RegistrySettings>;

/// The settings that only the registry has.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegistrySettings {
    /// The other nodes of the cluster. The list may include this node.
    pub peers: Vec<ServerUrl>,
    /// How leases are kept.
    pub leases: Leases,
    /// What happens when many leases run out together, or a peer falls silent.
    pub self_preservation: SelfPreservation,
    /// How drains wait.
    pub drain: Drain,
    /// How much one node takes on.
    pub capacity: Capacity,
    /// The Eureka API.
    pub eureka: EurekaSettings,
    /// Where alerts go when a problem opens or closes.
    pub alerts: Alerts,
    /// The journal of what happened.
    pub journal: JournalSettings,
    /// The DNS server.
    pub dns: DnsSettings,
}

/// Muster's service registry, with the Eureka API.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
pub struct Flags {
    /// Form a cluster with these nodes. The list may include this node
    #[arg(long, value_name = "URL[,URL]")]
    pub peers: Option<String>,
    /// Replicate with these Eureka servers, during a migration
    #[arg(long, value_name = "URL[,URL]")]
    #[serde(rename = "eureka.peers")]
    pub eureka_peers: Option<String>,
    /// Answer DNS queries for NAME.service.muster at this address, over UDP and TCP
    #[arg(long, value_name = "ADDR")]
    #[serde(rename = "dns.listen")]
    pub dns_listen: Option<String>,
}

impl OwnSettings for RegistrySettings {
    const NAME: &str = "muster-registry";
    const PORT: u16 = 8761;
    type Flags = Flags;

    fn from_spring(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
        spring_file::map_spring_file(spring)
    }
}

/// How leases are kept.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Leases {
    /// How often an instance pings its stream. Three missed pings break it.
    #[serde(with = "humantime_serde")]
    pub ping_interval: Duration,
    /// How long an instance whose stream broke has to attach again, to any node.
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
    /// How long an operator's edits outlast an instance that has gone.
    #[serde(with = "humantime_serde")]
    pub edit_retention: Duration,
    /// How long instances take to register again with a node that has lost them. Callers keep what they knew meanwhile.
    #[serde(with = "humantime_serde")]
    pub refill: Duration,
}

impl Default for Leases {
    fn default() -> Self {
        Self {
            ping_interval: Duration::from_secs(3),
            // Longer than the SDK's longest wait between attempts.
            grace: Duration::from_secs(5),
            edit_retention: Duration::from_secs(7 * 24 * 60 * 60),
            // An Eureka client registers again at its next heartbeat, which comes every 30 s.
            refill: Duration::from_secs(35),
        }
    }
}

/// What happens when many leases run out together, or a peer falls silent.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SelfPreservation {
    /// Without it, nothing is kept past its lease.
    pub enabled: bool,
    /// A loss is a mass loss when it is more than this share of the leases that the node holds...
    pub share: f64,
    /// ...and at least this many instances.
    pub min_instances: usize,
    /// How long such instances, and those of a silent peer, stay listed as suspect.
    #[serde(with = "humantime_serde")]
    pub hold: Duration,
}

impl Default for SelfPreservation {
    fn default() -> Self {
        Self { enabled: true, share: 0.15, min_instances: 5, hold: Duration::from_secs(5 * 60) }
    }
}

/// How drains wait.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// How long a caller that polls may go on calling an instance that has been taken out of traffic.
    #[serde(with = "humantime_serde")]
    pub polling_wait: Duration,
}

impl Default for Drain {
    fn default() -> Self {
        // Spring polls every 30 s, and its load balancer caches the answer for 35 s.
        Self { polling_wait: Duration::from_secs(67) }
    }
}

/// How much one node takes on.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Capacity {
    /// Instances, counting removed ones that are still remembered.
    pub instances: usize,
    /// Open watch streams.
    pub watchers: usize,
    /// Services that one watcher follows by name.
    pub subscriptions: usize,
    /// Open event streams.
    pub subscribers: usize,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            instances: 1_000_000,
            watchers: 100_000,
            subscriptions: 10_000,
            subscribers: 100_000,
        }
    }
}

/// The settings of the Eureka API.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct EurekaSettings {
    /// Eureka servers to replicate with, by the URLs in their `defaultZone`. Any that turns out to be a Muster node,
    /// this one included, is left alone.
    pub peers: Vec<ServerUrl>,
    /// Lists this node as an instance of the service `name`, as an Eureka server does.
    pub list_self: bool,
}

/// Where alerts go when a problem opens or closes. Give every node the same.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    /// URLs that get each alert as a JSON object.
    pub webhook: Vec<Secret>,
    /// URLs of Slack's incoming webhooks.
    pub slack: Vec<Secret>,
    /// URLs of Alertmanagers.
    pub alertmanager: Vec<Secret>,
    /// How long a problem must stay away before its end is told. Each relapse adds as much, up to ten times this.
    #[serde(with = "humantime_serde")]
    pub settle: Duration,
}

impl Default for Alerts {
    fn default() -> Self {
        let (webhook, slack, alertmanager) = Default::default();
        Self { webhook, slack, alertmanager, settle: Duration::from_secs(30) }
    }
}

/// The journal of what happened.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct JournalSettings {
    /// The most that its 30 days may take on each node's disk, in MiB.
    pub max_mib: u16,
}

impl Default for JournalSettings {
    fn default() -> Self {
        Self { max_mib: 24 }
    }
}

/// The settings of the DNS server.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct DnsSettings {
    /// Where it listens, such as `127.0.0.1:8600`. Without this there is none.
    pub listen: Option<String>,
}

impl RegistrySettings {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        const DAY: Duration = Duration::from_secs(24 * 60 * 60);
        let Self { leases, self_preservation, drain, alerts, journal, .. } = self;
        ensure!(alerts.settle <= DAY / 24, "alerts.settle must be at most 1h");
        ensure!((1..=1024).contains(&journal.max_mib), "journal.max_mib must be from 1 to 1024");
        for (name, span) in [
            ("leases.ping_interval", leases.ping_interval),
            ("leases.grace", leases.grace),
            ("leases.refill", leases.refill),
            ("self_preservation.hold", self_preservation.hold),
            ("drain.polling_wait", drain.polling_wait),
        ] {
            ensure!(span <= DAY, "{name} must be at most 24h");
        }
        ensure!(
            leases.ping_interval >= Duration::from_millis(10),
            "leases.ping_interval must be at least 10ms"
        );
        ensure!(
            leases.edit_retention >= Duration::from_secs(1),
            "leases.edit_retention must be at least 1s"
        );
        ensure!(
            (0.0..1.0).contains(&self_preservation.share),
            "self_preservation.share must be from 0 to below 1, such as 0.15"
        );
        Ok(())
    }
}
