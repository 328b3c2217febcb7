//! Feeds from the registry's journal: the problems, and a page of entries.

use futures_util::StreamExt;
use muster_net::Link;
use muster_proto::journal::{
    EntryPage, EntryQuery, GetOverviewRequest, Overview, journal_client::JournalClient,
};

use super::{Feed, FeedResult, POLL_INTERVAL, Publisher};
use crate::upstream::{MAX_MESSAGE_BYTES, Upstream, next_message, reply};

/// How many pieces of news one reading of the journal answers, so that a flood cannot keep a page behind.
const NEWS_AT_ONCE: usize = 1024;

fn client(link: Link) -> JournalClient<Link> {
    JournalClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

#[derive(Debug)]
pub(crate) struct Problems;

impl Feed for Problems {
    type Value = Overview;
    const UPSTREAM: Upstream = Upstream::Registry;

    async fn follow(&self, link: Link, out: &Publisher<Overview>) -> FeedResult {
        let mut overviews = reply(client(link).watch_overview(GetOverviewRequest {})).await?;
        loop {
            out.set(next_message(&mut overviews).await?);
        }
    }
}

impl Feed for EntryQuery {
    type Value = EntryPage;
    const UPSTREAM: Upstream = Upstream::Registry;

    async fn follow(&self, link: Link, out: &Publisher<EntryPage>) -> FeedResult {
        // The stream only says when to list again, since another node's entries may belong anywhere on the page.
        let latest = Self { limit: 1, page: String::new(), ..self.clone() };
        let mut client = client(link);
        let news = reply(client.follow_entries(latest)).await?.ready_chunks(NEWS_AT_ONCE);
        let mut news = news.map(|pages| pages.into_iter().try_for_each(|page| page.map(drop)));
        loop {
            next_message(&mut news).await?;
            out.set(reply(client.list_entries(self.clone())).await?);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
