//! However much is raised or recorded, the answers stay bounded and say what they leave out.

use anyhow::{Result, ensure};
use muster_harness::eventually;
use muster_proto::journal::{
    Entry, EntryKind, EntryQuery, GetOverviewRequest, MAX_RAISED, MAX_REPORTED_ENTRIES, Problem,
    Severity,
};
use tonic::Code;

use crate::support::{Client, launch};

#[tokio::test]
async fn past_a_thousand_problems_the_worst_are_listed_and_the_rest_counted() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    for (run, severity) in (0..).zip([Severity::Warning, Severity::Warning, Severity::Critical]) {
        let problem = |at| Problem::new(severity, "test", format!("{run}/{at}"), "It is broken");
        client.report(run, &Vec::from_iter((0..MAX_RAISED).map(problem)), &[]).await?;
    }
    eventually("the list to be full", async || {
        let open = client.journal().get_overview(GetOverviewRequest {}).await?.into_inner().open;
        let critical = open.iter().take_while(|it| it.severity() == Severity::Critical).count();
        ensure!((open.len(), critical) == (1000, MAX_RAISED), "{critical} of {}", open.len());
        ensure!(open.iter().any(|it| it.cause == "There are 501 more problems than are listed"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_report_an_entry_and_a_page_each_have_a_limit() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    let entries = vec![Entry::new(EntryKind::Commit, "é\n".repeat(400)); MAX_REPORTED_ENTRIES + 1];
    assert_eq!(client.report(1, &[], &entries).await.unwrap_err().code(), Code::InvalidArgument);
    for _ in 0..11 {
        client.report(1, &[], &entries[1..]).await?;
    }
    let query = EntryQuery { limit: u32::MAX, ..EntryQuery::default() };
    let first = client.journal().list_entries(query.clone()).await?.into_inner();
    let rest = client.journal().list_entries(EntryQuery { page: first.next_page, ..query }).await?;
    assert_eq!((first.entries.len(), rest.get_ref().entries.len()), (1000, 100));
    assert_eq!(first.entries[0].text, "é ".repeat(333));
    Ok(())
}
