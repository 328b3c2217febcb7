use std::time::Duration;

use anyhow::Result;
use axum::{Router, http::StatusCode};
use muster_harness::{Browser, GitRepo, Launch};
use muster_proto::registry::{CancelRequest, InstanceKey, registry_client::RegistryClient};
use muster_sdk::Muster;
use muster_tests::{Traffic, application};
use serde_json::json;

use super::{
    MARKUP, check_on_a_phone, config_server, confirm, dashboard, instance, link, register,
    register_for, serve,
};

#[tokio::test(flavor = "multi_thread")]
async fn the_first_page_names_a_failing_link_and_the_commit_before_it() -> Result<()> {
    let repository = GitRepo::with_files([("payments.yml", "status: 200")])?;
    let registry = Launch::muster("muster-registry")?.start().await?;
    let dashboard = dashboard(&registry.url())?.start().await?;
    let mut browser = Browser::start()?;
    browser.open(dashboard.url()).await?;
    browser.sees(".verdict.info", "failing calls and open breakers are not seen").await?;

    let (remote, joining) = (repository.serve().await?, ["--registry", &registry.url()]);
    let config = config_server(&remote)?.args(joining).start().await?;
    let mut turbine = Launch::muster("muster-turbine")?.args(joining).start().await?;
    let payments = Muster::builder("payments").registry(registry.url()).config_server(config.url());
    let payments = payments.connect().await?;
    let status = payments.config().bind::<u16>("status")?;
    let answer = async move || StatusCode::from_u16(*status.get()).unwrap_or_default();
    let _payments = serve(&payments, Router::new().fallback(answer)).await?;
    let orders = application("orders", &registry.url()).connect().await?;
    orders.discover("payments").wait_for(|view| !view.members().is_empty()).await;
    let (client, mut traffic) = (orders.http("payments").client(), Traffic::default());
    traffic.add(move |_| {
        let call = client.get("/charge").send();
        async move {
            _ = tokio::join!(call, tokio::time::sleep(Duration::from_millis(25)));
            Ok(())
        }
    });
    browser.sees(".verdict.good", "No problems").await?;

    repository.write("payments.yml", "status: 500")?;
    let commit = repository.commit(&format!("Switch the bank {MARKUP}"))?;
    let problem = ".problem.bad:has(a:text-is('calls from orders'))";
    browser.sees(&format!("{problem} li:has-text('{}')", &commit[..7]), MARKUP).await?;
    browser.misses(".verdict").await?;
    browser.click(&format!("{problem} li a:has(.commit)")).await?;
    browser.sees(".diff .good", "status: 500").await?;

    browser.open(dashboard.url() + "/service?name=payments").await?;
    browser.sees("[data-key=Callers] tr:has-text('orders')", "Failing since").await?;
    browser.sees("[data-key=Configuration] tr:has-text('Applied')", &commit[..7]).await?;
    browser.call(json!(["hover", ".chart[data-key=Errors] .mark:last-of-type circle", { "force": true }])).await?;
    browser.sees("#tip:has-text('Share')", "Switch the bank").await?;
    browser.sees(".chart text", ":").await?;
    browser.click(".tabs a:text-is('24 h')").await?;
    browser.sees(".charts", "Each point covers 5 min").await?;

    browser.click(".top a:text('Map')").await?;
    browser.sees(".node.bad", "payments").await?;
    browser.click(".edge.bad rect").await?;
    browser.sees("h1", "orders → payments").await?;
    browser.sees(".stat.bad", "Errors").await?;
    browser.click(".top a:text('Journal')").await?;
    browser.sees(".log li", "Problem").await?;
    browser.call(json!(["selectOption", "[name=kind]", "changes"])).await?;
    browser.misses(".log .badge:text-is('Problem')").await?;
    browser.sees(".log li", "Switch the bank").await?;
    let calls = "/calls?service=orders&callee=payments";
    let pages = ["/", "/journal", "/service?name=payments", "/map", calls];
    check_on_a_phone(&mut browser, &dashboard, &pages).await?;

    traffic.finish().await?;
    browser.sees(".chart", "Calls").await?;
    turbine.stop().await?;
    browser.sees("#link", "Stale").await?;
    browser.sees(".outdated .chart", "Calls").await?;
    browser.check_console(&[]).await
}

#[tokio::test]
async fn a_service_that_loses_its_last_instance_stays_until_it_is_forgotten() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let dashboard = dashboard(&registry.url())?.start().await?;
    let (mut browser, link) = (Browser::start()?, link(&registry.url())?);
    browser.open(dashboard.url()).await?;

    let long = "a-service-with-a-very-long-name-".repeat(6);
    register(&link, instance(&long, &long)).await?;
    register(&link, instance("batch", "batch-1")).await?;
    browser.sees("tr:has-text('batch')", "1 / 1").await?;
    let key = Some(InstanceKey { service: "batch".into(), id: "batch-1".into() });
    RegistryClient::new(link.clone()).cancel(CancelRequest { key, last_stamp: None }).await?;
    register_for(&link, instance("stock", "stock-1"), Duration::from_secs(2)).await?;
    browser.sees("tr:has-text('batch')", "0 up").await?;
    browser.sees(".problem", "stock").await?;
    browser.misses(".problem:has-text('batch')").await?;
    browser.click(".top a:text('Fleet')").await?;
    super::check_width(&mut browser).await?;

    browser.click("tr:has-text('1 problem') a:text-is('stock')").await?;
    browser.sees(".empty", "The last one stopped answering").await?;
    confirm(&mut browser, "Forget").await?;
    browser.sees(".result", "no longer expected").await?;
    browser.click(".top a:text('Problems')").await?;
    browser.sees("[data-key='Ended in the last hour']", "stock").await?;
    browser.misses("tr:has-text('stock')").await?;
    check_on_a_phone(&mut browser, &dashboard, &["/", "/fleet"]).await
}
