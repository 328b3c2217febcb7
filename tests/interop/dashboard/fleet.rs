use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{Browser, Launch, Signal};
use muster_proto::registry::Instance;
use muster_tests::{application, registry_cluster, urls_of};
use serde_json::json;

use super::{MARKUP, check_on_a_phone, confirm, dashboard, instance, link, register, register_for};

#[tokio::test]
async fn an_operator_finds_an_instance_and_acts_on_it_under_a_path_prefix() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let launch = dashboard(&registry.url())?.env("MUSTER_PATH_PREFIX", "/ops/console");
    let dashboard = launch.ready_path("/ops/console/actuator/health").start().await?;
    let (mut browser, link) = (Browser::start()?, link(&registry.url())?);
    browser.open(dashboard.url() + "/ops/console").await?;
    browser.click(".top a:text('Fleet')").await?;
    browser.sees("#link", "Live").await?;

    let metadata = [
        ("note", MARKUP),
        ("docs", "http://127.0.0.1:9/docs"),
        ("home", "javascript:alert(1)"),
        ("user.password", "hush"),
    ];
    let metadata = metadata.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    register(&link, Instance { zone: "east".into(), metadata, ..instance("orders", "orders&1") })
        .await?;
    for index in 0..60 {
        register(&link, instance("stock", &format!("stock-{index:02}"))).await?;
    }
    browser.sees("tr:has-text('stock')", "60 / 60").await?;
    browser.click("[data-key=Instances] a[rel=next]").await?;
    browser.sees("tbody th", "stock-59").await?;

    browser.call(json!(["press", "body", "/"])).await?;
    browser.call(json!(["type", ":focus", "EAST"])).await?;
    browser.misses("tbody th:has-text('stock')").await?;
    let state = browser.evaluate("[location.search, document.activeElement.value]").await?;
    assert_eq!(state, json!(["?q=EAST", "EAST"]));
    browser.call(json!(["press", "tbody a:text-is('orders&1')", "Enter"])).await?;
    browser.sees("dd", MARKUP).await?;
    browser.sees("dd", "******").await?;
    let links = browser
        .evaluate("[...document.querySelectorAll('dd a:not(.muted)')].map((link) => link.href)")
        .await?;
    assert_eq!(links, json!(["http://127.0.0.1:9/docs"]));

    let listed = async |text: &str| {
        let listing = registry.get_json("/eureka/apps/orders").await?.to_string();
        ensure!(listing.contains(text), "{listing}");
        Ok(())
    };
    browser.click("[data-opens]:text-is('Take out of service')").await?;
    browser.click("dialog[open] [data-closes]").await?;
    listed(r#""status":"UP""#).await?;
    confirm(&mut browser, "Take out of service").await?;
    browser.sees(".heading .badge", "Out of service").await?;
    listed(r#""status":"OUT_OF_SERVICE""#).await?;
    confirm(&mut browser, "Restore").await?;
    browser.sees(".heading .badge", "Up").await?;
    for (weight, typed, shown) in [("1", "7", "7, set by"), ("7", "", "1")] {
        // What was typed and not confirmed is gone when the dialog opens again.
        browser.click("[data-opens]:text-is('Set weight')").await?;
        browser.fill("dialog[open] [name=weight]", "99").await?;
        browser.click("dialog[open] [data-closes]").await?;
        browser.sees(&format!("body:has(dialog [name=weight][value='{weight}'])"), "").await?;
        browser.click("[data-opens]:text-is('Set weight')").await?;
        assert_eq!(
            browser.call(json!(["inputValue", "dialog[open] [name=weight]"])).await?,
            weight
        );
        browser.fill("dialog[open] [name=weight]", typed).await?;
        browser.click("dialog[open] .primary").await?;
        browser.sees("dt:text-is('Weight') + dd", shown).await?;
        browser.misses("dialog[open]").await?;
    }

    // Callers have polled `orders` by now, so its drain waits for them.
    confirm(&mut browser, "Drain").await?;
    browser.sees(".result", "Waiting for").await?;
    let caller = application("storefront", &registry.url()).connect().await?;
    caller.discover("stock").settled().await;
    browser.open(dashboard.url() + "/ops/console/instance?service=stock&id=stock-00").await?;
    confirm(&mut browser, "Drain").await?;
    browser.sees(".result .good", "every caller has let go").await?;

    browser.click("#theme").await?;
    browser.call(json!(["type", "body", "gm"])).await?;
    browser.sees(".notice.info", "No aggregator").await?;
    assert_eq!(browser.evaluate("document.documentElement.dataset.theme").await?, "dark");
    browser.click(".top a:text('Config')").await?;
    browser.sees(".notice.info", "No configuration server").await?;
    let pages = ["fleet", "journal", "nodes", "instance?service=orders&id=orders%261"];
    let pages = pages.map(|page| format!("/ops/console/{page}"));
    check_on_a_phone(&mut browser, &dashboard, &pages.each_ref().map(String::as_str)).await
}

#[tokio::test]
async fn pages_recover_from_the_loss_of_any_server() -> Result<()> {
    let mut nodes = registry_cluster(2).await?;
    let mut dashboard = dashboard(&urls_of(&nodes))?.start().await?;
    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/nodes").await?;
    browser.sees(".card:has(.badge:text-is('Up'))", "Self-preservation").await?;
    browser.click(".tabs a:text('Instances')").await?;

    // Whichever node is in use, it has nothing new to say.
    for signal in [Signal::STOP, Signal::CONT] {
        nodes.iter_mut().try_for_each(|node| node.signal(signal))?;
        browser.sees("#link", if signal == Signal::STOP { "Stale" } else { "Live" }).await?;
    }
    dashboard.signal(Signal::STOP)?;
    browser.sees("#link:not([data-state=live])", "").await?;
    dashboard.signal(Signal::CONT)?;

    nodes[0].stop().await?;
    register(&link(&nodes[1].url())?, instance("orders", "through-the-second")).await?;
    browser.sees("tbody th", "through-the-second").await?;
    browser.sees(".notice.warn", "is unreachable").await?;
    nodes[1].stop().await?;
    browser.sees(".notice.bad", "The registry is down").await?;
    browser.sees(".outdated", "through-the-second").await?;
    nodes[0].restart().await?;
    browser.misses(".notice.bad:has-text('The registry is down')").await?;
    browser.check_console(&[]).await?;

    ensure!(dashboard.stop().await?.success());
    browser.sees("#offline", "The dashboard is down").await?;
    register(&link(&nodes[0].url())?, instance("orders", "in-the-meantime")).await?;
    dashboard.restart().await?;
    browser.sees("tbody th", "in-the-meantime").await?;
    browser.misses("#offline").await?;
    browser.check_console(&["ERR_CONNECTION_REFUSED"]).await
}

#[tokio::test]
async fn a_registry_in_trouble_says_so_until_it_is_well() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let dashboard = dashboard(&registry.url())?.start().await?;
    let (mut browser, link) = (Browser::start()?, link(&registry.url())?);
    browser.open(dashboard.url() + "/fleet").await?;

    let elsewhere = tempfile::tempdir()?;
    let moved = elsewhere.path().join("data");
    std::fs::rename(registry.dir(), &moved)?;
    let instances = (0..8).map(|index| instance("orders", &format!("orders-{index}")));
    let briefly = instances.clone().map(|it| register_for(&link, it, Duration::from_secs(3)));
    try_join_all(briefly).await?;
    browser.sees(".notice.bad:has-text('cannot write to its disk') .cause", "snapshot").await?;
    browser.click(".notice.warn:has-text('Self-preservation') a:text('8 unconfirmed')").await?;
    browser.sees("tr:has-text('orders-7')", "Unconfirmed").await?;
    browser.click(".tabs a:text('Registry nodes')").await?;
    browser.sees("dd .badge.warn", "On for").await?;

    std::fs::rename(&moved, registry.dir())?;
    try_join_all(instances.map(|it| register(&link, it))).await?;
    browser.misses("#page .notice").await?;
    browser.check_console(&[]).await
}

