//! When a store is read, who waits for it, and what is served while it is in trouble.
//!
//! One task for each store reads in rounds, one at a time. A reader queues the keys that it needs, and waits for the
//! round that reads them. So it sees whatever was written before it arrived, and all who wait for a key share one read.

use std::{
    collections::VecDeque,
    iter::zip,
    sync::{Arc, Weak},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::{
    sync::{Notify, watch},
    time::{self, sleep, timeout, timeout_at},
};

use super::{Backend, Trouble};
use crate::{
    cache,
    error::ReadError,
    source::{Freshness, Request, SourceStatus},
};

/// How long a read waits when there is a last answer to serve, and when there is none.
const WAIT: Duration = Duration::from_secs(2);
const FIRST_WAIT: Duration = Duration::from_secs(60);
/// A store in trouble is tried again after this. Each further refusal doubles the pause, up to the second.
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);
/// A store that nobody reads is checked this often, so that its status stays true.
const IDLE_CHECK: Duration = Duration::from_secs(15);
/// How long an unchanged revision vouches for an answer. A query may also depend on the time, or on another database.
const REVISION_LIFE: Duration = Duration::from_secs(1);
const KEYS_PER_ROUND: usize = 256;
/// Past this many keys, two requests that need the same one may each read it.
const SHARED_KEYS: usize = 30_000;
const SLOW: &str = "it is slow to answer";

/// How old an answer may be for a read that nobody waits for.
const UNHURRIED_AGE: Duration = Duration::from_secs(60);

tokio::task_local! {
    static UNHURRIED: ();
}

/// Lets the reads in `work` make do with answers up to a minute old. The server follows every application that was read
/// in the last month, which at each poll would be a steady load on a store that nobody else is asking.
pub(crate) fn unhurried<F: Future>(work: F) -> impl Future<Output = F::Output> {
    UNHURRIED.scope((), work)
}

/// One key, and the store's last answer for it.
pub(super) struct Slot<B: Backend> {
    key: B::Key,
    state: Mutex<SlotState<B::Entry>>,
}

struct SlotState<E> {
    /// Its last place in the queue, and when the round for that began.
    ticket: u64,
    began: Option<Instant>,
    answer: Option<Answer<E>>,
}

/// The store's last answer, and the start of the last round that found it current.
type Answer<E> = (Instant, Result<Arc<E>, ReadError>);

pub(super) struct Rounds<B: Backend> {
    pub(super) backend: B,
    pub(super) status_changed: Notify,
    slots: Cache<B::Key, Weak<Slot<B>>>,
    /// It is locked before any slot.
    state: Mutex<State<B>>,
    wake: Notify,
    /// The last ticket whose round has ended.
    finished: watch::Sender<u64>,
}

struct State<B: Backend> {
    queue: VecDeque<Arc<Slot<B>>>,
    last_ticket: u64,
    /// While there is one, nothing is queued.
    trouble: Option<Trouble>,
    /// A wait ran out, and no round has been quick since.
    is_slow: bool,
    answered: Option<SystemTime>,
    /// Answers from before the last refusal are never served again.
    refused_at: Option<Instant>,
}

impl<B: Backend> State<B> {
    fn answer<'a>(&self, slot: &'a SlotState<B::Entry>) -> Option<&'a Answer<B::Entry>> {
        slot.answer.as_ref().filter(|(at, _)| Some(*at) > self.refused_at)
    }

    fn cause(&self) -> Option<&str> {
        self.trouble.as_ref().map(Trouble::cause).or(self.is_slow.then_some(SLOW))
    }

    fn is_refused(&self) -> bool {
        matches!(self.trouble, Some(Trouble::Refusal(_)))
    }
}

impl<B: Backend> Rounds<B> {
    pub(super) fn new(backend: B) -> Self {
        Self {
            backend,
            status_changed: Notify::new(),
            slots: cache::by_count(SHARED_KEYS),
            state: Mutex::new(State {
                queue: VecDeque::new(),
                last_ticket: 0,
                trouble: None,
                is_slow: false,
                answered: None,
                refused_at: None,
            }),
            wake: Notify::new(),
            finished: watch::Sender::new(0),
        }
    }

