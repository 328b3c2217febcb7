//! `muster register`: a registration for a program that cannot make its own.

use std::{convert::Infallible, net::IpAddr, time::Duration};

use muster_net::{Address, ServerUrl, local_ip};
use muster_sdk::{Muster, discovery::Status, http::Method, registration::Lease, shutdown_signal};
use tokio::time::{MissedTickBehavior, interval};
use url::{Position, Url};

use super::{
    failure::{Exit, Failure, Outcome},
    remote::{RegistryFlags, Remote, positive_time},
};

#[derive(clap::Args)]
#[command(after_help = "At Ctrl-C or SIGTERM it drains the instance and removes it. \
A second signal ends the wait for callers.")]
pub(crate) struct Args {
    /// The name to register under
    service: String,
    /// The program is listed while this answers with a 2xx status, within --timeout
    #[arg(env = "MUSTER_HEALTH_URL", hide_env_values = true)]
    health_url: String,
    /// Where callers reach it, as HOST:PORT or https://HOST:PORT [default: as in the health URL]
    #[arg(long)]
    address: Option<Address>,
    /// The instance's id [default: HOST:SERVICE:PORT]
    #[arg(long)]
    id: Option<String>,
    /// Its zone
    #[arg(long)]
    zone: Option<String>,
    /// The version of its code
    #[arg(long)]
    version: Option<String>,
    /// Its share of traffic, relative to its siblings
    #[arg(long, default_value_t = 1)]
    weight: u32,
    /// An entry of its metadata. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = entry)]
    metadata: Vec<(String, String)>,
    /// How often to call the health URL
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "2s")]
    interval: Duration,
    /// Remove it after this many failures in a row
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    failures: u32,
    /// How long to wait for callers when told to stop
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "70s")]
    drain: Duration,
    #[command(flatten)]
    registry: RegistryFlags,
}

fn entry(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("it has no `=`")
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let probe = Probe::parse(&self.health_url)?;
        let registry = self.registry.open()?;
        let signal = shutdown_signal();
        let muster = self.connect(&registry).await?;
        let mut lease = None;
        let second_signal = tokio::select! {
            Err(failure) = self.maintain(&muster, &registry, &probe, &mut lease) => return Err(failure),
            second_signal = signal => second_signal,
        };
        if let Some(lease) = lease {
            tokio::select! {
                _ = lease.drain(self.drain) => {}
                () = second_signal.into_future() => {}
            }
            lease.deregister().await;
        }
        muster.close().await;
        Ok(Exit::Done)
    }

    async fn connect(&self, registry: &Remote) -> Result<Muster, Failure> {
        let urls = registry.urls();
        let mut builder = Muster::builder(&self.service)
            .without_config_server()
            .tls(registry.tls.clone())
            .zone(self.zone.clone().unwrap_or_default())
            .version(self.version.clone().unwrap_or_default())
            .weight(self.weight);
        if let Some(id) = &self.id {
            builder = builder.instance_id(id);
        }
        for (key, value) in &self.metadata {
            builder = builder.metadata(key, value);
        }
        builder.registry_urls(urls).connect().await.map_err(|error| Exit::Usage.because(error))
    }

    /// Registers the program while its health check passes, and deregisters it when the check keeps failing.
    async fn maintain(
        &self,
        muster: &Muster,
        registry: &Remote,
        probe: &Probe,
        lease: &mut Option<Lease>,
    ) -> Result<Infallible, Failure> {
        let address = match &self.address {
            Some(address) => address.clone(),
            None => reachable(probe.server.address(), registry.urls()[0].address()).await,
        };
        let mut ticks = interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut failures = 0_u32;
        loop {
            ticks.tick().await;
            let Err(reason) = probe.check(registry).await else {
                failures = 0;
                if lease.is_none() {
                    tracing::info!(%address, "the health URL answers");
                    let registered = muster.register_at(address.clone(), Status::Up).await;
                    *lease = Some(registered.map_err(|error| Exit::Denied.because(error))?);
                }
                continue;
            };
            failures = failures.saturating_add(1);
            if failures == 1 {
                tracing::warn!(reason, "the health check fails");
            }
            if let Some(lease) = lease.take_if(|_| failures >= self.failures) {
                lease.deregister().await;
            }
        }
    }
}

/// A program is usually probed over loopback, but a registry on another host needs an address that others can reach.
async fn reachable(probed: &Address, registry: &Address) -> Address {
    let is_local = |address: &Address| {
        let ip = address.host().parse::<IpAddr>();
        address.host() == "localhost" || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
    };
    if !is_local(probed) || is_local(registry) {
        return probed.clone();
    }
    Address::new(&local_ip(Some(registry)).await.to_string(), probed.port(), probed.is_secure())
}

struct Probe {
    /// With only the credentials that the health URL itself has.
    server: ServerUrl,
    path: String,
}

impl Probe {
    fn parse(text: &str) -> Result<Self, Failure> {
        let invalid = |reason: String| {
            Exit::Usage
                .because(format!("the health URL: {reason}"))
                .hint("Write it like http://localhost:8080/health.")
        };
        let url = Url::parse(text).map_err(|error| invalid(error.to_string()))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(invalid("it must start with http:// or https://".into()));
        }
        let server = url[..Position::BeforePath].parse::<ServerUrl>();
        Ok(Self {
            server: server.map_err(|error| invalid(error.to_string()))?,
            path: url[Position::BeforePath..Position::AfterQuery].into(),
        })
    }

    async fn check(&self, remote: &Remote) -> Result<(), String> {
        let response = remote.request(&self.server, Method::GET, self.path.clone()).send().await;
        let status = response.map_err(|error| error.kind().to_string())?.status();
        status.is_success().then_some(()).ok_or_else(|| format!("it answered {status}"))
    }
}
