//! Whether today's registry nodes agree on problems, gone services and the journal, and lose none of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use anyhow::{Context, Result, bail, ensure};
use muster_harness::{Server, text_of};
use muster_proto::journal::{
    Entry, EntryKind, EntryQuery, GetOverviewRequest, Overview, journal_client::JournalClient,
};
use reqwest::Method;

use crate::{eureka, fleet::Fleet, member::Kind, views::link};

/// These may be open while all is well. The soak has routes and commits whose calls fail, and some problems look back.
const LINGERING: [&str; 6] = [
    "link_failing",
    "calls_failing",
    "service_failing",
    "breaker_open",
    "instance_ejected",
    "instances_lost",
];

/// For each kind of problem that the run causes and knows of, whether it must be open. `None` allows either.
pub(crate) type Expected = [(&'static str, Option<bool>); 3];

pub(crate) struct Memory {
    /// Entries from this time on are compared.
    since: SystemTime,
    /// Those that the nodes last agreed on, by id.
    entries: BTreeMap<String, Entry>,
    kinds: BTreeSet<EntryKind>,
    /// The services that came and went, and must be remembered.
    jobs: Vec<String>,
    pub(crate) compared: usize,
}

impl Memory {
    pub(crate) fn new() -> Self {
        let (entries, kinds) = Default::default();
        Self { since: SystemTime::UNIX_EPOCH, entries, kinds, jobs: Vec::new(), compared: 0 }
    }

    /// Lets the nodes drop earlier entries, which each does by itself when its journal is full.
    pub(crate) fn look_back_to(&mut self, time: SystemTime) {
        self.since = time;
        self.entries.retain(|_, it| it.time.and_then(|it| it.try_into().ok()) >= Some(time));
    }

    /// Registers a service, and cancels it once it is in the journal.
    pub(crate) async fn run_a_job(&mut self, node: &Server) -> Result<()> {
        let name = format!("job-{}", self.jobs.len());
        let path = format!("/eureka/apps/{name}");
        text_of(node.post(&path).json(&eureka::instance(&name, "one", 1))).await?;
        text_of(node.request(Method::DELETE, &format!("{path}/one"))).await?;
        self.jobs.push(name);
        Ok(())
    }

    /// Checks once.
    pub(crate) async fn ensure_shared(&mut self, fleet: &Fleet, expected: Expected) -> Result<()> {
        let mut first = None;
        for member in fleet.current(Kind::Registry) {
            let seen = self
                .read(fleet.get(member), expected)
                .await
                .with_context(|| format!("at {member}"))?;
            let (problems, entries) = first.get_or_insert_with(|| seen.clone());
            ensure!(
                seen.0 == *problems,
                "{member} has {:?}, and the first node {problems:?}",
                seen.0
            );
            let mut all = seen.1.iter().chain(entries.iter());
            if let Some((_, entry)) = all.find(|(id, _)| seen.1.get(*id) != entries.get(*id)) {
                bail!("{member} and the first node differ on the entry {entry:?}");
            }
        }
        if let Some((_, entries)) = first {
            self.compared += entries.len() - self.entries.len();
            self.kinds.extend(entries.values().map(Entry::kind));
            self.entries = entries;
        }
        Ok(())
    }

    /// Returns a line for each open problem and gone service, and the entries.
    async fn read(
        &self,
        node: &Server,
        expected: Expected,
    ) -> Result<(Vec<String>, BTreeMap<String, Entry>)> {
        let mut client = JournalClient::new(link(node)?);
        let Overview { open, gone, .. } =
            client.get_overview(GetOverviewRequest {}).await?.into_inner();
        for (kind, must_be_open) in expected {
            let is_open = open.iter().any(|it| it.kind == kind);
            ensure!(must_be_open != Some(!is_open), "whether {kind} is open: {is_open}");
        }
        for problem in &open {
            let kind = problem.kind.as_str();
            // A gateway follows a job's service for a while after it has gone.
            let is_known = LINGERING.contains(&kind) || problem.service.starts_with("job-");
            ensure!(
                is_known || expected.iter().any(|it| it.0 == kind),
                "{kind} is open: {}",
                problem.cause
            );
        }
        if let Some(job) = self.jobs.iter().find(|job| gone.iter().all(|it| it.name != **job)) {
            bail!("it does not remember the service {job}");
        }
        let problems = open
            .iter()
            .map(|it| format!("{} since {:?}, {} times", it.key, it.started_at, it.occurrences));
        let lines =
            problems.chain(gone.iter().map(|it| format!("{} gone since {:?}", it.name, it.since)));

        let mut entries = BTreeMap::new();
        let mut query =
            EntryQuery { since: Some(self.since.into()), limit: 1000, ..EntryQuery::default() };
        loop {
            let page = client.list_entries(query.clone()).await?.into_inner();
            entries.extend(page.entries.into_iter().map(|it| (it.id.clone(), it)));
            query.page = page.next_page;
            if query.page.is_empty() {
                break;
            }
        }
        if let Some(lost) = self.entries.values().find(|it| !entries.contains_key(&it.id)) {
            bail!("it has lost the entry {lost:?}");
        }
        Ok((lines.collect(), entries))
    }

    /// Empty journals would agree too.
    pub(crate) fn ensure_every_kind_was_seen(&self) -> Result<()> {
        use EntryKind::{Commit, Edit, Instance, Problem, Rollout};
        for kind in [Instance, Commit, Edit, Rollout, Problem] {
            ensure!(
                self.kinds.contains(&kind),
                "the journal never had an entry of the kind {kind:?}"
            );
        }
        Ok(())
    }
}
