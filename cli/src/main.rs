//! `muster`: the operator's command, which also runs every Muster server in one process.

mod demo;
#[cfg(unix)]
mod lock;
mod operate;
#[cfg(unix)]
mod processes;
mod sample_config;
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Service discovery, configuration and resilience for a fleet of services.
#[derive(Parser)]
#[command(name = "muster", version, after_help = operate::EXIT_STATUSES)]
enum Command {
    /// Run every server in one process
    Up(Box<up::Args>),
    #[command(flatten)]
    Operate(Box<operate::Command>),
    /// Run a command while holding a lock in Redis or ZooKeeper
    #[cfg(unix)]
    Lock(lock::Args),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Up(args) => up::main(*args),
        Command::Operate(command) => operate::main(*command, Command::command),
        #[cfg(unix)]
        Command::Lock(args) => lock::main(args),
    }
}

#[test]
fn no_two_flags_clash() {
    Command::command().debug_assert();
}
