//! `muster lock`: runs a command while holding a lock.

mod job;

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use job::Job;
use muster_sdk::locks::{BackendError, Lock, LockError, Locks};
use rustix::process::Signal;
use tokio::{
    signal::unix::{self, SignalKind},
    time::timeout,
};

use crate::processes::{exit_code, killed_by};

/// How long a failing release may delay the exit. The lock expires with its lease anyway.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "\
The command gets the lock's fencing token in MUSTER_FENCING_TOKEN.

The exit status is the command's, or else:
  69   Redis or ZooKeeper cannot be used
  75   the lock was held for all of --wait
  76   the lock was lost, and the command was stopped
  126  the command cannot be run
  127  the command was not found")]
pub(crate) struct Args {
    #[command(flatten)]
    store: Store,
    /// Give up after this long, such as 30s; 0 tries once [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// How long the lock outlives this process if it is killed or cut off
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "10s")]
    lease: Duration,
    /// The lock's name; in ZooKeeper, its path
    name: String,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Store {
    /// redis://HOST[:PORT] for a server or a cluster, or redis+sentinel://HOST[:PORT]/PRIMARY
    #[arg(long, value_name = "URL", env = "MUSTER_LOCK_REDIS", hide_env_values = true)]
    redis: Option<String>,
    /// HOST[:PORT][,HOST[:PORT]...][/ROOT]
    #[arg(long, value_name = "ADDR", env = "MUSTER_LOCK_ZOOKEEPER", hide_env_values = true)]
    zookeeper: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Connect(#[from] BackendError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("cannot run {}: {cause}", program.display())]
    Start { program: OsString, cause: io::Error },
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Failure {
    /// From `sysexits.h`, clap and the shell.
    fn exit_code(&self) -> u8 {
        match self {
            Self::Connect(_) | Self::Lock(LockError::Backend { .. }) => 69,
            Self::Lock(LockError::Held { .. }) => 75,
            Self::Lock(LockError::Lost { .. }) => 76,
            Self::Lock(_) => 2,
            Self::Start { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Start { .. } => 126,
            Self::System(_) => 71,
        }
    }
}

pub(crate) fn main(args: Args) -> ExitCode {
    // Standard output is the command's, and a run that goes well says nothing.
    let log =
        tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    log.with_env_filter("muster_locks=warn,muster_net=warn,muster_sdk=warn").init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Failure::from).and_then(|runtime| runtime.block_on(run(args)));
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        eprintln!("muster lock: {failure}");
        failure.exit_code()
    }))
}

async fn run(args: Args) -> Result<u8, Failure> {
    let locks = match (&args.store.redis, &args.store.zookeeper) {
        (Some(url), _) => Locks::redis(url).await?,
        (None, address) => Locks::zookeeper(address.as_deref().unwrap_or_default()).await?,
    };
    let mut signals = Signals::listen()?;
    let request = locks.lock(&args.name).lease(args.lease).wait(args.wait.unwrap_or(Duration::MAX));
    let acquired = tokio::select! {
        lock = request.acquire() => Ok(lock),
        signal = signals.next() => Err(signal),
    };
    let outcome = match acquired {
        Ok(Ok(lock)) => supervise(lock, &args.command, &mut signals).await,
        Ok(Err(error)) => Err(error.into()),
        Err(signal) => Ok(killed_by(signal.as_raw())),
    };
    _ = timeout(EXIT_LIMIT, locks.idle()).await;
    outcome
}

async fn supervise(lock: Lock, command: &[OsString], signals: &mut Signals) -> Result<u8, Failure> {
    let mut job = Job::start(command, lock.token())?;
    // The other half lets the kill take effect before another process can get the lock.
    let grace = lock.grace() / 2;
    let mut interrupted = false;
    let status = loop {
        tokio::select! {
            biased;
            lost = lock.lost() => {
                job.stop(grace).await?;
                return Err(lost.into());
            }
            status = job.wait() => break status?,
            signal = signals.next() => {
                interrupted = true;
                job.forward(signal);
            }
        }
    };
    if interrupted {
        // A shell dies of a signal at once, while what it started may still be at work.
        job.stop(grace).await?;
    }
    job.detach()?;
    if let Err(error) = lock.release().await {
        eprintln!("muster lock: the command has ended, but {error}");
    }
    Ok(exit_code(status))
}

/// SIGHUP is left alone, so that `nohup` keeps working.
struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        }
    }
}
