//! Logs, signals, process limits and the exit code. These are global, so only a `main` sets them up.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::Write,
    process::ExitCode,
};

use clap::{Args, Command, FromArgMatches};
use muster_sdk::{
    shutdown_signal,
    telemetry::{Telemetry, stderr},
};
use tracing_subscriber::util::SubscriberInitExt;

use crate::{OwnSettings, Running, ServerFlags, Settings};

/// The whole `main` of a server: reads its settings, starts it, and stops it at Ctrl-C or SIGTERM. A second signal
/// exits at once.
pub fn run_main<T: OwnSettings>(
    start: impl AsyncFnOnce(Settings<T>) -> anyhow::Result<Running>,
) -> ExitCode {
    let command = Command::new(T::NAME).version(env!("CARGO_PKG_VERSION"));
    let matches = T::Flags::augment_args(ServerFlags::augment_args(command)).get_matches();
    run_with_telemetry(T::NAME, async |telemetry| {
        let signal = shutdown_signal();
        let settings = Settings::load(
            &ServerFlags::from_arg_matches(&matches)?,
            &T::Flags::from_arg_matches(&matches)?,
        )
        .await?;
        if let Some(spring) = &settings.server.spring {
            telemetry.apply(spring.tracing(), settings.server.client_tls.load()?)?;
        }
        let signal = async {
            let second = signal.await;
            tokio::spawn(async {
                second.await;
                std::process::exit(1);
            });
        };
        let mut signal = std::pin::pin!(signal);
        tokio::select! {
            running = start(settings) => running?.run_until(signal).await,
            () = &mut signal => Ok(()),
        }
    })
}

/// Runs `work` as the process called `name`, with logs and trace export set up. An error is printed with its causes,
/// and the exit code is then 1.
pub fn run_process(name: &str, work: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    run_with_telemetry(name, async |_| work.await)
}

fn run_with_telemetry(
    name: &str,
    work: impl AsyncFnOnce(&Telemetry) -> anyhow::Result<()>,
) -> ExitCode {
    raise_open_file_limit();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let telemetry = Telemetry::from_env(name)?;
            telemetry.subscriber().init();
            log_panics();
            let outcome = work(&telemetry).await;
            telemetry.shutdown().await;
            outcome
        });
        // A blocking call that hangs, such as a fetch from a silent remote, must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = stderr().write_all(format!("{name}: {error:#}\n").as_bytes());
            ExitCode::FAILURE
        }
    }
}

/// Sends panics to the log. The default hook writes straight to standard error, which can block and has no rate limit.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace =
            Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
        tracing::error!(backtrace = backtrace.map(tracing::field::display), "{panic}");
    }));
}

/// Each client holds a connection, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Nofile).maximum;
        // Where this is refused the old limit stays, and reaching it is logged.
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    }
}
