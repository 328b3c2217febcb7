//! Keeps another program listed in the registry while its health check passes, for `muster register` and `muster run`.

use std::{convert::Infallible, net::IpAddr, time::Duration};

use muster_net::{Address, local_ip};
use muster_sdk::{Muster, discovery::Status, registration::Lease};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    check::Check,
    failure::{Exit, Failure},
    remote::{Remote, positive_time},
};

/// A program that is starting is checked this often, for this long, so that it is listed as soon as it is ready.
const START_INTERVAL: Duration = Duration::from_millis(100);
const START: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct ListingFlags {
    /// Where callers reach it, as HOST:PORT or https://HOST:PORT [default: where it is checked]
    #[arg(long)]
    address: Option<Address>,
    /// The instance's id [default: HOST:SERVICE:PORT]
    #[arg(long)]
    pub(super) id: Option<String>,
    /// Its zone [default: MUSTER_ZONE]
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
    /// How often to check it
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "2s")]
    pub(super) interval: Duration,
    /// Remove it after this many failures in a row
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    failures: u32,
    /// How long to wait for callers when told to stop
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "70s")]
    pub(super) drain: Duration,
}

fn entry(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("it has no `=`")
}

impl ListingFlags {
    pub(super) fn zone(&self) -> String {
        super::remote::or_variable(&self.zone, "MUSTER_ZONE").unwrap_or_default()
    }

    /// Where callers reach a program that serves at `local`. That is usually loopback, but a registry on another host
    /// needs an address that others can reach.
    pub(super) async fn address(&self, local: &Address, registry: &Remote) -> Address {
        let (urls, is_local) = (registry.urls(), |address: &Address| is_loopback(address.host()));
        match (&self.address, urls[0].address()) {
            (Some(given), _) => given.clone(),
            (None, registry) if !is_local(local) || is_local(registry) => local.clone(),
            (None, registry) => {
                let ip = local_ip(Some(registry)).await.to_string();
                Address::new(&ip, local.port(), local.is_secure())
            }
        }
    }

    pub(super) fn id_at(&self, service: &str, address: &Address) -> String {
        let usual = || format!("{}:{service}:{}", address.host(), address.port());
        self.id.clone().unwrap_or_else(usual)
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    let ip = host.parse::<IpAddr>();
    host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

pub(super) struct Listing<'a> {
    flags: &'a ListingFlags,
    registry: &'a Remote,
    check: Check,
    address: Address,
    muster: Muster,
    lease: Option<Lease>,
}

impl<'a> Listing<'a> {
    /// Lists nothing yet, and does not need the registry to be up.
    pub(super) async fn new(
        service: &str,
        address: Address,
        check: Check,
        flags: &'a ListingFlags,
        registry: &'a Remote,
    ) -> Result<Self, Failure> {
        let mut builder = Muster::builder(service)
            .without_config_server()
            .tls(registry.tls.clone())
            .instance_id(flags.id_at(service, &address))
            .zone(flags.zone())
            .version(flags.version.clone().unwrap_or_default())
            .weight(flags.weight);
        for (key, value) in &flags.metadata {
            builder = builder.metadata(key, value);
        }
        let muster = builder.registry_urls(registry.urls()).connect().await;
        let muster = muster.map_err(|error| Exit::Usage.because(error))?;
        Ok(Self { flags, registry, check, address, muster, lease: None })
    }

    /// Registers the program while its check passes, and deregisters it when the check keeps failing. `started` is
    /// cancelled once it has been registered. Fails if the registry refuses that first registration.
    pub(super) async fn maintain(
        &mut self,
        started: &CancellationToken,
    ) -> Result<Infallible, Failure> {
        let (began, mut failures) = (Instant::now(), 0_u32);
        loop {
            let checked_at = Instant::now();
            match self.check.passes(self.registry).await {
                Ok(()) => {
                    failures = 0;
                    match self.register().await {
                        Ok(()) => started.cancel(),
                        Err(refusal) if !started.is_cancelled() => return Err(refusal),
                        // A program that has been serving is not stopped for a grant that may come back.
                        Err(refusal) => tracing::error!("{}", refusal.cause),
                    }
                }
                Err(reason) => {
                    failures = failures.saturating_add(1);
                    match (failures, started.is_cancelled()) {
                        (1, false) => {
                            tracing::info!(reason, "waiting for the health check to pass")
                        }
                        (1, true) => tracing::warn!(reason, "the health check fails"),
                        _ => {}
                    }
                    if let Some(lease) = self.lease.take_if(|_| failures >= self.flags.failures) {
                        lease.deregister().await;
                    }
                }
            }
            let is_starting = !started.is_cancelled() && began.elapsed() < START;
            let most = if is_starting { START_INTERVAL } else { Duration::MAX };
            sleep_until(checked_at + self.flags.interval.min(most)).await;
        }
    }

    async fn register(&mut self) -> Result<(), Failure> {
        if self.lease.is_none() {
            tracing::info!(address = %self.address, "the health check passes");
            let registered = self.muster.register_at(self.address.clone(), Status::Up).await;
            self.lease = Some(registered.map_err(|error| Exit::Denied.because(error))?);
        }
        Ok(())
    }

    /// Takes the program out of traffic, and waits until its callers have let go.
    pub(super) async fn drain(&self) {
        if let Some(lease) = &self.lease {
            lease.drain(self.flags.drain).await;
        }
    }

    pub(super) async fn remove(self) {
        if let Some(lease) = self.lease {
            lease.deregister().await;
        }
        self.muster.close().await;
    }
}
