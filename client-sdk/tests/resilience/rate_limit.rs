use futures_util::{future::join_all, poll};
use muster_sdk::{
    context::Context,
    rate_limit::{Rate, RateLimiter, RateLimiterBuilder},
};
use tokio::time::{Instant, advance};

use crate::{explained, live_config, ms};

fn builder(rate: Rate) -> RateLimiterBuilder {
    RateLimiter::builder("mail", rate)
}

fn drain(limiter: &RateLimiter) -> usize {
    std::iter::from_fn(|| limiter.try_acquire().ok()).count()
}

#[tokio::test(start_paused = true)]
async fn permits_come_back_evenly_from_per_second_to_per_day() {
    for (rate, interval) in
        [("4", 250), ("4/s", 250), ("4 / Min", 15_000), ("4/hour", 900_000), ("4/d", 21_600_000)]
    {
        let limiter = builder(rate.parse().unwrap()).build().unwrap();
        assert_eq!(drain(&limiter), 4);
        advance(ms(interval - 1)).await;
        assert_eq!(limiter.try_acquire().unwrap_err().retry_after(), Some(ms(1)));
        advance(ms(1)).await;
        assert_eq!(drain(&limiter), 1);
        advance(ms(interval * 100)).await;
        assert_eq!(drain(&limiter), 4, "no more than a burst is saved up");
    }
    assert!(
        ["", "fast", "-1/s", "1.5/s", "5/week"].iter().all(|text| text.parse::<Rate>().is_err())
    );
}

#[tokio::test(start_paused = true)]
async fn waiters_go_in_order_and_one_that_leaves_uses_nothing() {
    let limiter = builder(Rate::per_second(10)).burst(1).build().unwrap();
    let began = Instant::now();
    drain(&limiter);
    let mut leaving = Box::pin(limiter.acquire());
    assert!(poll!(&mut leaving).is_pending());
    advance(ms(100)).await;
    assert!(limiter.try_acquire().is_err(), "a newcomer must not overtake");
    drop(leaving);
    let turns =
        join_all((0..3).map(async |_| limiter.acquire().await.map(|()| began.elapsed()).unwrap()));
    assert_eq!(turns.await, [100, 200, 300].map(ms));
}

#[tokio::test(start_paused = true)]
async fn late_timers_do_not_slow_the_pace() {
    let limiter = builder(Rate::per_second(300)).burst(1).build().unwrap();
    let began = Instant::now();
    for _ in 0..=300 {
        limiter.acquire().await.unwrap();
    }
    assert!((ms(1_000)..=ms(1_001)).contains(&began.elapsed()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_cannot_end_in_time_is_refused_at_once() {
    let limiter = builder(Rate::per_second(1)).max_wait(ms(900)).build().unwrap();
    let began = Instant::now();
    drain(&limiter);
    let refused = limiter.acquire().await.unwrap_err();
    assert_eq!(
        refused.to_string(),
        "rate limit `mail` of 1/s is used up; the next permit is due in 1.0s"
    );
    advance(ms(500)).await;
    assert!(Context::current().with_timeout(ms(400)).scope(limiter.acquire()).await.is_err());
    assert_eq!(began.elapsed(), ms(500));
    limiter.acquire().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_reaches_those_who_wait_and_zero_pauses_them() {
    let (config, source) = live_config("muster.rate-limit.mail.rate: 1/day").await;
    let limiter = builder(Rate::per_second(1_000)).config(&config).build().unwrap();
    assert_eq!(drain(&limiter), 1);
    let mut waiter = Box::pin(limiter.acquire());
    assert!(poll!(&mut waiter).is_pending());

    let began = Instant::now();
    source.set("muster.rate-limit.mail: { rate: 10, burst: 1 }").await.unwrap();
    waiter.await.unwrap();
    assert_eq!(began.elapsed(), ms(100));

    source.set("muster.rate-limit.mail.rate: 0").await.unwrap();
    let mut waiter = Box::pin(limiter.acquire());
    advance(ms(60_000)).await;
    assert!(poll!(&mut waiter).is_pending());
    let refused = source.set("muster.rate-limit.mail.rate: fast").await.unwrap_err();
    assert!(explained(refused).contains("such as 100/s"));
    source.set("{}").await.unwrap();
    waiter.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_hands_out_no_fresh_burst() {
    let (config, source) = live_config("{}").await;
    let limiter = builder(Rate::per_day(100)).config(&config).build().unwrap();
    assert_eq!(drain(&limiter), 100);
    source.set("muster.rate-limit.mail.rate: 120/day").await.unwrap();
    assert_eq!(drain(&limiter), 20);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_is_bounded_and_resets_nobody() {
    let limiter = builder(Rate::per_minute(1)).max_keys(100).build_keyed().unwrap();
    let admitted = |keys: std::ops::Range<u32>| {
        keys.filter(|key| limiter.try_acquire_for(key).is_ok()).count()
    };
    assert_eq!(admitted(0..1_000), 100);
    assert!(limiter.try_acquire_for(&1_000).unwrap_err().to_string().contains("max-keys"));
    assert_eq!(admitted(0..100), 0);
    advance(ms(60_000)).await;
    assert_eq!(admitted(1_000..2_000), 100, "idle keys are forgotten");
}
