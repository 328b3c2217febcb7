//! Muster and its peers, measured side by side. Run it with `bench/run`.
//!
//! A suite starts real servers, describes each operation as a [`load::Load`], has the
//! [`plan::Plan`] run the loads in turns, and puts the rounds in a [`report::Report`].

mod api;
mod connection;
mod fleet;
mod jvm;
mod load;
mod plan;
mod report;
mod repository;
mod servers;
mod suites;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use clap::{Parser, ValueEnum};

use crate::{plan::Plan, report::Report, suites::Suite};

/// Twice what the longest suite takes on two cores.
const SUITE_LIMIT: Duration = Duration::from_secs(960);

/// Measures Muster and its peers side by side, and prints Markdown tables.
#[derive(Debug, Parser)]
struct Args {
    #[command(flatten)]
    plan: Plan,
    /// Replaces these suites' lines in the folder's `performance.tsv`, and redraws its `performance.svg`
    #[arg(long, value_name = "FOLDER")]
    record: Option<PathBuf>,
    /// The suites to run [default: all]
    suites: Vec<Suite>,
}

fn main() -> Result<ExitCode> {
    let Args { plan, record, mut suites } = Args::parse();
    if suites.is_empty() {
        suites.extend(Suite::value_variants().iter().filter(|it| plan.jvms() || !it.needs_jvm()));
    }
    println!("{}", plan.caption()?);
    let mut failed = Vec::new();
    for suite in suites {
        let (name, started, mut reports) = (suite.name(), Instant::now(), Vec::new());
        let mut outcome = run(suite, plan, &mut reports);
        reports.iter().for_each(|report| print!("{report}"));
        if let Some(folder) = &record {
            outcome = outcome.and(report::record(folder, &name, &reports));
        }
        if let Err(error) = &outcome {
            println!("\n**The suite `{name}` failed:** {error:#}");
        }
        eprintln!("{name} took {} s", started.elapsed().as_secs());
        if outcome.is_err() || reports.iter().any(Report::has_failures) {
            failed.push(name);
        }
    }
    if failed.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("rows failed in: {}", failed.join(", "));
    Ok(ExitCode::FAILURE)
}

/// Each suite has a runtime of its own, so that none of its tasks runs beside the next. That has one
/// thread, which leaves the other cores to the server.
fn run(suite: Suite, plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let limited = async { tokio::time::timeout(SUITE_LIMIT, suite.run(plan, reports)).await };
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(limited)));
    runtime.shutdown_background();
    outcome
        .map_err(|_| anyhow!("it panicked"))?
        .with_context(|| format!("it ran for {SUITE_LIMIT:?}"))?
}
