//! Reading one application for as long as it is listed: its Hystrix stream and its Prometheus page.

use std::{
    convert::Infallible,
    iter,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::FutureExt;
use http::Response;
use hyper::body::Incoming;
use muster_net::{Dialer, task::panic_message};
use muster_proto::{
    hystrix::PROCESS_HEADER,
    turbine::{Problem, ProblemKind, SourceKind},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    http::{Client, TIMEOUT, content_type, unreadable},
    hystrix,
    lines::Lines,
    page::{Page, Windows, selecting},
    target::Target,
};
use crate::{
    hub::{Feed, Hub},
    quotas::{Party, out_of_memory},
    reading::{Batch, is_name, problem},
    sources::{FeedError, Key, Origin},
};

const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The longest wait between tries for an application that cannot be reached, which may be starting.
const RETRY_UNREACHABLE: Duration = Duration::from_secs(5);
/// The same for one that has nothing to read, refuses, or sends too much.
const RETRY_OTHERWISE: Duration = Duration::from_secs(30);
/// How often to look again at an application that has metrics, but none of calls yet.
const IDLE_POLL: Duration = Duration::from_secs(5);
/// How often a page is read if it has no breaker, or is large.
const SLOW_POLL: Duration = Duration::from_secs(2);
/// What a stream may send within [`TIMEOUT`]: room for its most commands twice a second.
const MAX_STREAM_BYTES: usize = 48 << 20;
const MAX_CHUNKS_TOGETHER: usize = 64;
const MAX_PAGE_BYTES: usize = 16 << 20;

/// Why reading ended.
enum Stopped {
    /// There is nothing to read, or the figures come some other way.
    Nothing,
    Problem(Problem),
}

impl From<Problem> for Stopped {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<FeedError> for Stopped {
    fn from(refusal: FeedError) -> Self {
        match refusal {
            FeedError::OverQuota => Self::Problem(out_of_memory()),
            FeedError::Taken | FeedError::Full => Self::Nothing,
        }
    }
}

pub(super) async fn keep_reading(hub: Arc<Hub>, dialer: Dialer, target: Target) {
    let session = Session { hub: &hub, dialer: &dialer, target: &target };
    keep_trying(&hub, &target.key, || session.read()).await;
}

/// Starts `read` again whenever it ends, and shows why it did.
async fn keep_trying<F>(hub: &Hub, key: &Key, read: impl Fn() -> F)
where
    F: Future<Output = Result<Infallible, Stopped>>,
{
    let mut wait = FIRST_WAIT;
    loop {
        while hub.sources.lock().is_fed(key) {
            sleep(Duration::from_secs(1)).await;
        }
        let began = Instant::now();
        // Boxed, so that an instance that reports by itself does not carry the state of a read.
        let problem = match AssertUnwindSafe(Box::pin(read())).catch_unwind().await {
            Ok(Err(Stopped::Problem(problem))) => Some(problem),
            Ok(Err(Stopped::Nothing)) => None,
            // What the application sent may be the cause, so this must not end the server.
            Err(panic) => {
                hub.reader_panics.fetch_add(1, Relaxed);
                let message = format!("its reader panicked: {}", panic_message(&*panic));
                Some(problem(ProblemKind::Internal, message))
            }
        };
        let unreachable = problem.as_ref().is_some_and(|it| it.kind() == ProblemKind::Unreachable);
        let is_new = hub.sources.lock().set_problem(key, problem.clone(), Instant::now());
        if let Some(Problem { message, .. }) = problem.filter(|_| is_new) {
            tracing::info!(service = %key.service, instance = %key.id, problem = message, "an instance cannot be read");
        }
        if began.elapsed() > RETRY_OTHERWISE {
            wait = FIRST_WAIT;
        }
        wait = wait.min(if unreachable { RETRY_UNREACHABLE } else { RETRY_OTHERWISE });
        sleep(wait.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        wait *= 2;
    }
}

struct Session<'a> {
    hub: &'a Arc<Hub>,
    dialer: &'a Dialer,
    target: &'a Target,
}

impl Session<'_> {
    async fn read(&self) -> Result<Infallible, Stopped> {
        let mut client = self.client().await?;
        // An application that answers every path with its front page has no stream.
        let is_stream = |response: &Response<Incoming>| {
            content_type(response).is_none_or(|kind| kind.starts_with("text/event-stream"))
        };
        let stream_problem = match client.get(&self.target.stream_path).await {
            Ok(Some(response)) if is_stream(&response) => {
                return self.follow_stream(client, response).await;
            }
            Ok(_) => None,
            Err(problem) => Some(problem),
        };
        drop(client);
        let mut client = self.client().await?;
        match (self.scrape(&mut client).await, stream_problem) {
            (Ok(Some(first)), problem) if problem.is_none() || first.0.has_content() => {
                self.poll(client, first, None).await
            }
            (_, Some(problem)) | (Err(problem), None) => Err(problem.into()),
            (_, None) if self.target.given => {
                let url = self.target.url(&self.target.stream_path);
                Err(unreadable(&url, "it has neither a Hystrix stream nor Prometheus metrics")
                    .into())
            }
            (_, None) => Err(Stopped::Nothing),
        }
    }

    async fn client(&self) -> Result<Client<'_>, Problem> {
        Client::new(self.hub, self.dialer, self.target).await
    }

    fn party(&self) -> Party {
        Party::Service(self.target.key.service.clone())
    }

    async fn follow_stream(
        &self,
        mut client: Client<'_>,
        response: Response<Incoming>,
    ) -> Result<Infallible, Stopped> {
        let (head, mut body) = response.into_parts();
        let process = head.headers.get(PROCESS_HEADER).and_then(|it| it.to_str().ok());
        let process = process.filter(|process| is_name(process));
        let url = self.target.url(&self.target.stream_path);
        let mut peeked = None;
        if process.is_some() && !self.target.given {
            // An SDK application's stream begins with all its breakers. Once it has one, it reports by itself.
            let opening = peeked.insert(client.next_chunk(&mut body, &url).await?);
            if opening.as_ref().is_none_or(|it| !it.windows(5).any(|word| word == b"data:")) {
                return Err(Stopped::Nothing);
            }
        }
        let origin = Origin { key: &self.target.key, kind: SourceKind::Hystrix, process };
        let feed = self.hub.open(&origin, self.party())?;
        let reading = async {
            let (mut lines, mut allowance) = (Lines::default(), (Instant::now(), MAX_STREAM_BYTES));
            loop {
                let first = match peeked.take() {
                    Some(chunk) => Ok(chunk),
                    None => client.next_chunk(&mut body, &url).await,
                };
                if allowance.0.elapsed() >= TIMEOUT {
                    allowance = (Instant::now(), MAX_STREAM_BYTES);
                }
                let (mut batch, heard) = (Batch::default(), matches!(first, Ok(Some(_))));
                // Hystrix makes each record a chunk. Those that have arrived together are stored together.
                let ready = iter::from_fn(|| client.ready_chunk(&mut body, &url));
                let read = iter::once(first).chain(ready).take(MAX_CHUNKS_TOGETHER).try_for_each(
                    |chunk| {
                        let chunk = chunk?.ok_or_else(|| unreadable(&url, "the stream ended"))?;
                        allowance.1 = spend(allowance.1, &chunk, MAX_STREAM_BYTES)?;
                        lines.push(&chunk, |line| hystrix::read_line(line, &mut batch))
                    },
                );
                if heard {
                    feed.send(batch)?;
                }
                read?;
            }
        };
        // An SDK application has no Micrometer, and a source with a path has no second page.
        let may_have_page =
            process.is_none() && self.target.metrics_path != self.target.stream_path;
        tokio::select! {
            ended = reading => ended,
            never = self.poll_beside_stream(&feed), if may_have_page => Ok(never),
        }
    }

    /// An application with Hystrix may have timers of requests and Resilience4j too. Only the stream's faults are shown.
    async fn poll_beside_stream(&self, feed: &Feed) -> Infallible {
        sleep(IDLE_POLL).await;
        loop {
            let polling = async {
                let mut client = self.client().await?;
                let first = self.scrape(&mut client).await?.filter(|(page, _)| page.has_content());
                self.poll(client, first.ok_or(Stopped::Nothing)?, Some(feed)).await
            };
            _ = Box::pin(polling).await;
            sleep(RETRY_OTHERWISE).await;
        }
    }

    /// Without the feed of a `stream`, it opens its own once the page tells of calls.
    async fn poll(
        &self,
        mut client: Client<'_>,
        first: (Page, usize),
        stream: Option<&Feed>,
    ) -> Result<Infallible, Stopped> {
        let (mut windows, mut feed, (mut page, mut bytes)) = (Windows::default(), None, first);
        let (key, mut memory) = (&self.target.key, self.hub.quotas.memory(self.party()));
        self.hub.sources.lock().set_problem(key, None, Instant::now());
        loop {
            if stream.is_none() && feed.is_none() && page.has_content() {
                let origin = Origin { key, kind: SourceKind::Micrometer, process: None };
                feed = Some(self.hub.open(&origin, self.party())?);
            }
            // Twice a second for a breaker's state, or less often for a page that is costly to write and to read.
            let period = match page.has_breakers() {
                true => Duration::from_micros(bytes as u64 * 8).clamp(SLOW_POLL / 4, SLOW_POLL),
                false => SLOW_POLL,
            };
            let batch = windows.batch(page, Instant::now());
            memory.resize(windows.bytes()).map_err(|_| out_of_memory())?;
            let pause = match stream.or(feed.as_ref()) {
                Some(feed) => {
                    feed.send(batch)?;
                    period
                }
                None if self.hub.sources.lock().is_fed(key) => return Err(Stopped::Nothing),
                None => IDLE_POLL,
            };
            sleep(pause).await;
            (page, bytes) = self.scrape(&mut client).await?.ok_or(Stopped::Nothing)?;
        }
    }

    /// The Prometheus page and its size, if there is one.
    async fn scrape(&self, client: &mut Client<'_>) -> Result<Option<(Page, usize)>, Problem> {
        let is_metrics = |response: &Response<Incoming>| {
            content_type(response)
                .is_none_or(|kind| kind.starts_with("text/plain") || kind.contains("openmetrics"))
        };
        let response = client.get(&selecting(&self.target.metrics_path)).await?;
        let Some(mut body) = response.filter(is_metrics).map(Response::into_body) else {
            return Ok(None);
        };
        let url = self.target.url(&self.target.metrics_path);
        let reading = async {
            let (mut page, mut lines, mut left) =
                (Page::at(&self.target.metrics_path), Lines::default(), MAX_PAGE_BYTES);
            while let Some(chunk) = client.next_chunk(&mut body, &url).await? {
                left = spend(left, &chunk, MAX_PAGE_BYTES)?;
                lines.push(&chunk, |line| page.read_line(line))?;
            }
            lines.push(b"\n", |line| page.read_line(line))?;
            Ok(Some((page, MAX_PAGE_BYTES - left)))
        };
        let endless = |_| unreadable(&url, format_args!("the page did not end in {TIMEOUT:?}"));
        timeout(TIMEOUT, reading).await.map_err(endless)?
    }
}

/// What is `left` of `limit` after `chunk`. Small chunks cost as much as larger ones to take in.
fn spend(left: usize, chunk: &[u8], limit: usize) -> Result<usize, Problem> {
    left.checked_sub(chunk.len().max(256)).ok_or_else(|| {
        problem(ProblemKind::OverLimit, format!("it sent over {} MiB in {TIMEOUT:?}", limit >> 20))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reader_that_panics_is_shown_and_started_again() {
        let (hub, tries) = (Hub::new(Default::default()), AtomicU32::new(0));
        let key = Key { service: "shop".into(), id: "a".into() };
        hub.sources.lock().list(&key, "shop");
        let read = || async {
            assert!(tries.fetch_add(1, Relaxed) >= 2, "it cannot go on");
            std::future::pending().await
        };
        timeout(RETRY_OTHERWISE, keep_trying(&hub, &key, read)).await.unwrap_err();
        assert_eq!((tries.into_inner(), hub.reader_panics.load(Relaxed)), (3, 2));
        let shown = problem(ProblemKind::Internal, "its reader panicked: it cannot go on");
        assert_eq!(hub.sources.lock().of("shop")[0].problem(), Some(&shown));
    }
}
