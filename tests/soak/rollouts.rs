//! Someone who changes the shops' configuration, on a branch with a rollout policy, and knows what must come of it.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_harness::GitRepo;
use muster_net::Link;
use muster_proto::{
    config::Selector,
    rollout::{
        Action, ControlRequest, ListRequest, ReleaseRequest, Rollout, RolloutState, SetHoldRequest,
        rollouts_client::RolloutsClient,
    },
};
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::{fleet::Fleet, member::Kind, schedule::Act, views::link};

pub(crate) const BRANCH: &str = "staged";

/// A policy governs the commit after its own. Under the long one a rollout stays at its first step.
const SHORT_WAIT: &str = "1s";
const LONG_WAIT: &str = "1h";
/// One for each config server, since two that cannot hear each other both choose.
const MOST_CANARIES: usize = 2;
/// How a rollout ends if faults cost its canary the lease, whatever the commit is like.
const LOST_CANARY: &str = "was lost after it got the commit";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
struct Commit {
    id: String,
    greeting: String,
}

pub(crate) struct Releases {
    repo: GitRepo,
    /// The config servers, by their own addresses.
    servers: Vec<Link>,
    last_act: Option<Act>,
    head: Commit,
    /// What all but the canaries must have.
    settled: Commit,
    /// The settled commit before the last harmless one, to which a hold goes back.
    earlier: Commit,
    /// The greetings of the bad commits.
    bad: Vec<String>,
    counts: BTreeMap<Act, usize>,
    finished_by_hand: usize,
}

impl Releases {
    /// Makes the branch in the repository at `remote`.
    pub(crate) fn new(remote: &Path, fleet: &Fleet) -> Result<Self> {
        let repo = GitRepo::new()?;
        repo.git(&["remote", "add", "origin", &remote.to_string_lossy()])?;
        let mut releases = Self {
            repo,
            servers: Kind::Config.members().map(|it| link(fleet.get(it))).collect::<Result<_>>()?,
            last_act: None,
            head: Commit::default(),
            settled: Commit::default(),
            earlier: Commit::default(),
            bad: Vec::new(),
            counts: BTreeMap::new(),
            finished_by_hand: 0,
        };
        releases.settled = releases.push("0", SHORT_WAIT)?;
        Ok(releases)
    }

    fn push(&mut self, failing: &str, wait: &str) -> Result<Commit> {
        let greeting = format!("hello-{}", self.counts.values().sum::<usize>());
        let file = format!(
            "shop: {{ greeting: {greeting}, failing: {failing} }}\nmuster.rollout: {{ steps: [1, 50%], wait: {wait} }}\n"
        );
        let id = self.repo.commit_files([("shop.yml", file)])?;
        self.repo.git(&["push", "origin", &format!("main:{BRANCH}")])?;
        self.head = Commit { id, greeting };
        Ok(self.head.clone())
    }

    /// A command is repeated until a server has taken it, so this may last as long as the faults.
    pub(crate) async fn act(&mut self, act: Act) -> Result<()> {
        *self.counts.entry(act).or_default() += 1;
        self.last_act = Some(act);
        match act {
            Act::Harmless => {
                self.earlier = self.settled.clone();
                self.settled = self.push("0", LONG_WAIT)?;
            }
            Act::FailingCalls | Act::Rejected => {
                let failing = if act == Act::Rejected { "often" } else { "1" };
                let commit = self.push(failing, LONG_WAIT)?;
                self.bad.push(commit.greeting);
            }
            Act::Canary => drop(self.push("0", SHORT_WAIT)?),
            Act::Hold => {
                self.settled = self.earlier.clone();
                let request =
                    SetHoldRequest { selector: selector(), commit: self.settled.id.clone() };
                self.insist(async |mut server| server.set_hold(request.clone()).await.is_ok())
                    .await;
            }
            Act::Release => {
                self.settled = self.head.clone();
                let request = ReleaseRequest { application: shop(), label: String::new() };
                // A server that does not know of the hold says `NOT_FOUND`, and so does one that has released it.
                self.insist(async |mut server| match server.release(request.clone()).await {
                    Ok(_) => true,
                    Err(refusal) => refusal.code() == Code::NotFound,
                })
                .await;
            }
        }
        Ok(())
    }

