//! `muster`: runs every Muster server in one process.

mod demo;
#[cfg(unix)]
mod lock;
mod sample_config;
mod up;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Service discovery, configuration and resilience for a fleet of services.
#[derive(Parser)]
#[command(name = "muster", version)]
enum Command {
    /// Run every server in one process
    Up(up::Args),
    /// Run a command while holding a lock in Redis or ZooKeeper
    #[cfg(unix)]
    Lock(lock::Args),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Up(args) => up::main(args),
        #[cfg(unix)]
        Command::Lock(args) => lock::main(args),
    }
}
