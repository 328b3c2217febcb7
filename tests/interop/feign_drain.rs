//! A replacement seen from a Spring caller, which polls and cannot acknowledge.

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_harness::{
    eventually, http,
    spring::{App, Release},
    text_of,
};
use muster_tests::{Ledgers, Traffic, registry_cluster};

#[tokio::test(flavor = "multi_thread")]
async fn a_replacement_fails_no_call_from_a_feign_caller_on_default_settings() -> Result<()> {
    let registry = &registry_cluster(1).await?[0];
    let mut ledgers = Ledgers::default();
    ledgers.start(&registry.url()).await?;
    let caller =
        App::new(Release::Current, "caller").registry(&registry.url()).launch()?.start().await?;
    let (client, url) = (http(), format!("{}/call/ledger", caller.url()));
    eventually("a first call", async || {
        text_of(client.post(&url).query(&[("body", "first")])).await
    })
    .await?;

    let mut traffic = Traffic::default();
    traffic.add(move |number| {
        let request = client.post(&url).query(&[("body", number)]);
        async move {
            ensure!(text_of(request).await? == number.to_string());
            tokio::time::sleep(Duration::from_millis(50)).await;
            Ok(())
        }
    });
    ledgers.start(&registry.url()).await?;
    let log = ledgers.stop_oldest().await?;
    ensure!(log.contains("draining"), "it did not say whom it waited for:\n{log}");
    // A caller that still held the old instance would fail one of its next few calls.
    tokio::time::sleep(Duration::from_secs(2)).await;

    let made = traffic.finish().await?;
    assert!(made > 100, "only {made} calls were made");
    assert_eq!(ledgers.calls_run()?, made + 1);
    Ok(())
}