    async fn insist(&self, command: impl AsyncFn(RolloutsClient<Link>) -> bool) {
        for server in self.servers.iter().cycle() {
            if timeout(COMMAND_TIMEOUT, command(RolloutsClient::new(server.clone()))).await
                == Ok(true)
            {
                return;
            }
            sleep(COMMAND_TIMEOUT / 10).await;
        }
    }

    /// Checks once that the last act has had its result, at each of today's config servers and at each shop.
    pub(crate) async fn ensure_outcome(&mut self, fleet: &Fleet) -> Result<()> {
        let mut canaries = 0;
        for member in fleet.current(Kind::Config) {
            canaries = self
                .ensure_outcome_at(member.index)
                .await
                .with_context(|| format!("at {member}"))?;
        }
        let mut greetings = Vec::new();
        for member in Kind::Shop.members() {
            greetings.push(fleet.get(member).get_text("/greeting").await?);
        }
        let count = |commit: &Commit| greetings.iter().filter(|it| **it == commit.greeting).count();
        ensure!(
            count(&self.settled) == greetings.len() - canaries && count(&self.head) >= canaries,
            "the shops say {greetings:?}, though all but {canaries} should say {}",
            self.settled.greeting
        );
        Ok(())
    }

    /// Returns how many canaries there are.
    async fn ensure_outcome_at(&mut self, server: usize) -> Result<usize> {
        let mut server = RolloutsClient::new(self.servers[server].clone());
        let listed =
            server.list(ListRequest { application: shop(), fetch: false }).await?.into_inner();
        ensure!(listed.registry_error.is_empty(), "{}", listed.registry_error);
        let held = Vec::from_iter(listed.holds.iter().flat_map(|it| &it.pins).map(|it| it.id()));
        if self.is_held() {
            ensure!(held == [&self.settled.id], "it holds {held:?}, not {}", self.settled.id);
            return Ok(0);
        }
        ensure!(held.is_empty(), "it holds {held:?}");
        let is_of_head = |it: &&Rollout| it.to.iter().any(|pin| pin.id() == self.head.id);
        let rollout = listed.rollouts.iter().find(is_of_head).context("no rollout has the head")?;
        let (state, reason) = (rollout.state(), &rollout.reason);
        let (wanted, evidence) = match self.last_act {
            Some(Act::FailingCalls) => (RolloutState::TakenBack, "its canaries failed"),
            Some(Act::Rejected) => (RolloutState::TakenBack, "rejected it"),
            Some(Act::Canary) => (RolloutState::Rolling, ""),
            _ => (RolloutState::Done, ""),
        };
        let lost_its_canary = state == RolloutState::TakenBack && reason.contains(LOST_CANARY);
        if lost_its_canary && wanted != RolloutState::Done {
            return Ok(0);
        }
        if lost_its_canary {
            server
                .control(ControlRequest { selector: selector(), action: Action::Finish.into() })
                .await?;
            self.finished_by_hand += 1;
        }
        ensure!(state == wanted && reason.contains(evidence), "the rollout is {state:?}: {reason}");
        Ok(usize::from(state == RolloutState::Rolling))
    }

    pub(crate) fn is_held(&self) -> bool {
        self.last_act == Some(Act::Hold)
    }

    /// Whether the last commit must have been taken back, unless either may be so.
    pub(crate) fn is_taken_back(&self) -> Option<bool> {
        match self.last_act {
            Some(Act::FailingCalls | Act::Rejected) => Some(true),
            Some(Act::Canary | Act::Hold) => None,
            _ => Some(false),
        }
    }

    pub(crate) fn ensure_bad_commits_reached_only_canaries(&self, fleet: &Fleet) -> Result<()> {
        for greeting in &self.bad {
            let line = format!("greets with {greeting}\n");
            let reached =
                Kind::Shop.members().filter(|it| fleet.get(*it).log().contains(&line)).count();
            ensure!(
                reached <= MOST_CANARIES,
                "the bad commit with {greeting} reached {reached} shops"
            );
        }
        Ok(())
    }

    pub(crate) fn summary(&self) -> String {
        let acts = Vec::from_iter(self.counts.iter().map(|(act, count)| format!("{count} {act}")));
        format!(
            "{}. {} lost a canary's lease, and had to be finished",
            acts.join(", "),
            self.finished_by_hand
        )
    }
}

fn shop() -> String {
    Kind::Shop.service().into()
}

fn selector() -> Option<Selector> {
    Some(Selector { application: shop(), label: BRANCH.into(), ..Selector::default() })
}
