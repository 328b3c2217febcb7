//! The aggregator between real Hystrix, Resilience4j and SDK applications, and both dashboards.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muster_harness::{
    Browser, Launch, PATIENCE, Server, eventually,
    spring::{App, Jvm, Release, java_in},
};
use muster_net::{Dialer, Link};
use muster_proto::turbine::{
    Command, SourceKind, View, ViewRequest, turbine_client::TurbineClient,
};
use muster_sdk::breaker::Breaker;
use muster_tests::{application, registry_cluster};
use serde_json::json;

/// So that every call stays in the totals while the test runs.
const WINDOW: Duration = Duration::from_secs(200);
/// Hystrix's name for the Feign method behind `/call/SERVICE`.
const FEIGN: &str = "Peer#get()";

async fn until(turbine: &Server, what: &str, wanted: impl Fn(&View) -> bool) -> Result<View> {
    let mut client = TurbineClient::new(Link::new(turbine.url().parse()?, Dialer::default()));
    eventually(what, async || {
        let request = ViewRequest { instance_limit: 100, ..ViewRequest::default() };
        let view = client.get_view(request).await?.into_inner();
        ensure!(wanted(&view), "the view is {view:?}");
        Ok(view)
    })
    .await
}

fn command<'a>(view: &'a View, service: &str) -> Option<&'a Command> {
    view.commands.iter().find(|command| command.service == service)
}

