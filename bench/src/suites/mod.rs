//! The suites. Each adds a report before it fills it, so that a failure keeps the rows before it.

mod alert;
mod breaker;
mod calls;
mod clients;
mod cluster;
mod config;
mod dashboard;
mod deploy;
mod dns;
mod events;
mod footprint;
mod gateway;
mod grpc;
mod hedging;
mod locks;
mod memory;
mod operator;
mod registry;
mod scale;
mod sdk;
mod starter;
mod stores;
mod tls;
mod turbine;
mod up;
mod watch;
mod xds;

use anyhow::Result;
use clap::ValueEnum;

use crate::{plan::Plan, report::Report};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Suite {
    /// One registry node over HTTP, against Eureka and r-nacos
    Registry,
    /// Small gRPC calls, against an empty tonic call and r-nacos
    Grpc,
    /// A change's way to 1 and to 1,000 watchers, against etcd
    Watch,
    /// A change's way to 1,000 xDS clients, against go-control-plane
    Xds,
    /// A DNS answer, against CoreDNS and Consul
    Dns,
    /// A node with 100,000 instances, against r-nacos
    Memory,
    /// 10,000 SDK applications: idle, against r-nacos, and reconnecting at once
    Clients,
    /// Three registry nodes against a Eureka cluster
    Cluster,
    /// The config server against Spring Cloud Config and r-nacos
    Config,
    /// The config server on Vault and PostgreSQL, against Spring Cloud Config
    Stores,
    /// The gateway against nginx, Spring Cloud Gateway and a bare hyper proxy
    Gateway,
    /// Deploys of a Spring service with the starter, against Eureka's and Nacos's clients
    Deploy,
    /// What the starter costs a Spring application, and a commit's way to its beans
    Starter,
    /// The aggregator against Netflix's Turbine
    Turbine,
    /// A failing link's way to the list of problems, and to a webhook
    Alert,
    /// A circuit breaker against Resilience4j's
    Breaker,
    /// A Redis lock against Redisson's
    Locks,
    /// The SDK's call stack against bare tonic and hyper
    Calls,
    /// The slowest calls to a service with a stalling instance, with and without hedging
    Hedging,
    /// Lookups and config reads through the SDK
    Sdk,
    /// An event's way to many subscribers
    Events,
    /// TLS with a hashed password, against neither
    Tls,
    /// The registry and the config server at ten times the usual size, warm and cold
    Scale,
    /// The command line and every dashboard page at ten times the usual size
    Operator,
    /// The dashboard in Chromium, while a large fleet changes
    Dashboard,
    /// `muster up` and `muster run` at rest
    Up,
    /// A minimal SDK application's crates and cold build
    Footprint,
}

impl Suite {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether it cannot leave out its Java peer.
    pub(crate) fn needs_jvm(self) -> bool {
        matches!(self, Self::Breaker | Self::Deploy | Self::Locks | Self::Starter)
    }

    pub(crate) async fn run(self, plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
        match self {
            Self::Alert => alert::run(plan, reports).await,
            Self::Breaker => breaker::run(plan, reports).await,
            Self::Calls => calls::run(plan, reports).await,
            Self::Clients => clients::run(plan, reports).await,
            Self::Cluster => cluster::run(plan, reports).await,
            Self::Config => config::run(plan, reports).await,
            Self::Dashboard => dashboard::run(plan, reports).await,
            Self::Deploy => deploy::run(plan, reports).await,
            Self::Dns => dns::run(plan, reports).await,
            Self::Events => events::run(plan, reports).await,
            Self::Footprint => footprint::run(plan, reports).await,
            Self::Gateway => gateway::run(plan, reports).await,
            Self::Grpc => grpc::run(plan, reports).await,
            Self::Hedging => hedging::run(plan, reports).await,
            Self::Locks => locks::run(plan, reports).await,
            Self::Memory => memory::run(plan, reports).await,
            Self::Operator => operator::run(plan, reports).await,
            Self::Registry => registry::run(plan, reports).await,
            Self::Scale => scale::run(plan, reports).await,
            Self::Sdk => sdk::run(plan, reports).await,
            Self::Starter => starter::run(plan, reports).await,
            Self::Stores => stores::run(plan, reports).await,
            Self::Tls => tls::run(plan, reports).await,
            Self::Turbine => turbine::run(plan, reports).await,
            Self::Up => up::run(plan, reports).await,
            Self::Watch => watch::run(plan, reports).await,
            Self::Xds => xds::run(plan, reports).await,
        }
    }
}
