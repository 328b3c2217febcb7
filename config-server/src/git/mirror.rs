//! When a remote is fetched, and who waits for it.
//!
//! One task per remote runs fetches in numbered rounds, one at a time. A reader that needs the latest
//! asks for the next round, the first to start after it arrived, and so shares it with all others who wait.

use std::{
    fs,
    panic::AssertUnwindSafe,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::anyhow;
use futures_util::FutureExt;
use muster_net::cause::WithCauses;
use muster_sdk::task::{panic_message, vital};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use super::{
    Remote,
    clone::{CloneFolder, Fetcher},
    error::FetchError,
    fetched::Fetched,
    transport::Transport,
};
use crate::{error::ReadError, metrics::Metrics, settings::GitSettings, source::Freshness};

/// How long a read waits for a fetch when there is an older copy to serve.
const FETCH_WAIT: Duration = Duration::from_secs(2);
/// How long it waits for the first clone.
const CLONE_WAIT: Duration = Duration::from_secs(60);
/// After a failure the remote is left alone for the first of these, and tried again by the second.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
/// Without this, damage that a new clone does not fix would cause a clone at every read.
const REPAIR_INTERVAL: Duration = Duration::from_secs(10);

/// What all mirrors share.
#[derive(Clone, Debug)]
pub(crate) struct MirrorContext {
    pub(crate) clones: PathBuf,
    pub(crate) poll_interval: Duration,
    /// Bounds the threads that downloads take.
    pub(crate) fetches: Arc<Semaphore>,
    /// Notified whenever a fetch changes something.
    pub(crate) changed: Arc<Notify>,
    pub(crate) metrics: Metrics,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl MirrorContext {
    /// Waits until every mirror has stopped, once `stopping` is cancelled.
    pub(crate) async fn stopped(self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A remote repository and its clone, which readers share with the task that fetches it.
pub(crate) struct Mirror {
    uri: String,
    /// Whether the URI came from a request, and so may well name no repository.
    filled_in: bool,
    refresh_rate: Option<Duration>,
    poll_interval: Duration,
    state: Mutex<State>,
    wake: Notify,
    /// The last round that ended.
    finished: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    /// The last round that anyone asked for, and the last that began.
    wanted: u64,
    started: u64,
    started_at: Option<Instant>,
    /// A wait ran out or a fetch failed, and none has succeeded since.
    lagging: bool,
    damaged: bool,
    repaired_at: Option<Instant>,
    fetched: Option<Arc<Fetched>>,
    fetched_at: Option<SystemTime>,
    failure: Option<Arc<FetchError>>,
    /// Whether the remote last said that it has no such repository.
    is_absent: bool,
}

impl Mirror {
    /// Opens the clone and fetches it until the guard is dropped. If the URI was `filled_in` from a request, the clone is
    /// then deleted, unless the server is stopping.
    pub(crate) fn start(
        remote: Remote,
        settings: &Arc<GitSettings>,
        checkout: Option<PathBuf>,
        filled_in: bool,
        context: &MirrorContext,
    ) -> Result<(Arc<Self>, DropGuard), ReadError> {
        let stop = context.stopping.child_token();
        let transport = Transport::new(&remote, Arc::clone(settings), stop.clone())
            .map_err(|error| ReadError::caused(remote.uri.clone(), error))?;
        let folder = CloneFolder::claim(&context.clones, &remote.uri).map_err(|error| {
            ReadError::caused(format!("cannot use {}", context.clones.display()), error)
        })?;
        let fetcher = Fetcher::open(&folder, transport, checkout, Arc::clone(&context.fetches));
        let state = State { wanted: 1, fetched: fetcher.fetched.clone(), ..State::default() };
        let mirror = Arc::new(Self {
            uri: remote.uri,
            filled_in,
            refresh_rate: settings.refresh_rate.filter(|rate| !rate.is_zero()),
            poll_interval: context.poll_interval,
            state: Mutex::new(state),
            wake: Notify::new(),
            finished: watch::Sender::new(0),
        });
        let started = (Arc::clone(&mirror), stop.clone().drop_guard());
        let owned = context.clone();
        context.tasks.spawn(vital("fetches a git remote", async move {
            stop.run_until_cancelled(mirror.run(fetcher, &owned)).await;
            // Releases those who wait, now and later.
            mirror.finished.send_replace(u64::MAX);
            if mirror.state.lock().fetched.is_none()
                || (filled_in && !owned.stopping.is_cancelled())
            {
                let _ = fs::remove_dir_all(&folder.path);
            }
        }));
        Ok(started)
    }

    /// Waits as long as `freshness` asks for. Fails only if there is no copy to serve.
    pub(crate) async fn refresh(&self, freshness: Freshness) -> Result<(), ReadError> {
        if self.is_cloning() {
            self.wait_for(1, CLONE_WAIT).await;
            // That round may have begun before the read, so unless it failed the usual rules follow.
            self.fetched()?;
        }
        if let Some(round) = self.plan(freshness) {
            self.wait_for(round, FETCH_WAIT).await;
        }
        self.fetched().map(drop)
    }

    /// Waits for a fetch that begins after the call, even if the remote is slow, and says why there was none.
    pub(crate) async fn fetch_now(&self) -> Result<(), String> {
        let round = self.ask(&mut self.state.lock());
        self.wait_for(round, CLONE_WAIT).await;
        let state = self.state.lock();
        match &state.failure {
            Some(failure) => Err(describe(failure)),
            None if *self.finished.borrow() < round => Err("the remote does not answer".into()),
            None => Ok(()),
        }
    }

    /// Clones afresh because a read found the clone damaged, and waits for that.
    pub(crate) async fn repair(&self) {
        let round = {
            let mut state = self.state.lock();
            if state.repaired_at.is_none_or(|at| at.elapsed() >= REPAIR_INTERVAL) {
                state.damaged = true;
                state.repaired_at = Some(Instant::now());
            }
            let round = self.ask(&mut state);
            (!state.lagging).then_some(round)
        };
        if let Some(round) = round {
            self.wait_for(round, CLONE_WAIT).await;
        }
    }

    /// Whether there is an outage. A request for a repository that does not exist is not one.
    pub(crate) fn is_failing(&self) -> bool {
        self.health().1.is_some() && !matches!(self.fetched(), Err(ReadError::NotFound(_)))
    }

    /// When the remote last answered, and what has gone wrong since.
    pub(crate) fn health(&self) -> (Option<SystemTime>, Option<String>) {
        let state = self.state.lock();
        let slow = || state.lagging.then(|| "the remote is slow to answer".to_owned());
        (state.fetched_at, state.failure.as_deref().map(describe).or_else(slow))
    }

    fn is_cloning(&self) -> bool {
        let state = self.state.lock();
        state.fetched.is_none() && !state.lagging
    }

    /// Asks for a fetch if `freshness` needs one, and says which round to wait for.
    fn plan(&self, freshness: Freshness) -> Option<u64> {
        let state = &mut *self.state.lock();
        // Half, so that a poll that comes a moment early is not put off for a whole interval.
        let is_poll_due = state.started_at.is_some_and(|at| at.elapsed() >= self.poll_interval / 2);
        if freshness == Freshness::Polled && state.is_absent && !is_poll_due {
            return None;
        }
        if freshness == Freshness::Forced || state.fetched.is_none() {
            return Some(self.ask(state));
        }
        let round = match freshness {
            Freshness::Latest if self.refresh_rate.is_none() => Some(self.ask(state)),
            // A clone from an earlier run may be of any age.
            _ if state.fetched_at.is_none() => Some(1),
            _ => None,
        };
        if self.refresh_rate.is_none() && is_poll_due {
            self.ask(state);
        }
        round.filter(|_| !state.lagging)
    }

    /// Asks for the next round, and returns its number.
    fn ask(&self, state: &mut State) -> u64 {
        if state.wanted <= state.started {
            state.wanted = state.started + 1;
            self.wake.notify_one();
        }
        state.wanted
    }

    async fn wait_for(&self, round: u64, limit: Duration) {
        let mut finished = self.finished.subscribe();
        if timeout(limit, finished.wait_for(|&last| last >= round)).await.is_err() {
            let mut state = self.state.lock();
            state.lagging |= *self.finished.borrow() < round;
        }
    }

    async fn run(&self, mut fetcher: Fetcher, context: &MirrorContext) {
        let mut interval = self.refresh_rate;
        loop {
            let _ = timeout(interval.unwrap_or(Duration::MAX), self.asked()).await;
            let (round, damaged) = self.begin();
            let began = Instant::now();
            let fetch = fetcher.fetch(damaged).instrument(tracing::debug_span!("fetch", self.uri));
            // What a remote sent may cause a panic again, so that is an outage of this remote alone.
            let outcome = AssertUnwindSafe(fetch).catch_unwind().await.unwrap_or_else(|panic| {
                Err(anyhow!("the fetch panicked: {}", panic_message(&*panic)).into())
            });
            let failure = outcome.err();
            let failed = failure.is_some();
            if !matches!(failure, Some(FetchError::Paused(_))) {
                context.metrics.fetched(began.elapsed(), !failed);
            }
            if self.end(round, damaged, failure, fetcher.fetched.clone()) {
                context.changed.notify_one();
                tracing::info!(uri = self.uri, duration = ?began.elapsed(), "fetched changes");
            }
            interval = self.refresh_rate;
            if matches!(self.fetched(), Err(ReadError::NotFound(_))) {
                // It may be only a misspelt application's repository, so it is looked for only when someone asks.
                interval = None;
            } else if failed {
                interval = Some(interval.map_or(RETRY, |rate| rate.min(RETRY)));
                sleep(MIN_PAUSE).await;
            }
        }
    }

    pub(crate) fn fetched(&self) -> Result<Arc<Fetched>, ReadError> {
        let state = self.state.lock();
        state.fetched.clone().ok_or_else(|| {
            let cause = match &state.failure {
                Some(failure) => anyhow::Error::new(Arc::clone(failure)),
                None => anyhow!("the first fetch is still under way"),
            };
            let error = ReadError::caused(format!("cannot clone {}", self.uri), cause);
            let is_misnamed = self.filled_in && state.is_absent;
            if is_misnamed { ReadError::NotFound(error.with_causes()) } else { error }
        })
    }

    async fn asked(&self) {
        let pending = || {
            let state = self.state.lock();
            state.wanted > state.started
        };
        while !pending() {
            self.wake.notified().await;
        }
    }

    fn begin(&self) -> (u64, bool) {
        let mut state = self.state.lock();
        state.started += 1;
        state.started_at = Some(Instant::now());
        (state.started, state.damaged)
    }

    /// Publishes a round's outcome, and says whether it brought a change.
    fn end(
        &self,
        round: u64,
        repairing: bool,
        failure: Option<FetchError>,
        fetched: Option<Arc<Fetched>>,
    ) -> bool {
        let mut state = self.state.lock();
        // A pause tells nothing new of whether the repository exists.
        if !matches!(failure, Some(FetchError::Paused(_))) {
            state.is_absent = matches!(failure, Some(FetchError::Absent(_)));
        }
        let changed = state.fetched.as_ref().map(Arc::as_ptr) != fetched.as_ref().map(Arc::as_ptr);
        let before = state.failure.as_deref().map(describe);
        match (before, failure.as_ref().map(describe)) {
            (before, Some(error)) if before.as_ref() != Some(&error) => {
                let has_copy = fetched.is_some();
                tracing::warn!(uri = self.uri, error, has_copy, "cannot fetch");
            }
            (Some(_), None) => tracing::info!(uri = self.uri, "the remote answers again"),
            _ => {}
        }
        if failure.is_none() {
            state.fetched_at = Some(SystemTime::now());
            state.damaged &= !repairing;
        }
        state.lagging = failure.is_some();
        state.failure = failure.map(Arc::new);
        state.fetched = fetched;
        self.finished.send_replace(round);
        changed
    }
}

fn describe(failure: &FetchError) -> String {
    WithCauses(failure).to_string()
}
