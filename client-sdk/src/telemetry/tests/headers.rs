use std::collections::HashMap;

use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{SpanContext, TraceContextExt, TraceFlags, TraceState},
};
use opentelemetry_propagator_b3::{B3Encoding, Propagator as B3};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::*;
use crate::context::trace::Formats;

#[test]
fn opentelemetrys_propagators_agree_in_both_directions() {
    let propagators: [(&str, &dyn TextMapPropagator); 3] = [
        ("tracecontext", &TraceContextPropagator::new()),
        ("b3", &B3::with_encoding(B3Encoding::SingleHeader)),
        ("b3multi", &B3::with_encoding(B3Encoding::MultipleHeader)),
    ];
    let mut rng = fastrand::Rng::with_seed(6);
    for (name, propagator) in propagators {
        let installed = Installed::new(&[("OTEL_PROPAGATORS", name)]);
        for _ in 0..300 {
            let (id, span) = (rng.u128(..) >> rng.u32(..100) | 1, rng.u64(1..));
            let flags = TraceFlags::default().with_sampled(rng.bool());
            let caller = SpanContext::new(id.into(), span.into(), flags, true, TraceState::NONE);
            let mut carrier = HashMap::new();
            propagator.inject_context(
                &opentelemetry::Context::new().with_remote_span_context(caller),
                &mut carrier,
            );

            let sent = send(&receive(&HeaderMap::try_from(&carrier).unwrap()));
            let carrier: HashMap<_, _> = sent
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()))
                .collect();
            let callee = propagator.extract(&carrier).span().span_context().clone();
            assert_eq!(
                (callee.trace_id(), callee.is_sampled()),
                (id.into(), flags.is_sampled()),
                "{carrier:?}"
            );
            match &installed.spans()[..] {
                [server, attempt, _call] => {
                    assert_eq!(server.parent.unwrap().0.get(), span);
                    assert_eq!(callee.span_id(), attempt.trace.span.0.get().into());
                }
                unsampled => assert!(unsampled.is_empty() && !flags.is_sampled()),
            }
        }
    }
}

#[test]
fn a_64_bit_id_stays_short_in_b3_and_logs_and_is_padded_for_w3c() {
    let _installed = Installed::new(&[("OTEL_PROPAGATORS", "tracecontext, B3, b3multi")]);
    let context =
        receive(&header_map(&[("x-b3-traceid", "a3ce929d0e0e4736"), ("x-b3-spanid", SPAN)]));
    assert_eq!(context.trace_id().unwrap().to_string(), "a3ce929d0e0e4736");
    let sent = send(&context);
    let span = sent["x-b3-spanid"].to_str().unwrap();
    assert_eq!(sent["x-b3-traceid"], "a3ce929d0e0e4736");
    assert_eq!(sent["b3"], format!("a3ce929d0e0e4736-{span}-1"));
    assert_eq!(sent["traceparent"], format!("00-0000000000000000a3ce929d0e0e4736-{span}-01"));
    assert!(sent.contains_key("x-b3-parentspanid"));
}

/// Whether the ids were taken, and the sampling decision.
fn read(headers: Pairs<'_>) -> (bool, Option<bool>) {
    let fill = |value: &str| value.replace("TRACE", TRACE).replace("SPAN", SPAN);
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), fill(value).parse().unwrap()));
    let caller = Formats::DEFAULT.read(&headers.collect());
    (caller.ids.is_some(), caller.sampled)
}

#[test]
fn every_form_of_the_sampling_decision_is_read() {
    let multi = |extra| read(&[("x-b3-traceid", "TRACE"), ("x-b3-spanid", "SPAN"), extra]);
    assert_eq!(read(&[("traceparent", "00-TRACE-SPAN-03")]), (true, Some(true)));
    assert_eq!(read(&[("traceparent", "01-TRACE-SPAN-00-future")]), (true, Some(false)));
    assert_eq!(read(&[("b3", "TRACE-SPAN")]), (true, None));
    assert_eq!(read(&[("b3", "TRACE-SPAN-d-SPAN")]), (true, Some(true)));
    assert_eq!(read(&[("b3", "0")]), (false, Some(false)));
    assert_eq!(read(&[("x-b3-sampled", "0")]), (false, Some(false)));
    assert_eq!(multi(("x-b3-sampled", "false")), (true, Some(false)));
    assert_eq!(multi(("x-b3-flags", "1")), (true, Some(true)));
    assert_eq!(multi(("b3", "TRACE-SPAN-0")), (true, Some(false)), "the single form wins");
    assert_eq!(multi(("traceparent", "junk")), (true, None), "a bad format gives way to the next");
}