/// The successes and failures of a service's one command.
fn calls(view: &View, service: &str) -> Option<(u64, u64)> {
    let counts = command(view, service)?.figures?.counts?;
    Some((counts.success, counts.failure))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_application_adds_up_and_both_dashboards_draw_it() -> Result<()> {
    let registry = registry_cluster(1).await?.remove(0);
    let turbine = Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]);
    let turbine = turbine.start().await?;
    let hoxton = App::new(Release::Hoxton, "legacy").registry(&registry.url()).eager().launch()?;
    let stats = "--hystrix.command.default.metrics.rollingStats";
    let hoxton = hoxton.arg(format!("{stats}.timeInMilliseconds={}", WINDOW.as_millis()));
    let mut legacy = hoxton.arg(format!("{stats}.numBuckets={}", WINDOW.as_secs())).spawn()?;
    let mut modern = java_in("turbine", "resilience4j-app", Jvm::QuickStart)?
        .args(["--spring.application.name=modern", "--management.server.address=127.0.0.1"])
        .arg(format!("--management.server.port={}", muster_harness::free_port()?))
        .arg(format!("--eureka.client.service-url.defaultZone={}/eureka/", registry.url()))
        .ready_path("/run/legacy")
        .spawn()?;
    let classic = java_in("turbine", "classic", Jvm::QuickStart)?;
    let mut classic = classic.arg("--eureka.client.enabled=false").spawn()?;

    let dashboard = Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]);
    let dashboard = dashboard.start().await?;

    legacy.ready().await?;
    eventually("the Hoxton application to find itself", async || {
        ensure!(legacy.get_json("/instances/legacy").await? != json!([]));
        Ok(())
    })
    .await?;
    // Hystrix starts to count a command only once its stream has shown it, so the first call may or may not count.
    legacy.get_text("/call/legacy").await?;
    until(&turbine, "the Hystrix command", |view| calls(view, "legacy").is_some()).await?;
    let first_call_settled = tokio::time::sleep(Duration::from_secs(8));

    // Resilience4j's window is always 10 s, so the call that showed it ready must pass out of it first.
    modern.ready().await?;
    until(&turbine, "an idle Resilience4j breaker", |view| calls(view, "modern") == Some((0, 0)))
        .await?;
    first_call_settled.await;
    // Only now, or the JVMs' start would use up the window.
    let mut natives = Vec::new();
    for (successes, failures) in [(12, 0), (6, 2)] {
        let native = application("native", &registry.url()).connect().await?;
        let breaker = native.breaker_with(Breaker::builder("rank").window(WINDOW))?;
        for call in 0..successes + failures {
            _ = breaker
                .call(async {
                    if call < successes { Ok(()) } else { Err(anyhow::anyhow!("failed")) }
                })
                .await;
        }
        natives.push(native);
    }
    let before =
        calls(&until(&turbine, "a view", |_| true).await?, "legacy").context("no command")?.0;
    ensure!(before <= 1, "one call was counted {before} times");
    for _ in 0..7 {
        legacy.get_text("/call/legacy").await?;
    }
    for fail in [false, false, false, true] {
        modern.get_text(&format!("/run/legacy?fail={fail}")).await?;
    }
    let totals = |view: &View| ["legacy", "modern", "native"].map(|service| calls(view, service));
    let expected = [(before + 7, 0), (3, 1), (18, 2)].map(Some);
    let view = until(&turbine, "the totals", |view| totals(view) == expected).await?;

    let kinds: Vec<_> = view.instances.iter().map(|it| (it.kind(), it.problem.clone())).collect();
    let expected =
        [SourceKind::Hystrix, SourceKind::Resilience4j, SourceKind::Sdk, SourceKind::Sdk];
    assert_eq!(kinds, expected.map(|kind| (kind, None)));
    let edges: Vec<_> = view.edges.iter().map(|edge| (&*edge.caller, &*edge.callee)).collect();
    assert_eq!(edges, [("legacy", "legacy"), ("modern", "legacy")]);
    let latency = command(&view, "modern").and_then(|command| command.figures?.latency);
    assert!(latency.context("no latency")?.p99.is_some_and(|p99| p99.value > 0.0));

    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/breakers").await?;
    let count = |service: &str, outcome: &str, count: u64| {
        let tile = format!(".tile:has(header p:has-text('{service}'))");
        format!("{tile} dt:text-is('{outcome}') + dd:text-is('{count}')")
    };
    for cell in [count("legacy", "Success", before + 7), count("native", "Failure", 2)] {
        browser.sees(&cell, "").await?;
    }
    // Resilience4j's first calls may have left its window, so it is kept failing until that shows.
    let keep_failing = async {
        for _ in 0..PATIENCE.as_secs() {
            modern.get_text("/run/legacy?fail=true").await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        bail!("the dashboard does not show the Resilience4j breaker's failures")
    };
    tokio::select! {
        seen = browser.sees(".tile:has-text('from modern') .errors:not(.good)", "errors") => seen?,
        failure = keep_failing => return failure,
    }
    browser.click(".tabs a:text('Sources')").await?;
    for (service, kind) in [("legacy", "Hystrix"), ("modern", "Resilience4j"), ("native", "SDK")] {
        browser.sees(&format!("tr:has(td:text-is('{service}')):has-text('Live')"), kind).await?;
    }
    browser.click(".top a:text('Map')").await?;
    browser.sees(".edge[data-key='modern legacy']", "errors").await?;
    browser.sees(".node[data-key=modern]", "1 of 1 up").await?;
    browser.check_console(&[]).await?;

    classic.ready().await?;
    let monitor =
        format!("{}/hystrix/monitor?stream={}/turbine.stream", classic.url(), turbine.url());
    browser.open(monitor).await?;
    let tile = |name: &str| format!("[id='CIRCUIT_{name}']");
    let rank = tile("rank");
    for (cell, text) in [
        (format!("{rank} .success"), "18"),
        (format!("{rank} .failure"), "2"),
        (format!("{rank} .errorPercentage .value"), "10.0"),
        (format!("{rank} .ratePerSecond"), "0.1"),
        (format!("{rank} .circuitStatus font"), "Closed"),
        (format!("{} .success", tile(FEIGN)), (before + 7).to_string().as_str()),
        (format!("{} .name", tile("legacy")), "legacy"),
        ("[id='THREAD_POOL_legacy'] .name".to_owned(), "legacy"),
    ] {
        let exactly = format!("{cell}:text-is({})", json!(text));
        browser.call(json!(["waitForSelector", exactly, { "state": "attached" }])).await?;
    }
    drop(natives);
    browser.misses(&rank).await?;
    // The classic dashboard has no icon.
    browser.check_console(&["status of 404"]).await
}
