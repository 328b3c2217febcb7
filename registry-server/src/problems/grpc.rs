//! The gRPC service `muster.journal.v1.Journal`.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use muster_proto::{
    cluster::ExpectedService,
    journal::{
        Entry, EntryKind, EntryPage, EntryQuery, ForgetRequest, ForgetResponse, GetOverviewRequest,
        Overview, ReportRequest, ReportResponse,
        journal_server::{Journal, JournalServer},
    },
};
use muster_server_kit::{Grant, Replies, Server, until_stopping};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::Problems;
use crate::{
    journal::Query,
    model::{Rejection, parse_service},
    records::next_revision,
    rpc::{Reply, split},
};

/// A report's problems and entries, each at its largest.
const MAX_REQUEST_BYTES: usize = 10 * 1024 * 1024;
/// How long a call waits for a node that is starting.
const READY_TIMEOUT: Duration = Duration::from_secs(1);
/// The least time between two overviews on one stream.
const PAUSE: Duration = Duration::from_millis(100);
/// Few enough that a page of the largest entries fits a message.
const FOLLOWED_PER_PAGE: usize = 50;

pub(super) fn mount(server: &mut Server, problems: &Arc<Problems>) {
    let service = Service { problems: problems.clone(), stopping: server.stopping() };
    server.grpc(JournalServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES));
}

struct Service {
    problems: Arc<Problems>,
    stopping: CancellationToken,
}

impl Service {
    /// A node that has not heard its peers must not say that all is well.
    async fn ready(&self) -> Result<&Arc<Problems>, Rejection> {
        let ready = timeout(READY_TIMEOUT, self.problems.ready.wait()).await;
        ready.map(|()| &self.problems).map_err(|_| Rejection::Starting)
    }
}

#[tonic::async_trait]
impl Journal for Service {
    type WatchOverviewStream = Replies<Overview>;
    type FollowEntriesStream = Replies<EntryPage>;

    async fn get_overview(&self, request: Request<GetOverviewRequest>) -> Reply<Overview> {
        let (caller, _) = split(request);
        caller.require_any(Grant::Discover)?;
        Ok(Response::new(self.ready().await?.overview(&caller)))
    }

    async fn watch_overview(
        &self,
        request: Request<GetOverviewRequest>,
    ) -> Reply<Self::WatchOverviewStream> {
        let (caller, _) = split(request);
        caller.require_any(Grant::Discover)?;
        let problems = self.ready().await?.clone();
        let watch = (problems.records.changes(), problems, caller, None);
        let overviews = stream::unfold(watch, async |(mut changes, problems, caller, last)| {
            loop {
                let overview = problems.overview(&caller);
                if last.as_ref() != Some(&overview) {
                    return Some((
                        Ok(overview.clone()),
                        (changes, problems, caller, Some(overview)),
                    ));
                }
                sleep(PAUSE).await;
                changes.changed().await.ok()?;
            }
        });
        Ok(until_stopping(overviews, &self.stopping))
    }

    async fn forget(&self, request: Request<ForgetRequest>) -> Reply<ForgetResponse> {
        let (caller, ForgetRequest { service }) = split(request);
        let name = parse_service(&service)?;
        caller.require(Grant::Operate, &name)?;
        let Problems { registry, records, expected, log, .. } = &**self.ready().await?;
        if registry.with(|state| state.service(&name).is_some()) {
            return Err(Status::failed_precondition(format!("{name} still has an instance")));
        }
        let now = records.now();
        let Some(old) = expected.get(&name).filter(|old| !old.forgotten) else {
            return Err(Status::not_found(format!("no service called {name} is expected")));
        };
        let revision = next_revision(old.revision, now);
        let forgotten = ExpectedService { revision, gone_at: now, forgotten: true, ..old };
        expected.update(&name, |_| Some(forgotten))?;
        tracing::info!(service = %name, by = %caller, "an operator forgot a service");
        let entry = Entry::new(EntryKind::Edit, format!("Forgot the service {name}"));
        log.record([entry.in_services([&name]).done_by(caller.name())], now);
        // It holds even if the disk is failing, which is a problem of its own.
        _ = tokio::join!(expected.saved(), log.save());
        Ok(Response::new(ForgetResponse {}))
    }

    async fn list_entries(&self, request: Request<EntryQuery>) -> Reply<EntryPage> {
        let (caller, query) = split(request);
        let query = Query::read(caller, query)?;
        let (entries, next) = self.ready().await?.log.find(&query);
        let next_page = next.map(Query::page_before).unwrap_or_default();
        Ok(Response::new(EntryPage { entries, next_page }))
    }

    async fn follow_entries(
        &self,
        request: Request<EntryQuery>,
    ) -> Reply<Self::FollowEntriesStream> {
        let (caller, query) = split(request);
        let query = Query::read(caller, query)?;
        let (mut latest, additions) = self.ready().await?.log.follow(&query);
        latest.reverse();
        let page = |entries| EntryPage { entries, next_page: String::new() };
        let added = stream::unfold(additions, async |mut it| Some((it.recv().await, it)));
        let pages = added.flat_map(move |batch| {
            let Ok(batch) = batch else {
                return stream::iter(vec![Err(Status::data_loss(
                    "the reader fell behind the journal",
                ))]);
            };
            let picked: Vec<_> =
                batch.iter().filter_map(|entry| query.pick(entry.clone())).collect();
            stream::iter(Vec::from_iter(
                picked.chunks(FOLLOWED_PER_PAGE).map(|it| Ok(page(it.to_vec()))),
            ))
        });
        Ok(until_stopping(stream::iter([Ok(page(latest))]).chain(pages), &self.stopping))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Reply<ReportResponse> {
        let (caller, report) = split(request);
        // No plain wildcard covers these names, so an application cannot forge a report.
        if !report.server.starts_with("muster-") {
            return Err(Status::invalid_argument(
                "server must be a name that starts with `muster-`",
            ));
        }
        caller.require(Grant::Register, &report.server)?;
        self.problems.clone().take_report(report).await?;
        Ok(Response::new(ReportResponse {}))
    }
}