    pub(super) fn slot(&self, key: &B::Key) -> Arc<Slot<B>> {
        // Two readers that race here only lose the sharing.
        self.slots.get(key).and_then(|slot| slot.upgrade()).unwrap_or_else(|| {
            let state = Mutex::new(SlotState { ticket: 0, began: None, answer: None });
            let slot = Arc::new(Slot { key: key.clone(), state });
            self.slots.insert(key.clone(), Arc::downgrade(&slot));
            slot
        })
    }

    /// Each slot's entry, as fresh as the request asks or else as last seen. An unchanged entry keeps its address.
    pub(super) async fn read(
        &self,
        slots: &[Arc<Slot<B>>],
        request: &Request<'_>,
    ) -> Result<Vec<Arc<B::Entry>>, ReadError> {
        if let Some((ticket, limit)) = self.queue(slots, request) {
            let mut finished = self.finished.subscribe();
            if timeout(limit, finished.wait_for(|&last| last >= ticket)).await.is_err() {
                self.update(|state| state.is_slow |= *self.finished.borrow() < ticket);
            }
        }
        let state = self.state.lock();
        let entries = slots.iter().map(|slot| match state.answer(&slot.state.lock()) {
            Some((_, outcome)) => outcome.clone(),
            None => Err(self.unavailable(&state)),
        });
        entries.collect()
    }

    pub(super) fn readiness(&self) -> Result<(), ReadError> {
        let state = self.state.lock();
        let can_serve = state.answered.is_some() && !state.is_refused();
        if can_serve { Ok(()) } else { Err(self.unavailable(&state)) }
    }

    pub(super) fn status(&self) -> SourceStatus {
        let state = self.state.lock();
        SourceStatus {
            location: self.backend.location().to_owned(),
            answered: state.answered,
            trouble: state.cause().map(str::to_owned),
            is_refusal: state.is_refused(),
        }
    }

    fn unavailable(&self, state: &State<B>) -> ReadError {
        let cause = state.cause().unwrap_or("it has not answered yet");
        ReadError::unavailable(format!("cannot read {}: {cause}", self.backend.location()))
    }

    /// Queues the slots whose answers are too old, and says which ticket to wait for, and how long.
    fn queue(&self, slots: &[Arc<Slot<B>>], request: &Request<'_>) -> Option<(u64, Duration)> {
        let rate = self.backend.refresh_rate().max(UNHURRIED.try_with(|()| UNHURRIED_AGE).ok());
        let rate = rate.filter(|_| request.freshness != Freshness::Forced);
        let mut state = self.state.lock();
        if state.trouble.is_some() {
            return None;
        }
        let (finished, mut awaited, mut has_answers) = (*self.finished.borrow(), None, true);
        for slot in slots {
            let mut own = slot.state.lock();
            match state.answer(&own) {
                Some((at, _)) if *at > request.as_of => continue,
                Some((at, Ok(_))) if rate.is_some_and(|rate| request.as_of - *at < rate) => {
                    continue;
                }
                answer => has_answers &= answer.is_some(),
            }
            if own.ticket <= finished || own.began.is_some_and(|began| began <= request.as_of) {
                state.last_ticket += 1;
                (own.ticket, own.began) = (state.last_ticket, None);
                state.queue.push_back(Arc::clone(slot));
                self.wake.notify_one();
            }
            awaited = awaited.max(Some(own.ticket));
        }
        match has_answers {
            true if state.is_slow => None,
            true => Some((awaited?, WAIT)),
            false => Some((awaited?, FIRST_WAIT)),
        }
    }

    /// Never returns.
    pub(super) async fn run(self: Arc<Self>) {
        let (mut session, mut revision, mut pause) = (B::Session::default(), None, RETRY);
        loop {
            let (slots, ticket, began) = self.begin();
            let clock = time::Instant::now();
            let outcome = match slots.is_empty() {
                true => self.backend.check(&mut session).await,
                false => self.renew(slots, began, &mut session, &mut revision).await,
            };
            match outcome {
                Ok(()) => {
                    let is_slow = self.succeed(ticket, clock.elapsed());
                    pause = RETRY;
                    let check = time::Instant::now() + if is_slow { RETRY } else { IDLE_CHECK };
                    let renewal = B::renewal(&session).unwrap_or(check);
                    _ = timeout_at(check.min(renewal), self.asked()).await;
                }
                Err(trouble) => {
                    let is_refusal = matches!(trouble, Trouble::Refusal(_));
                    self.fail(trouble);
                    revision = None;
                    sleep(if is_refusal { pause } else { RETRY }).await;
                    pause = if is_refusal { (2 * pause).min(LONGEST_PAUSE) } else { pause };
                }
            }
        }
    }

