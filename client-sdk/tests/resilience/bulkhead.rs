use std::sync::mpsc;

use futures_util::{FutureExt, poll};
use muster_sdk::{
    bulkhead::{BlockingPool, Bulkhead},
    context::Context,
};
use tokio::{sync::oneshot, time::Instant};

use crate::{live_config, ms};

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_and_first_come_first_served() {
    let bulkhead = Bulkhead::builder("db").max_concurrent(1).queue(2).build().unwrap();
    let running = bulkhead.acquire().await.unwrap();
    let (mut first, mut second) = (Box::pin(bulkhead.acquire()), Box::pin(bulkhead.acquire()));
    assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
    assert!(bulkhead.acquire().now_or_never().unwrap().is_err());

    drop(running);
    assert!(bulkhead.try_acquire().is_err(), "a newcomer must not overtake");
    assert!(poll!(&mut second).is_pending());
    drop(first);
    let _permit = second.await.unwrap();
    assert_eq!((bulkhead.in_flight(), bulkhead.queued()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_its_limit_or_the_deadline() {
    let bulkhead =
        Bulkhead::builder("db").max_concurrent(1).queue(1).max_wait(ms(300)).build().unwrap();
    let _running = bulkhead.try_acquire().unwrap();
    for (deadline, waited) in [(1_000, 300), (100, 100)] {
        let began = Instant::now();
        let full = Context::current()
            .with_timeout(ms(deadline))
            .scope(bulkhead.acquire())
            .await
            .unwrap_err();
        assert_eq!(full.to_string(), "bulkhead `db` is full (limit 1) and no call ended in time");
        assert_eq!(began.elapsed(), ms(waited));
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_changes_live_without_losing_slots() {
    let (config, source) = live_config("muster.bulkhead.db.max-concurrent: 3").await;
    let bulkhead = Bulkhead::builder("db").queue(1).config(&config).build().unwrap();
    let take_all = || std::iter::from_fn(|| bulkhead.try_acquire().ok()).collect::<Vec<_>>();
    let mut running = take_all();

    source.set("muster.bulkhead.db.max-concurrent: 1").await.unwrap();
    running.pop();
    let mut waiter = Box::pin(bulkhead.acquire());
    assert!(poll!(&mut waiter).is_pending());
    assert_eq!(bulkhead.in_flight(), 2);

    source.set("muster.bulkhead.db.max-concurrent: 4").await.unwrap();
    running.push(waiter.now_or_never().unwrap().unwrap());
    assert_eq!(take_all().len(), 1);
    drop(running);
    assert_eq!(take_all().len(), 4);
}

#[tokio::test]
async fn abandoned_blocking_work_keeps_its_slot_until_it_ends() {
    let pool = BlockingPool::builder("resize").max_concurrent(1).queue(1).build().unwrap();
    let ((began, has_begun), (release, released)) = (oneshot::channel(), mpsc::channel::<()>());
    let work = pool.run(move || (began.send(()), released.recv()));
    tokio::select! {
        _ = work => unreachable!("the work is blocked"),
        _ = has_begun => {}
    }
    let mut next = Box::pin(pool.run(|| 7));
    assert!(poll!(&mut next).is_pending());
    assert!(pool.run(|| 8).await.is_err());
    drop(release);
    assert_eq!(next.await.unwrap(), 7);
}

#[tokio::test]
async fn a_panic_in_the_pool_reaches_the_caller_and_frees_the_slot() {
    let pool = BlockingPool::builder("resize").build().unwrap();
    let shared = pool.clone();
    let task = tokio::spawn(async move { shared.run::<()>(|| panic!("bad image")).await });
    assert_eq!(task.await.unwrap_err().into_panic().downcast_ref(), Some(&"bad image"));
    assert_eq!(pool.bulkhead().in_flight(), 0);
}
