//! Runs the whole system as real processes, under steady load and seeded faults. `docs/soak.md` says what is checked.

mod app;
mod author;
mod calls;
mod disk;
mod eureka;
mod faults;
mod fleet;
mod guests;
mod journal;
mod listing;
mod load;
mod login;
mod member;
mod memory;
mod namespaces;
mod operator;
mod parties;
mod rollouts;
mod schedule;
mod soak;
mod socket;
mod stall;
mod ticks;
mod upgrade;
mod usage;
mod views;
mod xds;

use std::{env, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::runtime::Runtime;

use crate::soak::Plan;

/// Runs the whole system under load and seeded faults.
#[derive(Parser)]
struct Arguments {
    /// How long to go on. Every kind of fault happens at least once, however short this is.
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    time: Duration,
    /// Chooses the faults. The default is a random one.
    #[arg(long)]
    seed: Option<u64>,
    /// Starts the fleet from the programs in this folder, and replaces them one by one in place of the usual faults.
    #[arg(long, conflicts_with_all = ["time", "seed"])]
    upgrade_from: Option<PathBuf>,
    #[command(subcommand)]
    part: Option<Part>,
}

/// What the program starts itself as.
#[derive(Subcommand)]
enum Part {
    #[command(hide = true)]
    InNamespaces,
    #[command(hide = true)]
    App(app::Arguments),
}

fn main() -> Result<()> {
    let Arguments { time, seed, upgrade_from, part } = Arguments::parse();
    let output = env::current_exe()?.with_file_name("soak-output");
    match part {
        None => Err(namespaces::enter(&output)),
        Some(Part::InNamespaces) => {
            namespaces::furnish()?;
            let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
            let plan = upgrade_from.map_or(Plan::Faults { time, seed }, Plan::UpgradeFrom);
            Runtime::new()?.block_on(soak::run(&plan, &output))
        }
        Some(Part::App(arguments)) => Runtime::new()?.block_on(app::run(arguments)),
    }
}
