//! What Spring Retry does not have, and its annotations' backoffs as configuration.

use std::{
    future::ready,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use http::HeaderMap;
use muster_sdk::{
    context::Context,
    retry::{Backoff, Budget, GiveUp, Policy, Pushback, Retry, Retrying, StatefulError},
};
use proptest::prelude::*;
use tokio::time::{Instant, advance, timeout};

use crate::{explained, live_config, ms};

/// Fails with each of `errors`, then with the last for ever. Returns the pauses, and why they ended.
async fn pauses(
    retrying: Retrying<'_, Option<Pushback>>,
    errors: &[Option<Pushback>],
) -> (Vec<u128>, GiveUp) {
    let (mut starts, mut reason) = (Vec::new(), None);
    let operation = || {
        starts.push(Instant::now());
        ready(Err(errors[(starts.len() - 1).min(errors.len() - 1)]))
    };
    let recovered =
        retrying.run_or(operation, |exhausted| ready(Ok(reason.replace(exhausted.reason))));
    recovered.await.unwrap();
    (starts.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect(), reason.unwrap())
}

async fn plain_pauses(retry: &Retry) -> (Vec<u128>, GiveUp) {
    pauses(retry.when(|_| true), &[None]).await
}

fn doubling() -> Backoff {
    Backoff::exponential(ms(100), 2.0, ms(30_000))
}

#[tokio::test(start_paused = true)]
async fn no_pause_runs_past_the_deadline() {
    let retry = Retry::builder("r").forever().backoff(doubling()).build().unwrap();
    let began = Instant::now();
    let paused = Context::current().with_timeout(ms(700)).scope(plain_pauses(&retry)).await;
    assert_eq!((paused, began.elapsed()), ((vec![100, 200], GiveUp::Deadline), ms(300)));
}

#[tokio::test(start_paused = true)]
async fn a_budget_caps_retries_at_a_share_of_calls() {
    let budget = Budget::new(0.2, 0).unwrap();
    let retry = Retry::builder("r").backoff(Backoff::none()).budget(budget).build().unwrap();
    let mut retries = 0;
    for _ in 0..100 {
        let (paused, reason) = plain_pauses(&retry).await;
        assert_eq!(reason, GiveUp::Budget);
        retries += paused.len();
    }
    assert_eq!(retries, 20);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_callers_budget_refills() {
    let budget = Budget::default();
    for _ in 0..2 {
        assert_eq!(
            std::iter::repeat_with(|| budget.try_withdraw()).take_while(|paid| *paid).count(),
            100
        );
        advance(ms(12_000)).await;
    }
    assert!(Budget::new(f32::NAN, 0).is_err());
}

#[tokio::test(start_paused = true)]
async fn pushback_replaces_the_pause_restarts_the_backoff_and_adds_no_attempts() {
    let retry = Retry::builder("r").attempts(5).backoff(doubling()).build().unwrap();
    let after = |millis| Some(Pushback::After(ms(millis)));
    for (errors, expected) in [
        (&[None, None, after(7), None][..], (vec![100, 200, 7, 100], GiveUp::Attempts)),
        (&[after(7)], (vec![7; 4], GiveUp::Attempts)),
        (&[None, Some(Pushback::Stop)], (vec![100], GiveUp::Pushback)),
        (&[after(60_001)], (vec![], GiveUp::Pushback)),
    ] {
        assert_eq!(pauses(retry.pushback(|error| *error), errors).await, expected);
    }
}

#[test]
fn pushback_is_read_from_either_protocol() {
    let read = |name: &'static str, value: &str| {
        Pushback::from_headers(&HeaderMap::from_iter([(
            name.parse().unwrap(),
            value.parse().unwrap(),
        )]))
    };
    assert_eq!(read("grpc-retry-pushback-ms", "250"), Some(Pushback::After(ms(250))));
    assert_eq!(read("grpc-retry-pushback-ms", "-1"), Some(Pushback::Stop));
    assert_eq!(read("grpc-retry-pushback-ms", "soon"), Some(Pushback::Stop));
    assert_eq!(read("retry-after", "2"), Some(Pushback::After(ms(2_000))));
    assert_eq!(read("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(Pushback::After(ms(0))));
    assert_eq!(read("retry-after", "soon"), None);
    let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(24));
    assert!(
        matches!(read("retry-after", &tomorrow), Some(Pushback::After(wait)) if wait > Duration::from_hours(23))
    );
}

#[tokio::test(start_paused = true)]
async fn listeners_hear_every_step() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let builder = Retry::builder("r").attempts(2).backoff(doubling());
    let retry = builder
        .listener(move |event| log.lock().unwrap().push(format!("{event:?}")))
        .build()
        .unwrap();
    assert_eq!(retry.run(|| ready(Err::<(), _>("full"))).await, Err("full"));
    assert_eq!(retry.run(|| ready(Ok::<_, ()>(7))).await, Ok(7));
    assert_eq!(
        *heard.lock().unwrap(),
        [
            "Started",
            r#"Retrying { attempt: 1, error: "full", delay: 100ms }"#,
            r#"GaveUp { attempts: 2, error: "full", reason: Attempts }"#,
            "Started",
            "Succeeded { attempts: 1 }",
        ]
    );
}

#[tokio::test]
async fn endless_instant_failures_can_still_be_cancelled() {
    let retry = Retry::builder("r").forever().backoff(Backoff::none()).build().unwrap();
    assert!(timeout(ms(20), retry.run(|| ready(Err::<(), _>(())))).await.is_err());
}

#[test]
fn blocking_forms_need_no_runtime() {
    let retry = Retry::builder("r").backoff(Backoff::fixed(ms(10))).build().unwrap();
    let began = std::time::Instant::now();
    let attempt = || Err(Context::current().attempt());
    assert_eq!(retry.run_blocking_or(attempt, |exhausted| Ok(exhausted.error)), Ok(Some(3)));
    assert!(began.elapsed() >= ms(20));

    let stateful = retry.stateful().policy(Policy::never());
    assert!(matches!(stateful.run_blocking(1, attempt), Err(StatefulError::Failed(Some(1)))));
    assert!(
        matches!(stateful.run_blocking(1, attempt), Err(StatefulError::Exhausted(spent)) if spent.attempts == 1)
    );
}

#[tokio::test(start_paused = true)]
async fn configuration_overrides_one_key_at_a_time() {
    let (config, source) = live_config("{}").await;
    let retry = Retry::builder("saving").backoff(doubling()).config(&config).build().unwrap();
    for (yaml, expected) in [
        ("{ attempts: 4, backoff.delay: 10ms }", vec![10, 20, 40]),
        ("{ backoff: { delay: 1s, multiplier: 1 } }", vec![1_000, 1_000]),
        ("{ backoff: { maxDelay: 150 } }", vec![100, 150]),
        ("{ time-limit: 1h }", vec![100, 200]),
        ("{ budget: { ratio: 0, min-per-second: 0 } }", vec![]),
    ] {
        source.set(&format!("muster.retry.saving: {yaml}")).await.unwrap();
        assert_eq!(plain_pauses(&retry).await.0, expected, "{yaml}");
    }

    source.set("muster.retry.saving.backoff: { delay: 100, max-delay: 300, multiplier: 1, random: true }").await.unwrap();
    assert!(plain_pauses(&retry).await.0.iter().all(|pause| (100..=300).contains(pause)));

    source.set("muster.retry.default.attempts: 2").await.unwrap();
    assert_eq!(
        pauses(retry.policy(Policy::always()), &[None]).await,
        (vec![100], GiveUp::Attempts)
    );

    let refused = source.set("muster.retry.saving.backoff.delay: 1m").await.unwrap_err();
    assert!(explained(refused).contains("muster.retry.saving: backoff.max-delay must be at least"));
}

#[test]
fn exponential_backoff_stays_at_its_cap_for_ever() {
    for retry in [10, 64, 65, 1_100, 1 << 31, u32::MAX] {
        assert_eq!(doubling().delay(retry), ms(30_000));
        assert!((ms(15_000)..=ms(30_000)).contains(&Backoff::default().delay(retry)));
    }
    assert_eq!(Backoff::exponential(ms(1), 10.0, Duration::MAX).delay(u32::MAX), Duration::MAX);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn no_backoff_panics_or_passes_its_cap(initial: Duration, multiplier in prop::num::f64::ANY, max: Duration, retry: u32) {
        for backoff in [Backoff::exponential, Backoff::exponential_random].map(|make| make(initial, multiplier, max)) {
            let delay = backoff.delay(retry);
            prop_assert!(delay <= max.max(initial), "{backoff:?} gave {delay:?}");
        }
    }
}
