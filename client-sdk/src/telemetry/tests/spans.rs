use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use tower::{Layer, ServiceExt, service_fn};
use tracing::{Instrument, debug_span, info_span};

use super::*;
use crate::context::{
    InboundLayer,
    trace::span::{Kind, Value},
};

#[tracing::instrument(err)]
async fn reserve(item: u32) -> Result<(), &'static str> {
    let call = debug_span!("not exported")
        .in_scope(|| Span::call(&Context::current(), || "stock".to_owned()));
    call.attempt().fail("refused");
    call.attempt().record("server.port", 81_i64);
    Err("sold out")
}

#[tokio::test]
async fn spans_nest_from_the_caller_through_the_application_to_each_attempt() {
    let installed = Installed::new(&[]);
    let handler = service_fn(async |_| {
        reserve(7).await.unwrap_err();
        let trailers = async { Some(Ok(header_map(&[("grpc-status", "14")]))) };
        Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new().with_trailers(trailers)))
    });
    let request = Request::post("/shop.Orders/Place")
        .header("content-type", "application/grpc")
        .header("traceparent", format!("00-{TRACE}-{SPAN}-01"));
    let response =
        InboundLayer::new().layer(handler).oneshot(request.body(()).unwrap()).await.unwrap();
    let [first, second, call, own] = &installed.spans()[..] else {
        panic!("the server's span is still open")
    };
    response.collect().await.unwrap();
    let [server] = &installed.spans()[..] else { panic!("only the server's span was open") };

    assert_eq!(server.parent.unwrap().to_string(), SPAN);
    for (span, parent) in [(own, server), (call, own), (first, call), (second, call)] {
        assert_eq!(
            (span.trace.id.to_string(), span.parent),
            (TRACE.to_owned(), Some(parent.trace.span))
        );
    }
    assert_eq!(
        [server, own, call, first, second].map(|span| (
            &*span.name,
            span.kind,
            span.error.is_some()
        )),
        [
            ("shop.Orders/Place", Kind::Server, true),
            ("reserve", Kind::Internal, true),
            ("stock", Kind::Internal, false),
            ("stock", Kind::Client, true),
            ("stock", Kind::Client, false),
        ]
    );
    assert_eq!(
        (&own.attributes[..], own.error.as_deref()),
        (&[("item", Value::Integer(7))][..], Some("sold out"))
    );
    assert!(server.attributes.contains(&("rpc.grpc.status_code", Value::Integer(14))));
}

#[tokio::test]
async fn a_span_outside_any_request_starts_a_trace_that_tasks_can_join() {
    let _installed = Installed::new(&[]);
    let trace = || async { Context::current().trace_id() };
    let job = async {
        let tasks = [
            tokio::spawn(trace().in_current_span()),
            tokio::spawn(Context::current().scope(trace())),
        ];
        for task in tasks {
            assert_eq!(task.await.unwrap().unwrap(), trace().await.unwrap());
        }
        assert_eq!(tokio::spawn(trace()).await.unwrap(), None);
    };
    job.instrument(info_span!("nightly")).await;
}

#[test]
fn sampling_follows_the_caller_and_otherwise_the_ratio() {
    let exported = |sampler, headers: Pairs<'_>| {
        let installed = Installed::new(&[
            ("OTEL_TRACES_SAMPLER", sampler),
            ("OTEL_TRACES_SAMPLER_ARG", "0.25"),
        ]);
        (0..2_000).for_each(|_| drop(receive(&header_map(headers))));
        installed.spans().len()
    };
    assert!((350..650).contains(&exported("parentbased_traceidratio", &[])));
    assert_eq!(exported("parentbased_traceidratio", &[("b3", "1")]), 2_000);
    assert_eq!(exported("parentbased_always_on", &[("b3", "0")]), 0);
    assert_eq!(exported("always_on", &[("b3", "0")]), 2_000);
    assert_eq!(exported("always_off", &[("b3", "1")]), 0);
}

#[test]
fn probes_and_query_strings_are_not_exported() {
    let installed = Installed::new(&[]);
    for path in ["/actuator/health", "/metrics", "/orders/7?token=hunter2"] {
        Span::server(&Method::GET, &Uri::from_static(path), &HeaderMap::new(), Role::Service);
    }
    let [span] = &installed.spans()[..] else { panic!("one span") };
    assert_eq!(
        span.attributes,
        [("http.request.method", "GET".into()), ("url.path", "/orders/7".into())]
    );
}
