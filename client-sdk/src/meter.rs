//! Counts and times calls that go through no breaker, so that [the aggregator](crate::Muster::meter) shows them too.
//!
//! ```
//! use muster_sdk::breaker::Outcome;
//!
//! # async fn ask() -> std::io::Result<()> { Ok(()) }
//! # async fn example(muster: muster_sdk::Muster) {
//! let meter = muster.meter("ledger lookups", Some("ledger"));
//! let call = meter.begin();
//! call.finish(if ask().await.is_ok() { Outcome::Success } else { Outcome::Failure });
//! # }
//! ```

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use http::Response;
use muster_net::cores::PerCore;
use muster_proto::{
    ServiceName,
    histogram::{BUCKETS, bucket_of, middle},
    intervals::Cumulative,
    turbine::Counts,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    boilerplate::partial_debug,
    breaker::Outcome,
    status::{code_in, is_server_fault},
};

/// An aggregator takes 1,000 commands of one instance, breakers included. Past this many meters, new ones are shared by
/// callee.
const MAX_NAMED: usize = 400;
/// Past this many, all new ones are one.
const MAX_METERS: usize = 800;

/// Counts and times one kind of call, without a lock. Clones share their counts.
#[derive(Clone)]
pub struct Meter(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    callee: Option<ServiceName>,
    /// Cancelled by the first call, which starts the reports.
    in_use: CancellationToken,
    /// They take 7 kB, so they are made by the first call.
    counters: OnceLock<Counters>,
}

struct Counters {
    since: Instant,
    refused: AtomicU64,
    /// Each call under way has a clone of its core's.
    tallies: PerCore<Arc<Tally>>,
}

/// One core's counts. It is aligned so that it shares no cache line with another's.
#[derive(Debug)]
#[repr(align(64))]
struct Tally {
    /// In the order of [`Outcome`].
    outcomes: [AtomicU64; 5],
    sum_micros: AtomicU64,
    /// All cores share these, which are too large to have for each.
    buckets: Arc<[AtomicU64; BUCKETS]>,
}

/// A call that a [`Meter`] is timing. Dropping it unfinished counts nothing, since its caller gave up.
#[derive(Debug)]
#[must_use = "report the call's outcome with `finish`"]
pub struct MeteredCall {
    tally: Arc<Tally>,
    began: Instant,
}

impl Meter {
    fn new(name: Arc<str>, callee: Option<ServiceName>, in_use: CancellationToken) -> Self {
        Self(Arc::new(Shared { name, callee, in_use, counters: OnceLock::new() }))
    }

    /// Starts to time a call.
    pub fn begin(&self) -> MeteredCall {
        MeteredCall { tally: self.counters().tallies.get().clone(), began: Instant::now() }
    }

    /// Counts a call that an open breaker refused.
    pub fn short_circuited(&self) {
        self.counters().refused.fetch_add(1, Relaxed);
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.0.name
    }

    pub(crate) fn callee(&self) -> Option<&ServiceName> {
        self.0.callee.as_ref()
    }

    /// When its first call began, all calls since, and how many have not ended. `None` until then.
    pub(crate) fn read(&self) -> Option<(Instant, Cumulative, u64)> {
        let counters = self.0.counters.get()?;
        let sum = |of: &dyn Fn(&Arc<Tally>) -> u64| counters.tallies.iter().map(of).sum();
        let count = |outcome: Outcome| sum(&|tally| tally.outcomes[outcome as usize].load(Relaxed));
        let counts = Counts {
            success: count(Outcome::Success),
            failure: count(Outcome::Failure),
            timeout: count(Outcome::Timeout),
            rejected: count(Outcome::Rejected),
            ignored: count(Outcome::Ignored),
            short_circuited: counters.refused.load(Relaxed),
            ..Counts::default()
        };
        let buckets =
            counters.tallies.get().buckets.iter().map(|calls| calls.load(Relaxed)).enumerate();
        let used = buckets.filter(|(_, calls)| *calls > 0);
        let buckets = used.map(|(at, calls)| (middle(at).as_micros() as u32, calls)).collect();
        let sum_micros = sum(&|tally| tally.sum_micros.load(Relaxed));
        let in_flight = sum(&|tally| Arc::strong_count(tally) as u64 - 1);
        Some((counters.since, Cumulative { counts, buckets, sum_micros }, in_flight))
    }