#[tokio::test]
async fn events_show_as_they_pass() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let mut dashboard = dashboard(&registry.url())?.start().await?;
    let mut browser = Browser::start()?;
    browser.open(dashboard.url() + "/events").await?;
    browser.sees("#link", "Live").await?;
    browser.misses(".waiting").await?;
    let publish = async |subject: &str| {
        let data = json!({ "note": MARKUP, "token": "hush", "orderId": 7 });
        let event = json!({ "specversion": "1.0", "id": subject, "source": "/test", "type": "shop.sold", "subject": subject, "data": data });
        let request =
            registry.post("/events").header("content-type", "application/cloudevents+json");
        muster_harness::text_of(request.body(event.to_string())).await
    };
    publish("kettle").await?;
    browser.click("summary:has-text('kettle')").await?;
    register(&link(&registry.url())?, instance("orders", "orders-1")).await?;
    browser.sees("summary:has-text('orders')", "muster.instance.up").await?;
    browser.sees("details[open] pre:has-text('******')", MARKUP).await?;
    confirm(&mut browser, "Refresh").await?;
    browser.sees("summary", "muster.refresh").await?;

    browser.call(json!(["selectOption", "[name=from]", "applications"])).await?;
    browser.misses("summary:has-text('muster.refresh')").await?;
    browser.click("a:text('Pause')").await?;
    publish("toaster").await?;
    browser.sees("a.button:not(:has-text('(0 new)'))", "Resume").await?;
    browser.misses("summary:has-text('toaster')").await?;
    browser.click("a:has-text('Resume')").await?;
    browser.sees("summary", "toaster").await?;
    for (search, matches) in
        [("shop.bought", false), (r#""orderId":7"#, true), ("*.bought", false), ("shop.*", true)]
    {
        browser.fill("[name=q]", search).await?;
        browser.sees(if matches { "summary" } else { ".note:has-text('No event')" }, "").await?;
    }

    dashboard.restart().await?;
    browser.misses("summary:has-text('toaster')").await?;
    browser.sees(".gap", "was not following them").await?;
    browser.check_console(&["ERR_"]).await?;
    check_on_a_phone(&mut browser, &dashboard, &["/events"]).await
}