#[test]
fn malformed_headers_are_ignored() {
    let (zeros, upper, signed) =
        ("0".repeat(32), TRACE.to_uppercase(), format!("+{}", &TRACE[1..]));
    for id in ["", "abc", "TRACE0", &zeros, &upper, &signed] {
        assert_eq!(read(&[("traceparent", &format!("00-{id}-SPAN-01"))]), (false, None), "{id}");
        assert_eq!(read(&[("b3", &format!("{id}-SPAN-1"))]), (false, None), "{id}");
        assert_eq!(read(&[("x-b3-traceid", id), ("x-b3-spanid", "SPAN")]), (false, None), "{id}");
    }
    for line in [
        "",
        "00-TRACE-SPAN",
        "00-TRACE-SPAN-01-more",
        "ff-TRACE-SPAN-01",
        "00-TRACE-0000000000000000-01",
    ] {
        assert_eq!(read(&[("traceparent", line)]), (false, None), "{line}");
    }
    assert_eq!(read(&[("traceparent", "00-TRACE-SPAN-01"); 2]), (false, None));
}

#[test]
fn tracestate_is_passed_on_within_its_limit() {
    let parent = format!("00-{TRACE}-{SPAN}-01");
    let through = |state| {
        send(&receive(&header_map(&[
            ("traceparent", &parent),
            ("tracestate", "a=1"),
            ("tracestate", state),
        ])))
    };
    assert_eq!(through("b=2")["tracestate"], "a=1,b=2");
    assert!(!through(&"x".repeat(512)).contains_key("tracestate"));
}

#[test]
fn with_no_propagators_nothing_is_read_or_written() {
    let _installed = Installed::new(&[("OTEL_PROPAGATORS", "none")]);
    let context = receive(&header_map(&[("b3", &format!("{TRACE}-{SPAN}")), ("baggage", "a=1")]));
    assert_ne!(context.trace_id().unwrap().to_string(), TRACE);
    assert!(context.baggage("a").is_none() && send(&context.with_baggage("b", "2")).is_empty());
}

#[test]
fn a_process_that_exports_nothing_leaves_the_sampling_decision_open() {
    let context = receive(&HeaderMap::new());
    let sent = send(&context);
    let ids = Vec::from_iter(sent["b3"].to_str().unwrap().split('-'));
    assert!(matches!(ids[..], [id, _span] if id == context.trace_id().unwrap().to_string()));
    assert!(!sent.contains_key("traceparent"));

    for decision in ["00", "01"] {
        let parent = format!("00-{TRACE}-{SPAN}-{decision}");
        let passed_on = send(&receive(&header_map(&[("traceparent", &parent)])));
        assert!(passed_on["traceparent"].to_str().unwrap().ends_with(decision));
    }
    let _exporting = Installed::new(&[]);
    assert!(send(&receive(&sent))["traceparent"].to_str().unwrap().ends_with("01"));
}

#[test]
fn a_proxy_passes_on_a_trace_of_its_own_only_with_a_decision() {
    let through = |probability, headers: Pairs<'_>| {
        let (uri, role) = (Uri::from_static("/"), Role::Proxy { probability });
        let span = Span::server(&Method::GET, &uri, &header_map(headers), role);
        send(&span.enter(Context::default()))
    };
    assert!(through(None, &[]).is_empty());
    assert!(through(None, &[("b3", &format!("{TRACE}-{SPAN}"))]).contains_key("b3"));
    let is_sampled = |_: &_| through(Some(0.1), &[])["traceparent"].as_bytes().ends_with(b"01");
    let sampled = (0..10_000).filter(is_sampled).count();
    assert!((750..1250).contains(&sampled), "{sampled}");
}
