//! The commands that inspect and change a running fleet. They share their output formats and exit statuses.

mod breakers;
mod check;
mod config;
mod events;
mod failure;
mod input;
mod listing;
mod migrate;
mod output;
mod refresh;
mod register;
mod registry;
mod remote;
#[cfg(unix)]
mod run;
mod xds_bootstrap;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use argon2::{Argon2, PasswordHasher};
use clap_complete::Shell;
use muster_proto::registry::Status;

pub(crate) use self::failure::EXIT_STATUSES;
use self::failure::{Exit, Failure, Outcome};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show what is wrong, since when, and what changed before it. Exits with 1 if anything is
    Status(registry::Status),
    /// List or follow what has happened, and who did it
    Journal(registry::Journal),
    /// List the registered services, and those that are gone
    Services(registry::Services),
    /// List the instances of one service, or of all
    Instances(registry::Instances),
    /// Print the instances, and then each change to them
    Watch(registry::Watch),
    /// Take an instance out of traffic, and wait until its callers have let go
    Drain(registry::Drain),
    /// Take an instance out of traffic, without waiting
    Disable(registry::Target),
    /// Undo a drain or disable
    Restore(registry::Target),
    /// Set an instance's share of traffic
    Weight(registry::Weight),
    /// Stop expecting a service that is gone
    Forget(registry::Forget),
    /// Show the registry's nodes. Exits with 1 if any is in trouble
    Cluster(registry::Cluster),
    /// Read, compare, encrypt and check configuration
    #[command(subcommand)]
    Config(config::Command),
    /// Have one instance, one service or all read their configuration again
    Refresh(refresh::Args),
    /// Publish and follow events
    #[command(subcommand)]
    Events(events::Command),
    /// Show circuit breakers
    Breakers(breakers::Args),
    /// Run any program as a member of the fleet: listed while it is well, configured, and drained before it stops
    #[cfg(unix)]
    Run(Box<run::Args>),
    /// Keep another program registered while its health check passes
    Register(register::Args),
    /// Print the file that GRPC_XDS_BOOTSTRAP names, with which gRPC clients dial xds:///SERVICE
    XdsBootstrap(xds_bootstrap::Args),
    /// Plan the move from Spring Cloud's servers
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// Hash a password, from a prompt or standard input, for a user's `password_hash`
    HashPassword,
    /// Print a shell's completion script
    Completions { shell: Shell },
}

/// `grammar` describes the whole command line, for completion scripts.
pub(crate) fn main(command: Command, grammar: fn() -> clap::Command) -> ExitCode {
    // A health check that fails is reported once, and not by its HTTP client at every try.
    const SUPERVISING: &str = "info,muster_sdk::balance=warn";
    let level = match command {
        Command::Register(_) => SUPERVISING,
        #[cfg(unix)]
        Command::Run(_) => SUPERVISING,
        _ => "error",
    };
    let log =
        tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    log.with_target(false).log_internal_errors(false).with_env_filter(level).init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(grammar));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(Failure::report) as u8)
}

impl Command {
    async fn run(self, grammar: fn() -> clap::Command) -> Outcome {
        match self {
            Self::Status(args) => args.run().await,
            Self::Journal(args) => args.run().await,
            Self::Forget(args) => args.run().await,
            Self::Services(args) => args.run().await,
            Self::Instances(args) => args.run().await,
            Self::Watch(args) => args.run().await,
            Self::Drain(args) => args.run().await,
            Self::Disable(target) => target.set_status(Status::OutOfService).await,
            Self::Restore(target) => target.set_status(Status::Unspecified).await,
            Self::Weight(args) => args.run().await,
            Self::Cluster(args) => args.run().await,
            Self::Config(command) => command.run().await,
            Self::Refresh(args) => args.run().await,
            Self::Events(command) => command.run().await,
            Self::Breakers(args) => args.run().await,
            #[cfg(unix)]
            Self::Run(args) => args.run().await,
            Self::Register(args) => args.run().await,
            Self::XdsBootstrap(args) => args.run(),
            Self::Migrate(command) => command.run().await,
            Self::HashPassword => hash_password(),
            Self::Completions { shell } => completions(shell, grammar()),
        }
    }
}

fn hash_password() -> Outcome {
    let password = input::new_secret("password")?;
    if password.contains(['\r', '\n']) {
        return Err(Exit::Usage.because("the password must be one line"));
    }
    let hash = Argon2::default().hash_password(password.as_bytes());
    writeln!(io::stdout(), "{}", hash.map_err(|error| Exit::Other.because(error))?)?;
    Ok(Exit::Done)
}

fn completions(shell: Shell, mut grammar: clap::Command) -> Outcome {
    // Generate into memory first, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar, "muster", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}
