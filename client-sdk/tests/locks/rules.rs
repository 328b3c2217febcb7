//! The rules that hold on every backend, on a paused clock.

use std::{
    future::pending,
    pin::pin,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::join_all, poll};
use muster_sdk::locks::{LockError, Locks, Loss};
use parking_lot::Mutex;
use tokio::time::{Instant, advance, sleep, timeout};
use tonic::{Code, Status};

use crate::store::{Client, LATENCY, Link};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

fn loss(error: LockError) -> Loss {
    match error {
        LockError::Lost { loss, .. } => loss,
        other => panic!("not a loss: {other}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_lock_is_refused_at_once_or_after_the_wait() {
    let locks = Locks::in_memory();
    let _held = locks.try_acquire("a").await.unwrap();
    let _other = locks.try_acquire("b").await.unwrap();
    for wait in [Duration::ZERO, 90 * SECOND] {
        let started = Instant::now();
        assert!(matches!(locks.acquire("a", wait).await, Err(LockError::Held { .. })));
        assert_eq!(started.elapsed(), wait);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_take_turns_with_rising_tokens() {
    let (locks, tokens) = (Locks::in_memory(), Mutex::new(Vec::new()));
    let started = Instant::now();
    join_all((0..5).map(|_| async {
        let lock = locks.lock("a").wait_forever().acquire().await.unwrap();
        tokens.lock().push(lock.token().get());
        sleep(60 * SECOND).await;
        lock.release().await.unwrap();
    }))
    .await;
    assert_eq!((tokens.into_inner(), started.elapsed()), (vec![1, 2, 3, 4, 5], 300 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn the_lock_is_free_after_a_return_an_error_a_panic_or_a_cancellation() {
    let locks = Client::default().locks();
    let assert_free = async || locks.try_acquire("a").await.unwrap().release().await.unwrap();

    assert_eq!(locks.lock("a").run(async { 7 }).await.unwrap(), 7);
    assert_free().await;
    assert_eq!(locks.lock("a").run(async { Err::<(), _>("no") }).await.unwrap(), Err("no"));
    assert_free().await;
    let panicked = tokio::spawn(locks.lock("a").run(async { panic!("on purpose") })).await;
    assert!(panicked.map(|_: Result<(), _>| ()).unwrap_err().is_panic());
    assert_free().await;
    timeout(SECOND, locks.lock("a").run(pending::<()>())).await.unwrap_err();
    assert_free().await;
}

#[tokio::test(start_paused = true)]
async fn an_acquire_dropped_at_any_moment_leaves_nothing_to_renew() {
    for rival_holds in [0, 25] {
        for moment in 0..100 {
            let client = Client::default();
            let (locks, rival) = (client.locks(), client.rival().try_acquire("a").await.unwrap());
            tokio::spawn(sleep(rival_holds * MS).map(|()| drop(rival)));
            let mut acquire = Box::pin(locks.lock("a").wait_forever().acquire());
            // Polled once, so a grant may be made, and even delivered, with nobody to take it.
            assert!(poll!(&mut acquire).is_pending());
            sleep(moment * MS).await;
            drop(acquire);
            sleep(10 * LATENCY).await;
            assert_eq!(client.store.lock().holder(), None, "dropped after {moment} ms");
            assert!(locks.idle().now_or_never().is_some());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_whose_reply_is_lost_is_released() {
    let client = Client::default();
    *client.link.lock() = Link::LosingReplies;
    let error = client.locks().try_acquire("a").await.unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"the lock "a" is unavailable: the backend did not answer in time"#
    );
    assert!(client.store.lock().holder().is_some());
    sleep(2 * LATENCY).await;
    assert_eq!(client.store.lock().holder(), None);
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_while_held_and_through_a_short_outage() {
    let client = Client::default();
    let lock = client.locks().try_acquire("a").await.unwrap();
    sleep(61 * SECOND).await;
    assert_eq!(client.store.lock().renewals, 18);
    *client.link.lock() = Link::Refusing;
    sleep(5 * SECOND).await;
    *client.link.lock() = Link::Well;
    sleep(60 * SECOND).await;
    lock.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_is_cut_off_is_told_before_a_rival_gets_the_lock() {
    for fault in [Link::Refusing, Link::Hung, Link::LosingReplies] {
        for cut_after in 0..8 {
            let client = Client::default();
            let lock = client.locks().try_acquire("a").await.unwrap();
            sleep(cut_after * SECOND).await;
            *client.link.lock() = fault;
            let told = lock.lost().map(|error| (loss(error), Instant::now()));
            let rival = client.rival().lock("a").wait_forever().acquire();
            let ((loss, told), (next, granted)) =
                tokio::join!(told, rival.map(|lock| (lock.unwrap(), Instant::now())));
            assert_eq!(loss, Loss::Unconfirmed);
            assert!(told + lock.grace() <= granted && lock.token() < next.token());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_lock_stays_lost_and_is_kept_from_rivals_for_its_grace() {
    let client = Client::default();
    let lock = client.locks().try_acquire("a").await.unwrap();
    *client.link.lock() = Link::Refusing;
    lock.lost().await;
    *client.link.lock() = Link::Well;
    sleep(lock.grace() - MS).await;
    assert!(client.store.lock().holder().is_some());
    assert_eq!(loss(lock.release().await.unwrap_err()), Loss::Unconfirmed);
}

#[tokio::test(start_paused = true)]
async fn work_does_not_go_on_after_a_pause_past_the_lease() {
    let lock = Locks::in_memory().try_acquire("a").await.unwrap();
    let went_on = AtomicBool::new(false);
    let mut work = pin!(lock.while_held(sleep(SECOND).map(|()| went_on.store(true, Relaxed))));
    assert!(poll!(&mut work).is_pending());
    advance(60 * SECOND).await;
    assert_eq!(loss(work.await.unwrap_err()), Loss::Unconfirmed);
    assert!(!went_on.load(Relaxed));
}

#[tokio::test(start_paused = true)]
async fn a_removed_lock_is_reported_and_its_next_holder_is_left_alone() {
    for noticed_by_renewal in [true, false] {
        let client = Client::default();
        let lock = client.locks().try_acquire("a").await.unwrap();
        client.store.lock().holder = None;
        let next = client.rival().try_acquire("a").await.unwrap();
        if noticed_by_renewal {
            assert_eq!(loss(timeout(4 * SECOND, lock.lost()).await.unwrap()), Loss::Removed);
        }
        assert_eq!(loss(lock.release().await.unwrap_err()), Loss::Removed);
        sleep(SECOND).await;
        next.release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_ends_even_if_its_guard_lives_on() {
    let (locks, started) = (Locks::in_memory(), Instant::now());
    let lock = locks.lock("a").fixed_lease(5 * SECOND).acquire().await.unwrap();
    assert_eq!(loss(lock.while_held(pending::<()>()).await.unwrap_err()), Loss::Expired);
    assert_eq!(started.elapsed(), 4500 * MS);
    let _next = locks.acquire("a", 60 * SECOND).await.unwrap();
    assert_eq!(started.elapsed(), 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_wait_outlasts_an_outage_and_ends_near_its_limit() {
    let client = Client::default();
    let locks = client.locks();
    *client.link.lock() = Link::Hung;
    let started = Instant::now();
    assert!(matches!(locks.acquire("a", 7 * SECOND).await, Err(LockError::Backend { .. })));
    assert_eq!(started.elapsed(), 8 * SECOND);

    *client.link.lock() = Link::Refusing;
    let healed = sleep(30 * SECOND).map(|()| *client.link.lock() = Link::Well);
    tokio::join!(locks.acquire("a", 60 * SECOND), healed).0.unwrap().release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_and_leads_again_later() {
    let (client, terms) = (Client::default(), AtomicUsize::new(0));
    let leader = client.locks().lock("a").lead(|token| {
        let first = terms.fetch_add(1, Relaxed) == 0;
        async move { if first { pending().await } else { token } }
    });
    let rival = async {
        sleep(SECOND).await;
        let rival = client.rival().lock("a").candidate().unwrap();
        sleep(60 * SECOND).await;
        assert_eq!(rival.leading(), None);
        *client.link.lock() = Link::Refusing;
        let token = rival.elected().await;
        *client.link.lock() = Link::Well;
        sleep(60 * SECOND).await;
        assert_eq!((rival.leading(), terms.load(Relaxed)), (Some(token), 1));
        token
    };
    let (second_term, rivals_term) = tokio::join!(leader, rival);
    assert!(second_term.unwrap() > rivals_term);
}

#[tokio::test(start_paused = true)]
async fn errors_name_their_cause_and_map_to_statuses() {
    let locks = Locks::in_memory();
    let _held = locks.try_acquire("a\nb").await.unwrap();
    let cases = [
        (locks.lock("a\nb"), Code::Aborted, 409, r#"the lock "a\nb" is held"#),
        (locks.lock("x".repeat(4097)), Code::InvalidArgument, 400, "the limit is 4096"),
        (locks.lock("c").lease(MS), Code::Internal, 500, "from 100ms to 30 days, not 1ms"),
        (locks.lock("c").fixed_lease(Duration::MAX), Code::Internal, 500, "30 days"),
    ];
    for (request, code, _http, message) in cases {
        let error = request.acquire().await.unwrap_err();
        #[cfg(feature = "server")]
        assert_eq!(axum::response::IntoResponse::into_response(error.clone()).status(), _http);
        let status = Status::from(error);
        assert!(status.code() == code && status.message().contains(message), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_candidate_that_a_panic_ends_is_reported() {
    let client = Client::default();
    *client.link.lock() = Link::Panicking;
    let _candidate = client.locks().lock("leader").candidate().unwrap();
    let report = timeout(60 * SECOND, muster_sdk::task::panicked()).await.unwrap().to_string();
    assert!(report.ends_with("stands for election panicked: the backend has a bug"), "{report}");
}

#[cfg(feature = "server")]
#[tokio::test]
async fn a_backends_address_stays_out_of_http_responses() {
    use axum::{body::to_bytes, response::IntoResponse};
    use muster_sdk::locks::BackendError;

    for (cause, code, http) in [
        (BackendError::transient("Redis at 127.0.0.1:1"), Code::Unavailable, 503),
        (BackendError::permanent("Redis at 127.0.0.1:1"), Code::Internal, 500),
    ] {
        let error = LockError::Backend { name: "a".into(), cause: cause.clone() };
        assert_eq!(Status::from(error.clone()).code(), code);
        for response in [error.into_response(), cause.into_response()] {
            assert_eq!(response.status(), http);
            assert_eq!(
                to_bytes(response.into_body(), 99).await.unwrap(),
                "the lock backend failed"
            );
        }
    }
}
