//! The run: rounds of faults, each followed by a wait for all views to converge, and then a verdict.

use std::{
    cell::Cell,
    fmt,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use muster_harness::{eventually, eventually_within};
use tokio::{signal::ctrl_c, time::Instant};

use crate::{
    author::Author,
    calls::Tally,
    faults,
    fleet::Fleet,
    journal::Journal,
    load::Load,
    member::{Kind, Member},
    memory::Memory,
    operator::Operators,
    rollouts::Releases,
    schedule::{Fault, Round, Schedule},
    upgrade,
    usage::Usage,
    views::{Truth, report_of},
    xds,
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
    let last_release = match plan {
        Plan::Faults { .. } => None,
        Plan::UpgradeFrom(folder) => Some(folder.canonicalize()?),
    };
    let author = Author::new()?;
    let remote = author.serve().await?;
    let mut fleet = Fleet::spawn(last_release, &remote).await?;
    let releases = Releases::new(author.repository(), &fleet)?;
    if matches!(plan, Plan::Faults { .. }) {
        fleet.invite(&Kind::GUESTS).await?;
    }
    let load = Load::new(&fleet);
    let mut soak = Soak {
        operators: Operators::new(&fleet)?,
        journal: Journal::create(output)?,
        usage: Usage::create(output)?,
        load: &load,
        memory: Memory::new(),
        author,
        releases,
        fleet,
        has_gone_back: false,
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
    releases: Releases,
    operators: Operators,
    memory: Memory,
    journal: Journal,
    usage: Usage,
    /// Whether a server has gone back to the last release.
    has_gone_back: bool,
    /// How long each round's views took to converge.
    waits: Vec<Duration>,
}

impl Soak<'_> {
    async fn run(&mut self, plan: &Plan) -> Result<()> {
        self.load.log_in().await?;
        self.converge().await?;
        let started = Instant::now();
        if let Plan::Faults { time, seed } = *plan {
            let mut schedule = Schedule::new(seed);
            while self.waits.len() < Schedule::ROUNDS_PER_DECK || started.elapsed() < time {
                let began = SystemTime::now();
                self.play(&schedule.next_round()).await?;
                self.usage.sample_after_round(&self.fleet).await?;
                self.memory.look_back_to(began);
                let index = self.waits.len() % Kind::Backend.count();
                xds::ensure_follows(&self.fleet, Member { kind: Kind::Backend, index }).await?;
            }
            self.play(&Round::last()).await?;
            self.ensure_flat().await?;
            println!();
            self.usage.print(&self.fleet)?;
        } else {
            for round in upgrade::first_rounds() {
                self.play(&round).await?;
            }
            self.fleet.invite(&[Kind::Shop]).await?;
            self.converge().await?;
            for round in upgrade::later_rounds() {
                self.play(&round).await?;
            }
        }
        self.memory.ensure_every_kind_was_seen()?;
        let is_renewed = self.load.browsers.iter().all(|it| it.renewals.get() > 0);
        ensure!(is_renewed, "a session was never renewed");
        self.fleet.ensure_calm_logs()?;
        self.print(started.elapsed()).await
    }

    async fn play(&mut self, round: &Round) -> Result<()> {
        if let Some(node) = self.fleet.current(Kind::Registry).next() {
            self.memory.run_a_job(self.fleet.get(node)).await?;
        }
        self.load.may_lose_a_backend.store(round.may_lose_a_backend(), Ordering::SeqCst);
        self.has_gone_back |= round.faults.iter().any(|it| matches!(it, Fault::Downgrade(_)));
        self.disturb(round).await?;
        let wait = self.converge().await?;
        self.waits.push(wait);
        Ok(())
    }

    /// Edits, commits and churn go on during the faults, and stop with them so that views can be compared.
    async fn disturb(&mut self, round: &Round) -> Result<()> {
        let done = Cell::new(false);
        if let Some(act) = round.act {
            self.journal.note(format_args!("rollout: {act}"))?;
        }
        let people = async {
            let releasing = async {
                let Some(act) = round.act else { return Ok(()) };
                // By then most faults have begun.
                tokio::time::sleep(round.stagger * round.faults.len() as u32).await;
                self.releases.act(act).await
            };
            tokio::join!(releasing, self.operators.edit_until(&done)).0
        };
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
            Err(anyhow!("an edit was never answered, or a command never taken"))
        };
        tokio::select! {
            failure = faults => failure,
            outcome = people => outcome,
        }
    }

    async fn converge(&mut self) -> Result<Duration> {
        let started = Instant::now();
        let (history, tick) = (self.author.history(), self.load.last_tick.load(Ordering::Relaxed));
        let mut slowest = String::new();
        eventually_within(CONVERGENCE_LIMIT, "the views to converge", async || {
            if let Err(failure) = self.ensure_nothing_is_past_mending() {
                return Ok(Err(failure));
            }
            let truth =
                Truth { fleet: &self.fleet, legacy: &self.load.legacy, history: &history, tick };
            // A config server of the last release knows of no hold, and reports no problem.
            let reports = self.fleet.has(Kind::Config);
            let has_rollouts = self.fleet.has(Kind::Shop)
                && self.fleet.current(Kind::Config).next() == Some(Kind::Config.elder());
            let problems = [
                ("config_broken", reports.then_some(history.head_is_bad)),
                ("config_held", reports.then_some(self.releases.is_held())),
                ("rollout_taken_back", self.releases.is_taken_back()),
            ];
            let seen = async {
                // This comes first, since it makes the calls that the aggregators must see.
                self.load.ensure_guests_are_served().await?;
                self.operators.ensure_kept_in(&truth.ensure_seen_by_all().await?).await?;
                if has_rollouts {
                    self.releases.ensure_outcome(&self.fleet).await?;
                }
                // What a node learnt last is only on its own disk until it runs today's program again.
                if self.has_gone_back
                    && !self.fleet.current(Kind::Registry).eq(Kind::Registry.members())
                {
                    return Ok(());
                }
                self.memory.ensure_shared(&self.fleet, problems).await
            };
            seen.await
                .inspect_err(|failure| slowest = format!("; last waited for: {failure:#}"))
                .map(Ok)
        })
        .await??;
        self.fleet.entrances.values().for_each(|it| it.open.store(true, Ordering::SeqCst));
        self.load.may_lose_a_backend.store(false, Ordering::SeqCst);
        self.journal
            .note(format_args!("converged after {:.1?}{slowest:.200}", started.elapsed()))?;
        Ok(started.elapsed())
    }

    /// Waiting will not bring back a process, a failed call or a bad commit.
    fn ensure_nothing_is_past_mending(&mut self) -> Result<()> {
        self.fleet.ensure_all_running()?;
        if self.fleet.has(Kind::XdsClient) {
            xds::calls(&self.fleet)?;
        }
        self.releases.ensure_bad_commits_reached_only_canaries(&self.fleet)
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
        let mut rows = vec![
            ("Faults", self.journal.summary()),
            ("Calls by caller-0", calls(direct)),
            ("Calls through the gateways", calls(*self.load.gateway_calls.lock())),
            ("Edits", self.operators.summary()),
            ("Commits", format!("{}, of which {} bad", history.commits, history.bad_commits)),
            ("Rollouts", self.releases.summary()),
            ("Journal entries that the nodes agreed on", self.memory.compared.to_string()),
            ("Events", self.load.last_tick.load(Ordering::Relaxed).to_string()),
            (
                "Views converged",
                format!("in {median:.1?} at the median, and {longest:.1?} at most"),
            ),
        ];
        if self.fleet.has(Kind::Starter) {
            let renewals: u64 = self.load.browsers.iter().map(|it| it.renewals.get()).sum();
            let sessions = calls(*self.load.session_calls.lock());
            rows.splice(
                3..3,
                [
                    ("Calls to and by the starter", calls(*self.load.starter_calls.lock())),
                    ("Calls with a session", format!("{sessions}; {renewals} renewed it")),
                    ("Calls by xDS", format!("{} answered", xds::calls(&self.fleet)?)),
                ],
            );
        }
        for (what, figures) in rows {
            println!("| {what} | {figures} |");
        }
        Ok(())
    }
}
