//! A second attempt beside a slow one.

use std::{sync::Arc, time::Duration};

use axum::{Router, routing::any};
use http::StatusCode;
use muster_sdk::{balance::Rule, call::Hedge, http::HttpClient, retry::Budget};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::world::*;

const AFTER: Hedge = Hedge::After(Duration::from_millis(20));

fn taking(millis: u32, status: u16) -> Router {
    Router::new().fallback(any(async move || {
        sleep(millis * MS).await;
        StatusCode::from_u16(status).unwrap()
    }))
}

/// The status, the port of the instance that gave it, and the milliseconds that it took.
async fn get(client: &HttpClient) -> (u16, u16, u128) {
    let (began, response) = (Instant::now(), client.get("/").send().await.unwrap());
    (response.status().as_u16(), response.instance().address.port(), began.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn the_first_good_answer_wins_and_a_bad_hedge_changes_nothing() {
    let cases = [
        ([(10, 200), (5, 200)], (200, 1, 10), 1),
        ([(100, 200), (5, 200)], (200, 2, 25), 2),
        ([(30, 200), (50, 200)], (200, 1, 30), 2),
        ([(100, 200), (5, 500)], (200, 1, 100), 2),
        ([(30, 503), (50, 200)], (200, 2, 70), 2),
        ([(30, 500), (50, 503)], (500, 1, 70), 2),
        ([(30, 503), (50, 503)], (503, 1, 70), 2),
    ];
    for (instances, expected, attempts) in cases {
        let world = World::new().await;
        let backends = instances.map(|(millis, status)| world.serve(taking(millis, status)));
        assert_eq!(
            get(&world.http().hedge(AFTER).attempts(2).client()).await,
            expected,
            "{instances:?}"
        );
        assert_eq!(backends.iter().map(Backend::requests).sum::<usize>(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn it_needs_the_setting_an_idempotent_call_an_attempt_and_the_budget() {
    let world = World::new().await;
    let (_slow, quick) = (world.serve(taking(100, 200)), world.serve(taking(5, 200)));
    let plain = world.http().client();
    get(&plain).await;
    world.http().hedge(AFTER).client().post("/").send().await.unwrap();
    get(&world.http().hedge(AFTER).attempts(1).client()).await;
    get(&world.http().hedge(AFTER).budget(Budget::new(0.0, 0).unwrap()).client()).await;
    assert_eq!(quick.requests(), 0);

    world.config.set("muster.client.stock.hedge: 10ms").await.unwrap();
    assert_eq!(get(&plain).await, (200, 2, 15));
    assert_eq!(world.metric(r#"muster_client_retries_total GET kind="hedge""#), 1);
    for bad in ["soon", "0", "-5ms"] {
        let error =
            world.config.set(&format!("muster.client.stock.hedge: {bad}")).await.unwrap_err();
        assert!(error.to_string().contains("off, auto or a time"), "{error}");
    }
    for off in ["off", "OFF", "false"] {
        world.config.set(&format!("muster.client.stock.hedge: {off}")).await.unwrap();
        assert_eq!(get(&plain).await, (200, 1, 100));
    }
}

/// Ten instances take 10 to 20 ms, and one of them stalls for 200 ms on 5 % of its calls.
#[tokio::test(start_paused = true)]
async fn auto_cuts_the_tail_for_few_more_attempts() {
    const CALLS: usize = 3000;
    let (world, random) = (World::new().await, Arc::new(Mutex::new(fastrand::Rng::with_seed(1))));
    let backends = Vec::from_iter((0..10).map(|index| {
        let random = random.clone();
        world.serve(Router::new().fallback(any(move || {
            let (usual, draw) = {
                let mut random = random.lock();
                (random.u32(10..=20), random.u32(..100))
            };
            sleep(MS * (usual + if index == 0 && draw < 5 { 200 } else { 0 }))
        })))
    }));
    // This thread's generator chooses the instances.
    fastrand::seed(1);
    let client = world.http().balance(|b| b.rule(Rule::Random)).hedge(Hedge::Auto).client();
    let mut times = Vec::new();
    for _ in 0..CALLS {
        times.push(get(&client).await.2);
    }
    times.sort();
    let attempts: usize = backends.iter().map(Backend::requests).sum();
    assert!(times[CALLS * 999 / 1000] < 3 * 20, "{:?}", &times[CALLS - 20..]);
    assert!((CALLS * 101 / 100..=CALLS * 105 / 100).contains(&attempts), "{attempts}");
}
