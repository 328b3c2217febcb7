//! Problems, the journal and alerts, on real nodes.

mod alerts;
mod journal;
mod limits;
mod services;

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_harness::eventually;
use muster_net::Link;
use muster_proto::journal::{
    Entry, EntryKind, EntryQuery, GetOverviewRequest, Overview, Problem, ReportRequest, Severity,
    journal_client::JournalClient,
};
use tonic::Status;

use crate::support::{Client, instance};

fn failing_link() -> Problem {
    Problem::new(Severity::Critical, "link_failing", "shop/cart", "Calls from shop to cart fail")
        .in_service("Cart")
        .related_to(["shop"])
        .with("caller", "shop")
}

impl Client {
    fn journal(&self) -> JournalClient<Link> {
        JournalClient::new(self.0.clone())
    }

    /// Reports as one run of an aggregator.
    async fn report(
        &self,
        run: u64,
        problems: &[Problem],
        entries: &[Entry],
    ) -> Result<(), Status> {
        let (server, problems, entries) =
            ("muster-turbine".into(), problems.into(), entries.into());
        let report = ReportRequest { server, run, problems, entries, ..ReportRequest::default() };
        self.journal().report(report).await.map(drop)
    }

    /// Registers an instance that never renews its lease.
    async fn add_dying(&self, id: &str) -> Result<(), Status> {
        self.register(instance(id), Duration::from_secs(1)).await
    }

    /// Waits until the open problems are these, apart from any about nodes that the test has stopped.
    async fn until_open(&self, keys: &[&str]) -> Result<Overview> {
        eventually(&format!("{} to have the problems {keys:?}", self.0.url()), async || {
            let mut overview =
                self.journal().get_overview(GetOverviewRequest {}).await?.into_inner();
            overview.open.retain(|problem| problem.kind != "node_unreachable");
            ensure!(overview.open.iter().map(|it| &it.key).eq(keys), "it has {:#?}", overview.open);
            Ok(overview)
        })
        .await
    }

    /// Waits until the entries of one kind have these texts, oldest first.
    async fn until_entries(&self, kind: EntryKind, texts: &[&str]) -> Result<Vec<Entry>> {
        eventually(&format!("{} to have the entries {texts:?}", self.0.url()), async || {
            let query = EntryQuery { kinds: vec![kind.into()], ..EntryQuery::default() };
            let mut entries = self.journal().list_entries(query).await?.into_inner().entries;
            entries.reverse();
            ensure!(entries.iter().map(|it| &it.text).eq(texts), "it has {entries:#?}");
            Ok(entries)
        })
        .await
    }
}
