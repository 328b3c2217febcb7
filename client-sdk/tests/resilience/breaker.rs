use std::{future::pending, sync::Barrier};

use futures_util::FutureExt;
use muster_sdk::{
    breaker::{Breaker, BreakerBuilder, Failure, Mode, Outcome, State},
    bulkhead::Bulkhead,
    context::Context,
};
use tokio::time::{advance, sleep};

use crate::{explained, live_config, ms};

fn builder() -> BreakerBuilder {
    Breaker::builder("stock")
}

pub(crate) fn record(breaker: &Breaker, outcome: Outcome, times: usize) {
    (0..times).for_each(|_| breaker.try_acquire().unwrap().finish(outcome));
}

/// An open breaker whose wait is over.
async fn due_for_trial(builder: BreakerBuilder) -> Breaker {
    let breaker = builder.build().unwrap();
    record(&breaker, Outcome::Failure, 20);
    advance(ms(5_000)).await;
    breaker
}

#[tokio::test(start_paused = true)]
async fn opens_at_twenty_calls_of_which_half_failed() {
    for (successes, failures, state) in [
        (10, 10, State::Open),
        (0, 19, State::Closed),
        (11, 10, State::Closed),
        (0, 20, State::Open),
    ] {
        let breaker = builder().build().unwrap();
        record(&breaker, Outcome::Success, successes);
        record(&breaker, Outcome::Failure, failures);
        assert_eq!(breaker.state(), state, "{successes} successes, {failures} failures");
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_can_be_the_call_that_reaches_the_minimum() {
    let breaker = builder().build().unwrap();
    record(&breaker, Outcome::Failure, 10);
    record(&breaker, Outcome::Success, 10);
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn the_percentage_is_exact() {
    let breaker = builder().min_calls(100).failure_percent(29).build().unwrap();
    record(&breaker, Outcome::Success, 71);
    record(&breaker, Outcome::Timeout, 29);
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn calls_leave_the_window_after_ten_seconds() {
    for (gap, state) in [(9_999, State::Open), (10_000, State::Closed)] {
        let breaker = builder().build().unwrap();
        record(&breaker, Outcome::Failure, 19);
        advance(ms(gap)).await;
        record(&breaker, Outcome::Failure, 1);
        assert_eq!(breaker.state(), state, "after {gap} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn one_trial_after_five_seconds_decides() {
    let breaker = builder().build().unwrap();
    let mut transitions = breaker.transitions();
    record(&breaker, Outcome::Failure, 20);
    for outcome in [Outcome::Failure, Outcome::Success] {
        advance(ms(4_999)).await;
        assert_eq!(
            breaker.try_acquire().unwrap_err().to_string(),
            "circuit breaker `stock` is open"
        );
        advance(ms(1)).await;
        let trial = breaker.try_acquire().unwrap();
        assert!(trial.is_trial() && breaker.try_acquire().is_err());
        trial.finish(outcome);
    }
    let states: Vec<_> =
        std::iter::from_fn(|| transitions.try_recv().ok()).map(|change| change.to).collect();
    assert_eq!(states, [State::Open, State::HalfOpen, State::Open, State::HalfOpen, State::Closed]);
}

#[tokio::test(start_paused = true)]
async fn closing_forgets_the_failures_before_it() {
    let breaker = due_for_trial(builder()).await;
    record(&breaker, Outcome::Success, 1);
    record(&breaker, Outcome::Failure, 19);
    assert_eq!(breaker.state(), State::Closed);
    assert_eq!(breaker.stats().recent.failure, 39, "the statistics keep them");
}

#[tokio::test(start_paused = true)]
async fn a_straggler_is_never_taken_for_the_trial() {
    let breaker = builder().build().unwrap();
    let mut stragglers: Vec<_> = (0..40).map(|_| breaker.try_acquire().unwrap()).collect();
    record(&breaker, Outcome::Failure, 20);
    advance(ms(5_000)).await;
    let trial = breaker.try_acquire().unwrap();
    for outcome in [Outcome::Success, Outcome::Failure] {
        stragglers.pop().unwrap().finish(outcome);
        assert_eq!(breaker.state(), State::HalfOpen);
    }
    trial.finish(Outcome::Success);
    stragglers.into_iter().for_each(|straggler| straggler.finish(Outcome::Timeout));
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_is_dropped_panics_or_is_ignored_makes_way_for_another() {
    let breaker = due_for_trial(builder()).await;
    assert!(breaker.call(pending::<Result<(), ()>>()).now_or_never().is_none());

    let shared = breaker.clone();
    let panicking =
        tokio::spawn(async move { shared.call::<(), ()>(async { panic!("in the trial") }).await });
    assert!(panicking.await.unwrap_err().is_panic());

    record(&breaker, Outcome::Ignored, 1);
    assert_eq!(breaker.state(), State::HalfOpen);
    record(&breaker, Outcome::Success, 1);
    assert_eq!(breaker.state(), State::Closed);
    assert_eq!((breaker.stats().total.cancelled, breaker.stats().in_flight), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_hangs_is_raced_by_another_and_still_counts() {
    let breaker = due_for_trial(builder()).await;
    let slow = breaker.try_acquire().unwrap();
    advance(ms(5_000)).await;
    let second = breaker.try_acquire().unwrap();
    assert!(breaker.try_acquire().is_err());
    slow.finish(Outcome::Success);
    second.finish(Outcome::Failure);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn several_trials_must_all_pass() {
    let breaker = due_for_trial(builder().trials(3)).await;
    record(&breaker, Outcome::Success, 2);
    let last = breaker.try_acquire().unwrap();
    assert!(breaker.try_acquire().is_err());
    last.finish(Outcome::Success);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it_but_long_streams_do_not() {
    let breaker = builder().min_calls(4).slow_calls(ms(100), 50).build().unwrap();
    let mut stream = breaker.try_acquire().unwrap();
    stream.stop_clock();
    for took in [100, 101, 101] {
        breaker.call(sleep(ms(took)).map(Ok::<_, ()>)).await.unwrap();
    }
    assert_eq!(breaker.state(), State::Closed);
    stream.finish(Outcome::Success);
    assert_eq!((breaker.state(), breaker.stats().total.slow), (State::Open, 2));
}

#[tokio::test(start_paused = true)]
async fn a_forced_breaker_keeps_no_hidden_state() {
    let breaker = builder().mode(Mode::Automatic).build().unwrap();
    breaker.set_mode(Mode::ForcedClosed);
    record(&breaker, Outcome::Failure, 100);
    breaker.set_mode(Mode::Automatic);
    record(&breaker, Outcome::Failure, 1);
    assert_eq!(breaker.state(), State::Closed);

    breaker.set_mode(Mode::ForcedOpen);
    advance(ms(60_000)).await;
    assert_eq!(
        breaker.try_acquire().unwrap_err().to_string(),
        "circuit breaker `stock` is forced open"
    );
}

#[tokio::test(start_paused = true)]
async fn errors_that_do_not_count_skip_the_fallback() {
    let breaker = builder().min_calls(1).build().unwrap();
    let call = |status| {
        breaker
            .when(|status: &u16| *status >= 500)
            .call_or(async move { Err(status) }, |_| async { Ok(()) })
    };
    assert_eq!((call(404).await, breaker.state()), (Err(404), State::Closed));
    assert_eq!((call(503).await, breaker.state()), (Ok(()), State::Open));
}

#[tokio::test(start_paused = true)]
async fn the_fallback_is_told_why() {
    let bulkhead = Bulkhead::builder("stock").max_concurrent(1).build().unwrap();
    let breaker =
        builder().min_calls(3).timeout(ms(100)).bulkhead(bulkhead.clone()).build().unwrap();
    let why = |took| {
        let call = sleep(ms(took)).map(|()| Err("sold out"));
        breaker
            .call_or(call, |why: Failure<&str>| async move { Ok(why.to_string()) })
            .map(Result::unwrap)
    };
    assert_eq!(why(1).await, "sold out");
    assert_eq!(why(101).await, "`stock` timed out after 100ms");
    let _taken = bulkhead.try_acquire().unwrap();
    assert_eq!(why(1).await, "bulkhead `stock` is full (limit 1)");
    assert_eq!(why(1).await, "circuit breaker `stock` is open");

    let counts = breaker.stats().total;
    assert_eq!([counts.failure, counts.timeout, counts.rejected, counts.short_circuited], [1; 4]);
    assert_eq!(counts.fallback_success, 4);
}

#[tokio::test(start_paused = true)]
async fn a_callers_deadline_counts_only_if_it_gave_the_callee_a_fair_chance() {
    let breaker = builder().min_calls(1).timeout(ms(100)).build().unwrap();
    for (deadline, state) in [(49, State::Closed), (50, State::Open)] {
        let call = breaker.call(pending::<Result<(), ()>>());
        let result = Context::current().with_timeout(ms(deadline)).scope(call).await;
        assert!(matches!(result, Err(Failure::TimedOut(late)) if late.is_inherited()));
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn configuration_overrides_code_by_name_and_live() {
    let yaml =
        "muster.breaker: { default: { min-calls: 5, open-for: 1s }, 'stock.Get': { minCalls: 2 } }";
    let (config, source) = live_config(yaml).await;
    let breaker = Breaker::builder("stock.Get").min_calls(50).config(&config).build().unwrap();
    record(&breaker, Outcome::Failure, 2);
    assert_eq!(breaker.state(), State::Open);
    advance(ms(1_000)).await;
    record(&breaker, Outcome::Success, 1);

    source.set("muster.breaker.stock.Get.mode: forced-open").await.unwrap();
    assert_eq!(breaker.state(), State::ForcedOpen);
    let refused = source.set("muster.breaker.stock.Get.failure-percent: 0").await.unwrap_err();
    assert!(
        explained(refused)
            .contains("muster.breaker.stock.Get: failure-percent must be from 1 to 100")
    );
    assert_eq!(breaker.state(), State::ForcedOpen);

    source.set("{}").await.unwrap();
    record(&breaker, Outcome::Failure, 49);
    assert_eq!(breaker.state(), State::Closed, "the default from code is back");
}

#[test]
fn bad_settings_are_refused_by_name() {
    let refused = builder().window(ms(0)).build().unwrap_err();
    assert_eq!(
        refused.to_string(),
        "cannot build breaker `stock`: window must be from 100ms to 24h"
    );
}

#[test]
fn threads_lose_no_count_and_share_one_window() {
    let breaker = builder().min_calls(40_000).window(ms(3_600_000)).build().unwrap();
    let start = Barrier::new(4);
    std::thread::scope(|threads| {
        for outcome in [Outcome::Success, Outcome::Failure, Outcome::Success, Outcome::Failure] {
            let (breaker, start) = (&breaker, &start);
            threads.spawn(move || {
                start.wait();
                record(breaker, outcome, 9_999);
            });
        }
    });
    record(&breaker, Outcome::Failure, 3);
    assert_eq!(breaker.state(), State::Closed);
    record(&breaker, Outcome::Failure, 1);
    let stats = breaker.stats();
    assert_eq!(
        (stats.state, stats.recent.calls(), stats.total_latency.count()),
        (State::Open, 40_000, 40_000)
    );
}

#[test]
fn calls_are_timed_without_a_runtime() {
    let breaker = builder().build().unwrap();
    let began = std::time::Instant::now();
    let permit = breaker.try_acquire().unwrap();
    std::thread::sleep(ms(50));
    permit.finish(Outcome::Success);
    let took = breaker.stats().total_latency.mean();
    assert!(ms(45) < took && took < began.elapsed().mul_f64(1.1), "{took:?}");
}

#[test]
fn calls_allocate_nothing() {
    let bulkhead = Bulkhead::builder("stock").build().unwrap();
    let breaker =
        builder().window(ms(100)).failure_percent(100).bulkhead(bulkhead).build().unwrap();
    let open = builder().mode(Mode::ForcedOpen).build().unwrap();
    let calls = || {
        for result in [Ok(()), Err(())] {
            assert_eq!(
                breaker.call(async { result }).now_or_never().unwrap().is_ok(),
                result.is_ok()
            );
        }
        record(&breaker, Outcome::Success, 1);
        assert!(open.try_acquire().is_err());
    };
    // The first call makes the windows.
    calls();
    let began = std::time::Instant::now();
    let allocations = allocation_counter::measure(|| {
        while began.elapsed() < ms(150) {
            calls();
        }
    });
    assert_eq!(allocations.count_total, 0);
}
