//! `muster run`: makes any program a good member of the fleet, for as long as it runs.

mod adopted;
mod configuration;
mod program;
mod render;
mod signals;
mod xds;

use std::{convert::Infallible, ffi::OsString, future::pending};

use muster_net::Address;
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use self::{
    adopted::Adopted,
    configuration::{Configuration, ConfigurationFlags},
    program::Program,
    signals::Signals,
    xds::Bootstrap,
};
use super::{
    check::Check,
    failure::{Exit, Failure, Outcome},
    listing::{Listing, ListingFlags},
    remote::{RegistryFlags, Remote},
};
use crate::processes::{exit_code, killed_by};

#[derive(clap::Args)]
#[command(after_help = "\
At SIGTERM it drains the instance, and only then passes the signal on. A second signal ends the wait for callers.

The exit status is the program's. If it was never started, the status is 126 or 127 as in a shell, or one of those that \
`muster --help` lists.")]
pub(crate) struct Args {
    /// The name to register under, and whose configuration to read
    service: String,
    /// The port that the program serves on. Without --health, it is listed while this takes connections
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// List it while this passes: /PATH on --port, http[s]://HOST:PORT/PATH, grpc[s]://HOST:PORT[/SERVICE] or tcp://HOST:PORT
    #[arg(long, value_name = "URL", env = "MUSTER_HEALTH_URL", hide_env_values = true)]
    health: Option<String>,
    /// The program registers itself at --port, so only drain it and remove it
    #[arg(long, requires = "port")]
    #[arg(conflicts_with_all = ["zone", "version", "weight", "metadata", "failures"])]
    self_registered: bool,
    #[command(flatten)]
    listing: ListingFlags,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    configuration: ConfigurationFlags,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let code = self.supervise().await?;
        // Any number may be the program's, so it is none of our own statuses.
        std::process::exit(code.into())
    }

    async fn supervise(&self) -> Result<u8, Failure> {
        let (registry, mut signals) = (self.registry.open()?, Signals::listen()?);
        let (mut member, mut configuration) = tokio::select! {
            prepared = self.prepare(&registry) => prepared?,
            signal = signals.until_stop(None) => return Ok(killed_by(signal.as_raw())),
        };
        let variables = configuration.iter().flat_map(Configuration::variables);
        let bootstrap = Bootstrap::write(&self.registry, &self.service, &self.listing.zone())?;
        let variables = variables.chain(bootstrap.iter().map(Bootstrap::variable));
        let program = Program::start(&self.command, variables)?;
        let (started, mut refusal) = (CancellationToken::new(), None);
        let lifecycle = async {
            let mut signal = tokio::select! {
                Err(failure) = member.maintain(&started) => {
                    refusal = Some(failure);
                    Signal::TERM
                }
                signal = signals.until_stop(Some(&program)) => signal,
            };
            tokio::select! {
                () = member.drain() => {}
                _ = signals.until_stop(Some(&program)) => {}
            }
            loop {
                program.signal(signal);
                signal = signals.until_stop(Some(&program)).await;
            }
        };
        let following = async {
            match &mut configuration {
                Some(configuration) => configuration.follow(&program, &started).await,
                None => pending().await,
            }
        };
        let status = tokio::select! {
            status = program.wait() => status,
            never = lifecycle => never,
            never = following => match never {},
        };
        tokio::join!(member.remove(), program.end_leftovers());
        refusal.map_or(Ok(exit_code(status)), Err)
    }

    /// All that can fail before the program is started.
    async fn prepare<'a>(
        &'a self,
        registry: &'a Remote,
    ) -> Result<(Member<'a>, Option<Configuration>), Failure> {
        let Self { service, listing: flags, .. } = self;
        let (member, id) = match self.check()? {
            None if self.configuration.is_wanted() => (Member::Unlisted, flags.id.clone()),
            None => {
                return Err(Exit::Usage
                    .because("nothing says where the program serves")
                    .hint("Give --port or --health, or only --config-file or --env-prefix if it serves nothing."));
            }
            Some(check) => {
                let checked = check.address();
                let local = match self.port.filter(|port| *port != checked.port()) {
                    Some(port) => Address::new(checked.host(), port, false),
                    None => checked.clone(),
                };
                // Whatever is there would pass for the program, and its listing would be taken over.
                let is_on_port =
                    self.health.as_ref().is_none_or(|it| it.is_empty() || it.starts_with('/'));
                if is_on_port && check.passes(registry).await.is_ok() {
                    return Err(
                        Exit::Usage.because(format!("another program serves at {local} already"))
                    );
                }
                let address = flags.address(&local, registry).await;
                let id = flags.id_at(service, &address);
                let member = match self.self_registered {
                    true => Member::Adopted(Adopted::new(service, address, flags, registry)),
                    false => {
                        let listing =
                            Listing::new(service, address, check, flags, registry).await?;
                        Member::Listed(Box::new(listing))
                    }
                };
                (member, Some(id))
            }
        };
        Ok((member, self.configuration.load(service, id, &self.registry).await?))
    }

    fn check(&self) -> Result<Option<Check>, Failure> {
        let url = match (self.health.as_deref().filter(|it| !it.is_empty()), self.port) {
            (Some(path), Some(port)) if path.starts_with('/') => {
                format!("http://127.0.0.1:{port}{path}")
            }
            (Some(url), _) => url.to_owned(),
            (None, Some(port)) => format!("tcp://127.0.0.1:{port}"),
            (None, None) => return Ok(None),
        };
        Check::parse(&url).map(Some)
    }
}

/// The program's place in the registry.
enum Member<'a> {
    Listed(Box<Listing<'a>>),
    /// It registers itself.
    Adopted(Adopted<'a>),
    /// It serves nothing, and only gets its configuration.
    Unlisted,
}

impl Member<'_> {
    /// Cancels `started` once the program is known to be up.
    async fn maintain(&mut self, started: &CancellationToken) -> Result<Infallible, Failure> {
        match self {
            Self::Listed(listing) => return listing.maintain(started).await,
            Self::Adopted(adopted) => adopted.await_listing().await?,
            Self::Unlisted => {}
        }
        started.cancel();
        pending().await
    }

    async fn drain(&mut self) {
        match self {
            Self::Listed(listing) => listing.drain().await,
            Self::Adopted(adopted) => adopted.drain().await,
            Self::Unlisted => {}
        }
    }

    async fn remove(self) {
        match self {
            Self::Listed(listing) => listing.remove().await,
            Self::Adopted(adopted) => adopted.remove().await,
            Self::Unlisted => {}
        }
    }
}
