//! The run: rounds of faults, each followed by a wait for all views to converge, and then a verdict.

use std::{
    cell::Cell,
    fmt,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use muster_harness::{eventually, eventually_within};
use tokio::{signal::ctrl_c, time::Instant};

use crate::{
    author::Author,
    calls::Tally,
    faults,
    fleet::{Fleet, own_programs},
    journal::Journal,
    load::Load,
    member::Kind,
    operator::Operators,
    schedule::{Round, Schedule},
    upgrade,
    usage::Usage,
    views::{Truth, report_of},
};

/// It covers a lease and the hold after it, with room for a busy machine.
const CONVERGENCE_LIMIT: Duration = Duration::from_secs(120);

/// Where the rounds come from.
pub(crate) enum Plan {
    Faults {
        time: Duration,
        seed: u64,
    },
    /// A rolling upgrade, from the programs in this folder to those beside this one.
    UpgradeFrom(PathBuf),
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Faults { seed, .. } => write!(f, "--seed {seed}"),
            Self::UpgradeFrom(folder) => write!(f, "--upgrade-from {}", folder.display()),
        }
    }
}

pub(crate) async fn run(plan: &Plan, output: &Path) -> Result<()> {
    println!("Running with {plan}. The faults, samples and logs go to {}", output.display());
    let programs = match plan {
        Plan::Faults { .. } => own_programs()?,
        Plan::UpgradeFrom(folder) => folder.canonicalize()?,
    };
    let author = Author::new()?;
    let remote = author.serve().await?;
    let fleet = Fleet::spawn(&programs, &remote).await?;
    let load = Load::new(&fleet);
    let mut soak = Soak {
        operators: Operators::new(&fleet)?,
        journal: Journal::create(output)?,
        usage: Usage::create(output)?,
        load: &load,
        author,
        fleet,
        waits: Vec::new(),
    };
    let outcome = tokio::select! {
        outcome = soak.run(plan) => outcome,
        failure = load.run() => failure,
        _ = ctrl_c() => Err(anyhow!("interrupted")),
    };
    soak.fleet.save_logs(output)?;
    if outcome.is_err() {
        soak.fleet.print_log_ends();
        eprintln!("---- the faults so far ----\n{}", soak.journal.text()?);
    }
    outcome.with_context(|| format!("the soak failed with {plan}"))
}

struct Soak<'a> {
    fleet: Fleet,
    load: &'a Load,
    author: Author,
    operators: Operators,
    journal: Journal,
    usage: Usage,
    /// How long each round's views took to converge.
    waits: Vec<Duration>,
}

impl Soak<'_> {
    async fn run(&mut self, plan: &Plan) -> Result<()> {
        let started = Instant::now();
        self.converge().await?;
        if let Plan::Faults { time, seed } = *plan {
            let mut schedule = Schedule::new(seed);
            while self.waits.len() < Schedule::ROUNDS_PER_DECK || started.elapsed() < time {
                self.play(&schedule.next_round()).await?;
                self.usage.sample_after_round(&self.fleet).await?;
            }
            self.ensure_flat().await?;
            println!();
            self.usage.print(&self.fleet)?;
        } else {
            for round in upgrade::rounds() {
                self.play(&round).await?;
            }
        }
        self.fleet.ensure_calm_logs()?;
        self.print(started.elapsed()).await
    }

    async fn play(&mut self, round: &Round) -> Result<()> {
        self.disturb(round).await?;
        let wait = self.converge().await?;
        self.waits.push(wait);
        Ok(())
    }

    /// Edits, commits and churn go on during the faults, and stop with them so that views can be compared.
    async fn disturb(&mut self, round: &Round) -> Result<()> {
        let done = Cell::new(false);
        let faults = async {
            tokio::select! {
                // The author mends the head before a fault can break it again.
                biased;
                failure = self.author.keep_committing() => failure?,
                healed = faults::inflict(round, &mut self.fleet, &self.author, &mut self.journal) => healed?,
                () = self.load.legacy.churn() => {}
            }
            done.set(true);
            // An edit has no timeout of its own.
            tokio::time::sleep(CONVERGENCE_LIMIT).await;
            Err(anyhow!("an edit was never answered"))
        };
        tokio::select! {
            failure = faults => failure,
            () = self.operators.edit_until(&done) => Ok(()),
        }
    }

    async fn converge(&mut self) -> Result<Duration> {
        let started = Instant::now();
        let (history, tick) = (self.author.history(), self.load.last_tick.load(Ordering::Relaxed));
        let mut slowest = String::new();
        eventually_within(CONVERGENCE_LIMIT, "the views to converge", async || {
            // Waiting will not bring a process back.
            if let Err(ended) = self.fleet.ensure_all_running() {
                return Ok(Err(ended));
            }
            let truth =
                Truth { fleet: &self.fleet, legacy: &self.load.legacy, history: &history, tick };
            let seen =
                async { self.operators.ensure_kept_in(&truth.ensure_seen_by_all().await?).await };
            seen.await
                .inspect_err(|failure| slowest = format!("; last waited for: {failure:#}"))
                .map(Ok)
        })
        .await??;
        self.fleet.entrances.values().for_each(|it| it.open.store(true, Ordering::SeqCst));
        self.journal
            .note(format_args!("converged after {:.1?}{slowest:.200}", started.elapsed()))?;
        Ok(started.elapsed())
    }

    async fn ensure_flat(&mut self) -> Result<()> {
        if self.usage.ensure_flat(&self.fleet).await.is_ok() {
            return Ok(());
        }
        // Clients gather at the server that never ends. What leaves with them is no leak.
        for kind in [Kind::Registry, Kind::Config] {
            self.fleet.fronts[&kind.elder()].cut();
        }
        self.journal.note("clients sent away from the elders, to judge what stays")?;
        eventually("usage to be flat", async || self.usage.ensure_flat(&self.fleet).await).await
    }

    async fn print(&mut self, took: Duration) -> Result<()> {
        let calls =
            |it: Tally| format!("{} answered, the slowest in {:.1?}", it.answered, it.slowest);
        let direct = report_of(self.fleet.get(Kind::Caller.elder())).await?.calls;
        let history = self.author.history();
        self.waits.sort();
        let (median, longest) =
            (self.waits[self.waits.len() / 2], self.waits[self.waits.len() - 1]);
        println!("\n| Passed | {} rounds in {took:.0?} |\n|---|---|", self.waits.len());
        for (what, figures) in [
            ("Faults", self.journal.summary()),
            ("Calls by caller-0", calls(direct)),
            ("Calls through the gateways", calls(*self.load.gateway_calls.lock())),
            ("Edits", self.operators.summary()),
            ("Commits", format!("{}, of which {} bad", history.commits, history.bad_commits)),
            ("Events", self.load.last_tick.load(Ordering::Relaxed).to_string()),
            (
                "Views converged",
                format!("in {median:.1?} at the median, and {longest:.1?} at most"),
            ),
        ] {
            println!("| {what} | {figures} |");
        }
        Ok(())
    }
}
