//! Rollouts and holds, with real servers, real applications and the `muster` command.

mod holds;
mod steps;

use anyhow::{Result, ensure};
use muster_harness::{Server, eventually};
use muster_net::{Dialer, Link};
use muster_proto::journal::{EntryQuery, GetOverviewRequest, journal_client::JournalClient};
use muster_tests::Shops;

/// Runs `muster`, which must exit with `code` and print `text`.
async fn says(shops: &Shops, words: &str, code: i32, text: &str) -> Result<()> {
    let (status, printed) = shops.muster(words).await?;
    ensure!(status == code && printed.contains(text), "`{words}` exited with {status}:\n{printed}");
    Ok(())
}

/// Waits until a plain HTTP read has the greeting.
async fn serves(server: &Server, path: &str, greeting: &str) -> Result<()> {
    eventually(&format!("{} to serve {greeting}", server.name()), async || {
        let served = server.get_text(path).await?;
        ensure!(served.contains(&format!(r#""shop.greeting":"{greeting}""#)), "{served}");
        Ok(())
    })
    .await
}

fn journal(shops: &Shops) -> Result<JournalClient<Link>> {
    Ok(JournalClient::new(Link::new(shops.registry.url().parse()?, Dialer::default())))
}

/// Waits until a problem of this kind is open, and returns its cause.
async fn problem(shops: &Shops, kind: &str) -> Result<String> {
    eventually(kind, async || {
        let open =
            journal(shops)?.get_overview(GetOverviewRequest::default()).await?.into_inner().open;
        let found = open.iter().find(|problem| problem.kind == kind);
        found.map(|problem| problem.cause.clone()).ok_or_else(|| anyhow::anyhow!("{open:#?}"))
    })
    .await
}

/// Waits until the journal has an entry with this text, by this person.
async fn journalled(shops: &Shops, text: &str, by: &str) -> Result<()> {
    eventually(text, async || {
        let entries =
            journal(shops)?.list_entries(EntryQuery::default()).await?.into_inner().entries;
        ensure!(entries.iter().any(|it| it.text.contains(text) && it.by == by), "{entries:#?}");
        Ok(())
    })
    .await
}
