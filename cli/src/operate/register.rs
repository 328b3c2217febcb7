//! `muster register`: a registration for a program that cannot make its own.

use muster_sdk::shutdown_signal;
use tokio_util::sync::CancellationToken;

use super::{
    check::Check,
    failure::{Exit, Outcome},
    listing::{Listing, ListingFlags},
    remote::RegistryFlags,
};

#[derive(clap::Args)]
#[command(after_help = "At Ctrl-C or SIGTERM it drains the instance and removes it. \
A second signal ends the wait for callers.")]
pub(crate) struct Args {
    /// The name to register under
    service: String,
    /// The program is listed while this passes, within --timeout: http[s]://HOST:PORT/PATH, grpc[s]://HOST:PORT[/SERVICE] or tcp://HOST:PORT
    #[arg(env = "MUSTER_HEALTH_URL", hide_env_values = true)]
    health_url: String,
    #[command(flatten)]
    listing: ListingFlags,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let (check, registry) = (Check::parse(&self.health_url)?, self.registry.open()?);
        let (signal, started) = (shutdown_signal(), CancellationToken::new());
        let address = self.listing.address(check.address(), &registry).await;
        let mut listing =
            Listing::new(&self.service, address, check, &self.listing, &registry).await?;
        let second_signal = tokio::select! {
            Err(failure) = listing.maintain(&started) => return Err(failure),
            second_signal = signal => second_signal,
        };
        tokio::select! {
            () = listing.drain() => {}
            () = second_signal.into_future() => {}
        }
        listing.remove().await;
        Ok(Exit::Done)
    }
}
