//! Spring Retry's behaviour, case by case, on a paused clock. A case that says "Spring" differs on
//! purpose, and `docs/resilience.md` says why.

use std::{io, ops::Range};

use muster_sdk::{
    breaker::Failure,
    retry::{
        Backoff, Circuit, Classifier, Exhausted, GiveUp, Policy, Retry, RetryBuilder, Stateful,
        StatefulError,
    },
};
use tokio::time::{Instant, advance};

use crate::ms;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum Fault {
    #[error("a")]
    A,
    #[error("b")]
    B,
    #[error("c")]
    C,
}

/// When each attempt began and when the operation ended, in milliseconds, and what recovery got.
#[derive(Debug)]
struct Run<E> {
    attempts: Vec<u64>,
    ended: u64,
    recovered: Option<Exhausted<E>>,
}

impl<E> Run<E> {
    fn sleeps(&self) -> Vec<u64> {
        assert_eq!(
            self.attempts.last(),
            Some(&self.ended),
            "nothing is slept after the last attempt"
        );
        self.attempts.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    fn reason(&self) -> GiveUp {
        self.recovered.as_ref().expect("recovery runs").reason
    }
}

fn instant() -> RetryBuilder {
    with(Backoff::none())
}

fn with(backoff: Backoff) -> RetryBuilder {
    Retry::builder("case").backoff(backoff)
}

/// Fails with each of `errors` in turn, then succeeds.
async fn run<E: std::fmt::Debug>(
    builder: RetryBuilder,
    policy: Option<Policy<E>>,
    errors: impl IntoIterator<Item = E>,
) -> Run<E> {
    let (retry, began) = (builder.build().unwrap(), Instant::now());
    let now = || began.elapsed().as_millis() as u64;
    let (mut errors, mut attempts, mut recovered) = (errors.into_iter(), Vec::new(), None);
    let operation = || {
        attempts.push(now());
        std::future::ready(errors.next().map_or(Ok(()), Err))
    };
    let recover = |exhausted| {
        recovered = Some(exhausted);
        async { Ok(()) }
    };
    let retrying =
        policy.into_iter().fold(retry.when(|_| true), |retrying, policy| retrying.policy(policy));
    retrying.run_or(operation, recover).await.unwrap();
    Run { attempts, ended: now(), recovered }
}

async fn failing(builder: RetryBuilder) -> Run<Fault> {
    run(builder, None, std::iter::repeat(Fault::A)).await
}

async fn attempts_under(policy: Policy<Fault>) -> usize {
    run(instant(), Some(policy), [Fault::A; 99]).await.attempts.len()
}

/// Timers round up to the millisecond, so a sleep can equal the end of its range.
async fn assert_random(builder: impl Fn() -> RetryBuilder, ranges: &[Range<u64>]) {
    let mut runs = Vec::new();
    for _ in 0..200 {
        runs.push(failing(builder()).await.sleeps());
    }
    assert!(runs.iter().all(|sleeps| sleeps.len() == ranges.len()));
    for (retry, Range { start, end }) in ranges.iter().enumerate() {
        let sleeps = || runs.iter().map(|sleeps| sleeps[retry]);
        let (shortest, longest, quarter) =
            (sleeps().min().unwrap(), sleeps().max().unwrap(), (end - start) / 4);
        let spread = (*start..start + quarter).contains(&shortest)
            && (end - quarter..=*end).contains(&longest);
        assert!(spread, "retry {retry} slept {shortest} to {longest}");
    }
}

fn refusal(builder: RetryBuilder) -> String {
    builder.build().unwrap_err().to_string().replace("cannot build retry `case`: ", "")
}

#[tokio::test(start_paused = true)]
async fn three_attempts_by_default() {
    assert_eq!(failing(instant()).await.sleeps(), [0, 0]);
    assert_eq!(attempts_under(Policy::attempts(3)).await, 3);
    // Spring's template does not pause, and its annotation pauses for a second.
    assert_random(|| Retry::builder("case"), &[100..200, 200..400]).await;
}

#[tokio::test(start_paused = true)]
async fn fixed_backoff() {
    let second = || with(Backoff::fixed(ms(1_000)));
    assert_eq!(failing(second()).await.sleeps(), [1_000, 1_000]);
    let healed = run(second(), None, [Fault::A]).await;
    assert_eq!((healed.sleeps(), healed.recovered.is_none()), (vec![1_000], true));
    // Spring makes a period of zero 1 ms.
    assert_eq!(failing(with(Backoff::fixed(ms(0)))).await.sleeps(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn recovery_follows_a_single_attempt_too() {
    let refusing = [
        Policy::never(),
        Policy::attempts(1),
        Policy::when(|fault| *fault != Fault::A),
        Policy::custom(|_| false),
    ];
    for policy in refusing {
        let run = run(with(Backoff::fixed(ms(1_000))), Some(policy), [Fault::A; 9]).await;
        assert_eq!((run.sleeps(), run.reason()), (vec![], GiveUp::Policy));
        assert_eq!(
            run.recovered.map(|exhausted| (exhausted.error, exhausted.attempts)),
            Some((Fault::A, 1))
        );
    }
    assert_eq!(failing(instant().attempts(1)).await.reason(), GiveUp::Attempts);
}

#[tokio::test(start_paused = true)]
async fn zero_attempts() {
    // Spring makes none, and recovers without an error.
    assert_eq!(
        refusal(instant().attempts(0)),
        "attempts must be at least 1: the first call counts"
    );
    assert_eq!(attempts_under(Policy::attempts(0)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn always_until_success() {
    assert_eq!(attempts_under(Policy::always()).await, 100);
    assert_eq!(
        run(instant().forever(), None, [Fault::A, Fault::B].repeat(50)).await.attempts.len(),
        101
    );
}

#[tokio::test(start_paused = true)]
async fn exponential_backoff() {
    let doubling = with(Backoff::exponential(ms(100), 2.0, ms(30_000))).attempts(11);
    assert_eq!(
        failing(doubling).await.sleeps(),
        [100, 200, 400, 800, 1_600, 3_200, 6_400, 12_800, 25_600, 30_000]
    );
    // Spring truncates each step to whole milliseconds: 337, 505.
    let gentle = with(Backoff::exponential(ms(100), 1.5, ms(30_000))).attempts(6);
    assert_eq!(failing(gentle).await.sleeps(), [100, 150, 225, 338, 507]);
}

#[tokio::test(start_paused = true)]
async fn random_backoffs() {
    let random = |max| with(Backoff::exponential_random(ms(100), 2.0, ms(max))).attempts(4);
    assert_random(|| random(30_000), &[100..200, 200..400, 400..800]).await;
    // Spring has no jitter at the cap.
    assert_random(|| random(300), &[100..200, 150..300, 150..300]).await;
    assert_random(|| with(Backoff::uniform(ms(500), ms(1_500))), &[500..1_500, 500..1_500]).await;
    assert_eq!(failing(with(Backoff::uniform(ms(500), ms(500)))).await.sleeps(), [500, 500]);
}

#[test]
fn the_builder_refuses_bad_combinations() {
    // Spring's setters clamp the first four, and its annotation takes a low cap for 30 s.
    let low_cap = "backoff.max-delay must be at least backoff.delay";
    for (builder, problem) in [
        (with(Backoff::exponential(ms(500), 2.0, ms(200))), low_cap),
        (with(Backoff::uniform(ms(500), ms(200))), low_cap),
        (
            with(Backoff::exponential(ms(100), 0.5, ms(200))),
            "backoff.multiplier must be at least 1",
        ),
        (
            with(Backoff::exponential(ms(0), 2.0, ms(200))),
            "backoff.delay must be above zero to be multiplied",
        ),
        (
            with(Backoff::exponential(ms(100), f64::NAN, ms(200))),
            "backoff.multiplier must be at least 1",
        ),
        (instant().time_limit(ms(0)), "time-limit must be above zero"),
        (instant().forever().attempts(3), "`forever` contradicts `attempts` and `time_limit`"),
        (instant().backoff(Backoff::default()), "`backoff` was given twice"),
    ] {
        assert_eq!(refusal(builder), problem);
    }
}

#[tokio::test(start_paused = true)]
async fn time_limit() {
    // Spring makes the same attempts, then sleeps once more and gives up at 1,200 and 1,500.
    for (period, attempts) in [(400, [0, 400, 800]), (500, [0, 500, 1_000])] {
        let builder = || with(Backoff::fixed(ms(period)));
        let limited = failing(builder().time_limit(ms(1_000))).await;
        assert_eq!((&limited.attempts[..], limited.ended), (&attempts[..], attempts[2]));
        assert_eq!(limited.reason(), GiveUp::TimeLimit);
        assert_eq!(
            run(builder(), Some(Policy::within(ms(1_000))), [Fault::A; 9]).await.attempts,
            attempts
        );
    }
    assert_eq!(
        failing(with(Backoff::fixed(ms(100))).time_limit(ms(1_000))).await.attempts.len(),
        11
    );
}

#[tokio::test(start_paused = true)]
async fn composites() {
    let members = || [Policy::attempts(2), Policy::attempts(5)];
    assert_eq!(attempts_under(Policy::all(members())).await, 2);
    assert_eq!(attempts_under(Policy::any(members())).await, 5);
    assert_eq!(attempts_under(Policy::all([])).await, 100);
    // Spring makes none.
    assert_eq!(attempts_under(Policy::any([])).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_classifier_counts_each_route_apart() {
    use Fault::{A, B, C};
    let policy: Policy<Fault> = Classifier::new()
        .on_cause(|fault: &Fault| *fault == A, Policy::attempts(2))
        .on_cause(|fault: &Fault| *fault == B, Policy::attempts(3))
        .into();
    assert_eq!(run(instant(), Some(policy.clone()), [B, A, B, A, B, A]).await.attempts.len(), 4);
    assert_eq!(run(instant(), Some(policy), [B, C, B]).await.attempts.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_classifier_searches_the_causes_and_the_nearest_decides() {
    let wrapped = || {
        std::iter::repeat_with(|| anyhow::Error::new(io::Error::other(Fault::A)).context("saving"))
    };
    let attempts = async |classifier: Classifier<_>| {
        run(instant(), Some(classifier.into()), wrapped()).await.attempts.len()
    };
    assert_eq!(attempts(Classifier::boxed().on::<Fault>(Policy::attempts(4))).await, 4);
    assert_eq!(
        attempts(
            Classifier::boxed().on::<Fault>(Policy::attempts(4)).on::<io::Error>(Policy::never())
        )
        .await,
        1
    );
    assert_eq!(
        attempts(
            Classifier::boxed()
                .on::<std::fmt::Error>(Policy::never())
                .otherwise(Policy::attempts(3))
        )
        .await,
        3
    );
}

fn stateful() -> Stateful<&'static str, Fault> {
    with(Backoff::fixed(ms(1_000))).build().unwrap().stateful()
}

/// The attempts made in one call, the time that it took, and how it ended.
async fn deliver(
    stateful: &Stateful<&'static str, Fault>,
    key: &'static str,
    result: Result<(), Fault>,
) -> (u32, u128, &'static str) {
    let (mut attempts, began) = (0, Instant::now());
    let operation = || {
        attempts += 1;
        std::future::ready(result)
    };
    let ending = match stateful.run(key, operation).await {
        Ok(()) => "ok",
        Err(StatefulError::Failed(_)) => "failed",
        Err(StatefulError::Exhausted(_)) => "recover",
    };
    (attempts, began.elapsed().as_millis(), ending)
}

const PAUSED: (u32, u128, &str) = (1, 1_000, "failed");

#[tokio::test(start_paused = true)]
async fn stateful_recovers_on_the_fourth_call_and_forgets_the_key() {
    let stateful = stateful();
    for expected in [PAUSED, PAUSED, (1, 0, "failed"), (0, 0, "recover"), PAUSED, PAUSED] {
        assert_eq!(deliver(&stateful, "one", Err(Fault::A)).await, expected);
    }
    assert_eq!(deliver(&stateful, "other", Err(Fault::A)).await, PAUSED);
    assert_eq!(deliver(&stateful, "one", Ok(())).await, (1, 0, "ok"));
    assert_eq!(deliver(&stateful, "one", Err(Fault::A)).await, PAUSED);
}

#[tokio::test(start_paused = true)]
async fn stateful_without_rollback_loops_within_one_call() {
    assert_eq!(
        deliver(&stateful().in_place(|_| true), "one", Err(Fault::A)).await,
        (3, 2_000, "recover")
    );
}

#[tokio::test(start_paused = true)]
async fn stateful_with_a_forced_refresh_never_exhausts() {
    let stateful = stateful();
    for _ in 0..10 {
        stateful.forget(&"one");
        assert_eq!(deliver(&stateful, "one", Err(Fault::A)).await, PAUSED);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_stateful_store_forgets_the_oldest_key() {
    // Spring throws.
    let stateful = stateful().capacity(2).policy(Policy::never());
    for key in ["oldest", "newer", "newest"] {
        deliver(&stateful, key, Err(Fault::A)).await;
    }
    for (key, ending) in [("newer", "recover"), ("newest", "recover"), ("oldest", "ok")] {
        assert_eq!(deliver(&stateful, key, Ok(())).await.2, ending);
    }
}

fn circuit() -> Circuit<Fault> {
    Retry::builder("case").build().unwrap().circuit(ms(5_000), ms(20_000))
}

/// Whether a call, made after `wait`, ran.
async fn ran(circuit: &Circuit<Fault>, wait: u64, result: Result<(), Fault>) -> bool {
    advance(ms(wait)).await;
    let began = Instant::now();
    let result = circuit.run(async { result }).await;
    assert_eq!(began.elapsed(), ms(0), "a circuit never pauses");
    !matches!(result, Err(Failure::Open(_)))
}

#[tokio::test(start_paused = true)]
async fn a_circuit_opens_despite_successes_and_closes_without_a_trial() {
    // Spring's needs a state key for this, and without one never opens.
    let (circuit, fails) = (circuit(), Err(Fault::A));
    let calls = [
        (0, fails),
        (1_000, fails),
        (0, Ok(())),
        (1_000, fails),
        (0, Ok(())),
        (20_000, Ok(())),
        (1, fails),
        (0, fails),
        (0, Ok(())),
    ];
    let mut made = Vec::new();
    for (wait, result) in calls {
        made.push(ran(&circuit, wait, result).await);
    }
    assert_eq!(made, [true, true, true, true, false, false, true, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_circuit_counts_in_a_fixed_window() {
    let circuit = circuit();
    for wait in [0, 1_000, 5_000, 0] {
        assert!(ran(&circuit, wait, Err(Fault::A)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_not_retryable_opens_a_circuit_at_once() {
    let circuit = circuit()
        .policy(Policy::all([Policy::attempts(3), Policy::when(|fault| *fault == Fault::A)]));
    assert!(ran(&circuit, 0, Err(Fault::B)).await);
    assert!(!ran(&circuit, 0, Ok(())).await);
}