    fn counters(&self) -> &Counters {
        self.0.counters.get_or_init(|| {
            self.0.in_use.cancel();
            let buckets = Arc::new([const { AtomicU64::new(0) }; BUCKETS]);
            let tallies = PerCore::new(|| {
                let (outcomes, sum_micros) = Default::default();
                Arc::new(Tally { outcomes, sum_micros, buckets: buckets.clone() })
            });
            Counters { since: Instant::now(), refused: AtomicU64::new(0), tallies }
        })
    }
}

partial_debug!(Meter, name = self.0.name);

impl MeteredCall {
    /// Records how the call ended.
    pub fn finish(self, outcome: Outcome) {
        let tally = &*self.tally;
        tally.outcomes[outcome as usize].fetch_add(1, Relaxed);
        if outcome != Outcome::Rejected {
            let micros = self.began.elapsed().as_micros() as u64;
            tally.buckets[bucket_of(micros)].fetch_add(1, Relaxed);
            tally.sum_micros.fetch_add(micros, Relaxed);
        }
    }

    /// Judges the call by the head of its response. It failed if the HTTP or gRPC status blames the server.
    pub fn answered<B>(self, response: &Response<B>) {
        let failed = response.status().is_server_error()
            || code_in(response.headers()).is_some_and(is_server_fault);
        self.finish(if failed { Outcome::Failure } else { Outcome::Success });
    }
}

/// An application's meters.
#[derive(Debug)]
pub(crate) struct Meters {
    pub(crate) served: Meter,
    made: Mutex<BTreeMap<Arc<str>, Meter>>,
}

impl Meters {
    pub(crate) fn new(in_use: CancellationToken) -> Self {
        Self { served: Meter::new("".into(), None, in_use), made: Mutex::default() }
    }

    pub(crate) fn get(&self, name: &str, callee: Option<&str>) -> Meter {
        let (callee, mut made) = (callee.map(ServiceName::new), self.made.lock());
        let of_callee = callee.as_ref().map(|callee| (format!("lb://{callee}"), MAX_METERS));
        let choices = [(name.to_owned(), MAX_NAMED)].into_iter().chain(of_callee);
        let mut usable = choices.filter(|(name, limit)| match made.get(&**name) {
            Some(known) => known.0.callee == callee,
            None => made.len() < *limit,
        });
        let (name, callee) = match usable.next() {
            Some((name, _)) => (name.into(), callee),
            None => ("other calls".into(), None),
        };
        let in_use = self.served.0.in_use.clone();
        made.entry(name).or_insert_with_key(|name| Meter::new(name.clone(), callee, in_use)).clone()
    }

    pub(crate) fn made(&self) -> Vec<Meter> {
        self.made.lock().values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn counts_by_outcome_and_not_a_call_that_is_dropped() {
        let in_use = CancellationToken::new();
        let meter = Meters::new(in_use.clone()).get("pay", Some("Bank"));
        assert!(meter.read().is_none() && !in_use.is_cancelled());
        let [ok, missing, broken, dropped, waiting] = [(); 5].map(|()| meter.begin());
        tokio::time::advance(Duration::from_millis(20)).await;
        ok.answered(&Response::new(()));
        missing.answered(&tonic::Status::not_found("").into_http::<()>());
        broken.answered(&tonic::Status::internal("").into_http::<()>());
        drop(dropped);
        meter.short_circuited();
        let (_, total, in_flight) = meter.read().unwrap();
        let counts = Counts { success: 2, failure: 1, short_circuited: 1, ..Counts::default() };
        assert_eq!((total.counts, total.sum_micros, in_flight), (counts, 60_000, 1));
        assert!(in_use.is_cancelled());
        drop(waiting);
    }

    #[test]
    fn calls_stay_on_their_link_when_names_clash_or_run_out() {
        let meters = Meters::new(CancellationToken::new());
        let name_of = |name: &str, callee: &str| meters.get(name, Some(callee)).name().to_string();
        assert_eq!([name_of("pay", "bank"), name_of("pay", "shop")], ["pay", "lb://shop"]);
        (0..MAX_NAMED).for_each(|at| _ = name_of(&at.to_string(), "bank"));
        assert_eq!([name_of("pay", "bank"), name_of("new", "bank")], ["pay", "lb://bank"]);
        (0..MAX_METERS).for_each(|at| _ = name_of("new", &at.to_string()));
        assert_eq!(meters.made().len(), MAX_METERS + 1);
    }
}
