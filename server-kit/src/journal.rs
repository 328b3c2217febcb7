//! How a server raises problems and records what happened. The registry keeps both, and sends the alerts.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};

use futures_util::{FutureExt, future::BoxFuture};
use muster_net::{ReconnectBackoff, ServerUrl, Servers};
use muster_proto::journal::{
    Entry, MAX_RAISED, MAX_REPORTED_ENTRIES, Problem, ReportRequest, Severity,
    journal_client::JournalClient,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tonic::{Code, Status};

/// The registry takes a server for dead after three of these.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// The pause after a report, which lets the next carry more.
const PAUSE: Duration = Duration::from_millis(100);
const NODE_TIMEOUT: Duration = Duration::from_secs(3);
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// How many entries wait for a registry that is away. Past that the oldest are lost.
const MAX_WAITING: usize = 10_000;
const MAX_RAISED_BYTES: usize = 1024 * 1024;

/// A server's way into the registry's list of problems and its journal. It is cheap to clone, and never waits.
///
/// [`Server::journal`](crate::Server::journal) gives one. The default one reports nowhere, and suits tests.
#[derive(Clone, Debug, Default)]
pub struct Journal(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    raised: Mutex<BTreeMap<String, Vec<Problem>>>,
    waiting: Mutex<VecDeque<Entry>>,
    news: Notify,
}

impl Journal {
    /// Replaces all that one `part` of the server has raised. A problem that is left out has ended.
    ///
    /// Call it whenever the part has looked, whether or not anything changed.
    pub fn raise(&self, part: &str, problems: Vec<Problem>) {
        let problems: Vec<_> = problems.into_iter().map(Problem::trimmed).collect();
        let mut raised = self.0.raised.lock();
        if raised.get(part).map_or(&[][..], Vec::as_slice) != problems {
            match problems.is_empty() {
                true => raised.remove(part),
                false => raised.insert(part.to_owned(), problems),
            };
            self.0.news.notify_one();
        }
    }

    /// Adds an entry to the journal. It is sent again until a registry node has it on disk.
    pub fn record(&self, mut entry: Entry) {
        if entry.id.is_empty() {
            // So that a report which is sent twice makes one entry.
            entry.id = format!("{:016x}", fastrand::u64(..));
        }
        let mut waiting = self.0.waiting.lock();
        if waiting.len() == MAX_WAITING {
            waiting.pop_front();
        }
        waiting.push_back(entry.trimmed());
        self.0.news.notify_one();
    }

    /// What is raised now, worst first.
    pub fn raised(&self) -> Vec<Problem> {
        let mut raised: Vec<_> = self.0.raised.lock().values().flatten().cloned().collect();
        raised.sort_by_key(|problem| Reverse(problem.severity));
        raised
    }

    /// The entries that no registry has taken yet, oldest first.
    pub fn recorded(&self) -> Vec<Entry> {
        self.0.waiting.lock().iter().cloned().collect()
    }
}

type Deliver = dyn Fn(ReportRequest) -> BoxFuture<'static, Result<(), Status>> + Send + Sync;

/// Carries what a [`Journal`] is told to the registry.
#[derive(Clone)]
pub(crate) struct Reporter {
    pub(crate) journal: Journal,
    /// `None` if the server has no registry.
    pub(crate) deliver: Option<Arc<Deliver>>,
    server: &'static str,
    url: String,
    run: u64,
}

impl Reporter {
    pub(crate) fn new(server: &'static str, url: &ServerUrl, registry: Option<Servers>) -> Self {
        let deliver = registry.map(|nodes| -> Arc<Deliver> {
            let preferred = Arc::new(AtomicUsize::new(0));
            Arc::new(move |report| send_to_any(nodes.clone(), preferred.clone(), report).boxed())
        });
        let (url, run) = (url.to_string(), fastrand::u64(..));
        Self { journal: Journal::default(), deliver, server, url, run }
    }

    pub(crate) async fn keep_reporting(self) {
        let (mut backoff, mut last_failure) = (ReconnectBackoff::default(), None);
        loop {
            let Err(failure) = self.report().await else {
                (backoff, last_failure) = (ReconnectBackoff::default(), None);
                if self.journal.0.waiting.lock().len() < MAX_REPORTED_ENTRIES {
                    sleep(PAUSE).await;
                }
                if self.journal.0.waiting.lock().is_empty() {
                    _ = timeout(REPORT_INTERVAL - PAUSE, self.journal.0.news.notified()).await;
                }
                continue;
            };
            // A registry that is away is logged by the server's registration, and Eureka has no journal.
            let is_refusal =
                matches!(failure.code(), Code::Unauthenticated | Code::PermissionDenied);
            if last_failure.replace(failure.code()) != Some(failure.code()) && is_refusal {
                let reason = failure.message();
                tracing::warn!(
                    reason,
                    "the registry refuses this server's problems and journal entries"
                );
            }
            let is_away = failure.code() == Code::Unavailable;
            sleep(if is_away { backoff.next_wait() } else { REPORT_INTERVAL }).await;
        }
    }

    /// The problems are left to lapse, so that a restart does not end them.
    pub(crate) async fn send_last_entries(self) {
        let sending = async {
            while !self.journal.0.waiting.lock().is_empty() && self.report().await.is_ok() {}
        };
        _ = timeout(LAST_REPORT_TIMEOUT, sending).await;
    }

    async fn report(&self) -> Result<(), Status> {
        let Some(deliver) = &self.deliver else { return Ok(()) };
        let waiting = &self.journal.0.waiting;
        let entries: Vec<_> = waiting.lock().iter().take(MAX_REPORTED_ENTRIES).cloned().collect();
        deliver(ReportRequest {
            server: self.server.to_owned(),
            url: self.url.clone(),
            run: self.run,
            sent_at: Some(SystemTime::now().into()),
            problems: self.worst_problems(),
            entries: entries.clone(),
        })
        .await?;
        let mut waiting = waiting.lock();
        for sent in entries {
            // A full queue may have dropped it meanwhile.
            waiting.pop_front_if(|entry| *entry == sent);
        }
        Ok(())
    }

    /// As many as one report may carry. If that is not all, the last says so.
    fn worst_problems(&self) -> Vec<Problem> {
        let (mut problems, mut bytes) = (self.journal.raised(), 0);
        let fitting = problems.iter().take(MAX_RAISED - 1).take_while(|problem| {
            bytes += problem.encoded_len();
            bytes <= MAX_RAISED_BYTES
        });
        let more = problems.split_off(fitting.count()).len();
        if more > 0 {
            let Self { server, url, .. } = self;
            let cause = format!("{server} at {url} sees {more} more problems than are listed");
            let problem = Problem::new(Severity::Warning, "too_many_problems", url, cause);
            problems.push(problem.at_instance(url));
        }
        problems
    }
}

/// Tries each node, beginning with the one that last answered.
async fn send_to_any(
    nodes: Servers,
    preferred: Arc<AtomicUsize>,
    report: ReportRequest,
) -> Result<(), Status> {
    let links = nodes.links();
    let (first, mut failure) = (preferred.load(Ordering::Relaxed), None::<Status>);
    for (index, link) in links.iter().enumerate().cycle().skip(first).take(links.len()) {
        match timeout(NODE_TIMEOUT, JournalClient::new(link.clone()).report(report.clone())).await {
            Ok(Ok(_)) => {
                preferred.store(index, Ordering::Relaxed);
                return Ok(());
            }
            Ok(Err(status)) => failure = Some(status),
            Err(_) => nodes.abandon(link),
        }
    }
    Err(failure.unwrap_or_else(|| Status::unavailable("no registry node answered")))
}

#[cfg(test)]
mod tests {
    use muster_proto::journal::EntryKind;
    use tokio::sync::mpsc;

    use super::*;

    fn problem(severity: Severity, subject: usize) -> Problem {
        Problem::new(severity, "test", subject, "it is broken")
    }

    fn reporter() -> Reporter {
        Reporter::new("muster-test", &"127.0.0.1:1".parse().unwrap(), None)
    }

    #[tokio::test(start_paused = true)]
    async fn entries_are_sent_until_taken_and_problems_are_repeated() {
        let (sent, mut reports) = mpsc::unbounded_channel();
        let (mut reporter, calls) = (reporter(), AtomicUsize::new(0));
        reporter.deliver = Some(Arc::new(move |report| {
            sent.send(report).unwrap();
            let is_first = calls.fetch_add(1, Ordering::Relaxed) == 0;
            std::future::ready(if is_first { Err(Status::unavailable("")) } else { Ok(()) }).boxed()
        }));
        let journal = reporter.journal.clone();
        journal.record(Entry::new(EntryKind::Commit, "one\nline"));
        journal.raise("a", vec![problem(Severity::Warning, 1)]);
        tokio::spawn(reporter.keep_reporting());

        let (refused, taken) = (reports.recv().await.unwrap(), reports.recv().await.unwrap());
        assert_eq!((&refused.entries, &*taken.entries[0].text), (&taken.entries, "one line"));
        for _ in 0..3 {
            let repeated = reports.recv().await.unwrap();
            assert_eq!((repeated.problems.len(), repeated.entries.len()), (1, 0));
        }
        let ended = tokio::time::Instant::now();
        journal.raise("a", Vec::new());
        assert_eq!(reports.recv().await.unwrap().problems, []);
        assert!(ended.elapsed() <= PAUSE);
    }

    #[test]
    fn of_too_many_problems_the_worst_are_sent_and_the_rest_counted() {
        let reporter = reporter();
        reporter.journal.raise("a", (0..600).map(|it| problem(Severity::Warning, it)).collect());
        reporter.journal.raise("b", vec![problem(Severity::Critical, 600)]);
        let sent = reporter.worst_problems();
        assert_eq!((sent.len(), &*sent[0].key), (MAX_RAISED, "test/600"));
        assert!(sent[MAX_RAISED - 1].cause.contains("sees 102 more problems"));
    }
}