    /// Brings the slots' answers up to date. `known` is the store's last revision, and the round that first saw it.
    async fn renew(
        &self,
        mut slots: Vec<Arc<Slot<B>>>,
        began: Instant,
        session: &mut B::Session,
        known: &mut Option<(String, Instant)>,
    ) -> Result<(), Trouble> {
        let revision = self.backend.revision(session).await?;
        match known {
            Some((last, since))
                if revision.as_ref() == Some(last) && began - *since < REVISION_LIFE =>
            {
                slots.retain(|slot| !slot.confirm(*since, began));
            }
            _ => *known = revision.map(|revision| (revision, began)),
        }
        if !slots.is_empty() {
            let keys = Vec::from_iter(slots.iter().map(|slot| &slot.key));
            let outcomes = self.backend.read(session, &keys).await?;
            zip(&slots, outcomes).for_each(|(slot, outcome)| slot.record(began, outcome));
        }
        Ok(())
    }

    async fn asked(&self) {
        while self.state.lock().queue.is_empty() {
            self.wake.notified().await;
        }
        // Readers that are about to queue their keys get into this round.
        tokio::task::yield_now().await;
    }

    /// Takes a round's slots from the queue. Returns them, their last ticket and the round's start.
    fn begin(&self) -> (Vec<Arc<Slot<B>>>, u64, Instant) {
        let mut state = self.state.lock();
        let (count, began) = (state.queue.len().min(KEYS_PER_ROUND), Instant::now());
        let slots = Vec::from_iter(state.queue.drain(..count));
        slots.iter().for_each(|slot| slot.state.lock().began = Some(began));
        (slots, state.last_ticket - state.queue.len() as u64, began)
    }

    /// Says whether the store still counts as slow.
    fn succeed(&self, ticket: u64, took: Duration) -> bool {
        self.update(|state| {
            (state.trouble, state.answered) = (None, Some(SystemTime::now()));
            state.is_slow &= took >= WAIT || state.queue.len() > KEYS_PER_ROUND;
            self.finished.send_replace(ticket);
            state.is_slow
        })
    }

    fn fail(&self, trouble: Trouble) {
        self.update(|state| {
            state.trouble = Some(trouble);
            if state.is_refused() {
                state.refused_at = Some(Instant::now());
            }
            state.queue.clear();
            self.finished.send_replace(state.last_ticket);
        });
    }

    /// Changes the state, and makes known what that does to the status.
    fn update<T>(&self, change: impl FnOnce(&mut State<B>) -> T) -> T {
        let mut state = self.state.lock();
        let (cause, had_answered) = (state.cause().map(str::to_owned), state.answered.is_some());
        let outcome = change(&mut state);
        let store = self.backend.location();
        match state.cause() {
            now if now == cause.as_deref() && had_answered == state.answered.is_some() => {
                return outcome;
            }
            Some(cause) if state.is_refused() => tracing::error!(store, cause, "cannot read"),
            Some(cause) => tracing::warn!(store, cause, "serving the last answers"),
            None => tracing::info!(store, "the store answers"),
        }
        self.status_changed.notify_one();
        outcome
    }
}

impl<B: Backend> Slot<B> {
    /// Counts an entry that was read at or after `since` as current, and says whether there is one.
    fn confirm(&self, since: Instant, began: Instant) -> bool {
        match &mut self.state.lock().answer {
            Some((at, Ok(_))) if *at >= since => *at = began,
            _ => return false,
        }
        true
    }

    fn record(&self, began: Instant, outcome: Result<B::Entry, ReadError>) {
        let answer = &mut self.state.lock().answer;
        let outcome = outcome.map(|entry| match answer.take() {
            Some((_, Ok(before))) if *before == entry => before,
            _ => Arc::new(entry),
        });
        *answer = Some((began, outcome));
    }
}

#[cfg(test)]
mod tests;
