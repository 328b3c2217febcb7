//! Finding and reading Java applications.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    response::{Html, IntoResponse},
    routing::get,
};
use http::StatusCode;
use muster_harness::{Ca, free_port};
use muster_net::ServerTls;
use muster_proto::{
    registry::{CancelRequest, Instance, InstanceKey, RegisterRequest},
    turbine::{ProblemKind, SourceKind, SourceState, View},
};
use serde_json::json;

use crate::support::{App, Registry, Turbine, find, record, successes};

const STREAM: &str = "/actuator/hystrix.stream";

fn problem(view: &View) -> Option<ProblemKind> {
    Some(view.instances.first()?.problem.as_ref()?.kind())
}

#[tokio::test]
async fn an_instance_is_read_from_when_it_answers_until_it_deregisters() -> Result<()> {
    let registry = Registry::start().await?;
    let turbine = registry.turbine(json!({})).await?;
    let (port, management) = (free_port()?, free_port()?);
    registry.list_with("Shop", "a", port, &[("management.port", &management.to_string())]).await?;
    let view = turbine.until(|view| problem(view) == Some(ProblemKind::Unreachable)).await?;
    assert_eq!(view.instances[0].state(), SourceState::NoMetrics);

    let _app =
        App::serve_on(management, App::repeating(STREAM, &[record("reserve", 5, 1)])).await?;
    let view = turbine.until(|view| successes(view, "reserve") == Some(5)).await?;
    assert_eq!((view.instances[0].kind(), problem(&view)), (SourceKind::Hystrix, None));
    assert_eq!(view.edges, [], "no service is called Stock yet");

    let stock = App::serve(Router::new().fallback(async || Html("a front page"))).await?;
    registry.list("stock", "s", stock.port).await?;
    let view = turbine.until(|view| view.edges.len() == 1).await?;
    let edge = &view.edges[0];
    assert_eq!((&*edge.caller, &*edge.callee, edge.rate), ("shop", "stock", 0.5));
    assert!(view.instances.iter().all(|instance| instance.problem.is_none()), "{view:?}");

    let key = Some(InstanceKey { service: "shop".into(), id: "a".into() });
    registry.client().cancel(CancelRequest { key, last_stamp: None }).await?;
    turbine.until(|view| view.commands.is_empty() && view.instances.len() == 1).await?;
    Ok(())
}

#[tokio::test]
async fn an_application_that_is_named_several_times_counts_once() -> Result<()> {
    let (registry, app) = (Registry::start().await?, App::hystrix(&[record("pay", 5, 1)]).await?);
    let other = App::hystrix(&[record("pay", 100, 1)]).await?;
    registry.list("shop", "before-its-restart", app.port).await?;
    registry.list("shop", "after-its-restart", app.port).await?;
    registry.list("shop", "other", other.port).await?;
    let given = json!({ "service": "shop", "url": format!("{}{STREAM}", other.url()) });
    let turbine = registry.turbine(json!({ "sources": [given] })).await?;
    let view = turbine.until(|view| successes(view, "pay") == Some(105)).await?;
    let ids: Vec<_> = view.instances.iter().map(|instance| &*instance.id).collect();
    assert_eq!(ids, ["after-its-restart", &format!("{}{STREAM}", other.url())]);
    Ok(())
}

#[tokio::test]
async fn settings_narrow_the_services_and_give_paths_credentials_and_clusters() -> Result<()> {
    let guard = from_fn(async |request: Request, next: Next| {
        match request.headers().get("authorization").is_some_and(|it| it == "Bearer sesame") {
            true => next.run(request).await,
            false => StatusCode::UNAUTHORIZED.into_response(),
        }
    });
    let guarded =
        App::serve(App::repeating("/admin/hx", &[record("pay", 5, 1)]).layer(guard)).await?;
    let unwanted = App::hystrix(&[record("other", 1, 1)]).await?;
    let registry = Registry::start().await?;
    registry.list_with("shop-eu", "a", guarded.port, &[("team", "Retail")]).await?;
    registry.list("unwanted", "b", unwanted.port).await?;

    let mut settings = json!({
        "services": "SHOP-*",
        "clusters": { "metadata": "team" },
        "rules": [{ "service": "*", "stream_path": "/admin/hx" }],
    });
    let refused = registry.turbine(settings.clone()).await?;
    refused.until(|view| problem(view) == Some(ProblemKind::Refused)).await?;

    let rules = settings["rules"].as_array_mut().unwrap();
    rules.push(json!({ "service": "shop-eu", "token": "sesame" }));
    // Anyone may register here, so the token is withheld until the operator vouches for the address.
    let wary = registry.turbine(settings.clone()).await?;
    let view = wary.until(|view| problem(view) == Some(ProblemKind::Refused)).await?;
    assert!(format!("{view:?}").contains("trusted_networks"), "{view:?}");

    settings["trusted_networks"] = "127.0.0.0/8".into();
    let turbine = registry.turbine(settings).await?;
    let view = turbine.until(|view| successes(view, "pay") == Some(5)).await?;
    assert_eq!((view.services.len(), &*view.commands[0].cluster), (1, "retail"));
    Ok(())
}

