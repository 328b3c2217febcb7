//! Muster and its peers, measured side by side. Run it with `bench/run`.
//!
//! A suite starts real servers, describes each operation as a [`load::Load`], has the
//! [`plan::Plan`] run the loads in turns, and puts the rounds in a [`report::Report`].

mod connection;
mod load;
mod plan;
mod report;
mod servers;
mod suites;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::{plan::Plan, suites::Suite};

/// Measures Muster and its peers side by side, and prints Markdown tables.
#[derive(Debug, Parser)]
struct Args {
    /// Shows in seconds that every row works. The figures mean little: no JVM is warm.
    #[arg(long)]
    short: bool,
    /// The suites to run [default: all]
    suites: Vec<Suite>,
}

// The driver takes one core and leaves the others to the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let plan = if args.short { Plan::Short } else { Plan::Full };
    let suites = if args.suites.is_empty() { Suite::value_variants() } else { &args.suites };
    println!("{}", plan.caption()?);
    for suite in suites {
        suite.run(plan).await?;
    }
    Ok(())
}
