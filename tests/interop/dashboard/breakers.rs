use std::time::Duration;

use anyhow::Result;
use axum::{Router, http::StatusCode};
use futures_util::{StreamExt, stream};
use muster_harness::{Browser, Launch, Server};
use muster_proto::{
    registry::Instance,
    turbine::{
        BreakerState, CommandReport, Counts, Histogram, ReportRequest, Reporter, Skipped,
        SkippedList, turbine_client::TurbineClient,
    },
};
use serde_json::json;
use tokio::{net::TcpListener, sync::watch};

use super::{MARKUP, check_on_a_phone, dashboard, instance, link, register};

fn command(name: &str, callee: &str, success: u64, failure: u64) -> CommandReport {
    CommandReport {
        name: name.into(),
        callee: callee.into(),
        state: if failure > 0 { BreakerState::Open } else { BreakerState::Closed }.into(),
        counts: Some(Counts { success, failure, ..Counts::default() }),
        window_ms: 10_000,
        latency: Some(Histogram { micros: vec![10_000], counts: vec![100], sum_micros: 1_000_000 }),
        ..Default::default()
    }
}

/// Reports as an instance of `orders` does. It goes silent while the commands are `None`.
async fn report(turbine: &Server, id: &str) -> Result<watch::Sender<Option<Vec<CommandReport>>>> {
    let (sender, commands) = watch::channel(Some(Vec::new()));
    let reporter =
        Reporter { service: "orders".into(), instance_id: id.into(), process_id: id.into() };
    let reason = "ejected after 5 failures in a row".into();
    let skipped = Skipped {
        service: "payments".into(),
        instance_id: "payments-2".into(),
        reason,
        unhealthy: true,
        ejected: true,
    };
    let skipped = SkippedList { instances: vec![skipped] };
    let request =
        ReportRequest { reporter: Some(reporter), skipped: Some(skipped), ..Default::default() };
    let ticks = stream::repeat(()).then(|()| tokio::time::sleep(Duration::from_millis(200)));
    let requests = ticks.filter_map(move |()| {
        let commands = commands.borrow().clone();
        std::future::ready(commands.map(|commands| ReportRequest { commands, ..request.clone() }))
    });
    let mut responses =
        TurbineClient::new(link(&turbine.url())?).report(requests).await?.into_inner();
    tokio::spawn(async move { responses.message().await });
    Ok(sender)
}

#[tokio::test]
async fn a_failing_callee_shows_on_the_tiles_and_the_map() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let dashboard = dashboard(&registry.url())?.start().await?;
    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/breakers").await?;
    browser.sees(".notice.info", "No aggregator").await?;
    let mut turbine =
        Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]).start().await?;
    browser.sees(".empty", "No calls yet").await?;

    let (one, two) = (report(&turbine, "orders-1").await?, report(&turbine, "orders-2").await?);
    register(&link(&registry.url())?, instance("orders", "orders-1")).await?;
    for instance in [&one, &two] {
        instance.send(Some(vec![
            command("charge", "payments", 100, 0),
            command(MARKUP, "stock", 500, 0),
        ]))?;
    }
    browser.sees(".tile:has-text('charge'):has-text('Closed'):has-text('10 ms')", "20.0/s").await?;
    one.send(Some(vec![command("charge", "payments", 0, 100)]))?;
    browser.sees(".tile:first-child:has-text('Open 1/2')", "50.0% errors").await?;
    browser.call(json!(["selectOption", "[name=sort]", "rate"])).await?;
    browser.sees(".tile:first-child", MARKUP).await?;

    browser.click(".tile a:text-is('charge')").await?;
    browser.sees("tr:has-text('orders-1'):has-text('Open')", "100%").await?;
    browser.sees(".chart[data-key=Calls] .legend", "20.0/s").await?;
    browser.click("[data-key=Instances] a:text-is('orders-1')").await?;
    browser.sees("tr:has-text('payments-2')", "ejected after 5 failures").await?;

    browser.click(".top a:text('Map')").await?;
    browser.sees(".edge.open:has-text('20.0/s · 1 open')", "50.0% errors").await?;
    browser.click(".node:has-text('stock')").await?;
    browser.sees("h1", "stock").await?;
    browser.misses(".edge.open").await?;
    two.send(None)?;
    browser.click(".notice.warn:has-text('Stale') a").await?;
    browser.sees("tr:has-text('orders-2') .badge.warn", " for ").await?;
    let pages = ["/map", "/sources", "/breaker?service=orders&command=charge", "/breakers"];
    check_on_a_phone(&mut browser, &dashboard, &pages).await?;

    turbine.stop().await?;
    browser.sees(".notice.bad", "The aggregator is down").await?;
    turbine.restart().await?;
    browser.sees(".empty", "No calls yet").await?;
    browser.check_console(&[]).await
}

#[tokio::test]
async fn each_bad_source_is_named_and_a_long_list_comes_in_pages() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let turbine =
        Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]).start().await?;
    let dashboard = dashboard(&registry.url())?.start().await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let guarded =
        Instance { port: listener.local_addr()?.port().into(), ..instance("old", "guarded") };
    let refusing = Router::new().fallback(async || StatusCode::UNAUTHORIZED);
    tokio::spawn(axum::serve(listener, refusing).into_future());
    register(&link(&registry.url())?, guarded).await?;
    let (garbled, greedy) = (report(&turbine, "garbled").await?, report(&turbine, "greedy").await?);
    garbled.send(Some(vec![CommandReport { window_ms: 0, ..command("charge", "", 1, 0) }]))?;
    greedy.send(Some((0..1001).map(|it| command(&format!("call-{it:04}"), "", 1, 0)).collect()))?;

    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/map").await?;
    browser.sees(".empty", "No links yet").await?;
    browser.click(".notice.info:has-text('Figures of 3 instances are missing') a").await?;
    for (id, badge, remark) in [
        ("garbled", "Malformed", "its window is zero"),
        ("greedy", "Over a limit", "1000"),
        ("guarded", "Refused", "401"),
    ] {
        browser.sees(&format!("tr:has(th:has-text('{id}')) .badge"), badge).await?;
        browser.sees(&format!("tr:has(th:has-text('{id}')) + .remark"), remark).await?;
    }

    browser.click(".tabs a:text('Commands')").await?;
    browser.sees(".pager", "1–48 of 1,000").await?;
    browser.click("a[rel=next]").await?;
    browser.sees(".tile:first-child", "call-0048").await?;
    browser.fill("[name=q]", "CALL-099").await?;
    browser.sees(".tile:last-child:nth-child(10)", "call-0999").await?;
    browser.fill("[name=q]", "absent").await?;
    browser.sees(".empty", "Nothing matches").await?;
    browser.check_console(&[]).await
}
