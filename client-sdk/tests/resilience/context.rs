use std::{convert::Infallible, future::pending, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use muster_sdk::{
    breaker::Breaker,
    bulkhead::BlockingPool,
    context::{Context, InboundLayer, Timeout, read_timeout, write_timeout},
    retry::{Backoff, Retry},
    telemetry::Span,
};
use proptest::prelude::*;
use tower::{Layer, ServiceExt, service_fn};

use crate::{live_config, ms};

struct User(&'static str);

/// The context that a handler gets for a request with these headers.
async fn inbound(headers: &[(&str, &str)]) -> Context {
    let request = headers
        .iter()
        .fold(Request::builder(), |request, (name, value)| request.header(*name, *value));
    let handler = service_fn(async |_| {
        Ok::<_, Infallible>(Response::builder().extension(Context::current()).body(()).unwrap())
    });
    let mut response =
        InboundLayer::new().layer(handler).oneshot(request.body(()).unwrap()).await.unwrap();
    response.extensions_mut().remove().unwrap()
}

fn outbound(context: &Context) -> HeaderMap {
    let mut headers = HeaderMap::new();
    Span::call(context, String::new).attempt().write_headers(&mut headers);
    headers
}

#[tokio::test]
async fn trace_deadline_and_values_reach_retries_fallbacks_and_the_pool() {
    let request =
        inbound(&[("grpc-timeout", "1H"), ("baggage", "tenant=7")]).await.with_value(User("admin"));
    let summary = |context: &Context| {
        (
            context.trace_id(),
            context.deadline(),
            context.baggage("tenant"),
            context.get::<User>().map(|user| user.0),
        )
    };
    let expected = summary(&request);
    assert!(matches!(expected, (Some(_), Some(_), Some(_), Some(_))));
    let seen = move || summary(&Context::current());

    let retry = Retry::builder("r").backoff(Backoff::none()).build().unwrap();
    let breaker = Breaker::builder("b").timeout(ms(1)).build().unwrap();
    let pool = BlockingPool::builder("p").build().unwrap();
    let everywhere = request.scope(async {
        [
            retry.run(|| async { Err::<(), _>(seen()) }).await.unwrap_err(),
            breaker.call_or(pending::<Result<_, ()>>(), |_| async { Ok(seen()) }).await.unwrap(),
            pool.run(seen).await.unwrap(),
            pool.run(move || retry.run_blocking(|| Err::<(), _>(seen())))
                .await
                .unwrap()
                .unwrap_err(),
        ]
    });
    assert_eq!(everywhere.await.to_vec(), vec![expected; 4]);
    assert_eq!(seen(), (None, None, None, None));
}

#[tokio::test(start_paused = true)]
async fn the_error_says_which_timeout_fired() {
    let (config, source) = live_config("{}").await;
    let checkout = Timeout::builder("checkout", ms(500)).config(&config).build().unwrap();
    let pricing = Timeout::builder("pricing", ms(200)).build().unwrap();
    let nested = async || {
        checkout.call(pricing.call(pending::<()>())).await.flatten().unwrap_err().to_string()
    };
    assert_eq!(nested().await, "`pricing` timed out after 200ms");
    source.set("muster.timeout.checkout.limit: 50ms").await.unwrap();
    assert_eq!(nested().await, "the caller's deadline passed 50ms into `pricing`");
}

#[tokio::test(start_paused = true)]
async fn work_does_not_begin_after_the_deadline() {
    let timeout = Timeout::builder("pricing", ms(200)).build().unwrap();
    let expired = inbound(&[("grpc-timeout", "0m")]).await;
    assert!(expired.clone().scope(timeout.call(async {})).await.unwrap_err().is_inherited());
    assert!(expired.without_deadline().scope(timeout.call(async {})).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_deadline_only_comes_closer() {
    let context =
        Context::current().with_timeout(ms(100)).with_timeout(ms(900)).with_timeout(Duration::MAX);
    assert_eq!(context.remaining(), Some(ms(100)));
}

#[tokio::test(start_paused = true)]
async fn a_malformed_timeout_sets_no_deadline() {
    assert_eq!(inbound(&[("grpc-timeout", "1500000u")]).await.remaining(), Some(ms(1_500)));
    assert!(inbound(&[("grpc-timeout", "99999999H")]).await.remaining().is_some());
    for text in ["", "m", "5", "5s", "-5m", "+5m", "123456789m", "1.5S", "5 S"] {
        assert_eq!(inbound(&[("grpc-timeout", text)]).await.remaining(), None, "{text}");
    }
}

#[tokio::test]
async fn a_streamed_response_is_made_in_its_requests_context() {
    let handler = service_fn(async |_| {
        let tenant = async {
            Ok::<_, Infallible>(Frame::data(Bytes::from(
                Context::current().baggage("tenant").unwrap(),
            )))
        };
        Ok::<_, Infallible>(Response::new(StreamBody::new(stream::once(tenant))))
    });
    let request = Request::builder().header("baggage", "tenant=7").body(()).unwrap();
    let response = InboundLayer::new().layer(handler).oneshot(request).await.unwrap();
    assert_eq!(response.collect().await.unwrap().to_bytes(), "7");
}

#[tokio::test]
async fn baggage_is_passed_on_with_its_properties_and_without_its_faults() {
    let context = inbound(&[("baggage", "a = 1%2C2 ;ttl=5, junk,=x"), ("baggage", "b=old")]).await;
    assert_eq!(context.baggage("a").as_deref(), Some("1,2"));
    assert_eq!(
        outbound(&context.with_baggage("b", "new\r\n"))["baggage"],
        "a = 1%2C2 ;ttl=5,b=new%0D%0A"
    );
}

#[tokio::test]
async fn baggage_is_bounded() {
    let many: Vec<_> = (0..100).map(|n| format!("k{n}=v")).collect();
    let full = inbound(&[("baggage", &many.join(","))]).await.with_baggage("more", "v");
    assert_eq!(outbound(&full)["baggage"], many[..64].join(","));
    let long = inbound(&[("baggage", &format!("a=1,b={}", "x".repeat(8_192)))]).await;
    assert_eq!(outbound(&long.with_baggage("c", &"x".repeat(8_192)))["baggage"], "a=1");
}

#[tokio::test]
async fn tracing_a_call_allocates_only_its_headers() {
    let parent = ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    let (untraced, traced) = (Context::current(), inbound(&[parent]).await);
    for (context, headers_written) in [(untraced, 0), (traced, 2)] {
        let mut headers = HeaderMap::with_capacity(8);
        let allocations = allocation_counter::measure(|| {
            let mut attempt = Span::call(&context, || "stock/Get".to_owned()).attempt();
            attempt.record("server.address", "127.0.0.1");
            attempt.write_headers(&mut headers);
        });
        assert_eq!(
            (headers.len() as u64, allocations.count_total),
            (headers_written, headers_written)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn a_timeout_arrives_no_shorter_and_barely_longer(nanos in 0..u64::MAX >> 8, shift in 0..56) {
        let sent = Duration::from_nanos(nanos >> shift);
        let mut headers = HeaderMap::new();
        write_timeout(&mut headers, sent);
        let received = read_timeout(&headers).unwrap();
        prop_assert!(sent <= received && received <= sent + ms(1).max(sent / 99_999));
    }

    #[test]
    fn any_text_survives_as_baggage(key in "(?s).{1,20}", value in "(?s).{0,50}") {
        let context = Context::default().with_baggage("first", "1").with_baggage(&key, &value);
        prop_assert_eq!(context.baggage(&key), Some(value));
    }
}

#[tokio::test]
async fn the_usual_subscriber_follows_configured_log_levels() {
    use tracing::{Dispatch, Subscriber, level_filters::LevelFilter};

    let (config, source) = crate::live_config("").await;
    let telemetry = muster_sdk::telemetry::Telemetry::from_variables("orders", |_| None).unwrap();
    let subscriber = std::sync::Arc::new(telemetry.subscriber());
    let _installed = Dispatch::new(subscriber.clone());
    telemetry.follow_log_levels(&config).unwrap();
    assert_eq!(subscriber.max_level_hint(), Some(LevelFilter::INFO));
    source.set("logging.level.orders.db: trace").await.unwrap();
    assert_eq!(subscriber.max_level_hint(), Some(LevelFilter::TRACE));
}
