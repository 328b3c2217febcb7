//! The parts as tower layers, and their errors as a server's answers.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use futures_util::future::join;
use muster_net::Address;
use muster_sdk::{
    balance::{BalanceLayer, Balancer, Rule},
    breaker::{Breaker, BreakerLayer, BreakerOpen, Outcome},
    bulkhead::{Bulkhead, BulkheadFull, BulkheadLayer},
    context::{DeadlineExceeded, Timeout, TimeoutLayer},
    discovery::Roster,
    rate_limit::{Rate, RateLimitLayer, RateLimited, RateLimiter},
    retry::{Backoff, Pushback, Retry, RetryLayer},
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn, util::BoxCloneService};

use crate::ms;

/// Takes as many milliseconds as it is asked to, and echoes them.
fn sleeper() -> BoxCloneService<u64, u64, io::Error> {
    BoxCloneService::new(service_fn(|millis| async move {
        sleep(ms(millis)).await;
        Ok(millis)
    }))
}

#[tokio::test(start_paused = true)]
async fn a_stack_retries_timeouts_until_the_breaker_opens() {
    let retry = Retry::builder("r").attempts(9).backoff(Backoff::none()).build().unwrap();
    let calls = Arc::new(AtomicU32::new(0));
    let counter = calls.clone();
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::new(retry, |error: &BoxError| error.is::<DeadlineExceeded>()))
        .layer(BreakerLayer::new(Breaker::builder("b").min_calls(4).build().unwrap()))
        .layer(TimeoutLayer::new(Timeout::builder("t", ms(100)).build().unwrap()))
        .map_request(move |millis| {
            counter.fetch_add(1, Relaxed);
            millis
        })
        .service(sleeper());
    assert_eq!(stack.clone().oneshot(5).await.unwrap(), 5);
    assert!(stack.oneshot(500).await.unwrap_err().is::<BreakerOpen>());
    assert_eq!(calls.load(Relaxed), 4);
}

#[tokio::test(start_paused = true)]
async fn a_judge_can_count_a_response_as_a_failure() {
    let layer = BreakerLayer::new(Breaker::builder("b").min_calls(1).build().unwrap());
    let judge = |result: &io::Result<u64>| {
        if matches!(result, Ok(503)) { Outcome::Failure } else { Outcome::Success }
    };
    let service = layer.judge(judge).layer(sleeper());
    assert_eq!(service.clone().oneshot(503).await.unwrap(), 503);
    assert!(service.oneshot(200).await.unwrap_err().is::<BreakerOpen>());
}

#[tokio::test(start_paused = true)]
async fn clones_of_a_service_share_its_bulkhead() {
    let service = BulkheadLayer::new(Bulkhead::builder("b").max_concurrent(1).build().unwrap())
        .layer(sleeper());
    let (first, second) = join(service.clone().oneshot(5), service.clone().oneshot(5)).await;
    assert!(first.is_ok() && second.unwrap_err().is::<BulkheadFull>());
    assert!(service.oneshot(5).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_refuses_by_key_or_waits() {
    let limiter = || RateLimiter::builder("l", Rate::per_second(1));
    let keyed = RateLimitLayer::keyed(limiter().build_keyed().unwrap(), |request: &u64| *request)
        .layer(sleeper());
    assert!(keyed.clone().oneshot(1).await.is_ok() && keyed.clone().oneshot(2).await.is_ok());
    assert!(keyed.oneshot(1).await.unwrap_err().is::<RateLimited>());

    let (waiting, began) = (
        RateLimitLayer::new(limiter().build().unwrap()).waiting().layer(sleeper()),
        Instant::now(),
    );
    assert!(waiting.clone().oneshot(0).await.is_ok() && waiting.oneshot(0).await.is_ok());
    assert_eq!(began.elapsed(), ms(1_000));
}

#[tokio::test(start_paused = true)]
async fn a_balance_layer_leaves_an_instance_that_keeps_failing() {
    let roster = Roster::fixed([1, 2, 3].map(|port| Address::new("127.0.0.1", port, false)));
    let balancer = Balancer::builder("stock", roster).rule(Rule::RoundRobin).eject_after(2);
    let backends = service_fn(async |request: http::Request<()>| {
        let status = if request.uri() == "http://127.0.0.1:2/count?all" { 500 } else { 200 };
        http::Response::builder().status(status).body(())
    });
    let service = BalanceLayer::new(balancer.build().unwrap()).layer(backends);
    let mut failures = 0;
    for _ in 0..30 {
        let request = http::Request::get("/count?all").body(()).unwrap();
        failures += u32::from(service.clone().oneshot(request).await.unwrap().status() == 500);
    }
    assert_eq!(failures, 2);
}

fn rate_limited() -> RateLimited {
    let limiter = RateLimiter::builder("l", Rate::per_minute(40)).burst(1).build().unwrap();
    limiter.try_acquire().and_then(|()| limiter.try_acquire()).unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn errors_become_statuses() {
    let limited = Status::from(rate_limited());
    assert_eq!(
        (limited.code(), Pushback::from_status(&limited)),
        (Code::ResourceExhausted, Some(Pushback::After(ms(1_500))))
    );

    let breaker = Breaker::builder("b").min_calls(2).timeout(ms(10)).build().unwrap();
    for (took, code) in [(1, Code::NotFound), (11, Code::DeadlineExceeded), (1, Code::Unavailable)]
    {
        let failure = breaker.call(async {
            sleep(ms(took)).await;
            Err::<(), _>(Status::not_found("no such order"))
        });
        assert_eq!(Status::from(failure.await.unwrap_err()).code(), code);
    }
}

#[cfg(feature = "server")]
#[tokio::test(start_paused = true)]
async fn errors_become_responses() {
    use axum::response::IntoResponse;
    use muster_sdk::breaker::Mode;

    let limited = rate_limited().into_response();
    assert_eq!(
        (limited.status().as_u16(), limited.headers()["retry-after"].as_bytes()),
        (429, &b"2"[..])
    );
    let balancer =
        Balancer::builder("stock", Roster::fixed(Vec::<Address>::new())).build().unwrap();
    let nobody = balancer.choose().unwrap_err().into_response();
    assert_eq!(nobody.status(), 503);
    let body = axum::body::to_bytes(nobody.into_body(), 1024).await.unwrap();
    assert_eq!(body, "no instance can be called");
    let open = Breaker::builder("b").mode(Mode::ForcedOpen).build().unwrap();
    assert_eq!(open.call(async { Ok::<(), String>(()) }).await.into_response().status(), 503);
}
