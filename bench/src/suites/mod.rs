//! The suites. Each prints its own reports.

mod breaker;
mod calls;
mod config;
mod dashboard;
mod events;
mod gateway;
mod locks;
mod registry;
mod turbine;

use anyhow::Result;
use clap::ValueEnum;

use crate::plan::Plan;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Suite {
    /// One registry node against Eureka
    Registry,
    /// Three registry nodes against a Eureka cluster
    Cluster,
    /// The config server against Spring Cloud Config
    Config,
    /// The dashboard in Chromium, with a large fleet
    Dashboard,
    /// A circuit breaker against Resilience4j's
    Breaker,
    /// The SDK's call stack against bare tonic and hyper
    Calls,
    /// An event's way to many subscribers
    Events,
    /// A Redis lock against Redisson's
    Locks,
    /// The aggregator against Netflix's Turbine
    Turbine,
    /// The gateway against nginx and Spring Cloud Gateway
    Gateway,
}

impl Suite {
    pub(crate) async fn run(self, plan: Plan) -> Result<()> {
        match self {
            Self::Registry => registry::run(plan).await,
            Self::Calls => calls::run(plan).await,
            Self::Cluster => registry::cluster::run(plan).await,
            Self::Config => config::run(plan).await,
            Self::Dashboard => dashboard::run(plan).await,
            Self::Breaker => breaker::run(plan).await,
            Self::Events => events::run(plan).await,
            Self::Gateway => gateway::run(plan).await,
            Self::Locks => locks::run(plan).await,
            Self::Turbine => turbine::run(plan).await,
        }
    }
}