#[tokio::test]
async fn credentials_are_shown_only_to_services_that_anonymous_callers_cannot_register()
-> Result<()> {
    let users = json!([
        { "name": "admin", "password": "secret", "admin": true },
        { "name": "anonymous", "grants": { "register": "legacy" } },
    ]);
    let registry = Registry::start_with(json!({ "users": users }), "admin:secret@").await?;
    let turbine = registry.turbine(json!({ "rules": [{ "service": "*", "token": "sesame" }] }));
    let _turbine = turbine.await?;
    for (service, expected) in [("shop", true), ("legacy", false)] {
        let (seen, mut requests) = tokio::sync::mpsc::unbounded_channel();
        let note = async move |request: Request| {
            _ = seen.send(request.headers().contains_key("authorization"));
        };
        let app = App::serve(Router::new().fallback(note)).await?;
        registry.list(service, "a", app.port).await?;
        assert_eq!(requests.recv().await, Some(expected), "{service}");
    }
    Ok(())
}

#[tokio::test]
async fn a_source_counts_once_whether_it_is_named_by_host_or_by_address() -> Result<()> {
    let (registry, app) = (Registry::start().await?, App::hystrix(&[record("pay", 5, 1)]).await?);
    let other = App::hystrix(&[record("pay", 100, 1)]).await?;
    let instance = Instance {
        service: "shop".into(),
        id: "by-another-name".into(),
        host: "127.1".into(),
        ip: "127.0.0.1".into(),
        port: app.port.into(),
        ..Instance::default()
    };
    let request = RegisterRequest { instance: Some(instance), ..RegisterRequest::default() };
    registry.client().register(request).await?;
    registry.list("shop", "other", other.port).await?;
    let given = json!({ "sources": [{ "service": "shop", "url": app.url() }] });
    let turbine = registry.turbine(given).await?;
    let view = turbine.until(|view| successes(view, "pay") >= Some(105)).await?;
    assert_eq!((view.instances.len(), successes(&view, "pay")), (2, Some(105)));
    Ok(())
}

#[tokio::test]
async fn an_application_with_breakers_of_both_kinds_shows_both() -> Result<()> {
    let page = async || "resilience4j_circuitbreaker_state{name=\"new\",state=\"open\"} 1.0\n";
    let routes = App::repeating(STREAM, &[record("old", 5, 1)]);
    let app = App::serve(routes.route("/actuator/prometheus", get(page))).await?;
    let turbine =
        Turbine::start(json!({ "sources": [{ "service": "shop", "url": app.url() }] })).await?;
    let has_both = |view: &View| successes(view, "old") == Some(5) && find(view, "new").is_some();
    turbine.until(has_both).await.map(drop)
}

#[tokio::test]
async fn a_stream_is_read_over_tls() -> Result<()> {
    let (registry, ca) = (Registry::start().await?, Ca::new()?);
    let identity = ca.server()?;
    let shop = registry.application("shop").without_discovery().connect().await?;
    shop.breaker("pay").call(async { anyhow::Ok(()) }).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", listener.local_addr()?);
    let tls = ServerTls::new(&identity.cert_path, &identity.key_path, None)?;
    tokio::spawn(shop.server(listener).tls(tls).run(std::future::pending::<()>()));

    let sources = json!([{ "service": "shop", "url": url }]);
    let settings = json!({ "sources": sources, "client_tls": { "ca": ca.cert_path() } });
    Turbine::start(settings).await?.until(|view| find(view, "pay").is_some()).await?;
    Ok(())
}

#[tokio::test]
async fn resilience4j_is_read_from_its_counters() -> Result<()> {
    let calls = Arc::new(AtomicU64::new(1_000));
    let counted = calls.clone();
    let page = async move || {
        let series = "resilience4j_circuitbreaker";
        format!(
            "# TYPE {series}_state gauge\n\
             jvm_threads_live_threads 23.0\n\
             {series}_state{{name=\"pay\",state=\"open\",}} 1.0\n\
             {series}_calls_seconds_count{{kind=\"successful\",name=\"pay\",}} {}.0",
            counted.load(Relaxed)
        )
    };
    let app = App::serve(Router::new().route("/actuator/prometheus", get(page))).await?;
    let turbine =
        Turbine::start(json!({ "sources": [{ "service": "shop", "url": app.url() }] })).await?;
    assert_eq!(turbine.successes("pay", 0).await?.states.unwrap().open, 1);
    calls.fetch_add(42, Relaxed);
    turbine.successes("pay", 42).await?;
    Ok(())
}

#[tokio::test]
async fn a_host_that_only_pings_is_marked_stale_then_leaves_the_totals_and_can_return() -> Result<()>
{
    let talking = Arc::new(AtomicBool::new(true));
    let switch = talking.clone();
    let fickle = App::serve(App::streaming(STREAM, move |_| match switch.load(Relaxed) {
        true => format!("data: {}\n\n", record("pay", 5, 1)),
        false => "ping: \n\n".to_owned(),
    }));
    let apps = [fickle.await?, App::hystrix(&[record("pay", 100, 1)]).await?];
    let sources = apps.each_ref().map(|app| json!({ "service": "shop", "url": app.url() }));
    let settings = json!({ "sources": sources, "stale_after": "700ms", "drop_after": "4s" });
    let turbine = Turbine::start(settings).await?;
    turbine.successes("pay", 105).await?;

    talking.store(false, Relaxed);
    turbine
        .until(|view| successes(view, "pay") == Some(105) && view.commands[0].stale == 1)
        .await?;
    let view = turbine.until(|view| successes(view, "pay") == Some(100)).await?;
    assert_eq!(view.services[0].silent, 1);
    talking.store(true, Relaxed);
    turbine.successes("pay", 105).await?;
    Ok(())
}
